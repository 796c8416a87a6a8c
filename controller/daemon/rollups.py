"""Has the ledger roll its old samples up, keeps the sums that make reports quick, and watches their rates."""

import datetime
import logging
import threading
import time
from typing import Any

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.ledger.sum_cache import keep_sums
from controller.settings.meters import MeterSettings
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import present_gaps

FIRST_AFTER_S = 120.0
INTERVAL_S = 3600.0
FIRST_SUMS_AFTER_S = 15.0
SUMS_INTERVAL_S = 300.0
RATES_INTERVAL_S = 30.0
REST_S = 0.15  # longer than SQLite's writers sleep between tries for the lock

log = logging.getLogger(__name__)


class Rollups:
    def __init__(self, ledger: Ledger, settings: Settings, meters: MeterSettings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._meters = meters
        self._stopping = threading.Event()
        self._scheduler: Any = None
        self.rate_warnings: list[str] = []  # made here, since no cycle may wait for a file

    def start(self) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler

        # By default a run that is a second late is dropped. A clock that is set back only puts the next one off.
        defaults = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        self._scheduler = BackgroundScheduler(timezone=datetime.UTC, job_defaults=defaults)
        for job, after_s, every_s in (
            (self._roll_up, FIRST_AFTER_S, INTERVAL_S),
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

    def _check_rates(self) -> None:
        rates = load_rates(self._settings.energy)
        self.rate_warnings = [*rates.problems, *map("; ".join, present_gaps(rates, time.time()))]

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
