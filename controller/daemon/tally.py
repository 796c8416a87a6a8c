"""Counts what this run of the daemon has done, so that a monitor need not ask the ledger."""

import bisect
import copy
import math
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from controller.model.history import BootDelay, Event, Row

DELAY_BOUNDS_S = (0.0, 10.0, 30.0, 60.0, 120.0, 180.0, 300.0, 600.0, 1200.0, 3600.0, math.inf)


@dataclass
class Counts:
    events: Counter[str] = field(default_factory=Counter)  # by action
    # Each job is under the least of DELAY_BOUNDS_S that its delay does not exceed.
    jobs_by_delay: list[int] = field(default_factory=lambda: [0] * len(DELAY_BOUNDS_S))
    delay_s: float = 0.0


class Tally:
    def __init__(self, clusters: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._counts = {name: Counts() for name in clusters}

    def add(self, rows: Iterable[Row]) -> None:
        with self._lock:
            for row in rows:
                if isinstance(row, Event) and row.cluster in self._counts:
                    self._counts[row.cluster].events[row.action] += 1
                elif isinstance(row, BootDelay):
                    counts = self._counts[row.cluster]
                    counts.jobs_by_delay[bisect.bisect_left(DELAY_BOUNDS_S, row.delay_s)] += 1
                    counts.delay_s += row.delay_s

    def by_cluster(self) -> dict[str, Counts]:
        with self._lock:
            return copy.deepcopy(self._counts)
