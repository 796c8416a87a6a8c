"""The manual's links, and its pages that are generated from the code."""

import re
from pathlib import Path

import pytest

from controller.settings.loading import keys_by_table
from controller.settings.values import Table
from tests.manual import architecture_page, commands_page, settings_page


@pytest.mark.parametrize("page", [settings_page, commands_page, architecture_page], ids=lambda page: page.PATH.stem)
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


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    root, dead = Path(__file__).parents[2], []
    readme, pages = root / "README.md", sorted(root.glob("docs/*.md"))
    for page in [readme, *pages]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert dead == []
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text(encoding="utf-8")] == []
