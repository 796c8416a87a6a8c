"""A figure that is flat, or that follows the wall clock through the week."""

import bisect
import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from controller.tariffs.rates import Step

DAY_S = 86400
WEEK_S = 7 * DAY_S
_A_MONDAY_S = 4 * DAY_S  # 1970 began on a Thursday


@dataclass(frozen=True)
class Flat:
    per_kwh: float
    method: str

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        return [Step(start_s, end_s, self.per_kwh)] if start_s < end_s else []


class Window(NamedTuple):
    days: frozenset[int]
    from_minute: int
    to_minute: int
    per_kwh: float


class Tariff:
    """The first window that covers a time wins. One over midnight belongs to the day on which it begins."""

    def __init__(self, base: float, windows: Sequence[Window], zone: datetime.tzinfo | None, method: str) -> None:
        self.method, self._zone = method, zone
        spans = [
            (day * DAY_S + own.from_minute * 60, (own.to_minute - own.from_minute) * 60 % DAY_S or DAY_S, own.per_kwh)
            for own in windows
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
