import contextlib

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.browser.visitor import PATIENCE_MS, Visitor
from tests.support import skip_lab


@pytest.fixture(scope="module")
def browser():
    if not chromium.PROGRAM:
        skip_lab("chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium.chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Every visit also shows that the page asks no other host, and that no script or policy complains."""

    @contextlib.contextmanager
    def visiting(site, view="", token=None, **options):
        with contextlib.closing(browser.new_context(**options)) as context:
            visitor = Visitor(context.new_page(), site.url)
            visitor.open(view)
            if token:
                visitor.sign_in(token)
                expect(visitor.button("Sign out")).to_be_visible()
            yield visitor
            assert visitor.complaints == []
            assert [url for url in visitor.requests if not url.startswith(site.url) or (token and token in url)] == []

    return visiting
