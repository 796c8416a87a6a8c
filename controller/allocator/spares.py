"""The idle nodes that stay ready: the floor of the settings over the whole cluster, and the advice for each class."""

import bisect
import heapq
from collections.abc import Iterable, Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.objections import defers_sleep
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
    return sum(unclaimed(cluster, own.up) for own in cluster.roster.classes.values()) - cluster.target.spare


def least_idle_s(cluster: Cluster, own: NodeClass | None) -> float:
    return max(cluster.target.idle_s, own.advice.idle_s if own else 0.0)


def wanted(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    """Sleepers to wake."""
    classes = cluster.roster.classes.values()
    chosen: Nodes = {}
    for own in classes:
        if own.advice.wake_to and own.resting and (missing := own.advice.wake_to - ready(cluster, own)) > 0:
            reason = "; ".join(filter(None, ["as a spare", own.explain()]))
            willing = (node for node in own.resting.values() if not node.record.rests_by_order)
            for node in _least_worn(cluster, willing, missing):
                chosen[node.name] = node
                yield node, reason
    if cluster.target.spare:
        missing = cluster.target.spare - len(chosen) - sum(ready(cluster, own) for own in classes)
        resting = (node for own in classes for node in own.resting.values() if node.name not in chosen)
        yield from ((node, "as a spare") for node in _least_worn(cluster, resting, missing))


def _least_worn(cluster: Cluster, nodes: Iterable[Node], count: int) -> list[Node]:
    free = (node for node in nodes if node.name not in cluster.claims)

    def rank(node: Node) -> tuple[bool, float, int, float, int]:
        record = node.record
        return record.rests_by_order, node.group.watts.idle, _halts_today(cluster, node), record.since, node.position

    return heapq.nsmallest(count, free, key=rank)


def _halts_today(cluster: Cluster, node: Node) -> int:
    return len(node.record.halts_at) - bisect.bisect(node.record.halts_at, cluster.now - DAY_S)


def explanation(cluster: Cluster, node: Node) -> str:
    """Empty under a timeout."""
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
