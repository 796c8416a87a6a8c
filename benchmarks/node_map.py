"""Times the page's map in Chromium, on the real daemon with 10,000 simulated nodes.

python -m benchmarks.node_map
"""

import statistics
import tempfile
from pathlib import Path

from tests.browser.chromium import chromium
from tests.webstatus.site import ServedSite

GROUPS = {"main": {f"rack{number}": f"r{number}n[0001-1000]" for number in range(10)}}
RUNS = 5

# From an action until the frame after the one that shows its result.
_TIMED = """async ([action, shown]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const type = (text) => {
    const input = document.querySelector("[type=search]");
    input.value = text;
    input.dispatchEvent(new Event("input"));
  };
  const began = performance.now();
  ({
    "open the map": () => (location.hash = "#/nodes"),
    "filter by state": () => document.querySelector("[data-key=busy]").click(),
    "show all again": () => document.querySelector(".chips button").click(),
    "arrow key": () => document.querySelector("[data-node][tabindex='0']")
      .dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown", bubbles: true })),
    "search for a range": () => type("r3n[0001-0400]"),
  })[action]();
  do await frame(); while (document.querySelectorAll("[data-node]").length !== shown);
  await frame();
  return performance.now() - began;
}"""


def measure(page, url, busy):
    steps = {"open the map": 10_000, "filter by state": busy, "show all again": 10_000, "arrow key": 10_000}
    steps["search for a range"] = 400
    times_ms = {action: [] for action in steps}
    for _ in range(RUNS):
        page.goto(f"{url}#/jobs")
        page.get_by_text("No job is waiting").wait_for()
        for action, shown in steps.items():
            times_ms[action].append(page.evaluate(_TIMED, [action, shown]))
    return times_ms


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        site = ServedSite(Path(folder), cluster='idle = "1h"\npoll = "15s"', groups=GROUPS)
        site.submit(1, slots=4 * 3000)
        with site.running():
            busy = list(site.states().values()).count("busy")
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            for action, times_ms in measure(page, site.url, busy).items():
                print(f"{action:20} median {statistics.median(times_ms):5.0f} ms, worst {max(times_ms):5.0f} ms")


if __name__ == "__main__":
    main()
