"""What a job needs, in terms that no longer depend on the engine."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from controller.model.jobs import Job

UNLIMITED_SLOTS = 10**9
ANY_NODE = "<node>"  # in the label of a counter that several nodes have
_ROUNDING = 1e-12


@dataclass(eq=False, slots=True)
class Counter:
    """Anything that jobs use up: a queue's slots, a node's memory, licences, a quota.

    One that is not shared is counted on each node apart, so like nodes may all have the same one.
    """

    label: str
    capacity: float
    used: float = 0.0
    shared: bool = False  # not tied to one node, so no wake adds to it
    resource: str = ""  # if it is all that a node has of one, whatever the seat
    is_measured: bool = False  # so it may differ even among nodes of one kind


def times_that_fit(free: float, amount: float) -> int:
    if free == math.inf or amount <= 0:
        return UNLIMITED_SLOTS
    times = free / amount
    return int(min(times * (1 + _ROUNDING), UNLIMITED_SLOTS)) if times > 0 else 0


class Per(Enum):
    SLOT = auto()
    NODE = auto()
    JOB = auto()


class Charge(NamedTuple):
    counter: Counter
    amount: float
    per: Per = Per.SLOT


class Seat(NamedTuple):
    """A place on a node where the job is allowed, and what it would use there."""

    queue: str
    charges: tuple[Charge, ...]
    leads: bool = True  # may hold the job's first slot
    leads_alone: bool = False  # if it holds the first slot, it holds no other
    first_charges: tuple[Charge, ...] = ()  # if any: the first slot costs these, and the seat serves only on that node


def each_its_own(node: str) -> Hashable:
    return node


@dataclass(frozen=True, eq=False)
class Option:
    """One way to run a task."""

    slots: int
    slots_per_node: int | None  # None: any share
    seats_on: Callable[[str], Sequence[Seat]]
    most_slots: int = 0  # if more than `slots`: it takes up to so many, where its nodes have them free
    kind_of: Callable[[str], Hashable] = each_its_own  # nodes of one kind have equal room, until a plan uses them
    setup_of: Callable[[str], Hashable] = each_its_own  # nodes of one setup all have seats, or none has
    only_on: frozenset[str] | None = None  # if set, no other node has a seat, and those two speak of these alone
    slot_needs: tuple[tuple[str, float], ...] = ()  # resources that each slot takes of any node that has them
    shared_charges: Callable[[], Sequence[Charge]] = tuple  # some that every seat has, on shared counters
    first_node_slots: int = 0  # if set, the share of the node that holds the first slot
    first_slot_differs: bool = False  # so whether the task fits can depend on which node holds that slot


@dataclass(frozen=True, eq=False)
class Demand:
    """Like jobs share one Demand, so its identity stands for their shape."""

    options: tuple[Option, ...]
    refusal: Callable[[], str]  # why no node could ever do; empty if the seats do not tell
    max_reservations: int = 0  # the engine keeps nodes free for it while it waits, if it does so for fewer jobs ahead
    # Would the engine start a booked job on the second node in place of the first? None: its nodes are fixed.
    can_stand_in: Callable[[str, str], bool] | None = None

    @cached_property
    def fewest_slots(self) -> int:
        return min((option.slots for option in self.options), default=0)

    @cached_property
    def plain_option(self) -> Option | None:
        """Its only one, if that is for a fixed number of like slots on one node."""
        own = self.options[0] if len(self.options) == 1 else None
        is_plain = own and own.slots_per_node == own.slots >= own.most_slots and not own.first_slot_differs
        return own if is_plain else None


class InteractiveQueue(NamedTuple):
    """Where some users' jobs fail unless a slot is free at once."""

    name: str
    nodes: frozenset[str]
    job: Job  # the smallest such job, for the matcher


Matcher = Callable[[Job], Demand]
