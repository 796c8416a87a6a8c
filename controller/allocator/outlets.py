"""Cuts a sleeper's outlets, once the driver is sure that its shutdown is over."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.model.actions import CutOutlets, Outcome, Power, SwitchOn

RETRY_S = 3.0
REFEED_EVERY_S, REFEED_FOR_S = 60.0, 86400.0


def longest_wait_s(node: Node) -> float:
    return node.group.outlet_settle_s + 2 * node.group.halt_timeout_s


def is_cut_due(node: Node) -> bool:
    record = node.record
    return record.cut_due and record.phase is Phase.ASLEEP and record.slept_by_us


def cut(cluster: Cluster, node: Node) -> bool:
    """True if it is under way."""
    attempt, view = node.attempt, cluster.current_view(node)
    if not is_cut_due(node) or cluster.now < attempt.next_cut_at or attempt.answers or attempt.power is Power.ON:
        return False
    is_wanted = node.name in cluster.claims and not node.wake_blocked_by
    if view is None or view.has_jobs or node.power_up_requested or is_wanted or node.record.order == "wake":
        return False
    cluster.do(node, CutOutlets(cluster=cluster.name, node=node.name, silent_s=cluster.now - attempt.began_at))
    return True


def note_cut(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    record, attempt = node.record, node.attempt
    attempt.next_cut_at = cluster.now + RETRY_S * (5 if outcome.error else 1)
    if not (outcome.error or outcome.is_put_off):
        record.cut_due, record.is_uncut, record.confirmed_off = False, False, True
        cluster.log(node.name, "switch-off", "by pdu")
    elif cluster.now - attempt.began_at > longest_wait_s(node):
        record.cut_due = False
        cluster.log(node.name, "cut-error", outcome.error or "its shutdown was not seen to end; its outlets stay on")


def refeed(cluster: Cluster, node: Node) -> bool:
    """A node can start on one supply of two. True while the other is being switched on."""
    record, attempt = node.record, node.attempt
    if result := attempt.take_result():
        record.owes_outlets = bool(result.error) and cluster.now < record.woke_at + REFEED_FOR_S
        attempt.next_cut_at = cluster.now + REFEED_EVERY_S
    if not record.owes_outlets or cluster.now < attempt.next_cut_at or node.is_silent or not cluster.current_view(node):
        return False
    if node.seen and node.seen.responding and not node.is_disabled:
        cluster.do(node, SwitchOn(cluster=cluster.name, node=node.name, method="pdu"))
    return node.is_acting
