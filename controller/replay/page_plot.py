"""Lays out the plot of energy against delay, in pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from controller.replay.page_labels import Box, Label, Spot, place_labels, text_width_px

_Policy = Mapping[str, Any]

ALWAYS_ON = "always-on"
_LEAST_SHARE_OF_HEIGHT = 0.55  # if always-on would leave the others less, the axis is broken
_ABOVE_BREAK_PX = 52
_FLOOR_TEXT = "floor: every idle node off"


class Frame(NamedTuple):
    name: str
    width: int
    height: int
    tick_count: int  # on the delay axis, at most


WIDE, NARROW = Frame("wide", 800, 460, 8), Frame("narrow", 360, 430, 6)


class Tick(NamedTuple):
    at: float
    text: str


class Point(NamedTuple):
    policy: _Policy
    x: float
    y: float
    label: Label


@dataclass(frozen=True)
class Plot:
    frame: Frame
    area: Box
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    break_y: float | None
    floor_y: float
    floor_text: str
    curves: dict[str, list[Spot]]  # by kind of policy
    points: list[Point]


def lay_out(policies: Sequence[_Policy], floor_kwh: float, frame: Frame) -> Plot:
    others_kwh = [policy["energy_kwh"] for policy in policies if policy["policy"] != ALWAYS_ON]
    low_kwh = min([floor_kwh, *others_kwh])
    high_kwh = max([floor_kwh, *(policy["energy_kwh"] for policy in policies)])
    energies = _round_values(low_kwh, max(others_kwh, default=high_kwh), 6)
    is_squeezed = energies[-1] - energies[0] < _LEAST_SHARE_OF_HEIGHT * (high_kwh - energies[0])
    is_broken = is_squeezed and len(others_kwh) > 1  # a lone point has only always-on to be compared with
    if not is_broken:
        energies = _round_values(low_kwh, high_kwh, 7)
    delays = _round_values(0, max([1, *(policy["mean_boot_delay_s"] for policy in policies)]), frame.tick_count)

    energy_texts = _texts(energies)
    left = 10 + max(text_width_px(text) for text in energy_texts)
    area = Box(left, 28, frame.width - 16, frame.height - 46)
    scale_top = area.top + (_ABOVE_BREAK_PX if is_broken else 10)

    def x_of(delay_s: float) -> float:
        return area.left + 12 + (area.right - area.left - 12) * delay_s / delays[-1]

    def y_of(kwh: float) -> float:
        if is_broken and kwh > energies[-1]:
            return area.top + 14
        return area.bottom - (area.bottom - scale_top) * (kwh - energies[0]) / (energies[-1] - energies[0])

    spots = [(x_of(policy["mean_boot_delay_s"]), y_of(policy["energy_kwh"])) for policy in policies]
    curves = {
        kind: sorted(spot for spot, policy in zip(spots, policies, strict=True) if policy["policy"] == kind)
        for kind in ("timeout", "adaptive")
    }
    floor_y, break_y = y_of(floor_kwh), area.top + 36 if is_broken else None
    lines = [line for curve in curves.values() for line in pairwise(curve)]
    lines += [((area.left, y), (area.right, y)) for y in (floor_y, break_y) if y]
    floor_box = Box(area.left + 20, floor_y - 18, area.left + 20 + text_width_px(_FLOOR_TEXT), floor_y)
    room = area._replace(right=frame.width, top=area.top - 6)
    labels = place_labels([_name(policy, frame) for policy in policies], spots, lines, [floor_box], room)
    return Plot(
        frame=frame,
        area=area,
        x_ticks=[Tick(x_of(delay_s), text) for delay_s, text in zip(delays, _texts(delays), strict=True)],
        y_ticks=[Tick(y_of(kwh), text) for kwh, text in zip(energies, energy_texts, strict=True)],
        break_y=break_y,
        floor_y=floor_y,
        floor_text=_FLOOR_TEXT,
        curves={kind: curve for kind, curve in curves.items() if len(curve) > 1},
        points=[Point(policy, *spot, label) for policy, spot, label in zip(policies, spots, labels, strict=True)],
    )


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
