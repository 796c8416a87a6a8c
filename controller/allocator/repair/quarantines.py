"""Takes quarantined nodes back once they work."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.allocator.repair import attempts

WAKE, TAKE_BACK = "wake-again", "take-back"


def is_probed(cluster: Cluster, node: Node) -> bool:
    is_allowed = cluster.settings.repair.retry_quarantined and not (cluster.record.pause or cluster.dry_run)
    return bool(is_allowed and node.record.quarantine and not node.is_held and node.usable_queues)


def is_wake_due(cluster: Cluster, node: Node) -> bool:
    if node.phase is not Phase.LOST or not is_probed(cluster, node) or node.attempt.answers or not node.wake_methods:
        return False
    due_at = max(node.record.since + cluster.settings.repair.backoff_s, attempts.due_at(cluster, node, WAKE))
    return cluster.now >= due_at and not attempts.are_used_up(cluster, node, WAKE)


def is_fit(cluster: Cluster, node: Node) -> bool:
    """Probes it meanwhile."""
    attempt = node.attempt
    if attempt.is_healthy:
        return True
    every_s = max(min(cluster.settings.repair.backoff_s, 300.0), cluster.settings.poll_s)
    cluster.probe(node, 0 if attempt.answers and not attempt.asked_health else every_s, power=True, health=True)
    return False


def may_take_back(cluster: Cluster, node: Node) -> bool:
    """One that came up without our signal has shown nothing of its wake, so only one more proof is risked."""
    has_had_its_chance = node.record.silent_when_lost and TAKE_BACK in node.record.repairs
    return is_probed(cluster, node) and not has_had_its_chance and not attempts.are_used_up(cluster, node, TAKE_BACK)


def take_back_if_fit(cluster: Cluster, node: Node) -> None:
    if may_take_back(cluster, node) and is_fit(cluster, node):
        attempts.count(cluster, node, TAKE_BACK, "ending its quarantine, as it is up and healthy")
        node.record.quarantine = node.record.proven_for = ""


def end_after_wake(cluster: Cluster, node: Node) -> None:
    record = node.record
    if record.quarantine:
        record.quarantine, record.repairs = "", {k: tries for k, tries in record.repairs.items() if k != WAKE}
        cluster.log(node.name, "repaired", "its wake has worked, so its quarantine is over")
