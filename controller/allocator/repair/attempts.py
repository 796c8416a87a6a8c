"""Bounds each kind of repair on each node."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.records import Tries

GROWTH = 4
FORGET_AFTER_S = 86400.0


def due_at(cluster: Cluster, node: Node, kind: str) -> float:
    """Also when the last attempt has had its chance."""
    tries = node.record.repairs.get(kind)
    return tries.last_at + cluster.settings.repair.backoff_s * float(GROWTH ** (tries.count - 1)) if tries else 0.0


def are_used_up(cluster: Cluster, node: Node, kind: str) -> bool:
    tries = node.record.repairs.get(kind)
    return tries is not None and tries.count >= cluster.settings.repair.attempts


def count(cluster: Cluster, node: Node, kind: str, what: str) -> None:
    record = node.record
    number = record.repairs[kind].count + 1 if kind in record.repairs else 1
    record.repairs = {**record.repairs, kind: Tries(number, cluster.now)}
    cluster.log(node.name, "repair", f"{what} (attempt {number} of {cluster.settings.repair.attempts})")


def forget_old(cluster: Cluster, node: Node) -> None:
    """As a new fault begins. One that keeps coming back uses its attempts up like one that stays."""
    repairs = node.record.repairs.items()
    node.record.repairs = {kind: tries for kind, tries in repairs if cluster.now - tries.last_at < FORGET_AFTER_S}
