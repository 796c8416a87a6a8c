"""Tries tasks on a throwaway account of what is free."""

import bisect
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from controller.model.demand import UNLIMITED_SLOTS, Counter, Option, Per, Seat

_ROUNDING = 1e-12


@dataclass(slots=True)
class Placement:
    """One task's place, and what it would take."""

    slots: dict[str, int] = field(default_factory=dict)
    takes: dict[Counter, float] = field(default_factory=dict)


class Trial:
    def __init__(
        self, gates: Mapping[str, frozenset[str]], counts_use: Callable[[Counter], bool] = lambda _: True
    ) -> None:
        """`gates` are the usable ones of each node. `counts_use` can pretend that running jobs have gone."""
        self._gates = gates
        self._counts_use = counts_use
        self._taken: dict[Counter, float] = defaultdict(float)
        self.short_of: dict[Counter, None] = {}  # counters that limited a try, in the order met

    def place(self, option: Option, nodes: Iterable[str]) -> Placement | None:
        """Uses the nodes in the order given, and no more of them than it must. Takes nothing."""
        placement = Placement()
        missing = option.slots
        passed_over: list[str] = []  # they could not lead, but may follow
        for node in nodes:
            is_led = missing < option.slots
            missing -= self._fill(placement, option, node, missing, leads=not is_led)
            if not is_led and missing == option.slots:
                passed_over.append(node)
            elif not is_led:
                for earlier in passed_over:
                    missing -= missing and self._fill(placement, option, earlier, missing, leads=False)
            if not missing:
                return placement
        return None

    def grown(self, option: Option, placement: Placement) -> Placement:
        """The most that the task would take of the same nodes."""

        def with_slots(slots: int) -> Placement | None:
            resized = dataclasses.replace(option, slots=slots, slots_per_node=option.slots_per_node and slots)
            return self.place(resized, placement.slots)

        sizes = range(option.slots + 1, option.most_slots + 1)
        fitting = bisect.bisect_left(sizes, True, key=lambda slots: with_slots(slots) is None)
        return (with_slots(sizes[fitting - 1]) if fitting else None) or placement

    def take(self, placement: Placement, at_most: int = 1) -> int:
        """Takes the placement as many times as it fits, and returns how many."""
        times = min([at_most, *(_fits(self._free(counter), amount) for counter, amount in placement.takes.items())])
        for counter, amount in placement.takes.items():
            self._taken[counter] += amount * times
        return times

    def room(self, option: Option, node: str) -> int:
        """How many slots of such tasks the node could take."""
        share = option.slots_per_node
        placement = Placement()
        is_whole_task = share == option.slots
        slots = self._fill(placement, option, node, share or UNLIMITED_SLOTS, leads=is_whole_task)
        if not slots:
            return self._fill(Placement(), option, node, share or UNLIMITED_SLOTS, leads=True)
        if not share:
            return slots
        fits = (_fits(self._free(counter), amount) for counter, amount in placement.takes.items())
        return slots * min(fits, default=1)

    def _free(self, counter: Counter) -> float:
        used = counter.used if self._counts_use(counter) else 0.0
        return counter.capacity - used - self._taken.get(counter, 0.0)

    def _fill(self, placement: Placement, option: Option, node: str, missing: int, *, leads: bool) -> int:
        """Adds the node's share to the placement, or nothing if the share does not fit."""
        gates = self._gates.get(node)
        seats = [seat for seat in option.seats_on(node) if seat.gate in gates] if gates else []
        wanted = option.slots_per_node or missing
        for first in [seat for seat in seats if seat.leads] if leads else [None]:
            share = Placement()
            got = self._sit(placement, share, first, 1, pays_for_job=True) if first else 0
            if first and not got:
                continue
            for seat in sorted(seats, key=lambda seat: seat is not first):
                if got < wanted and not (seat is first and seat.leads_alone):
                    got += self._sit(placement, share, seat, wanted - got)
            if got == wanted or (got and not option.slots_per_node):
                placement.slots[node] = got
                for counter, amount in share.takes.items():
                    placement.takes[counter] = placement.takes.get(counter, 0.0) + amount
                return got
        return 0

    def _sit(
        self, placement: Placement, share: Placement, seat: Seat, wanted: int, *, pays_for_job: bool = False
    ) -> int:
        slots = wanted
        due = [
            charge
            for charge in seat.charges
            if charge.per is Per.SLOT or (pays_for_job if charge.per is Per.JOB else charge.counter not in share.takes)
        ]
        for counter, amount, per in due:
            fits = _fits(self._free(counter) - placement.takes.get(counter, 0) - share.takes.get(counter, 0), amount)
            if fits < (slots if per is Per.SLOT else 1):
                self.short_of[counter] = None
                slots = fits
        if slots <= 0:
            return 0
        for counter, amount, per in due:
            share.takes[counter] = share.takes.get(counter, 0.0) + amount * (slots if per is Per.SLOT else 1)
        return slots


def _fits(free: float, amount: float) -> int:
    if free == math.inf or amount <= 0:
        return UNLIMITED_SLOTS
    times = free / amount
    return int(min(times * (1 + _ROUNDING), UNLIMITED_SLOTS)) if times > 0 else 0
