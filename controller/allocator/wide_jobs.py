"""The woken nodes of a wide job reopen together. One that opened early would go to a smaller job behind it."""

from collections.abc import Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import WAKING_PHASES, Phase
from controller.allocator.planning import Allotment, Plan


def groups(plan: Plan) -> dict[str, Allotment]:
    """For each node whose first job is wide or reserves, what that job is given."""
    firsts = {node: allotment for allotment in reversed(plan.allotments.values()) for node in allotment.nodes}
    return {node: allotment for node, allotment in firsts.items() if allotment.is_wide or allotment.reserved}


def awaits_others(cluster: Cluster, node: Node) -> bool:
    """The last in the settings also waits for the others to open, since it calls the scheduler."""
    if node.name not in cluster.opens_with or node.record.order:
        return False
    if any(not other.is_late(cluster.now) for phase in WAKING_PHASES for other in _others(cluster, node, phase)):
        return True
    if cluster.opens_with[node.name].reserved:
        return False
    is_last = all(other.position < node.position for other in _others(cluster, node, Phase.OPENING))
    return is_last and any(_others(cluster, node, Phase.OPENING))


def lets_job_start(cluster: Cluster, node: Node) -> bool:
    """Whether the scheduler should run as soon as the node is open. It must not before it can reserve again."""
    if node.name in cluster.opens_with and cluster.opens_with[node.name].reserved:
        return False
    return node.name in cluster.claims and not any(_others(cluster, node, Phase.OPENING))


def _others(cluster: Cluster, node: Node, phase: Phase) -> Iterator[Node]:
    """Of the same job, and but for those that are held or in trouble."""
    group = cluster.opens_with.get(node.name)
    for other in cluster.roster.in_phase[phase].values() if group else ():
        if other is not node and cluster.opens_with.get(other.name) is group:
            yield from () if other.is_frozen or other.attempt.error else (other,)
