"""Which of the nodes that are awake, or chosen to wake, may still have room for a task.

Room only ever shrinks during a plan, so one try that fails rules out every node that must fail for the same cause. A
set of nodes is a number here, with a bit for each node, since a plan asks for the first of a set many thousand times.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate
from controller.model.demand import Option, each_its_own

FEW_NODES = 8  # so many are quicker to try one by one than to rule out
_SLOTS = "<slots>"


class _Groups:
    def __init__(self, key_of: Callable[[str], Hashable]) -> None:
        self._key_of = key_of
        self._members: dict[Hashable, int] = defaultdict(int)
        self._seen = 0

    def like(self, node: str, among: int, nodes: Sequence[str]) -> int:
        for place in _places(among & ~self._seen):
            self._members[self._key_of(nodes[place])] |= 1 << place
        self._seen |= among
        return self._members[self._key_of(node)]


class AwakeNodes:
    def __init__(
        self,
        awake: Sequence[Candidate],
        free_slots: Mapping[str, int],
        simulator: PlacementSimulator,
        options: Callable[[], Iterable[Option]],
    ) -> None:
        """The planner keeps `free_slots` up to date. `options` gives all that the plan may try."""
        self.nodes = [candidate.node for candidate in awake]
        self.unfilled = _bits(candidate.free_slots > 0 for candidate in awake)
        self._place_of = {node: place for place, node in enumerate(self.nodes)}
        self._free_slots, self._simulator, self._options = free_slots, simulator, options
        self._ruled_out: dict[tuple[Option, frozenset[str]], int] = {}
        self._groups: dict[Callable[[str], Hashable], _Groups] = {}
        self._needs: dict[Option, list[tuple[str, float]]] = {}
        # For each amount of a resource that some task needs on a node, those that are known to have less free
        self._lacking: dict[str, dict[float, int]] = defaultdict(dict)
        self._known_sets: dict[frozenset[str], tuple[int, int]] = {}  # as bits, among the first so many nodes

    def note_use(self, node: str) -> None:
        """A sleeper goes to the end of the line."""
        if (place := self._place_of.get(node)) is None:
            place = self._place_of[node] = len(self.nodes)
            self.nodes.append(node)
            if self._free_slots[node] > 0:
                self.unfilled |= 1 << place
        elif self._free_slots[node] <= 0:
            self.unfilled &= ~(1 << place)

    def first_for(self, option: Option, shunned: frozenset[str]) -> str | None:
        """None ahead of it has room, and it may have none either."""
        left = self._left_for(option, shunned)
        return self.nodes[_lowest(left)] if left else None

    def with_room(self, option: Option, shunned: frozenset[str]) -> Iterator[str]:
        """And some without, but none ahead of the first that has."""
        key, only_on = (option, shunned), option.only_on
        while left := self._left_for(option, shunned):
            place = _lowest(left)
            node, first = self.nodes[place], 1 << place
            if node in shunned or (only_on is not None and node not in only_on):
                first |= self._barred(option, shunned)
            elif option.slots_per_node == option.slots:
                yield node  # untried: a task for one node asks for the next only if this one has no room
                first |= self._no_better_than(node, first, option)
            elif self._simulator.room(option, node):
                yield from (own for own in map(self.nodes.__getitem__, _places(left)) if own not in shunned)
                return
            else:
                first |= self._no_better_than(node, first, option)
            self._ruled_out[key] = self._ruled_out.get(key, 0) | first

    def _barred(self, option: Option, shunned: frozenset[str]) -> int:
        if option.only_on is None:
            return self._among(shunned)
        return self._among(shunned) | (self.unfilled & ~self._among(option.only_on))

    def _among(self, names: frozenset[str]) -> int:
        if len(names) < FEW_NODES:
            return sum(1 << self._place_of[name] for name in names if name in self._place_of)
        bits, count = self._known_sets.get(names, (0, 0))
        bits |= _bits(map(names.__contains__, self.nodes[count:])) << count
        self._known_sets[names] = bits, len(self.nodes)
        return bits

    def _no_better_than(self, node: str, own_bit: int, option: Option) -> int:
        """Of a node that has no room for the task."""
        if self.unfilled.bit_count() <= FEW_NODES:
            return own_bit
        simulator, seats = self._simulator, option.seats_on(node)
        if not seats:
            return self._like(node, option.setup_of)
        alike = own_bit if node in simulator.used_nodes else own_bit | self._like(node, option.kind_of, is_exact=True)
        if not self._needs:
            self._list_needs()
        for counter, free in simulator.free_on(node, seats[0]).items():
            self._note_free(own_bit if counter.is_measured else alike, counter.resource, free)
        self._note_free(own_bit, _SLOTS, self._free_slots[node])
        return alike

    def _left_for(self, option: Option, shunned: frozenset[str]) -> int:
        if not self._ruled_out:
            return self.unfilled
        out = self._ruled_out.get((option, shunned), 0)
        for resource, amount in self._needs.get(option, ()):
            out |= self._lacking[resource][amount]
        return self.unfilled ^ (self.unfilled & out)  # negative numbers are slower

    def _note_free(self, nodes: int, resource: str, free: float) -> None:
        lacking = self._lacking.get(resource, {})
        for amount in lacking:
            if free < amount * (1 - 1e-9):  # short by more than rounding
                lacking[amount] |= nodes

    def _list_needs(self) -> None:
        for option in self._options():
            self._needs[option] = _least_needs(option)
            for resource, amount in self._needs[option]:
                self._lacking[resource][amount] = 0

    def _like(self, node: str, key_of: Callable[[str], Hashable], *, is_exact: bool = False) -> int:
        if key_of is each_its_own:
            return 0
        if key_of not in self._groups:
            queues = self._simulator.queues
            self._groups[key_of] = _Groups((lambda own: (key_of(own), queues[own])) if is_exact else key_of)
        return self._groups[key_of].like(node, self.unfilled, self.nodes)


def _least_needs(option: Option) -> list[tuple[str, float]]:
    """On any node that takes a share of the task."""
    slots = min(option.slots_per_node or 1, option.first_node_slots or option.slots)
    return [(_SLOTS, slots), *((resource, amount * slots) for resource, amount in option.slot_needs)]


def _bits(truths: Iterable[bool]) -> int:
    return int(bytes(truths)[::-1].translate(bytes.maketrans(b"\0\1", b"01")) or b"0", 2)


def _lowest(bits: int) -> int:
    return (bits ^ (bits - 1)).bit_length() - 1


def _places(bits: int) -> Iterator[int]:
    """The lowest first."""
    first = _lowest(bits)
    digits, place = f"{bits >> first:b}"[::-1], -1
    while (place := digits.find("1", place + 1)) >= 0:
        yield first + place
