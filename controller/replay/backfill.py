"""First come, first served with EASY backfilling, planned as if every free node were up."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from controller.replay.logs.records import LoggedJob
from controller.replay.machines import Machines, Shares

DEEPEST_BACKFILL = 1000  # real schedulers stop looking too


@dataclass(eq=False, slots=True)
class Run:
    """One job on its way through the replay."""

    job: LoggedJob
    number: int
    slots: int
    planned_s: float
    shares: Shares | None = None
    granted_at: float = math.inf
    started_at: float = math.inf
    plan: tuple[float, int, int] = (0.0, 0, 0)  # its planned end, its number, its slots


class Queue:
    def __init__(self, machines: Machines) -> None:
        self._machines = machines
        self._waiting: deque[Run] = deque()
        self._plans: list[tuple[float, int, int]] = []
        self._passed_over = 0  # these cannot start before a job ends

    def add(self, run: Run) -> None:
        self._waiting.append(run)

    def note_start(self, run: Run) -> None:
        if run.started_at > run.granted_at:
            self._unplan(run)
            self._plan(run, run.started_at)
            self._passed_over = 0

    def note_end(self, run: Run) -> None:
        self._unplan(run)
        self._passed_over = 0

    def grant(self, now: float) -> Iterator[Run]:
        waiting, machines = self._waiting, self._machines
        while waiting and waiting[0].slots <= machines.free_slots:
            yield self._grant(waiting.popleft(), now)
        if len(waiting) > 1 and machines.free_slots:
            yield from self._backfill(now)
        self._passed_over = len(waiting)

    def _backfill(self, now: float) -> Iterator[Run]:
        machines, free = self._machines, self._machines.free_slots
        behind = itertools.islice(self._waiting, max(self._passed_over, 1), DEEPEST_BACKFILL)
        if not (fitting := [run for run in behind if run.slots <= free]):
            return
        head_at, extra_slots = self._room_for_head()
        for run in fitting:
            is_in_time = now + run.planned_s <= head_at
            if run.slots <= machines.free_slots and (is_in_time or run.slots <= extra_slots):
                self._waiting.remove(run)
                yield self._grant(run, now)
                extra_slots -= 0 if is_in_time else run.plan[2]

    def _room_for_head(self) -> tuple[float, int]:
        """When the first job can start at the latest, and how many slots it then leaves."""
        head_at, extra_slots = -math.inf, self._machines.free_slots - self._waiting[0].slots
        for ends_at, _, slots in self._plans:
            if extra_slots >= 0 and ends_at > head_at:
                break
            head_at, extra_slots = ends_at, extra_slots + slots
        return head_at, extra_slots

    def _grant(self, run: Run, now: float) -> Run:
        run.shares, run.granted_at = self._machines.grant(run.slots), now
        self._plan(run, now)
        return run

    def _plan(self, run: Run, start_at: float) -> None:
        run.plan = start_at + run.planned_s, run.number, sum(share for _, share in run.shares or ())
        bisect.insort(self._plans, run.plan)

    def _unplan(self, run: Run) -> None:
        del self._plans[bisect.bisect_left(self._plans, run.plan)]
