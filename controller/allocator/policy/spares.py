"""The idle nodes that stay ready: the floor of the settings over the whole cluster, and the advice for each class."""

import bisect
import heapq
from collections.abc import Iterable, Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.objections import defers_sleep, free_slot_purpose
from controller.allocator.phases import Phase
from controller.allocator.placement.free_slots import queues_to_serve
from controller.allocator.roster import NodeClass, Nodes
from controller.allocator.sleeping import DAY_S


def unclaimed(cluster: Cluster, nodes: Nodes) -> int:
    return len(nodes) - len(nodes.keys() & cluster.claims.keys()) if cluster.claims and nodes else len(nodes)


def ready(cluster: Cluster, own: NodeClass) -> int:
    return unclaimed(cluster, own.up) + unclaimed(cluster, own.coming)


def surplus(cluster: Cluster, own: NodeClass) -> int:
    """A node that is up does not make way for one that still boots."""
    return unclaimed(cluster, own.up) - own.advice.keep


def above_floor(cluster: Cluster) -> int:
    """Nodes that are still booting do not count, or the floor would be empty meanwhile."""
    return sum(unclaimed(cluster, own.up) for own in cluster.roster.classes.values()) - _floor(cluster)


def _floor(cluster: Cluster) -> int:
    return max(cluster.target.spare, int(cluster.lacks_free_slot and cluster.target.keeps_free_slots))


def least_idle_s(cluster: Cluster, own: NodeClass | None) -> float:
    return max(cluster.target.idle_s, own.advice.idle_s if own else 0.0)


def wanted(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    """Sleepers to wake."""
    classes = cluster.roster.classes.values()
    chosen: Nodes = {}
    for node in filter(None, map(cluster.roster.in_phase[Phase.ASLEEP].get, cluster.free_slots)):
        if node.name not in cluster.claims:
            chosen[node.name] = node
            yield node, free_slot_purpose(cluster, node)
    for own in classes:
        missing = own.advice.wake_to and own.advice.wake_to - ready(cluster, own) - len(own.members.keys() & chosen)
        if missing > 0 and (sleepers := _sleepers(own, chosen)):
            reason = "; ".join(filter(None, ["as a spare", own.explain()]))
            willing = (node for node in sleepers if not node.record.rests_by_order)
            for node in _least_worn(cluster, willing, missing):
                chosen[node.name] = node
                yield node, reason
    if floor := _floor(cluster):
        missing = floor - len(chosen) - sum(ready(cluster, own) for own in classes)
        resting = (node for own in classes for node in _sleepers(own, chosen))
        yield from ((node, "as a spare") for node in _least_worn(cluster, resting, missing))


def _sleepers(own: NodeClass, chosen: Nodes) -> list[Node]:
    """With none left, also those that a limit bars: it gives its room only to a sleeper that is asked for."""
    resting = [node for node in own.resting.values() if node.name not in chosen]
    return resting or [node for node in own.members.values() if _is_only_barred(node) and node.name not in chosen]


def _is_only_barred(node: Node) -> bool:
    if not (node.wake_blocked_by and node.phase is Phase.ASLEEP and node.seen and node.usable_queues):
        return False
    return not (node.seen.trouble or node.is_held or node.is_cordoned or node.record.quarantine)


def _least_worn(cluster: Cluster, nodes: Iterable[Node], count: int) -> list[Node]:
    free = (node for node in nodes if node.name not in cluster.claims)

    def rank(node: Node) -> tuple[bool, bool, float, int, float, int]:
        record, wear = node.record, _halts_today(cluster, node)
        return (
            bool(node.wake_blocked_by),
            record.rests_by_order,
            node.group.watts.idle,
            wear,
            record.since,
            node.position,
        )

    return heapq.nsmallest(count, free, key=rank)


def _halts_today(cluster: Cluster, node: Node) -> int:
    return len(node.record.halts_at) - bisect.bisect(node.record.halts_at, cluster.now - DAY_S)


def explanation(cluster: Cluster, node: Node) -> str:
    """Empty under a timeout, as a rule."""
    if node.record.rests_by_order and node.phase is Phase.ASLEEP and queues_to_serve(cluster):
        return "an admin put it to sleep, so it is not woken to keep a slot free for interactive jobs"
    own = cluster.roster.class_of(node.name)
    return own.explain() if own else ""


def why_awake(cluster: Cluster, node: Node) -> str:
    """What the policy says of an idle node; empty if it would let it sleep."""
    own = cluster.roster.class_of(node.name)
    count = unclaimed(cluster, own.up) if own else 0
    if own and cluster.target.may_sleep and not cluster.record.pause and own.advice.keep >= count > 0:
        return ("kept as a spare" if count == 1 else f"kept as one of {count} spares") + f"; {own.explain()}"
    if deferral := defers_sleep(cluster, node, least_idle_s(cluster, own)):
        is_advised = own and cluster.now < (node.idle_since or 0.0) + own.advice.idle_s
        return deferral.reason + (f"; {explanation(cluster, node)}" if is_advised else "")
    return "kept as a spare" if above_floor(cluster) <= 0 else ""
