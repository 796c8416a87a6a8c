"""The nodes of a wide job open together. One that was open while the others boot would go to a smaller job."""

from collections.abc import Iterator

from controller.allocator.cluster import Cluster, Want
from controller.allocator.node.node import Node
from controller.allocator.node.states import WAKING, Reopening, State, Up
from controller.allocator.placement.planning import Allotment, Plan


def groups(plan: Plan) -> dict[str, Allotment]:
    """For each node whose first job is wide or reserves, what that job is given."""
    firsts = {node: allotment for allotment in reversed(plan.allotments.values()) for node in allotment.nodes}
    return {node: allotment for node, allotment in firsts.items() if allotment.is_wide or allotment.reserved}


def nodes_to_keep(cluster: Cluster) -> Iterator[Want]:
    """Awake ones stay closed while the job's others boot. On a cluster left on, the job would have these by now."""
    if not cluster.opens_with or cluster.protocol.has_standby or cluster.outside_brake:
        return
    waking = (node for kind in WAKING for node in cluster.index.in_state[kind].values())
    booting = {id(cluster.opens_with.get(node.name)) for node in waking if _is_awaited(cluster, node)}
    for name, group in cluster.opens_with.items():
        node, demand = cluster.nodes.get(name), cluster.demands.get(name)
        if (
            id(group) not in booting
            or node is None
            or not isinstance(node.state, Up)
            or demand is None
            or demand.due_in_s
        ):
            continue
        view = None if name in cluster.free_slots else cluster.current_view(node)  # `qrsh` cannot wait for it
        if view and view.responding and not (node.intent.hold or node.off_limits or view.protected or view.trouble):
            yield Want(node, "drained", f"kept for {demand.by}")


def _is_awaited(cluster: Cluster, node: Node) -> bool:
    return not (node.is_late(cluster.now) or node.is_held or node.state.error)


def awaits_others(cluster: Cluster, node: Node) -> bool:
    """The last in the settings also waits for the others to open, since it calls the scheduler."""
    if node.name not in cluster.opens_with or node.intent.order or cluster.outside_brake:
        return False
    if node.name in cluster.free_slots and not node.sleep.is_signalled:
        return False
    if any(not other.is_late(cluster.now) for kind in WAKING for other in _others(cluster, node, kind)):
        return True
    if cluster.opens_with[node.name].reserved:
        return False
    is_last = all(other.position < node.position for other in _others(cluster, node, Reopening))
    return is_last and any(_others(cluster, node, Reopening))


def lets_job_start(cluster: Cluster, node: Node) -> bool:
    """Whether the scheduler should run as soon as the node is open. It must not before it can reserve again."""
    if node.name in cluster.opens_with and cluster.opens_with[node.name].reserved:
        return False
    return node.name in cluster.demands and not any(_others(cluster, node, Reopening))


def _others(cluster: Cluster, node: Node, kind: type[State]) -> Iterator[Node]:
    """Of the same job, and but for those that are held or in trouble."""
    group = cluster.opens_with.get(node.name)
    for other in filter(None, map(cluster.index.in_state[kind].get, group.nodes)) if group else ():
        if other is not node and cluster.opens_with.get(other.name) is group:
            yield from () if other.is_held or other.state.error else (other,)
