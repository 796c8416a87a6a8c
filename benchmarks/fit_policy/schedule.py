"""Runs a stretch's jobs once, with the boot delays of a long timeout.

A policy moves a job by a boot at most, so this one schedule can serve to try every rule.
"""

import heapq
import math
from bisect import insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.fit_policy.stretches import WEEK_S, Job, Stretch
from controller.allocator.policy.adaptive.demand import BLOCKED_SEEN, Demand
from controller.allocator.policy.adaptive.depths import IdleTimes
from controller.allocator.policy.adaptive.facts import Situation, Traits

BOOT_S = 150
TIMEOUT_S = 3600


@dataclass
class Start:
    """A job that took empty nodes."""

    at: float
    left_empty: int
    nodes: int
    jobs: float = 1.0  # also those that would wait for the same boot, on a shared node


@dataclass(eq=False)
class SharedNode:
    free_slots: int
    opened_by: Start


class Schedule:
    def __init__(self, stretch: Stretch, demand: Demand) -> None:
        self.starts: list[Start] = []
        self._stretch, self._demand = stretch, demand
        self._empty, self._free_slots = stretch.nodes, stretch.nodes * stretch.slots
        self._with_room: list[SharedNode] = []
        self._idle_times = IdleTimes()
        self._queue: list[Job] = []
        self._plan: list[tuple[float, int]] = []  # the planned ends, sorted
        self._ends: list[tuple] = []

    def run(self, look: Callable[[Situation, float], float]) -> None:
        """Calls `look` after each event, and again once the seconds that it returns have passed without one."""
        stretch, demand, traits = self._stretch, self._demand, Traits(self._stretch.nodes, BOOT_S, 85, 18150)
        coming = stretch.jobs[::-1]
        while coming:
            now = event_at = self._next_event_at(coming)
            while self._ends and self._ends[0][0] <= now:
                self._end(*heapq.heappop(self._ends))
            self._idle_times.set(now, self._empty)
            while coming and coming[-1].facts.submitted_at <= now:
                self._queue.append(coming.pop())
                demand.submitted(now, self._queue[-1].facts)
            self._backfill(now)
            leftover = self._free_slots / stretch.slots - self._empty
            blocked = [job.facts for job in self._queue[:BLOCKED_SEEN]]
            while True:
                situation = Situation(now, now % WEEK_S, traits, self._empty, 0, leftover, blocked)
                demand.observe(now, situation)
                now += look(situation, now - event_at) if now >= stretch.watched_from else math.inf
                if not coming or now >= self._next_event_at(coming):
                    break

    def _next_event_at(self, coming: list[Job]) -> float:
        return min(coming[-1].facts.submitted_at, self._ends[0][0] if self._ends else math.inf)

    def _backfill(self, now: float) -> None:
        """EASY backfilling."""
        head_at, extra = None, 0
        for job in list(self._queue):
            if job.slots > self._free_slots:
                if head_at is None:
                    extra = self._free_slots - job.slots
                    for end_at, slots in self._plan:
                        if extra >= 0 and end_at > head_at:
                            break
                        head_at, extra = end_at, extra + slots
                continue
            if head_at is not None and now + job.planned_s > head_at:
                if job.slots > extra:
                    continue
                extra -= job.slots
            self._queue.remove(job)
            self._start(now, job)

    def _start(self, now: float, job: Job) -> None:
        """Empty nodes whole, and the rest on the fullest node that has room for it."""
        node_slots, shares, start = self._stretch.slots, Counter(), Start(now, 0, 0)
        whole = min(job.slots // node_slots, self._empty)
        start.nodes, rest = whole, job.slots - whole * node_slots
        while rest:
            fitting = (node for node in self._with_room if node.free_slots >= rest)
            node = min(fitting, key=lambda node: node.free_slots, default=None)
            if node is None and start.nodes < self._empty:
                start.nodes += 1
                self._with_room.append(node := SharedNode(node_slots, start))
            node = node or max(self._with_room, key=lambda node: node.free_slots)
            shares[node] = min(rest, node.free_slots)
            rest -= shares[node]
            node.free_slots -= shares[node]
            if not node.free_slots:
                self._with_room.remove(node)
        wait_s = 0
        if start.nodes:
            _, (unused_s,) = self._idle_times.unused_s(now, np.array([0, start.nodes]))
            wait_s = BOOT_S if unused_s > TIMEOUT_S else 0
            self._empty = start.left_empty = self._empty - start.nodes
            self._idle_times.set(now, self._empty)
            self.starts.append(start)
        else:
            node.opened_by.jobs += max(0, 1 - (now - node.opened_by.at) / BOOT_S)
        self._free_slots -= job.slots
        insort(self._plan, (now + job.planned_s, job.slots))
        heapq.heappush(self._ends, (now + wait_s + job.run_s, now + job.planned_s, job, whole, shares))
        self._demand.placed(now, job.facts, start.nodes, wait_s)

    def _end(self, now: float, planned_at: float, job: Job, whole: int, shares: dict[SharedNode, int]) -> None:
        self._plan.remove((planned_at, job.slots))
        self._free_slots += job.slots
        self._empty += whole
        for node, slots in shares.items():
            if not node.free_slots:
                self._with_room.append(node)
            node.free_slots += slots
            if node.free_slots == self._stretch.slots:
                self._with_room.remove(node)
                self._empty += 1
        self._demand.ended(now, job.facts.id)
