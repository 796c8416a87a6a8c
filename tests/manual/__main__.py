"""`make manual`."""

from tests.manual import architecture_page, commands_page, settings_page

for page in (settings_page, commands_page, architecture_page):
    page.PATH.write_text(page.render(), encoding="utf-8")
    print(f"wrote docs/{page.PATH.name}")
