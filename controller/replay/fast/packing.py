"""Closes and opens a replay's nodes by `allocator/policy/open_room.py`, as `allocator/policy/packing.py` does."""

import bisect
import itertools
import math
from collections.abc import Collection, Iterator

from controller.allocator.policy import open_room, sleep_rules
from controller.allocator.policy.busy_times import BusyTimes
from controller.allocator.policy.job_sizes import JobSizes
from controller.allocator.policy.targets import Target
from controller.replay.fast.rate import Rate
from controller.replay.nodes import QUEUE, UP, Block
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.scheduler import Run
from controller.replay.site import Site
from controller.settings.schema import ClusterSettings

_Entry = tuple[open_room.Worth, int, Block]  # the number breaks ties
_ALL = 1 << 62


class Packing:
    def __init__(self, site: Site, settings: ClusterSettings, replayed: ReplayedCluster) -> None:
        self.changed: dict[Block, None] = {}
        self.closed_nodes = 0
        self._settings, self._replayed, self._largest_node = settings, replayed, max(site.slots.values())
        self._sizes, self._busy_times = JobSizes(), BusyTimes[Block]()
        self._queues = {QUEUE: self._sizes}
        self._shared: dict[Run, list[Block]] = {}  # of each job that was seen to run, the nodes that it does not fill
        self._rate = Rate(settings.sleeps_per_minute)
        self._is_first = True
        self._due_at = math.inf
        # The nodes that are up and have room
        self._open: dict[Block, None] = {}
        self._closed: list[_Entry] = []  # the worthiest last
        self._entries: dict[Block, _Entry] = {}
        self._numbers = itertools.count()

    def choose(self, runs: Collection[Run], target: Target, asleep: int, now: float) -> float:
        """Returns until when the choice holds."""
        if runs:
            self._see_jobs(runs, now)
        self._is_first = False
        rooms, self._due_at = open_room.room_to_keep(self._queues, self._settings, self._largest_node, now)
        is_wanted = rooms and target.may_sleep
        if is_wanted and (old := self._busy_times.drop_old_guesses(now)):
            self.changed |= {block: None for block in old if block in self._entries}
        if self.changed:
            self._refresh(now)
        if not is_wanted:
            for _, _, block in self._closed[::1]:
                self._reopen(block, _ALL, now)
            return self._due_at
        opened = sorted([self._entry(block, now, is_open=True) for block in self._open])
        kept = dict(open_room.first_with_room(_offers(opened, self._closed), rooms[QUEUE]))
        if target.spare:
            self._keep_spares(opened, target.spare, kept)
        for block, count in kept.items():
            if block in self._entries:
                self._reopen(block, count, now)
        for (stays_open, *_), _, block in opened:
            if not stays_open and (count := len(block.names) - kept.get(block, 0)) > 0:
                self._close(block, count, asleep, now)
        return self._due_at

    def _see_jobs(self, runs: Collection[Run], now: float) -> None:
        begun_slots = 0
        for run in runs:
            if run.has_ended:
                self._busy_times.remove(run, self._shared.pop(run, ()))
            elif run.started_at <= now:
                shared = self._shared[run] = [own for own, share in run.shares.items() if share < own.hardware.slots]
                self._busy_times.add(run, shared, now, run.job.limit_s)
                self._sizes.note_job(run.slots, now)
                begun_slots += run.slots
        if begun_slots and not self._is_first:
            self._sizes.note_poll(begun_slots, now)

    def _refresh(self, now: float) -> None:
        closed, entries = self._closed, self._entries
        for block in self.changed:
            if entry := entries.pop(block, None):
                del closed[bisect.bisect_left(closed, entry)]
            is_at_work = block.power is UP and (block.is_packed or not block.is_drained)
            if not (is_at_work and block.names and block.granted_slots < block.hardware.slots):
                self._open.pop(block, None)
            elif block.is_packed and block.granted_slots == block.running_slots:
                self._open.pop(block, None)
                entry = entries[block] = self._entry(block, now, is_open=False)
                bisect.insort(closed, entry)
            else:
                self._open[block] = None
        self.changed = {}

    def _entry(self, block: Block, now: float, *, is_open: bool) -> _Entry:
        busy_until = None
        if block.running_slots:
            busy_until = block.opening_rank = self._busy_times.busy_until(block, now)
        stays_open = is_open and (
            not block.hardware.may_sleep
            or (now < block.stays_on_until and now < sleep_rules.next_cycle_at(self._settings, block.past.halts_at))
        )
        idle_since = block.idle_since or 0.0
        worth = open_room.worth_keeping(stays_open, is_open, busy_until, idle_since, block.granted_slots, now)
        return worth, -next(self._numbers), block

    def _keep_spares(self, opened: list[_Entry], spares: int, kept: dict[Block, int]) -> None:
        idle = self._closed[: bisect.bisect(self._closed, ((False, True),))]
        for block, count, has_jobs, _, _ in _offers(opened, idle):
            if not has_jobs:
                kept[block] = max(kept.get(block, 0), min(count, spares))
                if (spares := spares - count) <= 0:
                    return

    def _reopen(self, block: Block, count: int, now: float) -> None:
        block = self._replayed.split(block, count)
        self.closed_nodes -= len(block.names)
        block.is_packed, block.opened_at = False, now
        self._replayed.open(block)

    def _close(self, block: Block, wanted: int, asleep: int, now: float) -> None:
        if block.granted_slots > block.running_slots:
            return
        # The engine has yet to run its scheduler for the job that it was opened for.
        if now < (until := block.opened_at + self._settings.poll_s):
            self._due_at = min(self._due_at, until)
            return
        if (most_asleep := self._settings.max_nodes_asleep) is not None:
            wanted = max(min(wanted, most_asleep - asleep - self.closed_nodes), 0)
        if (count := self._rate.take(wanted, now)) < wanted:
            self._due_at = min(self._due_at, self._rate.allows_more_at)
        if count:
            block = self._replayed.split(block, count)
            self.closed_nodes += count
            block.is_packed = True
            self._replayed.close(block)


def _offers(opened: list[_Entry], closed: list[_Entry]) -> Iterator[tuple[Block, int, bool, int, int]]:
    """The worthiest of both first."""
    last_open, last_closed = len(opened) - 1, len(closed) - 1
    while last_open >= 0 or last_closed >= 0:
        if last_closed < 0 or (last_open >= 0 and opened[last_open] > closed[last_closed]):
            block, last_open = opened[last_open][2], last_open - 1
        else:
            block, last_closed = closed[last_closed][2], last_closed - 1
        used = block.granted_slots
        yield block, len(block.names), block.running_slots > 0, block.hardware.slots - used, used
