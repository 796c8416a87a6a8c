"""A person at the page, who finds things by their roles and names."""

import re

from playwright.sync_api import expect

PATIENCE_MS = 60_000

# Texts whose contrast with the nearest background is under 4.5 to 1, by the formula of WCAG.
_FAINT_TEXTS = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => parts(colour).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return parts(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((element) => {
    if (!hasText(element) || !element.checkVisibility()) return false;
    const ratio = light(getComputedStyle(element).color) / light(behind(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.textContent);
}"""


class Visitor:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.requests, self.complaints = [], []
        self.expects_failed_requests = False
        self.main, self.notices, self.dialog = (
            page.get_by_role("main"),
            page.locator("#notices"),
            page.locator("dialog"),
        )
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("console", self._hear)

    def _hear(self, message):
        # A 503 is the daemon's "ask again", which a loaded machine may give at any time.
        is_failed_request = message.text.startswith("Failed to load resource")
        is_expected = is_failed_request and (self.expects_failed_requests or "503" in message.text)
        if message.type in ("error", "warning") and not is_expected:
            self.complaints.append(message.text)

    def open(self, view):
        self.page.goto(f"{self.url}#/{view}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def cell(self, node):
        return self.page.locator(f'[data-node="{node}"]')

    def row(self, *texts):
        rows = self.main.get_by_role("row")
        for text in texts:
            rows = rows.filter(has_text=text)
        return rows.first

    def sign_in(self, token, remember=False):
        if not self.page.get_by_label("Token").is_visible():
            self.button("Sign in").click()
        self.page.get_by_label("Token").fill(token)
        self.page.get_by_label("Remember").set_checked(remember)
        self.page.get_by_label("Token").press("Enter")

    def order(self, verb, targets, reason=None):
        """Returns what the page says of the outcome."""
        self.button(verb).click()
        expect(self.dialog.locator(".targets")).to_have_text(targets)
        if reason:
            self.dialog.get_by_label("Reason").fill(reason)
        self.dialog.get_by_role("button", name=verb, exact=True).click()
        expect(self.dialog.get_by_role("alert")).to_contain_text(re.compile("Accepted|Refused|Skipped"))
        outcome = self.dialog.get_by_role("alert").inner_text()
        self.page.keyboard.press("Escape")
        expect(self.dialog).to_have_count(0)
        return outcome

    def download(self, kind):
        with self.page.expect_download() as download:
            self.button(kind).click()
        return download.value.path().read_text(encoding="utf-8-sig")

    def overflow_px(self):
        return self.page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")

    def faint_texts(self):
        return self.page.evaluate(_FAINT_TEXTS)
