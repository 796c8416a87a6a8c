"""A replay's result as one HTML file that needs no network and no script."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jinja2

from controller.replay.page_labels import Box, Label, place_labels, text_width_px

_Policy = Mapping[str, Any]

ALWAYS_ON = "always-on"
_LEAST_SHARE_OF_HEIGHT = 0.55  # if always-on would leave the others less, the axis is broken
_ABOVE_BREAK_PX = 52


class Frame(NamedTuple):
    name: str
    width: int
    height: int
    tick_count: int  # on the delay axis, at most


WIDE, NARROW = Frame("wide", 800, 460, 8), Frame("narrow", 360, 430, 6)


class Point(NamedTuple):
    policy: _Policy
    x: float
    y: float
    label: Label


def render_page(document: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("controller.replay"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": _figure, "percent": "{:z.1%}".format}
    plotted = list(document["policies"])
    if not any(policy["policy"] == ALWAYS_ON for policy in plotted):  # without it, a lone point looks the worst
        baseline = {"energy_kwh": document["always_on_kwh"], "mean_boot_delay_s": 0.0}
        plotted.insert(0, {"policy": ALWAYS_ON, "label": "always on", **baseline})
    # Text in a scaled SVG would be too small on a phone, so the plot is laid out for each width.
    plots = [Plot(plotted, document["floor_kwh"], frame) for frame in (WIDE, NARROW)]
    has_long_waits = any(policy["mean_wait_s"] >= 600 for policy in document["policies"])
    wait_unit, wait_unit_s = ("min", 60) if has_long_waits else ("s", 1)
    template = environment.get_template("replay.html")
    return template.render(document, plots=plots, wait_unit=wait_unit, wait_unit_s=wait_unit_s)


def _figure(value: float) -> str:
    """Three digits, or all before the point."""
    decimals = 0 if abs(value) >= 99.95 or not value else 1 if abs(value) >= 9.995 else 2
    return f"{value:z,.{decimals}f}"


class Plot:
    """Of energy against delay, laid out in pixels."""

    floor_text = "floor: every idle node off"

    def __init__(self, policies: Sequence[_Policy], floor_kwh: float, frame: Frame) -> None:
        self.frame = frame
        self._energies, self._is_broken = _energy_axis(policies, floor_kwh)
        delays = _round_values(0, max([1, *(policy["mean_boot_delay_s"] for policy in policies)]), frame.tick_count)
        self._most_delay_s, energy_texts = delays[-1], _texts(self._energies)
        self.area = area = Box(10 + max(map(text_width_px, energy_texts)), 28, frame.width - 16, frame.height - 46)
        self.x_ticks = list(zip(map(self._x_of, delays), _texts(delays), strict=True))
        self.y_ticks = list(zip(map(self._y_of, self._energies), energy_texts, strict=True))
        self.floor_y, self.break_y = self._y_of(floor_kwh), area.top + 36 if self._is_broken else None

        spots = [(self._x_of(policy["mean_boot_delay_s"]), self._y_of(policy["energy_kwh"])) for policy in policies]
        self.curves = {
            kind: sorted(spot for spot, policy in zip(spots, policies, strict=True) if policy["policy"] == kind)
            for kind in ("timeout", "adaptive")
        }
        lines = [line for curve in self.curves.values() for line in pairwise(curve)]
        lines += [((area.left, y), (area.right, y)) for y in (self.floor_y, self.break_y) if y]
        note = Box(area.left + 20, self.floor_y - 18, area.left + 20 + text_width_px(self.floor_text), self.floor_y)
        room = area._replace(right=frame.width, top=area.top - 6)
        labels = place_labels([_name(policy, frame) for policy in policies], spots, lines, [note], room)
        self.points = [Point(policy, *spot, label) for policy, spot, label in zip(policies, spots, labels, strict=True)]

    def _x_of(self, delay_s: float) -> float:
        return self.area.left + 12 + (self.area.right - self.area.left - 12) * delay_s / self._most_delay_s

    def _y_of(self, kwh: float) -> float:
        area, low_kwh, high_kwh = self.area, self._energies[0], self._energies[-1]
        if self._is_broken and kwh > high_kwh:
            return area.top + 14
        scale_top = area.top + (_ABOVE_BREAK_PX if self._is_broken else 10)
        return area.bottom - (area.bottom - scale_top) * (kwh - low_kwh) / (high_kwh - low_kwh)


def _energy_axis(policies: Sequence[_Policy], floor_kwh: float) -> tuple[list[float], bool]:
    """Its ticks, and whether it is broken above them."""
    others_kwh = [policy["energy_kwh"] for policy in policies if policy["policy"] != ALWAYS_ON]
    low_kwh = min([floor_kwh, *others_kwh])
    high_kwh = max([floor_kwh, *(policy["energy_kwh"] for policy in policies)])
    ticks = _round_values(low_kwh, max(others_kwh, default=high_kwh), 6)
    is_squeezed = ticks[-1] - ticks[0] < _LEAST_SHARE_OF_HEIGHT * (high_kwh - ticks[0])
    is_broken = is_squeezed and len(others_kwh) > 1  # a lone point has only always-on to be compared with
    return ticks if is_broken else _round_values(low_kwh, high_kwh, 7), is_broken


def _name(policy: _Policy, frame: Frame) -> str:
    name = str(policy["label"])
    if policy["policy"] == ALWAYS_ON:  # the axis may not tell its height
        kwh = policy["energy_kwh"]
        return f"{name[:20]}: {kwh:,.{0 if kwh >= 100 else 2}f} kWh"
    if frame is NARROW:  # the legend tells the kind
        name = name.removeprefix(policy["policy"]).strip(" ,:") or name
    return name if len(name) <= 24 else f"{name[:23]}…"


def _round_values(low: float, high: float, most_steps: int) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from at most `low` to at least `high`."""
    span = max(high - low, abs(high) / 1000, 0.01)
    power = 10.0 ** math.floor(math.log10(span / most_steps))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if span / (factor * power) <= most_steps)
    first = math.floor(low / step)
    return [count * step for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _texts(values: Sequence[float]) -> list[str]:
    decimals = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-6))
    return [f"{value:,.{decimals}f}" for value in values]
