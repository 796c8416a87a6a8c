"""Why a job got no nodes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from controller.allocator.placement.planning import Plan
from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate, Kinds
from controller.model.demand import ANY_NODE, UNLIMITED_SLOTS, Demand, Option

NAMED_SHORTAGES = 3


class Explainer:
    def __init__(self, plan: Plan, usable: Sequence[Candidate], every: Mapping[str, frozenset[str]]) -> None:
        """`every` has all queues of all nodes, also those that we may not use."""
        self._plan = plan
        self._every = every
        self._usable = {candidate.node: candidate.queues for candidate in usable}
        self._full = [node for node in self._usable if plan.free_slots.get(node, UNLIMITED_SLOTS) <= 0]
        left = {
            node: (queues, node in plan.simulator.used_nodes and node)
            for node, queues in self._usable.items()
            if plan.free_slots.get(node, UNLIMITED_SLOTS) > 0
        }
        self._unfilled = Kinds(left)
        self._said: dict[Demand, str] = {}

    def why_unplaced(self, demand: Demand) -> str:
        if demand not in self._said:
            self._said[demand] = self._explain(demand)
        return self._said[demand]

    def _explain(self, demand: Demand) -> str:
        emptied = PlacementSimulator(self._every, counts_use=lambda _: False)
        emptied.short_of = {}
        if not any(emptied.place(option, self._every) for option in demand.options):
            return demand.refusal() or _too_large(demand, _shortage(emptied))
        emptied = PlacementSimulator(self._usable, counts_use=lambda _: False)
        if not any(emptied.place(option, self._usable) for option in demand.options):
            return "it needs nodes that are disabled, held, quarantined or down"
        simulator = self._plan.simulator
        simulator.short_of = {}
        if any(simulator.place(option, self._telling_nodes(option)) for option in demand.options):
            return "the engine did not start it on the nodes that seem to suit it"
        return f"no wake would help: it waits for {_shortage(simulator)}"

    def _telling_nodes(self, option: Option) -> Iterator[str]:
        """All that have room, and enough of the others to name what is short."""
        yield from itertools.islice(filter(option.seats_on, self._full), NAMED_SHORTAGES + 1)
        for group in self._unfilled.groups(option):
            yield from group if self._plan.simulator.room(option, group[0]) else group[: NAMED_SHORTAGES + 1]


def _shortage(simulator: PlacementSimulator) -> str:
    short_of = simulator.short_of or {}
    shared = [counter.label for counter, _ in short_of if counter.shared]
    labels = shared or [counter.label.replace(ANY_NODE, node) for counter, node in short_of]
    return ", ".join(labels[:NAMED_SHORTAGES]) + (" and more" if len(labels) > NAMED_SHORTAGES else "")


def _too_large(demand: Demand, shortage: str) -> str:
    option = min(demand.options, key=lambda option: option.slots)
    size = f"{option.slots} slot{'s' * (option.slots > 1)}"
    if option.slots > 1 and option.slots_per_node:
        size += " on one node" if option.slots_per_node == option.slots else f", {option.slots_per_node} on each node"
    limit = f"it runs out of {shortage}" if shortage else "too few nodes suit it"
    return f"it asks for more than there is: for {size}, {limit}"
