"""Chooses the nodes that stay awake so that each interactive queue has a free slot."""

import math
from collections.abc import Container, Sequence

from controller.allocator.cluster import Cluster
from controller.allocator.node.sleep_blockers import forbids_sleep
from controller.allocator.placement.candidates import Candidates
from controller.allocator.placement.planning import Plan
from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.allocator.policy import targets
from controller.model.demand import InteractiveQueue, Matcher

MOST_IN_VAIN = 2


def queues_to_serve(cluster: Cluster) -> Sequence[InteractiveQueue]:
    queues = cluster.snapshot.interactive_queues if cluster.snapshot else ()
    is_wanted = queues and targets.target(cluster.settings, cluster.epoch_s, cluster.horizon_s / 2).keeps_free_slots
    return queues if is_wanted else ()


def choose(
    cluster: Cluster, candidates: Candidates, plan: Plan, needed: Container[str], matcher: Matcher
) -> dict[str, list[str]]:
    """The queues of each node. Its slot is free even once the planned jobs have started, and serves them all."""
    if not (queues := queues_to_serve(cluster)):
        return {}
    reserved = plan.reserved_nodes
    usable = [
        own
        for own in candidates.in_order(with_blocked=True)
        if plan.free_slots.get(own.node, own.free_slots) > 0 and own.node not in reserved and _may_serve(cluster, own)
    ]
    simulator = PlacementSimulator({own.node: own.queues for own in usable}, after=plan.simulator)
    ranks = {own.node: _rank(cluster, own, is_needed=own.node in needed) for own in usable}
    in_order = sorted(ranks, key=ranks.__getitem__)
    open_nodes = {own.node for own in usable if own.tier is Tier.OPEN}
    kept = (own for own in usable if own.node in cluster.free_slots and own.tier < Tier.ASLEEP)
    idle_so_far = [own.node for own in kept if not (own.has_jobs or own.node in needed)]
    chosen: dict[str, list[str]] = {}
    for queue in sorted(queues, key=lambda queue: len(queue.nodes)):  # its few nodes may serve the others too
        nodes = filter(queue.nodes.__contains__, in_order)
        if not (placement := simulator.place(matcher(queue.job).options[0], nodes)):
            continue
        (best,) = placement.slots
        # If woken nodes stay empty and yet take no job, as over a load threshold, the next would do no better.
        is_sure = best in open_nodes and not (best in cluster.nodes and cluster.nodes[best].is_settling(cluster.now))
        tried = () if is_sure else idle_so_far
        in_vain = [node for node in tried if node in queue.nodes and queue.name in cluster.free_slots[node]]
        for node in in_vain if len(in_vain) >= MOST_IN_VAIN and best not in open_nodes else [*in_vain, best]:
            chosen[node] = sorted({*chosen.get(node, ()), queue.name})
        ranks[best] = (ranks[best][0], False, -math.inf)
        in_order.sort(key=ranks.__getitem__)
    return chosen


def _may_serve(cluster: Cluster, candidate: Candidate) -> bool:
    """A node that an admin has put to sleep stays so."""
    if (node := cluster.nodes.get(candidate.node)) is None:
        return True
    is_resting_by_order = candidate.tier is Tier.ASLEEP and node.sleep.is_ordered
    return not (node.intent.order == "sleep" or is_resting_by_order or node.must_make_room)


def _rank(cluster: Cluster, candidate: Candidate, *, is_needed: bool) -> tuple[float, ...]:
    """The soonest ready, then one that is on anyway, then the cheapest, and then the one that has served so far."""
    if (node := cluster.nodes.get(candidate.node)) is None:
        return candidate.tier, False, 0.0
    # In a dry run, every idle node has a reason why it did not sleep.
    is_vetoed = node.history.no_sleep_reason and not cluster.stops.changes
    stays_on = is_needed or (node.is_at_work and (is_vetoed or forbids_sleep(cluster, node)))
    readiness = candidate.tier + len(Tier) if node.wake_blocked_by else candidate.tier
    return readiness, not stays_on, node.group.watts.idle, node.name not in cluster.free_slots
