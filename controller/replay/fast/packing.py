"""Closes and opens a replay's nodes by `allocator/policy/open_room.py`, as `allocator/policy/packing.py` does."""

import bisect
import math
from collections.abc import Collection

from controller.allocator.policy import open_room, sleep_rules
from controller.allocator.policy.busy_times import BusyTimes
from controller.allocator.policy.job_sizes import JobSizes
from controller.allocator.policy.targets import Target
from controller.replay.fast.rate import Rate
from controller.replay.nodes import QUEUE, UP, Block, first_position
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.scheduler import Run
from controller.replay.site import Site
from controller.settings.schema import ClusterSettings


class Packing:
    def __init__(self, site: Site, settings: ClusterSettings, replayed: ReplayedCluster) -> None:
        self.changed: dict[Block, None] = {}
        self.closed_nodes = 0
        self._settings, self._replayed, self._largest_node = settings, replayed, max(site.slots.values())
        self._sizes, self._busy_times = JobSizes(), BusyTimes[Block]()
        self._queues = {QUEUE: self._sizes}
        self._shared: dict[Run, list[Block]] = {}  # of each job that was seen to run, the nodes that it does not fill
        self._rate = Rate(settings.sleeps_per_minute)
        self._rate_spent_until = -math.inf
        self._most_asleep = len(site.slots) if settings.max_nodes_asleep is None else settings.max_nodes_asleep
        self._is_first = True
        self._due_at = math.inf
        self._cycles_allowed_at = math.inf  # for the first node that stays open since it may not sleep again so soon
        # The nodes that are up and have room
        self._in_order: list[open_room.Offer[Block]] = []  # the best last
        self._offers: dict[Block, open_room.Offer[Block]] = {}
        self._closable: dict[Block, None] = {}

    def choose(self, target: Target, asleep: int, now: float) -> float:
        """Returns until when the choice holds."""
        self._is_first = False
        rooms, self._due_at = open_room.room_to_keep(self._queues, self._settings, self._largest_node, now)
        if not (rooms and target.may_sleep):
            self._reopen_all(now)
            return self._due_at
        self._refresh(now)
        kept = open_room.first_with_room(reversed(self._in_order), rooms[QUEUE])
        if target.spare:
            for block, count in open_room.first_idle(reversed(self._in_order), target.spare).items():
                kept[block] = max(kept.get(block, 0), count)
        if to_open := [block for block in kept if block.is_packed and block.granted_slots == block.running_slots]:
            for block in sorted(to_open, key=first_position):
                self._reopen(block, kept[block], now)
        # Under a limit, most nodes may stay open for long. They are not gone through again for each job.
        if now < self._rate_spent_until:
            self._due_at = min(self._due_at, self._rate_spent_until)
        elif asleep + self.closed_nodes < self._most_asleep:
            self._close_all_but(kept, asleep, now)
        return self._due_at

    def see_jobs(self, runs: Collection[Run], now: float) -> None:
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
        in_order, offers, changed = self._in_order, self._offers, self.changed
        if old := self._busy_times.drop_old_guesses(now):
            changed |= dict.fromkeys(old)
        if now >= self._cycles_allowed_at:
            changed |= {block: None for block in offers if not (block.is_packed or block in self._closable)}
            self._cycles_allowed_at = math.inf
        for block in changed:
            if offer := offers.pop(block, None):
                del in_order[bisect.bisect_left(in_order, offer)]
                self._closable.pop(block, None)
        for block in changed:
            free_slots = block.hardware.slots - block.granted_slots
            if free_slots and block.power is UP and (block.is_packed or not block.is_drained) and block.positions:
                offer = offers[block] = self._offer(block, free_slots, now)
                bisect.insort(in_order, offer)
        changed.clear()

    def _offer(self, block: Block, free_slots: int, now: float) -> open_room.Offer[Block]:
        used_slots, has_jobs, stays_open = block.granted_slots, block.running_slots > 0, False
        if is_open := not block.is_packed or used_slots > block.running_slots:
            stays_open = not block.hardware.may_sleep
            if block.past.halts_at and now < (at := sleep_rules.next_cycle_at(self._settings, block.past.halts_at)):
                stays_open, self._cycles_allowed_at = True, min(self._cycles_allowed_at, at)
            # A job keeps the nodes that it is granted, so this also holds open each node that was woken for one.
            if not stays_open and used_slots == block.running_slots:
                self._closable[block] = None
        if has_jobs:
            guess = self._busy_times.guess(block, now)
            worth, block.opening_rank = open_room.worth_of_busy(guess, is_open), guess[0] + guess[1]
        else:
            worth = block.idle_since or 0.0
        positions = block.positions
        return stays_open, has_jobs, worth, used_slots, is_open, -positions[0], free_slots, len(positions), block

    def _reopen_all(self, now: float) -> None:
        if len(self.changed) > 2 * len(self._replayed.nodes.blocks) + len(self._offers):  # many have joined others
            self.changed = {block: None for block in self.changed if block.positions or block in self._offers}
        for block in list(self._replayed.nodes.blocks) if self.closed_nodes else ():
            if block.is_packed and block.granted_slots == block.running_slots:
                self._reopen(block, len(block.positions), now)

    def _reopen(self, block: Block, count: int, now: float) -> None:
        block = self._replayed.split(block, count)
        self.closed_nodes -= len(block.positions)
        block.is_packed, block.opened_at = False, now
        self._replayed.open(block)

    def _close_all_but(self, kept: dict[Block, int], asleep: int, now: float) -> None:
        to_close, poll_s = [], self._settings.poll_s
        for block in self._closable:
            if block in kept and kept[block] >= len(block.positions):
                continue
            if now >= (until := block.opened_at + poll_s):
                to_close.append(block)
            elif until < self._due_at:  # the engine has yet to run its scheduler for the job that it was opened for
                self._due_at = until
        for block in sorted(to_close, key=self._offers.__getitem__) if len(to_close) > 1 else to_close:
            wanted = min(len(block.positions) - kept.get(block, 0), self._most_asleep - asleep - self.closed_nodes)
            if count := self._rate.take(wanted, now):
                self._close(self._replayed.nodes.split(block, count, takes_last=True))
            if count < wanted:
                self._rate_spent_until = self._rate.allows_more_at
                self._due_at = min(self._due_at, self._rate_spent_until)
                return

    def _close(self, block: Block) -> None:
        self.closed_nodes += len(block.positions)
        block.is_packed = True
        self._replayed.close(block)
