"""The idle nodes that stay ready: the floor of the settings over the whole cluster, and the advice for each class."""

import heapq
from collections.abc import Iterable, Iterator

from controller.allocator.cluster import Cluster, Want
from controller.allocator.index import NO_ADVICE, NodeClass, Nodes
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import defers_sleep, free_slot_purpose
from controller.allocator.node.states import Asleep
from controller.allocator.placement.free_slots import queues_to_serve
from controller.allocator.policy import sleep_rules


def unneeded(cluster: Cluster, nodes: Nodes) -> int:
    return len(nodes) - len(nodes.keys() & cluster.demands.keys()) if cluster.demands and nodes else len(nodes)


def ready(cluster: Cluster, own: NodeClass) -> int:
    return unneeded(cluster, own.up) + unneeded(cluster, own.coming)


def surplus(cluster: Cluster, own: NodeClass) -> int:
    return sleep_rules.surplus(own.advice, unneeded(cluster, own.up))


def above_floor(cluster: Cluster) -> int:
    """Nodes that are still booting do not count, or the floor would be empty meanwhile."""
    return sum(unneeded(cluster, own.up) for own in cluster.index.classes.values()) - _floor(cluster)


def _floor(cluster: Cluster) -> int:
    return sleep_rules.floor(cluster.target, cluster.lacks_free_slot)


def least_idle_s(cluster: Cluster, own: NodeClass | None) -> float:
    return sleep_rules.least_idle_s(cluster.target, own.advice if own else NO_ADVICE)


def wanted(cluster: Cluster) -> Iterator[Want]:
    """Sleepers to wake."""
    classes = cluster.index.classes.values()
    chosen: Nodes = {}
    for node in filter(None, map(cluster.index.in_state[Asleep].get, cluster.free_slots)):
        if node.name not in cluster.demands:
            chosen[node.name] = node
            yield Want(node, "on", free_slot_purpose(cluster, node))
    for own in classes:
        missing = sleep_rules.missing(own.advice, ready(cluster, own) + len(own.members.keys() & chosen))
        if missing > 0 and (sleepers := _sleepers(own, chosen)):
            reason = "; ".join(filter(None, ["as a spare", own.explain()]))
            willing = (node for node in sleepers if not node.sleep.is_ordered)
            for node in _least_worn(cluster, willing, missing):
                chosen[node.name] = node
                yield Want(node, "on", reason)
    if floor := _floor(cluster):
        missing = floor - len(chosen) - sum(ready(cluster, own) for own in classes)
        asleep_nodes = (node for own in classes for node in _sleepers(own, chosen))
        yield from (Want(node, "on", "as a spare") for node in _least_worn(cluster, asleep_nodes, missing))


def _sleepers(own: NodeClass, chosen: Nodes) -> list[Node]:
    """With none left, also those that a limit blocks: it gives its room only to a sleeper that is asked for."""
    asleep_nodes = [node for node in own.asleep.values() if node.name not in chosen]
    return asleep_nodes or [node for node in own.members.values() if _is_only_blocked(node) and node.name not in chosen]


def _is_only_blocked(node: Node) -> bool:
    if not (
        node.wake_blocked_by and isinstance(node.state, Asleep) and node.observed.engine and node.observed.usable_queues
    ):
        return False
    return not (node.observed.engine.trouble or node.is_held or node.must_take_no_jobs or node.history.quarantine)


def _least_worn(cluster: Cluster, nodes: Iterable[Node], count: int) -> list[Node]:
    free = (node for node in nodes if node.name not in cluster.demands)

    def rank(node: Node) -> tuple[bool, bool, float, int, float, int]:
        is_blocked, wear = bool(node.wake_blocked_by), sleep_rules.halts_today(node.history.halts_at, cluster.now)
        return is_blocked, node.sleep.is_ordered, node.group.watts.idle, wear, node.state.since, node.position

    return heapq.nsmallest(count, free, key=rank)


def explanation(cluster: Cluster, node: Node) -> str:
    """Empty under a timeout, as a rule."""
    if node.sleep.is_ordered and isinstance(node.state, Asleep) and queues_to_serve(cluster):
        return "an admin put it to sleep, so it is not woken to keep a slot free for interactive jobs"
    own = cluster.index.class_of(node.name)
    return own.explain() if own else ""


def why_awake(cluster: Cluster, node: Node) -> str:
    """What the policy says of an idle node; empty if it would let it sleep."""
    own = cluster.index.class_of(node.name)
    count = unneeded(cluster, own.up) if own else 0
    if own and cluster.target.may_sleep and not cluster.stops.sleeps and own.advice.keep >= count > 0:
        return ("kept as a spare" if count == 1 else f"kept as one of {count} spares") + f"; {own.explain()}"
    if deferral := defers_sleep(cluster, node, least_idle_s(cluster, own)):
        is_advised = own and cluster.now < (node.observed.idle_since or 0.0) + own.advice.idle_s
        return deferral.reason + (f"; {explanation(cluster, node)}" if is_advised else "")
    return "kept as a spare" if above_floor(cluster) <= 0 else ""
