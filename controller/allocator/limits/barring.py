"""Bars the sleepers that the limits have no room for, so that neither we nor the engine plan on them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from controller.allocator import draws
from controller.allocator.cluster import Cluster
from controller.allocator.limits import loads
from controller.allocator.limits.kinds import Member, Trip, WattLimit
from controller.allocator.node import Node
from controller.allocator.phases import DRAINING_PHASES

TURN_S = 120.0


def bar(
    clusters: Sequence[Cluster],
    watt_limits: Sequence[WattLimit],
    trips: Sequence[Trip],
    over: Mapping[Node, list[WattLimit]],
) -> None:
    bars = {member.node: str(trip) for trip in trips if trip.cause for member in trip.members}
    left = {limit: limit.watts - sum(map(loads.promised_watts, limit.members)) for limit in watt_limits}
    unused = {limit: limit.watts - sum(map(loads.settled_watts, limit.members)) for limit in watt_limits}
    under = {n: limits for n, limits in over.items() if loads.is_off(n) and n not in bars and _may_be_woken(n)}

    def short_of_room(group: Sequence[Member]) -> WattLimit | None:
        """If there is none, the room is taken."""
        adds: dict[WattLimit, float] = defaultdict(float)
        idle_adds: dict[WattLimit, float] = defaultdict(float)
        full = None
        for member in group:
            watts = draws.watts_of(member.node)
            # A job's nodes idle until its last has booted. An engine's own choice of nodes may all be busy by then.
            slack = loads.last_boot_watts(member) if member.cluster.has_standby else 0.0
            for limit in under.get(member.node, ()):
                adds[limit] += loads.wake_watts(member)
                can_boot = idle_adds[limit] + loads.boot_watts(member.node) - watts.off <= unused[limit]
                idle_adds[limit] += watts.idle - watts.off
                full = full if can_boot and adds[limit] + slack <= left[limit] else limit
        if full is None:
            left.update({limit: left[limit] - watts for limit, watts in adds.items()})
            for member in group:
                under.pop(member.node, None)
        return full

    short: dict[WattLimit, float] = {}  # by the least that would start a job
    for cluster in clusters:
        for names in cluster.wanted_sleepers:
            group = [Member(cluster, cluster.nodes[name]) for name in names]
            if full := short_of_room(group):
                wanted = sum(loads.wake_watts(member) for member in group if full in under.get(member.node, ()))
                short[full] = min(short.get(full, math.inf), wanted - left[full])
    make_room = {node for limit, watts in short.items() for node in _idle_nodes_that_free(limit, watts)}
    for cluster in clusters:
        for node in _in_turn(cluster, [node for node in cluster.nodes.values() if node in under]):
            if full := short_of_room([Member(cluster, node)]):
                bars[node] = str(full)
    for cluster in clusters:
        for node in cluster.nodes.values():
            wake_blocked_by = bars.get(node, "") if loads.is_off(node) else ""
            if bool(wake_blocked_by) != bool(node.wake_blocked_by):
                cluster.roster.touched[node.name], node.barred_at = node, cluster.now
            node.claimed_at = cluster.now if node.name in cluster.claims else node.claimed_at
            node.wake_blocked_by, node.must_make_room = wake_blocked_by, node in make_room


def _idle_nodes_that_free(limit: WattLimit, watts: float) -> list[Node]:
    """None, if even all of them asleep would not."""
    empty = (member for member in limit.members if member.node.is_free or member.node.phase in DRAINING_PHASES)
    idle = [member for member in empty if member.node.name not in member.cluster.claims]
    freed = sum(loads.promised_watts(member) - draws.watts_of(member.node).off for member in idle)
    return [member.node for member in idle] if freed >= watts else []


def _may_be_woken(node: Node) -> bool:
    """The others need no room, unless they are about to be tried."""
    record = node.record
    return record.power_on_due or record.maintenance_due or not (node.is_held or node.is_disabled or record.quarantine)


def _in_turn(cluster: Cluster, sleepers: list[Node]) -> Iterator[Node]:
    """Those that something wants awake come first, since the others would only sit on the room.

    An engine does not tell which barred node a job waits for, so while jobs wait, the room goes round.
    """
    takes_turns = cluster.has_standby and cluster.has_unbooked_jobs
    held_back = set(cluster.unwoken)

    def rank(node: Node) -> tuple[bool, bool, bool, float, int]:
        is_wanted = node.power_up_requested or node.name in cluster.claims or node.record.power_on_due
        is_due = node in held_back or node.record.proving  # a wake that no job waits for
        has_had_turn = takes_turns and not node.wake_blocked_by and cluster.now - node.barred_at > TURN_S
        waited = float("inf") if has_had_turn else node.barred_at if node.wake_blocked_by else float("-inf")
        return not is_wanted, not node.record.maintenance_due, not is_due, waited, -node.group.importance

    return iter(sorted(sleepers, key=rank))
