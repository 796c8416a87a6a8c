"""A figure for each kilowatt-hour that changes in steps: a price, or grams of CO2."""

import bisect
import datetime
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from controller.clock import format_time
from controller.settings.energy import TariffHours

DAY_S = 86400
WEEK_S = 7 * DAY_S
_A_MONDAY_S = 4 * DAY_S  # 1970 began on a Thursday


class Step(NamedTuple):
    start_s: float
    end_s: float
    per_kwh: float | None  # None where nothing is known


class Rate(Protocol):
    @property
    def method(self) -> str:
        """Where it comes from, in words for a report, such as "a flat 0.25 EUR/kWh"."""

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        """In order, and covering exactly that time."""


class Rates(NamedTuple):
    price: Rate | None = None  # in `currency`
    carbon: Rate | None = None  # in grams
    currency: str = ""
    problems: tuple[str, ...] = ()  # why a series that the settings name could not be read


def per_kwh_at(rate: Rate | None, epoch_s: float) -> float | None:
    return rate.steps(epoch_s, epoch_s + 1)[0].per_kwh if rate else None


@dataclass(frozen=True)
class Flat:
    per_kwh: float
    method: str

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        return [Step(start_s, end_s, self.per_kwh)] if start_s < end_s else []


class Tariff:
    """Follows the wall clock through the week. The first window that covers a time gives its figure."""

    def __init__(
        self, base: float, windows: Mapping[TariffHours, float], zone: datetime.tzinfo | None, method: str
    ) -> None:
        self.method, self._zone = method, zone
        spans = [
            (day * DAY_S + own.from_minute * 60, (own.to_minute - own.from_minute) * 60 % DAY_S or DAY_S, figure)
            for own, figure in windows.items()
            for day in own.days
        ]
        edges_s = {edge_s % WEEK_S for begin_s, length_s, _ in spans for edge_s in (begin_s, begin_s + length_s)}
        self._edges_s = sorted({0, WEEK_S, *edges_s})
        self._figures = [
            next((figure for begin_s, length_s, figure in spans if (edge_s - begin_s) % WEEK_S < length_s), base)
            for edge_s in self._edges_s
        ]

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        steps: list[Step] = []
        at_s = start_s
        while at_s < end_s:
            whole_s = math.floor(at_s)
            offset_s = self._offset_s(whole_s)
            in_week_s = (whole_s + offset_s - _A_MONDAY_S) % WEEK_S
            index = bisect.bisect_right(self._edges_s, in_week_s) - 1
            length_s = self._edges_s[index + 1] - in_week_s
            if self._offset_s(whole_s + length_s) != offset_s:  # stop at the clock change
                length_s = bisect.bisect(range(length_s), False, key=lambda s: self._offset_s(whole_s + s) != offset_s)
            until_s, figure = min(whole_s + length_s, end_s), self._figures[index]
            begun_s = steps.pop().start_s if steps and steps[-1].per_kwh == figure else at_s
            steps.append(Step(begun_s, until_s, figure))
            at_s = until_s
        return steps

    def _offset_s(self, epoch_s: int) -> int:
        offset = datetime.datetime.fromtimestamp(epoch_s, datetime.UTC).astimezone(self._zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0


class Series:
    """Given time by time, by a file."""

    def __init__(self, known: Iterable[Step], fallback: float | None, method: str) -> None:
        """`known` is in order, with no overlap and no blank."""
        self.method = method
        self._steps: list[Step] = []
        self._gaps: list[Step] = []
        at_s = -math.inf
        for step in (*known, Step(math.inf, math.inf, None)):
            if at_s < step.start_s:
                self._gaps.append(Step(at_s, step.start_s, fallback))
                self._steps.append(self._gaps[-1])
            self._steps.append(step)
            at_s = step.end_s
        self._starts_s = [step.start_s for step in self._steps]

    def gap_at(self, epoch_s: float) -> Step | None:
        """The stretch around that time for which the file has no figure. Its ends may be infinite."""
        return next((gap for gap in self._gaps if gap.start_s <= epoch_s < gap.end_s), None)

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        if start_s >= end_s:
            return []
        steps = self._steps[bisect.bisect(self._starts_s, start_s) - 1 : bisect.bisect_left(self._starts_s, end_s)]
        steps[0] = steps[0]._replace(start_s=start_s)
        steps[-1] = steps[-1]._replace(end_s=end_s)
        return steps


def present_gaps(rates: Rates, now_s: float) -> Iterator[tuple[str, str]]:
    """Each problem, and how to mend it."""
    for kind, rate in ("price", rates.price), ("carbon", rates.carbon):
        if isinstance(rate, Series) and (gap := rate.gap_at(now_s)):
            since = f" from {format_time(gap.start_s)}" if math.isfinite(gap.start_s) else ""
            until = f" until {format_time(gap.end_s)}" if math.isfinite(gap.end_s) else " on"
            effect = f"the present {kind} is unknown" if gap.per_kwh is None else "the fallback holds now"
            mend = "update the file" + (", or set fallback" if gap.per_kwh is None else "")
            yield f"energy.{kind}: the series has no figure{since}{until}, so {effect}", mend
