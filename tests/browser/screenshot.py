"""Takes the README's screenshot from the demo: python -m tests.browser.screenshot FILE"""

import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.browser.chromium import chromium
from tests.support import GRIDNAP

WIDTH = 1280
PATIENCE_MS = 180_000


def take(url, path):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1000}, color_scheme="light")
        page.goto(url)
        expect.set_options(timeout=PATIENCE_MS)
        expect(page.get_by_role("region", name="Saved")).to_contain_text("All time")
        expect(page.locator("canvas")).to_be_visible()
        # The demo begins with every node on.
        expect(page.get_by_role("region", name="Power now")).to_contain_text(re.compile(r"[4-9]\d% below"))
        # Its faults come and go.
        expect(page.get_by_role("main")).to_contain_text("Nothing needs you")
        height = page.get_by_role("region", name="Clusters").bounding_box()["y"]
        page.screenshot(path=path, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


def main(path):
    command = [*GRIDNAP, "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as demo:
        try:
            take(next(line.split()[-1] for line in demo.stdout if line.startswith("Status page:")), path)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
