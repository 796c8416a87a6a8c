"""Tries tasks on a throwaway account of what is free."""

import bisect
import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

from controller.model.demand import UNLIMITED_SLOTS, Counter, Option, Per, Seat, times_that_fit

_TRIES_PER_KIND = 4  # one would tell that the others fail too; more can name what is short
_FIRST_NODES_TRIED = 8
_PER_SLOT, _PER_JOB = Per.SLOT, Per.JOB  # looking up an enum's member is slow

Account = tuple[Counter, str]  # and its node, which is empty for a shared counter


@dataclass(slots=True)
class Placement:
    """One task's place, and what it would take."""

    slots: dict[str, int]
    takes: dict[Account, float]


class PlacementSimulator:
    def __init__(
        self,
        queues: Mapping[str, frozenset[str]],
        counts_use: Callable[[Counter], bool] | None = None,
        after: "PlacementSimulator | None" = None,
    ) -> None:
        """`queues` are the usable ones of each node. `counts_use` can pretend that running jobs have gone."""
        self.queues = queues
        self._counts_use = counts_use
        self._taken: dict[Account, float] = dict(after._taken) if after else {}
        self.used_nodes: set[str] = set(after.used_nodes if after else ())
        self.short_of: dict[Account, None] | None = None  # if set, gets those that limit a try, in the order met

    def place(self, option: Option, nodes: Iterable[str]) -> Placement | None:
        """Uses the nodes in the order given, and no more of them than it must. Takes nothing."""
        for counter, amount, per in option.shared_charges() if self.short_of is None else ():
            if times_that_fit(self._free((counter, "")), amount) < (option.slots if per is _PER_SLOT else 1):
                return None
        if not option.first_slot_differs:
            return self._place_in_order(option, nodes)
        nodes, again = itertools.tee(nodes)
        if placement := self._place_in_order(option, nodes):
            return placement
        # The first slot may have gone to a node that the others cannot do without.
        listed = list(again)
        examples = {self.kind(option, node): node for node in reversed(listed)}.values()
        firsts = [node for node in examples if self._fill(Placement({}, {}), option, node, option.slots, leads=True)]
        firsts = sorted(firsts, key=lambda node: self.room(option, node))[:_FIRST_NODES_TRIED]
        orders = ([first, *(node for node in listed if node != first)] for first in firsts)
        return next(filter(None, (self._place_in_order(option, order) for order in orders)), None)

    def _place_in_order(self, option: Option, nodes: Iterable[str]) -> Placement | None:
        placement = Placement({}, {})
        missing = option.slots
        passed_over: list[str] = []  # they could not lead, but may follow
        misses: dict[Hashable, int] = {}
        for node in nodes:
            leads = missing == option.slots
            if misses and misses.get((self.kind(option, node), leads), 0) >= _TRIES_PER_KIND:
                got = 0
            elif not (got := self._fill(placement, option, node, missing, leads=leads)):
                miss = self.kind(option, node), leads
                misses[miss] = misses.get(miss, 0) + 1
            missing -= got
            if leads and not got:
                passed_over.append(node)
            elif leads:
                for earlier in passed_over:
                    missing -= missing and self._fill(placement, option, earlier, missing, leads=False)
            if not missing:
                return placement
        return None

    def kind(self, option: Option, node: str) -> Hashable:
        """Nodes of one kind have equal room just now."""
        if option.only_on is not None and node not in option.only_on:
            return None
        return node if node in self.used_nodes else (option.kind_of(node), self.queues.get(node))

    def grown(self, option: Option, placement: Placement) -> Placement:
        """The most that the task would take of the same nodes."""
        if option.most_slots <= option.slots:
            return placement

        def with_slots(slots: int) -> Placement | None:
            resized = dataclasses.replace(option, slots=slots, slots_per_node=option.slots_per_node and slots)
            return self.place(resized, placement.slots)

        sizes = range(option.slots + 1, option.most_slots + 1)
        fitting = bisect.bisect_left(sizes, True, key=lambda slots: with_slots(slots) is None)
        return (with_slots(sizes[fitting - 1]) if fitting else None) or placement

    def take(self, placement: Placement, at_most: int = 1) -> int:
        """Takes the placement as many times as it fits, and returns how many."""
        takes, taken, times = placement.takes.items(), self._taken, at_most
        if at_most > 1:
            times = min([at_most, *(times_that_fit(self._free(account), amount) for account, amount in takes)])
        for account, amount in takes:
            taken[account] = taken.get(account, 0.0) + amount * times
        self.used_nodes.update(placement.slots)
        return times

    def take_if_plain(self, option: Option, node: str) -> bool:
        """Places a whole task on the node and takes it, in a third of the time. If it does not, `place` still may."""
        seats, slots, taken, totals = option.seats_on(node), option.slots, self._taken, []
        if len(seats) != 1:
            return False
        queue, charges, leads, leads_alone, first_charges = seats[0]
        if not leads or leads_alone or first_charges or queue not in self.queues[node]:
            return False
        for counter, amount, per in charges:
            account = counter, "" if counter.shared else node
            total = taken.get(account, 0.0) + (amount * slots if per is _PER_SLOT else amount)
            if total > counter.capacity - counter.used:
                return False
            totals.append((account, total))
        taken.update(totals)
        self.used_nodes.add(node)
        return True

    def room(self, option: Option, node: str) -> int:
        """How many slots of such tasks the node could take."""
        share = option.slots_per_node
        placement = Placement({}, {})
        is_whole_task = share == option.slots
        slots = self._fill(placement, option, node, share or UNLIMITED_SLOTS, leads=is_whole_task)
        if not slots:
            return self._fill(Placement({}, {}), option, node, share or UNLIMITED_SLOTS, leads=True)
        if not share:
            return slots
        fits = (times_that_fit(self._free(account), amount) for account, amount in placement.takes.items())
        return slots * min(fits, default=1)

    def total_room(self, option: Option, nodes: Iterable[str]) -> int:
        alike = collections.defaultdict(list)
        for node in nodes:
            alike[self.kind(option, node)].append(node)
        return sum(self.room(option, group[0]) * len(group) for group in alike.values())

    def free_on(self, node: str, seat: Seat) -> dict[Counter, float]:
        """Of the node's resources that the seat takes."""
        return {counter: self._free((counter, node)) for counter, _, _ in seat.charges if counter.resource}

    def _free(self, account: Account) -> float:
        counter = account[0]
        used = counter.used if self._counts_use is None or self._counts_use(counter) else 0.0
        return counter.capacity - used - self._taken.get(account, 0.0)

    def _fill(self, placement: Placement, option: Option, node: str, missing: int, *, leads: bool) -> int:
        """Adds the node's share to the placement, or nothing if the share does not fit."""
        queues, seats = self.queues.get(node, ()), option.seats_on(node)
        if len(seats) != 1 or seats[0].queue not in queues:
            seats = [seat for seat in seats if seat.queue in queues]
            if not seats:
                return 0
        fixed_share = (leads and option.first_node_slots) or option.slots_per_node
        wanted = fixed_share or missing
        is_plain = len(seats) == 1 and not seats[0].leads_alone and not seats[0].first_charges
        if is_plain and self.short_of is None and self._counts_use is None:
            return self._fill_only_seat(placement, node, seats[0], wanted, fixed_share or 1, leads=leads)
        for first in [seat for seat in seats if seat.leads] if leads else [None]:
            share: dict[Account, float] = {}
            got = self._take_seat(placement, share, node, first, 1, pays_for_job=True) if first else 0
            if first and not got:
                continue
            for seat in sorted(seats, key=lambda seat: seat is not first):
                is_barred = (
                    (seat.leads_alone or not leads) if seat.first_charges else seat is first and seat.leads_alone
                )
                if got < wanted and not is_barred:
                    got += self._take_seat(placement, share, node, seat, wanted - got)
            if got == wanted or (got and not fixed_share):
                placement.slots[node] = got
                for account, amount in share.items():
                    placement.takes[account] = placement.takes.get(account, 0.0) + amount
                return got
        return 0

    def _fill_only_seat(
        self, placement: Placement, node: str, seat: Seat, slots: int, fewest_slots: int, *, leads: bool
    ) -> int:
        """The usual case, in a third of the time."""
        if leads and not seat.leads:
            return 0
        takes, taken, due = placement.takes, self._taken, []
        for counter, amount, per in seat.charges:
            if leads or per is not _PER_JOB:
                account = counter, "" if counter.shared else node
                before = takes.get(account, 0.0)
                free = counter.capacity - counter.used - taken.get(account, 0.0) - before
                if free < amount * slots:
                    fits = times_that_fit(free, amount)
                    if per is _PER_SLOT or not fits:
                        slots = min(slots, fits)
                    if slots < fewest_slots:
                        return 0
                due.append((account, before, amount, per))
        for account, before, amount, per in due:
            takes[account] = before + (amount * slots if per is _PER_SLOT else amount)
        placement.slots[node] = slots
        return slots

    def _take_seat(
        self,
        placement: Placement,
        share: dict[Account, float],
        node: str,
        seat: Seat,
        wanted: int,
        *,
        pays_for_job: bool = False,
    ) -> int:
        slots, due = wanted, []
        for counter, amount, per in (pays_for_job and seat.first_charges) or seat.charges:
            account = counter, "" if counter.shared else node
            if per is _PER_SLOT or (pays_for_job if per is _PER_JOB else account not in share):
                due.append((account, amount, per))
                fits = times_that_fit(
                    self._free(account) - placement.takes.get(account, 0) - share.get(account, 0), amount
                )
                if fits < (slots if per is _PER_SLOT else 1):
                    slots = fits
                    if self.short_of is not None:
                        self.short_of[account] = None
        if slots <= 0:
            return 0
        for account, amount, per in due:
            share[account] = share.get(account, 0.0) + amount * (slots if per is _PER_SLOT else 1)
        return slots
