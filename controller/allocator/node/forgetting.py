"""What `gridnap forget` does to a node that is still in the settings: it begins anew, from any state, and is held."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults
from controller.allocator.node.node import Node, NodeRecord
from controller.allocator.node.parts import Intent
from controller.allocator.node.states import Up
from controller.model.actions import Forget


def blank_record(user: str, now: float) -> NodeRecord:
    """Without the hold it could sleep again, or be called up, before it has left the settings."""
    hold = f"{user} (forgotten; take it out of the settings, or `gridnap unhold` it)"
    return NodeRecord(Up(since=now, entered_at=now), Intent(hold=hold, held_after="forget"))


def begin(cluster: Cluster, node: Node) -> None:
    """No step changes the node until `end`."""
    node.in_flight, cluster.index.touched[node.name] = Forget(cluster.name, node.name), node


def end(cluster: Cluster, node: Node, now: float) -> None:
    node.in_flight, node.observed.changed_at = None, now
    cluster.index.touched[node.name], cluster.wants_reading = node, True


def start_anew(cluster: Cluster, node: Node, user: str) -> None:
    faults.forget(cluster, node)
    cluster.forget_failed_wake(node)
    cluster.record.failed_halts = tuple(name for name in cluster.record.failed_halts if name != node.name)
    blank = blank_record(user, cluster.now)
    cluster.index.note_move(node, blank.state)
    node.state, node.intent, node.history, node.ours = blank.state, blank.intent, blank.history, blank.ours
    node.watts, node.held_back = node.group.watts, ""
    cluster.log(node.name, "order-forget", f"by {user}")
