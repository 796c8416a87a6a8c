"""The ledger's work in the background, so that a dead database delays nothing: new rows, roll-ups and sums."""

import contextlib
import datetime
import itertools
import logging
import math
import threading
import time
from typing import Any

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.ledger.sum_cache import keep_sums
from controller.settings.meters import MeterSettings
from controller.settings.schema import Settings
from controller.state.store import StateStore
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import present_gaps

BATCH_ROWS = 2000
BATCH_BYTES = 1_000_000
WRITE_INTERVAL_S = 0.5
RETRY_S = 5.0
TRIM_EVERY_S = 600.0  # the journal waits while millions of rows are counted
FIRST_AFTER_S, ROLL_UP_INTERVAL_S = 120.0, 3600.0
FIRST_SUMS_AFTER_S, SUMS_INTERVAL_S = 15.0, 300.0
RATES_INTERVAL_S = 30.0
REST_S = 0.15  # longer than SQLite's writers sleep between tries for the lock

log = logging.getLogger(__name__)


class LedgerWriter(threading.Thread):
    """Moves rows from the state file to the ledger."""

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
                self._ledger.close()
                with contextlib.suppress(GridnapError):
                    self._store.delete_sent_rows()
                return
            self._stopping.wait(RETRY_S if self.error else WRITE_INTERVAL_S)

    def warnings(self) -> list[str]:
        return [f"ledger rows wait on disk: {self.error}"] if self.error else []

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
                self._ledger.keep_open()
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


class Rollups:
    """Rolls old samples up, keeps the sums that make reports quick, and watches the price and carbon files."""

    def __init__(self, ledger: Ledger, settings: Settings, meters: MeterSettings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._meters = meters
        self._stopping = threading.Event()
        self._scheduler: Any = None
        self._rate_warnings: list[str] = []  # made here, since no cycle may wait for a file

    def start(self) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler

        # By default a run that is a second late is dropped. A clock that is set back only puts the next one off.
        defaults = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        self._scheduler = BackgroundScheduler(timezone=datetime.UTC, job_defaults=defaults)
        for job, after_s, every_s in (
            (self._roll_up, FIRST_AFTER_S, ROLL_UP_INTERVAL_S),
            (self._keep_sums, FIRST_SUMS_AFTER_S, SUMS_INTERVAL_S),
            (self._check_rates, 0.0, RATES_INTERVAL_S),
        ):
            first = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=after_s)
            self._scheduler.add_job(job, "interval", seconds=every_s, next_run_time=first)
        self._scheduler.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._scheduler:
            self._scheduler.shutdown(wait=False)

    def warnings(self) -> list[str]:
        return self._rate_warnings

    def _check_rates(self) -> None:
        rates = load_rates(self._settings.energy)
        self._rate_warnings = [*rates.problems, *map("; ".join, present_gaps(rates, time.time()))]

    def _keep_sums(self) -> None:
        began_s = time.monotonic()
        try:
            for _ in keep_sums(self._ledger, self._settings):
                # It rests as long as it has worked, so that the cycles have the interpreter half the time at least.
                if self._stopping.wait(max(time.monotonic() - began_s, REST_S)):
                    return
                began_s = time.monotonic()
        except GridnapError as error:
            log.info("the reports' sums are not renewed this time: %s", error)  # the ledger's writer warns

    def _roll_up(self) -> None:
        now_s, settings = time.time(), self._meters
        try:
            while self._ledger.roll_up(now_s, settings.keep_raw_s, settings.keep_hourly_s):
                if self._stopping.wait(REST_S):
                    return
        except GridnapError as error:
            log.warning("old samples are not rolled up this time: %s", error)
