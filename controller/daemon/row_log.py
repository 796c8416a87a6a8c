"""The log's lines for events and samples."""

import bisect
import copy
import logging
import math
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from controller.model.events import is_trouble
from controller.model.history import BootDelay, Event, Row, Sample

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


log = logging.getLogger(__name__)
minute_log = logging.getLogger("controller.minute")


def log_row(row: Row) -> None:
    if isinstance(row, Event):
        log.log(
            logging.WARNING if is_trouble(row.action) else logging.INFO,
            "%s: %s: %s",
            row.node or row.cluster or "gridnap",
            row.action,
            row.reason,
            extra={"cluster": row.cluster, "node": row.node, "action": row.action, "reason": row.reason},
        )
    elif isinstance(row, Sample):
        minute_log.info(
            f"{row.cluster}: machines {row.machines_on} on, {row.machines_asleep} asleep; "
            f"slots {row.slots_used} used, {row.slots_wasted} wasted, {row.slots_asleep} asleep; "
            f"{row.watts:.0f} W; {row.used_kwh:.3f} kWh used, {row.saved_kwh:z.3f} kWh saved",
            extra={"cluster": row.cluster},
        )
