"""Blocks the wakes of the sleepers that the limits have no room for, so that neither we nor the engine plan on them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from controller.allocator.cluster import Cluster
from controller.allocator.limits import node_watts
from controller.allocator.limits.kinds import Member, Trip, WattLimit
from controller.allocator.node.node import Node
from controller.allocator.node.states import LEAVING

TURN_S = 120.0


def block(
    clusters: Sequence[Cluster],
    watt_limits: Sequence[WattLimit],
    trips: Sequence[Trip],
    over: Mapping[Node, list[WattLimit]],
) -> None:
    blocks = {member.node: str(trip) for trip in trips if trip.cause for member in trip.members}
    left = {limit: limit.watts - sum(map(node_watts.promised_watts, limit.members)) for limit in watt_limits}
    unused = {limit: limit.watts - sum(map(node_watts.settled_watts, limit.members)) for limit in watt_limits}
    under = {n: limits for n, limits in over.items() if node_watts.is_off(n) and n not in blocks and _may_be_woken(n)}

    def short_of_room(group: Sequence[Member]) -> WattLimit | None:
        """If there is none, the room is taken."""
        adds: dict[WattLimit, float] = defaultdict(float)
        idle_adds: dict[WattLimit, float] = defaultdict(float)
        full = None
        for member in group:
            watts = member.node.watts
            # A job's nodes idle until its last has booted. An engine's own choice of nodes may all be busy by then.
            slack = node_watts.last_boot_watts(member) if member.cluster.protocol.has_standby else 0.0
            for limit in under.get(member.node, ()):
                adds[limit] += node_watts.wake_watts(member)
                can_boot = idle_adds[limit] + node_watts.boot_watts(member.node) - watts.off <= unused[limit]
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
                wanted = sum(node_watts.wake_watts(member) for member in group if full in under.get(member.node, ()))
                short[full] = min(short.get(full, math.inf), wanted - left[full])
    make_room = {node for limit, watts in short.items() for node in _idle_nodes_that_free(limit, watts)}
    for cluster in clusters:
        for node in _in_turn(cluster, [node for node in cluster.nodes.values() if node in under]):
            if full := short_of_room([Member(cluster, node)]):
                blocks[node] = str(full)
    for cluster in clusters:
        for node in cluster.nodes.values():
            wake_blocked_by = blocks.get(node, "") if node_watts.is_off(node) else ""
            if bool(wake_blocked_by) != bool(node.wake_blocked_by):
                cluster.index.touched[node.name], node.blocked_at = node, cluster.now
            node.needed_at = cluster.now if node.name in cluster.demands else node.needed_at
            node.wake_blocked_by, node.must_make_room = wake_blocked_by, node in make_room


def _idle_nodes_that_free(limit: WattLimit, watts: float) -> list[Node]:
    """None, if even all of them asleep would not."""
    empty = (member for member in limit.members if member.node.is_free or isinstance(member.node.state, LEAVING))
    idle = [member for member in empty if member.node.name not in member.cluster.demands]
    freed = sum(node_watts.promised_watts(member) - member.node.watts.off for member in idle)
    return [member.node for member in idle] if freed >= watts else []


def _may_be_woken(node: Node) -> bool:
    """The others need no room, unless they are about to be tried."""
    is_kept_off = node.is_held or node.is_kept_off or node.is_disabled or node.history.quarantine
    return node.wants_power_on or node.needs_maintenance_wake or not is_kept_off


def _in_turn(cluster: Cluster, sleepers: list[Node]) -> Iterator[Node]:
    """Those that something wants awake come first, since the others would only sit on the room.

    An engine does not tell which blocked node a job waits for, so while jobs wait, the room goes round.
    """
    takes_turns = cluster.protocol.has_standby and cluster.has_unbooked_jobs
    held_back = set(cluster.unwoken)

    def rank(node: Node) -> tuple[bool, bool, bool, float, int]:
        is_wanted = node.power_up_requested or node.name in cluster.demands or node.wants_power_on
        is_due = node in held_back or node.sleep.is_wake_test  # a wake that no job waits for
        has_had_turn = takes_turns and not node.wake_blocked_by and cluster.now - node.blocked_at > TURN_S
        waited = float("inf") if has_had_turn else node.blocked_at if node.wake_blocked_by else float("-inf")
        return not is_wanted, not node.needs_maintenance_wake, not is_due, waited, -node.group.importance

    return iter(sorted(sleepers, key=rank))
