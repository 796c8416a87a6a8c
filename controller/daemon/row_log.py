"""Logs the rows that a cycle makes, and counts them, so that a monitor need not ask the ledger."""

import copy
import logging
import math
import threading
from collections import Counter
from collections.abc import Iterable

from controller.model.api import Document
from controller.model.events import is_trouble
from controller.model.history import BootDelay, Event, Row, Sample
from controller.text import other

DELAY_BOUNDS_S = (0.0, 10.0, 30.0, 60.0, 120.0, 180.0, 300.0, 600.0, 1200.0, 3600.0, math.inf)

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
            f"{row.cluster}: machines {row.machines_on} on, {row.machines_asleep} asleep{other(row.machines_other)}; "
            f"slots {row.slots_used} used, {row.slots_wasted} wasted, "
            f"{row.slots_asleep} asleep{other(row.slots_other)}; "
            f"{row.watts:.0f} W; {row.used_kwh:.3f} kWh used, {row.saved_kwh:z.3f} kWh saved",
            extra={"cluster": row.cluster},
        )


class RowLog:
    """It counts each cluster's events by their action, and its jobs by the boot delays that they stayed within."""

    def __init__(self, clusters: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, Document] = {
            name: {"events": Counter(), "jobs_within_s": dict.fromkeys(DELAY_BOUNDS_S, 0), "delay_s": 0.0}
            for name in clusters
        }

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            log_row(row)
            with self._lock:
                if isinstance(row, Event) and row.cluster in self._counts:
                    self._counts[row.cluster]["events"][row.action] += 1
                elif isinstance(row, BootDelay):
                    self._counts[row.cluster]["delay_s"] += row.delay_s
                    for bound_s in DELAY_BOUNDS_S:
                        self._counts[row.cluster]["jobs_within_s"][bound_s] += row.delay_s <= bound_s

    def counts(self) -> dict[str, Document]:
        with self._lock:
            return copy.deepcopy(self._counts)
