"""The geometry of the HTML report's chart: energy used, with what was saved on top."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from controller.reports.wording import Document, amount

LEFT, RIGHT, TOP, BOTTOM = 64, 752, 12, 212
MAX_LABELS = 7
MAX_BAR_WIDTH = 56


class Bar(NamedTuple):
    middle_x: float
    used_y: float
    always_on_y: float
    label: str  # empty where there is no room
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    bar_width: float
    ticks: list[tuple[float, str]]


def draw(trend: Sequence[Document]) -> Chart | None:
    highest_kwh = max((row["used_kwh"] + max(row["saved_kwh"], 0) for row in trend), default=0)
    if highest_kwh <= 0:
        return None
    magnitude = 10.0 ** math.floor(math.log10(highest_kwh / 5))
    step_kwh = next(magnitude * factor for factor in (1, 2, 5, 10, 20) if magnitude * factor * 5 >= highest_kwh)
    steps, pitch = math.ceil(highest_kwh / step_kwh), (RIGHT - LEFT) / len(trend)

    def y_of(kwh: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * kwh / (steps * step_kwh), 1)

    bars = [
        Bar(
            middle_x=round(LEFT + pitch * (place + 0.5), 1),
            used_y=y_of(row["used_kwh"]),
            always_on_y=y_of(row["used_kwh"] + max(row["saved_kwh"], 0)),
            label="" if place % math.ceil(len(trend) / MAX_LABELS) else row["label"],
            title=f"{row['label']}: {amount(row['used_kwh'])} kWh used, {amount(row['saved_kwh'])} kWh saved",
        )
        for place, row in enumerate(trend)
    ]
    ticks = [(y_of(step * step_kwh), f"{step * step_kwh:,.10g}") for step in range(steps + 1)]
    return Chart(bars, round(min(pitch * 0.72, MAX_BAR_WIDTH), 1), ticks)
