"""The pages that are generated from the code."""

import pytest

from controller.settings.loading import keys_by_table
from controller.settings.table import Table
from tests.manual import commands_page, settings_page


@pytest.mark.parametrize("page", [settings_page, commands_page], ids=["settings", "commands"])
def test_a_generated_page_is_up_to_date(page):
    assert page.PATH.read_text(encoding="utf-8") == page.render(), "run `make manual`"


def test_every_key_has_a_row_or_a_section():
    page = settings_page.render()
    keys = {key for keys in keys_by_table().values() for key in keys}
    assert [key for key in keys if f"| `{key}` |" not in page and f"{key}]" not in page] == []


class HalfDescribed(Table):
    told: int = 1
    """Over
    two lines."""
    untold: int = 2


def test_a_key_without_a_description_is_refused():
    assert settings_page.description(HalfDescribed, "told") == "Over two lines."
    with pytest.raises(ValueError, match="untold has no description"):
        settings_page.description(HalfDescribed, "untold")
