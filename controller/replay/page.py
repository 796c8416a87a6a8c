"""A replay's result as one HTML file that needs no network and no script."""

from collections.abc import Mapping
from typing import Any

import jinja2

from controller.replay.page_plot import ALWAYS_ON, NARROW, WIDE, lay_out


def render_page(document: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("controller.replay"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": _figure, "percent": _percent}
    plotted = list(document["policies"])
    if not any(policy["policy"] == ALWAYS_ON for policy in plotted):  # without it, a lone point looks the worst
        baseline = {"energy_kwh": document["always_on_kwh"], "mean_boot_delay_s": 0.0}
        plotted.insert(0, {"policy": ALWAYS_ON, "label": "always on", **baseline})
    # Text in a scaled SVG would be too small on a phone, so the plot is laid out for each width.
    plots = [lay_out(plotted, document["floor_kwh"], frame) for frame in (WIDE, NARROW)]
    has_long_waits = any(policy["mean_wait_s"] >= 600 for policy in document["policies"])
    wait_unit, wait_unit_s = ("min", 60) if has_long_waits else ("s", 1)
    template = environment.get_template("replay.html")
    return template.render(document, plots=plots, wait_unit=wait_unit, wait_unit_s=wait_unit_s)


def _figure(value: float) -> str:
    """Three digits, or all before the point."""
    decimals = 0 if abs(value) >= 99.95 or not value else 1 if abs(value) >= 9.995 else 2
    return f"{value:z,.{decimals}f}"


def _percent(share: float) -> str:
    return f"{share:z.1%}"
