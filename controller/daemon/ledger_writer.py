"""Moves rows from the state file to the ledger in the background, so that a dead database delays nothing."""

import itertools
import logging
import math
import threading
import time

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.state.store import StateStore

BATCH_ROWS = 2000
BATCH_BYTES = 1_000_000
INTERVAL_S = 0.5
RETRY_S = 5.0
TRIM_EVERY_S = 600.0  # the journal waits while millions of rows are counted

log = logging.getLogger(__name__)


class LedgerWriter(threading.Thread):
    def __init__(self, store: StateStore, ledger: Ledger) -> None:
        super().__init__(name="ledger", daemon=True)
        self.error = ""
        self._store = store
        self._ledger = ledger
        self._stopping = threading.Event()
        self._trimmed_monotonic_s = -math.inf

    def run(self) -> None:
        while True:
            is_last_round = self._stopping.is_set()
            self._drain()
            if is_last_round:
                return
            self._stopping.wait(RETRY_S if self.error else INTERVAL_S)

    def finish(self, timeout_s: float) -> None:
        """Rows that are still waiting after this are sent by the next run."""
        self._stopping.set()
        self.join(timeout_s)

    def _drain(self) -> None:
        try:
            if self.error:
                self._trim_if_due()
            while rows := _first_batch(self._store.waiting_rows(BATCH_ROWS)):
                self._ledger.write(rows)
                self._store.forget_rows(rows[-1][0])
        except Exception as error:
            if not self.error:
                log.warning("ledger rows wait on disk: %s", error, exc_info=not isinstance(error, GridnapError))
            self.error = str(error)
        else:
            if self.error:
                log.info("the ledger has caught up")
            self.error = ""

    def _trim_if_due(self) -> None:
        if time.monotonic() - self._trimmed_monotonic_s >= TRIM_EVERY_S:
            self._trimmed_monotonic_s = time.monotonic()
            if lost := self._store.drop_excess_rows():
                log.error("%d ledger rows were dropped, since too many are waiting", lost)


def _first_batch(rows: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A row may hold hundreds of samples, so their number alone does not bound a transaction."""
    sizes = itertools.accumulate(len(text) for _, text in rows)
    return rows[: 1 + sum(size < BATCH_BYTES for size in sizes)]
