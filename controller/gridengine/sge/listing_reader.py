"""Runs `qstat`. A long list of waiting jobs is most of what a poll costs qmaster, so it is fetched only when due."""

import logging
import math
import time

from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qstat import JobEntry, Listing, parse_listing
from controller.gridengine.sge.spool import Spool
from controller.gridengine.unreadable import Skipped

MANY_WAITING_JOBS = 100  # fewer cost qmaster next to nothing
WAITING_MAX_AGE_S = 60.0  # their order drifts with time alone
SCHEDULER_RUN_S = 3.0
# -ext adds the project and drops the times; -urg brings the times back. -s overrides an sge_qstat file.
_ARGUMENTS = "-xml", "-f", "-r", "-ext", "-urg", "-explain", "aE", "-u", "*", "-s"

log = logging.getLogger(__name__)


class ListingReader:
    """Queues and started jobs are always read afresh."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._spool: Spool | None = Spool(commands)
        self._started: tuple[JobEntry, ...] = ()
        self._waiting: tuple[JobEntry, ...] | None = None
        self._waiting_read_at = -math.inf
        self._changed_at = -math.inf
        self._doubts_spool = False

    def changed_jobs(self) -> set[str] | None:
        """Since the call before; None if any may have. It must come before each `read`."""
        is_worthwhile = self._waiting is None or len(self._waiting) >= MANY_WAITING_JOBS
        changed = self._spool.changed_jobs() if self._spool and is_worthwhile else None
        if self._doubts_spool and changed == set():
            log.info("jobs have changed unseen in qmaster's spool, so every poll lists them all from now on")
            self._spool = changed = None
        self._doubts_spool = False
        if changed != set():
            self._changed_at = time.monotonic()
        return changed

    def read(self, schedule_interval_s: float, skipped: Skipped) -> Listing:
        began_at = time.monotonic()
        # A change moves jobs up or down the list only at the scheduler's next run, which writes nothing.
        is_unchanged = self._waiting_read_at > self._changed_at + schedule_interval_s + SCHEDULER_RUN_S
        if self._waiting and is_unchanged and began_at - self._waiting_read_at < WAITING_MAX_AGE_S:
            listing = self._list("rs", unreadable := Skipped())
            if listing.jobs == self._started and not unreadable:
                return Listing(listing.queues, self._started + self._waiting)
        self._waiting_read_at = -math.inf
        listing = self._list("a", skipped)
        waiting = tuple([entry for entry in listing.jobs if not entry.host])
        # The change may have come since the look at the spool, and then the next look shows it.
        self._doubts_spool = is_unchanged and set(waiting) != set(self._waiting or ())
        self._started, self._waiting = tuple([entry for entry in listing.jobs if entry.host]), waiting
        if not skipped:
            self._waiting_read_at = began_at
        return listing

    def _list(self, states: str, skipped: Skipped) -> Listing:
        return parse_listing(self._commands.output("qstat", *_ARGUMENTS, states), skipped)
