"""Follows the engine's own plan, and finds stand-ins for the nodes in it that we cannot wake."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from controller import names
from controller.allocator.cluster import Cluster
from controller.allocator.node.states import InService
from controller.allocator.placement.candidates import Candidates
from controller.allocator.placement.job_watch import JobWatch
from controller.allocator.placement.planning import Allotment, Need
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.model.jobs import Booking


class _ByCost(NamedTuple):
    open_places: dict[str, int]
    others: list[str]


def _by_cost(candidates: Iterable[Candidate]) -> _ByCost:
    ranked = sorted(candidates, key=lambda candidate: (candidate.tier, candidate.watts))
    open_places = {own.node: place for place, own in enumerate(ranked) if own.tier is Tier.OPEN}
    return _ByCost(open_places, [own.node for own in ranked if own.tier is not Tier.OPEN])


def follow_bookings(
    cluster: Cluster, needs: Sequence[Need], candidates: Candidates, watch: JobWatch, until_epoch_s: float
) -> dict[str, Allotment]:
    usable = candidates.tiers.keys()
    due = {
        job.id: [node for node, start_epoch_s in job.booking.starts_epoch_s.items() if start_epoch_s <= until_epoch_s]
        for job in (need.work.job for need in needs)
        if job.booking
    }
    taken = {node for nodes in due.values() if usable >= set(nodes) for node in nodes}
    by_cost: _ByCost | None = None
    replaces: dict[str, str] = {}  # jobs that share a booked node share its stand-in
    allotments = {}
    for need in needs:
        job = need.work.job
        missing = [node for node in due[job.id] if node not in usable]
        stand_ins: dict[str, str] = {}
        if missing and (can_stand_in := need.demand.can_stand_in):
            # One of our own is being excluded, or was disabled, and either way the engine plans anew.
            is_replanned = any(not isinstance(cluster.nodes[n].state, InService) for n in missing if n in cluster.nodes)
            if is_replanned or watch.backoff_left_s(job, cluster.now):
                continue
            if by_cost is None:
                by_cost = _by_cost(own for own in candidates.in_order() if own.node not in taken)
            # The engine prefers nodes that are up, so one that it has passed over will not do.
            woken = sorted(by_cost.open_places.keys() & watch.woken_for(job), key=by_cost.open_places.__getitem__)
            for node in missing:
                offered = (n for n in itertools.chain(woken, by_cost.others) if n not in taken and n not in due[job.id])
                free = (n for n in offered if replaces.get(n, node) == node and n not in stand_ins.values())
                if stand_in := next((n for n in free if n not in need.shunned and can_stand_in(node, n)), None):
                    stand_ins[node] = stand_in
            if len(stand_ins) < len(missing):
                continue
            taken.update(due[job.id])
            replaces.update({stand_in: node for node, stand_in in stand_ins.items()})
        if nodes := [*(node for node in due[job.id] if node in usable), *stand_ins.values()]:
            allotments[job.id] = Allotment(need.work.count, dict.fromkeys(nodes), stand_ins=stand_ins)
    return allotments


def why_not_followed(cluster: Cluster, booking: Booking, usable: Container[str]) -> str:
    """Empty if every booked node is up, or ours to wake."""
    by_cause = defaultdict(list)
    for name in booking.starts_epoch_s:
        if name not in usable:
            by_cause[_cause(cluster, name)].append(name)
    parts = [f"{names.fold(nodes)}, but {cause}" for cause, nodes in by_cause.items()]
    return "the engine plans it on " + ", and on ".join(parts) if parts else ""


def _cause(cluster: Cluster, name: str) -> str:
    node, seen = cluster.nodes.get(name), cluster.snapshot.nodes.get(name) if cluster.snapshot else None
    if node and node.intent.hold:
        return f"that is held by {node.intent.hold}"
    if node and node.intent.maintenance:
        return "that is in maintenance"
    if node and (
        limit := node.wake_blocked_by or (node.intent.shed_for and cluster.limits.describe(node.intent.shed_for))
    ):
        return f"{limit} holds that back"
    if node and node.history.quarantine:
        return "that is quarantined"
    return (seen and (seen.disabled or seen.trouble)) or "we did not put that to sleep"
