"""Which sleepers give the wanted slots for the fewest watts."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from controller.allocator.placement.simulator import PlacementSimulator
from controller.model.demand import UNLIMITED_SLOTS, Option


class Kinds:
    def __init__(self, traits: Mapping[str, Hashable]) -> None:
        """`traits` has, for each node, what else must agree besides what the engine sees."""
        self._traits = traits
        self._groups: dict[tuple[Callable[[str], Hashable], frozenset[str] | None], list[list[str]]] = {}

    def groups(self, option: Option) -> list[list[str]]:
        """Nodes keep their order. Options that share `kind_of` and `only_on` get the very same lists."""
        return self._groups_of(option.kind_of, option.only_on)

    def _groups_of(self, kind_of: Callable[[str], Hashable], only_on: frozenset[str] | None) -> list[list[str]]:
        if (groups := self._groups.get((kind_of, only_on))) is not None:
            return groups
        if only_on is None:
            alike = collections.defaultdict(list)
            for node, traits in self._traits.items():
                alike[kind_of(node), traits].append(node)
            groups = list(alike.values())
        elif len(only_on) == 1:
            groups = [[node] for node in only_on if node in self._traits]
        else:
            groups = [
                own for group in self._groups_of(kind_of, None) if (own := [*filter(only_on.__contains__, group)])
            ]
        self._groups[kind_of, only_on] = groups
        return groups


class Tier(IntEnum):
    """How soon a node can take a job."""

    OPEN = auto()
    REOPENING = auto()
    EMPTYING = auto()  # it runs, and is closed only so that it may sleep
    WAKING = auto()
    ASLEEP = auto()
    HALTING = auto()
    DOUBTFUL = auto()


SLEEPER_TIERS = (Tier.ASLEEP, Tier.HALTING, Tier.DOUBTFUL)


class Candidate(NamedTuple):
    node: str
    tier: Tier
    queues: frozenset[str]
    watts: float = 0.0
    free_slots: int = UNLIMITED_SLOTS  # at most; it spares each shape of job a look at full nodes
    has_jobs: bool = False


class Offer(NamedTuple):
    """Nodes that each give so many slots for so many watts."""

    nodes: Sequence[str]
    watts: float
    slots: int


class Line:
    """Sleepers in the order in which they are taken. It leaves out those chosen since it was made."""

    def __init__(self, order: Iterable[str], left: Mapping[str, Candidate]) -> None:
        self._order = collections.deque(order)
        self._is_left = left.__contains__

    def __iter__(self) -> Iterator[str]:
        order, is_left = self._order, self._is_left
        while order and not is_left(order[0]):
            order.popleft()
        return filter(is_left, order)


class Sleepers:
    def __init__(self, sleepers: Sequence[Candidate], simulator: PlacementSimulator) -> None:
        self.left = {sleeper.node: sleeper for sleeper in sleepers}  # the planner takes out those that it chooses
        self._simulator = simulator
        self._kinds = Kinds({c.node: (c.tier, c.queues, c.watts) for c in sleepers})
        self._rank = dict(zip(self.left, itertools.count()))
        self._by_rank: dict[tuple[tuple[int, ...], frozenset[str]], Line] = {}
        self._had_room: dict[tuple[Option, frozenset[str]], list[list[str]]] = {}  # room only ever shrinks

    def line_up(self, option: Option, shunned: frozenset[str], wanted_slots: Callable[[], int]) -> list[Line]:
        """All that have room now, in a line for each tier."""
        equals: dict[Tier, dict[tuple[float, int], list[list[str]]]] = collections.defaultdict(dict)
        found = list(self._groups_with_room(option, shunned))
        self._had_room[option, shunned] = [group for group, _, _ in found]
        for group, sleeper, slots in found:
            equals[sleeper.tier].setdefault((sleeper.watts, slots), []).append(group)
        lines = []
        for tier in sorted(equals):
            ranked = {worth: self._line_of_equals(groups, shunned) for worth, groups in equals[tier].items()}
            if len(ranked) == 1:
                lines += list(ranked.values())
            else:
                offers = [Offer(list(line), watts, slots) for (watts, slots), line in ranked.items()]
                lines.append(Line(cheapest_first(offers, wanted_slots()), self.left))
        return lines

    def have_room(self, option: Option, shunned: frozenset[str]) -> bool:
        return any(self._groups_with_room(option, shunned))

    def _groups_with_room(self, option: Option, shunned: frozenset[str]) -> Iterator[tuple[list[str], Candidate, int]]:
        for group in self._had_room.get((option, shunned), self._kinds.groups(option)):
            node = next(
                itertools.filterfalse(shunned.__contains__, filter(self.left.__contains__, reversed(group))), None
            )
            if node and (slots := self._simulator.room(option, node)):
                yield group, self.left[node], slots

    def _line_of_equals(self, groups: list[list[str]], shunned: frozenset[str]) -> Line:
        key = tuple(map(id, groups)), shunned
        if key not in self._by_rank:
            nodes = itertools.filterfalse(shunned.__contains__, itertools.chain(*groups))
            self._by_rank[key] = Line(sorted(nodes, key=self._rank.__getitem__), self.left)
        return self._by_rank[key]


def cheapest_first(offers: Iterable[Offer], wanted_slots: int) -> list[str]:
    """Every offer's nodes, beginning with a cheap set that covers the want."""
    by_value = sorted(offers, key=lambda offer: (offer.watts / offer.slots, -offer.slots))
    order = list(itertools.chain(*(offer.nodes for offer in by_value)))
    starts = [0, *itertools.accumulate(len(offer.nodes) for offer in by_value)]
    most_slots = max((offer.slots for offer in by_value), default=0)
    # The best value is right until the last node, where a smaller or a larger one may finish for less.
    endings = []
    watts, missing = 0.0, wanted_slots
    for index, offer in enumerate(by_value):
        too_few = max((missing - most_slots) // offer.slots, 0)  # before so many, no one node could finish
        for count in range(too_few, min(len(offer.nodes), -(-missing // offer.slots))):
            place = starts[index] + count
            endings += [
                (watts + count * offer.watts + last.watts, place, last.watts, last.slots, max(start, place))
                for last, start in zip(by_value[index:], starts[index:], strict=False)
                if last.slots >= missing - count * offer.slots
            ]
        watts, missing = watts + len(offer.nodes) * offer.watts, missing - len(offer.nodes) * offer.slots
    if endings:
        _, place, _, _, former_place = min(endings)
        order.insert(place, order.pop(former_place))
    return order
