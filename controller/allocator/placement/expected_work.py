"""Finds nodes for the work that the dispatch tree is about to release."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from controller.allocator.cluster import Cluster, NodeDemand
from controller.allocator.placement.sleepers import SLEEPER_TIERS, Candidate
from controller.model.expectation import Expectation
from controller.model.snapshot import Snapshot


def demands_for(
    expected: Sequence[Expectation],
    cluster: Cluster,
    snapshot: Snapshot,
    candidates: Sequence[Candidate],
    free_slots: Mapping[str, int],
) -> dict[str, NodeDemand]:
    """`free_slots` has what the engine's own jobs leave of the nodes that they were planned on."""
    in_order = sorted(candidates, key=lambda candidate: (candidate.tier, candidate.watts))
    room = {own.node: max(free_slots.get(own.node, own.free_slots), 0) for own in in_order}
    every, awake = list(room), [own.node for own in in_order if own.tier not in SLEEPER_TIERS]
    demands: dict[str, NodeDemand] = {}
    credited: set[int] = set()
    # What only keeps nodes comes last. The engine may list it by now, and counted twice it would wake one too many.
    for own in sorted(expected, key=lambda own: own.due_in_s is None):
        held = [node for node in own.held_slots if node in room]
        if id(own.held_slots) not in credited:
            credited.add(id(own.held_slots))
            room |= {node: min(room[node] + own.held_slots[node], snapshot.nodes[node].slots) for node in held}
        demand = NodeDemand(own.by, cluster.horizon_s if own.due_in_s is None else own.due_in_s)
        missing, allowed = own.places, set(own.nodes) if isinstance(own.nodes, tuple) else own.nodes
        taken_on = Counter[str]()
        for node in itertools.chain(held, () if own.only_held else awake if own.due_in_s is None else every):
            if missing <= 0:
                break
            most = missing if own.most_per_node is None else own.most_per_node.get(node, 0) - taken_on[node]
            if node in allowed and (taken := min(missing, most, room[node] // own.cores)) > 0:
                taken_on[node] += taken
                missing, room[node] = missing - taken, room[node] - taken * own.cores
                demands[node] = min(demand, demands.get(node, demand), key=lambda demand: demand.due_in_s)
    return demands
