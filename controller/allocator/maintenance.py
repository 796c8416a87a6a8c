"""Nodes that an admin wants on and closed to jobs."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES, SLEEPING_PHASES, WAKING_PHASES, Move, Phase
from controller.allocator.repair import faults
from controller.clock import format_time
from controller.model.orders import Order


def begin(cluster: Cluster, node: Node, order: Order) -> str:
    """Returns a refusal. For a node that is in maintenance already, it sets the reason and the end anew."""
    record, seen = node.record, node.seen
    if cluster.dry_run:
        return "this is a dry run"
    if seen is None:
        return cluster.engine_error or "the engine does not list it"
    if refusal := node.off_limits or seen.protected or (record.hold and f"held by {record.hold}"):
        return refusal
    record.maintenance = order.user + (order.note and f" ({order.note})")
    record.maintenance_until_epoch_s, record.needs_check = order.until_epoch_s, True
    record.maintenance_due = node.phase not in WAKING_PHASES and node.phase is not Phase.CORDONED
    record.order, record.shed, record.proving, record.cut_due = "", "", False, False
    record.is_shut = False  # if someone has opened it, it is closed anew
    faults.forget(cluster, node)
    if node.phase is Phase.VETTING:
        cluster.move(node, Move.KEEP)
    return ""


def end(cluster: Cluster, node: Node, _: Order | None = None) -> str:
    record = node.record
    record.maintenance, record.maintenance_until_epoch_s, record.maintenance_due = "", None, False
    record.needs_check &= node.phase not in OPEN_PHASES | SLEEPING_PHASES
    if node.phase is Phase.CORDONED and node.attempt.starting_since is not None:
        node.attempt.starting_since = cluster.now  # its probes were too rare to rule out a reboot since
    cluster.roster.touched[node.name] = node
    return ""


def end_if_over(cluster: Cluster, node: Node) -> None:
    until_epoch_s = node.record.maintenance_until_epoch_s
    if until_epoch_s is not None and cluster.epoch_s >= until_epoch_s:
        cluster.log(node.name, "maintenance-over", "its time is up")
        end(cluster, node)


def must_be_woken(node: Node) -> bool:
    """For a node that is not ours."""
    return bool(node.wake_methods and node.seen and not node.seen.responding)


def progress(cluster: Cluster, node: Node) -> str | None:
    """As `status` has it. Only a reading from after the close can make it ready."""
    record, phase, seen = node.record, node.phase, node.seen
    if not record.maintenance:
        return None
    if record.maintenance_due:
        return "waiting"
    if phase is Phase.LOST:
        return "failed"
    if phase is not Phase.CORDONED or not record.is_shut or node.attempt.probe_result is None:
        return "waking"
    if cluster.has_standby and seen and seen.open_queues - record.closed:
        return "open"
    if not node.attempt.answers:
        return "down"
    view = cluster.current_view(node)
    if (
        view is None
        or not view.is_settled
        or view.may_hide_jobs
        or (cluster.snapshot and cluster.snapshot.has_unplaced_work)
    ):
        return "draining"
    return "draining" if view.has_jobs or view.open_queues or view.admits_reservations else "ready"


def describe(node: Node) -> str:
    until_epoch_s = node.record.maintenance_until_epoch_s
    until = "until `gridnap maintenance --end`" if until_epoch_s is None else f"until {format_time(until_epoch_s)}"
    return f"in maintenance by {node.record.maintenance} {until}"


def is_stuck_after(node: Node) -> bool:
    """Its maintenance is over, and it is not fit to reopen."""
    probe_result = node.attempt.probe_result
    is_over = node.phase is Phase.CORDONED and node.record.needs_check and not (node.is_cordoned or node.record.hold)
    return bool(is_over and probe_result and (not probe_result.answers or probe_result.unhealthy))
