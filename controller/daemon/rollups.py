"""Has the ledger roll its old samples up, once an hour."""

import datetime
import logging
import threading
import time
from typing import Any

from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.settings.meters import MeterSettings

FIRST_AFTER_S = 120.0
INTERVAL_S = 3600.0
REST_S = 0.15  # longer than SQLite's writers sleep between tries for the lock

log = logging.getLogger(__name__)


class Rollups:
    def __init__(self, ledger: Ledger, settings: MeterSettings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._stopping = threading.Event()
        self._scheduler: Any = None

    def start(self) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler

        # By default a run that is a second late is dropped. A clock that is set back only puts the next one off.
        defaults = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        self._scheduler = BackgroundScheduler(timezone=datetime.UTC, job_defaults=defaults)
        first = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=FIRST_AFTER_S)
        self._scheduler.add_job(self._run, "interval", seconds=INTERVAL_S, next_run_time=first, name="roll-up")
        self._scheduler.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._scheduler:
            self._scheduler.shutdown(wait=False)

    def _run(self) -> None:
        now_s, settings = time.time(), self._settings
        try:
            while self._ledger.roll_up(now_s, settings.keep_raw_s, settings.keep_hourly_s):
                if self._stopping.wait(REST_S):
                    return
        except GridnapError as error:
            log.warning("old samples are not rolled up this time: %s", error)
