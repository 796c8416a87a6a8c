"""Cuts a sleeper's outlets, once the driver is sure that its shutdown is over."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.model.actions import CutOutlets, Outcome, Power

RETRY_S = 3.0


def is_cut_due(node: Node) -> bool:
    record = node.record
    return record.cut_due and record.phase is Phase.ASLEEP and record.slept_by_us


def cut(cluster: Cluster, node: Node) -> bool:
    """True if it is under way."""
    attempt, view = node.attempt, cluster.current_view(node)
    if not is_cut_due(node) or cluster.now < attempt.next_cut_at or attempt.answers or attempt.power is Power.ON:
        return False
    is_wanted = node.name in cluster.claims and not node.barred_by
    if view is None or view.has_jobs or node.is_called or is_wanted or node.record.order == "wake":
        return False
    cluster.do(node, CutOutlets(cluster=cluster.name, node=node.name, silent_s=cluster.now - attempt.began_at))
    return True


def note_cut(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    record, attempt = node.record, node.attempt
    attempt.next_cut_at = cluster.now + RETRY_S * (5 if outcome.error else 1)
    if not (outcome.error or outcome.is_put_off):
        record.cut_due, record.confirmed_off = False, True
        cluster.log(node.name, "switch-off", "by pdu")
    elif cluster.now - attempt.began_at > 2 * node.group.halt_timeout_s:
        record.cut_due = False
        cluster.log(node.name, "cut-error", outcome.error or "its shutdown was not seen to end; its outlets stay on")
