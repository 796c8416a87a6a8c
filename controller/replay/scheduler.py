"""First come, first served with EASY backfilling, planned as if every free node were up."""

import bisect
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from controller.replay.logs.records import LoggedJob
from controller.replay.nodes import Block, Nodes

DEEPEST_BACKFILL = 1000  # real schedulers stop looking too
NO_SHARES: dict[Block, int] = {}


@dataclass(eq=False, slots=True)
class Run:
    """One job on its way through the replay."""

    job: LoggedJob
    number: int
    slots: int  # that it asks for, and then that it holds
    planned_s: float
    shares: dict[Block, int]  # its slots on each node of a block
    unready_blocks: int = 0
    awaits_boot: bool = False
    has_ended: bool = False
    granted_at: float = math.inf
    started_at: float = math.inf


@dataclass(slots=True)
class _OneSize:
    """The waiting jobs that ask for the same slots."""

    runs: dict[Run, None] = field(default_factory=dict)
    shortest_s: float = math.inf  # none is planned for less


class Plans:
    """When the granted jobs end at the latest. They are put in order only when a job waits."""

    def __init__(self) -> None:
        self._unsorted: dict[Run, float] = {}
        self._entries: dict[Run, tuple[float, int, int]] = {}  # its planned end, number and slots
        self._sorted: list[tuple[float, int, int]] = []
        # The last answer, from which the next is seldom far: so many slots are freed until then.
        self._until, self._freed_slots = -math.inf, 0

    def add(self, run: Run, start_at: float) -> None:
        self._unsorted[run] = start_at + run.planned_s

    def remove(self, run: Run) -> None:
        if self._unsorted.pop(run, None) is None:
            entry = self._entries.pop(run)
            del self._sorted[bisect.bisect_left(self._sorted, entry)]
            self._freed_slots -= run.slots if entry[0] <= self._until else 0

    def first_free(self, slots: int) -> tuple[float, int]:
        """When so many more slots are free, and how many then are beyond those."""
        plans, until, freed = self._sorted, self._until, self._freed_slots
        for run, ends_at in self._unsorted.items():
            entry = self._entries[run] = ends_at, run.number, run.slots
            bisect.insort(plans, entry)
            freed += run.slots if ends_at <= until else 0
        self._unsorted.clear()
        count, freed = (0, 0) if freed > 2 * slots else (bisect.bisect(plans, (until, math.inf)), freed)
        while count and freed - plans[count - 1][2] >= slots:
            count -= 1
            freed -= plans[count][2]
        while freed < slots or (count < len(plans) and plans[count][0] == plans[count - 1][0]):
            freed += plans[count][2]
            count += 1
        self._until, self._freed_slots = plans[count - 1][0], freed
        return self._until, freed - slots


class Scheduler:
    def __init__(self, nodes: Nodes) -> None:
        self.waiting: OrderedDict[Run, None] = OrderedDict()  # the first, among which it backfills
        self.plans = Plans()
        self._nodes = nodes
        self._behind: deque[Run] = deque()
        self._by_size: dict[int, _OneSize] = {}
        self._sizes: list[int] = []  # those, in order

    def submit(self, run: Run, now: float, granted: Callable[[Run], None]) -> None:
        if not self.waiting and run.slots <= self._nodes.free_slots:
            granted(self._grant(run, now))
        elif len(self.waiting) < DEEPEST_BACKFILL:
            self._queue(run)
        else:
            self._behind.append(run)

    def grant(self, now: float, granted: Callable[[Run], None]) -> None:
        """To the waiting jobs."""
        waiting, nodes = self.waiting, self._nodes
        while waiting and (head := next(iter(waiting))).slots <= nodes.free_slots:
            granted(self._grant(self._unqueue(head), now))
        if not waiting or self._sizes[0] > nodes.free_slots:
            return
        head_at, extra_slots = self.plans.first_free(head.slots - nodes.free_slots)
        while run := self._first_to_backfill(head_at - now, extra_slots):
            granted(self._grant(self._unqueue(run), now))
            extra_slots -= 0 if run.planned_s <= head_at - now else run.slots

    def _first_to_backfill(self, left_s: float, extra_slots: int) -> Run | None:
        first, free_slots = None, self._nodes.free_slots
        for slots in self._sizes:
            if slots > free_slots:
                break
            own = self._by_size[slots]
            if slots > extra_slots and own.shortest_s > left_s:
                continue
            shortest_s = math.inf
            for run in own.runs:
                if slots <= extra_slots or run.planned_s <= left_s:
                    first = run if first is None or run.number < first.number else first
                    break
                shortest_s = run.planned_s if run.planned_s < shortest_s else shortest_s
            else:
                own.shortest_s = shortest_s
        return first

    def _queue(self, run: Run) -> None:
        if (own := self._by_size.get(run.slots)) is None:
            own = self._by_size[run.slots] = _OneSize()
            bisect.insort(self._sizes, run.slots)
        self.waiting[run] = own.runs[run] = None
        own.shortest_s = min(own.shortest_s, run.planned_s)

    def _unqueue(self, run: Run) -> Run:
        runs = self._by_size[run.slots].runs
        del self.waiting[run], runs[run]
        if not runs:
            del self._by_size[run.slots]
            self._sizes.remove(run.slots)
        if self._behind:
            self._queue(self._behind.popleft())
        return run

    def _grant(self, run: Run, now: float) -> Run:
        (run.shares, run.slots), run.granted_at = self._nodes.grant(run.slots), now
        self.plans.add(run, now)
        return run
