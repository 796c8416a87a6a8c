"""Over a limit, chooses the nodes that must go: idle ones first, then busy ones, the least important first."""

import math

from controller.allocator.limits import node_watts
from controller.allocator.limits.kinds import Member, Trip, WattLimit
from controller.allocator.node.states import Drained

TAKE_BACK_BELOW = 0.97  # of the limit, so that a meter's noise does not close and open a node
SHARE_PER_STEP = 0.25  # of the busy nodes, while a sensor stays over its limit


def shed_to_watts(limit: WattLimit) -> None:
    watts = sum(map(node_watts.lasting_watts, limit.members))
    if watts > limit.watts:
        for member in _expendable(limit.members):
            if watts > limit.watts:
                watts -= node_watts.lasting_watts(member) - member.node.watts.off
                _shed(member, limit)
        return
    shed = [m for m in limit.members if m.node.intent.shed_for == limit.name and isinstance(m.node.state, Drained)]
    for member in sorted(shed, key=lambda member: -member.node.group.importance):
        adds = max(node_watts.present_watts(member), member.node.watts.busy) - node_watts.lasting_watts(member)
        if watts + adds <= TAKE_BACK_BELOW * limit.watts:
            watts += adds
            take_back(member)


def shed_for(trip: Trip, now: float) -> None:
    """Nothing tells how much is enough, so busy nodes go in steps for as long as the sensor says it is not."""
    if not trip.cause:
        for member in trip.members:
            if member.node.intent.shed_for == trip.name:
                take_back(member)
    if now < trip.shed_from:
        return
    expendable = _expendable(trip.members)
    busy = [member for member in expendable if member.node.has_jobs]
    going = expendable[: len(expendable) - len(busy)]
    every_s = min(cluster.settings.shed_every_s for cluster in trip.clusters)
    is_still_over = trip.is_over and trip.heard_at >= max(trip.shed_from, trip.escalated_at) + every_s
    if is_still_over and busy:
        trip.escalated_at = now
        going += busy[: math.ceil(SHARE_PER_STEP * sum(n.has_jobs for _, n in trip.members))]
    for member in going:
        _shed(member, trip)


def take_back(member: Member) -> None:
    cluster, node = member
    node.intent.shed_for, cluster.index.touched[node.name] = "", node


def _shed(member: Member, limit: WattLimit | Trip) -> None:
    cluster, node = member
    node.intent.shed_for, cluster.index.touched[node.name] = limit.name, node
    cluster.log(node.name, "shed", f"for {limit}")


def _expendable(members: list[Member]) -> list[Member]:
    def may_go(member: Member) -> bool:
        cluster, node = member
        intent, seen = node.intent, node.observed.engine
        if cluster.stops.unordered_changes or cluster.engine_error or not node.is_at_work:
            return False
        is_a_persons = intent.hold or intent.maintenance or intent.order or cluster.now < intent.unshed_until
        is_in_use = seen and seen.responding and node.observed.usable_queues and not (seen.protected or node.off_limits)
        return bool(is_in_use and not (is_a_persons or intent.shed_for))

    def rank(member: Member) -> tuple[bool, int, int]:
        seen = member.node.observed.engine
        return bool(seen and seen.has_jobs), member.node.group.importance, seen.slots_used if seen else 0

    return sorted(filter(may_go, members), key=rank)
