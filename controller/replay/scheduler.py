"""First come, first served with EASY backfilling, planned as if every free node were up."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from controller.replay.logs.records import LoggedJob
from controller.replay.nodes import Node, Nodes

DEEPEST_BACKFILL = 1000  # real schedulers stop looking too


@dataclass(eq=False, slots=True)
class Run:
    """One job on its way through the replay."""

    job: LoggedJob
    number: int
    slots: int  # that it asks for, and then that it holds
    planned_s: float
    shares: dict[Node, int] = field(default_factory=dict)
    unready_nodes: int = 0
    awaits_boot: bool = False
    granted_at: float = math.inf
    planned_end_at: float = math.inf


class Scheduler:
    def __init__(self, nodes: Nodes) -> None:
        self.waiting: deque[Run] = deque()
        self._nodes = nodes
        self._plans: list[tuple[float, int, int]] = []  # of each granted job: its planned end, number and slots
        self._passed_over = 0  # so many of the first waiting jobs cannot start before a plan changes

    def plan(self, run: Run, start_at: float) -> None:
        run.planned_end_at = start_at + run.planned_s
        bisect.insort(self._plans, (run.planned_end_at, run.number, run.slots))

    def unplan(self, run: Run) -> None:
        del self._plans[bisect.bisect_left(self._plans, (run.planned_end_at, run.number))]
        self._passed_over = 0

    def grant(self, now: float) -> Iterator[Run]:
        waiting, nodes = self.waiting, self._nodes
        while waiting and waiting[0].slots <= nodes.free_slots:
            yield self._grant(waiting.popleft(), now)
        if len(waiting) > 1 and nodes.free_slots:
            yield from self._backfill(now)
        self._passed_over = len(waiting)

    def _backfill(self, now: float) -> Iterator[Run]:
        nodes, free = self._nodes, self._nodes.free_slots
        behind = itertools.islice(self.waiting, max(self._passed_over, 1), DEEPEST_BACKFILL)
        if not (fitting := [run for run in behind if run.slots <= free]):
            return
        head_at, extra_slots = self._room_for_head()
        for run in fitting:
            is_in_time = now + run.planned_s <= head_at
            if run.slots <= nodes.free_slots and (is_in_time or run.slots <= extra_slots):
                self.waiting.remove(run)
                yield self._grant(run, now)
                extra_slots -= 0 if is_in_time else run.slots

    def _room_for_head(self) -> tuple[float, int]:
        """When the first job can start at the latest, and how many slots it then leaves."""
        head_at, extra_slots = -math.inf, self._nodes.free_slots - self.waiting[0].slots
        for ends_at, _, slots in self._plans:
            if extra_slots >= 0 and ends_at > head_at:
                break
            head_at, extra_slots = ends_at, extra_slots + slots
        return head_at, extra_slots

    def _grant(self, run: Run, now: float) -> Run:
        run.shares, run.granted_at = self._nodes.grant(run.slots), now
        run.slots = sum(run.shares.values())
        self.plan(run, now)
        return run
