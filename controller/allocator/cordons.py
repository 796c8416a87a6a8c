"""A node that we keep closed to jobs while it runs: for maintenance, to shed it, or before a power cycle."""

from controller.allocator import hooks, maintenance, objections, ownership, parking, sleeping
from controller.allocator.cluster import Cluster
from controller.allocator.node import UNSHED_S, Node
from controller.allocator.phases import Move
from controller.allocator.repair import cycling
from controller.model.actions import Drain
from controller.model.snapshot import EngineNode

RETRY_S = 10.0


def cordoned(cluster: Cluster, node: Node) -> None:
    record, attempt = node.record, node.attempt
    record.maintenance_due = False
    if attempt.result and isinstance(attempt.result.action, Drain):
        _note_close(cluster, node)
    if record.order == "wake":
        _heed_wake_order(node)
    view = cluster.current_view(node)
    # Our own switch goes when a tool rewrites the host. An admin ends a maintenance with `--end`.
    is_kept_closed = record.maintenance and not cluster.has_standby
    if record.power_on_due:
        return
    if not node.is_cordoned:
        _reopen(cluster, node)
    elif view is None:
        cluster.wants_reading |= cluster.now - attempt.began_at < sleeping.HURRIED_READINGS_S
    elif not record.is_shut or (is_kept_closed and not view.mark):
        _shut(cluster, node, view)
    elif record.closed & view.open_queues and not is_kept_closed:
        # An admin has opened them, and has the last word.
        record.closed -= view.open_queues
        record.shed, record.cycling, record.unshed_until = "", "", cluster.now + UNSHED_S
        if record.maintenance and not record.closed:
            ownership.disclaim(cluster, node)
    elif record.cycling:
        cycling.cycle(cluster, node, view)
    elif record.maintenance:
        if parking.park_for_maintenance(cluster, node, view):
            return
        cluster.probe(node, max(cluster.settings.poll_s, 1.0) * (1 if record.order else 3), is_routine=True)
    elif not view.has_jobs:
        _sleep(cluster, node, view)
    elif cluster.settings.repair.restart_command:
        _watch_its_daemon(cluster, node)


def _watch_its_daemon(cluster: Cluster, node: Node) -> None:
    """Its jobs come before the limit, and only an open node is repaired."""
    grace_s = cluster.settings.repair.grace_s
    cluster.probe(node, max(grace_s / 4, cluster.settings.poll_s), is_routine=True)
    if node.attempt.silent_probes > 1:
        node.record.shed, node.record.unshed_until = "", cluster.now + 2 * grace_s + 60


def reason_of(cluster: Cluster, node: Node) -> str:
    record, attempt, seen = node.record, node.attempt, node.seen
    if record.maintenance:
        cause = maintenance.describe(node)
    elif record.shed:
        cause = f"shed for {cluster.room.describe(record.shed)}"
    elif record.cycling or record.power_on_due:
        cause = record.repair_note or "it is to be woken"
    else:
        cause = "its maintenance is over, and it reopens once it is up and healthy"
    notes = [
        cause,
        "someone has opened it to jobs" if maintenance.progress(cluster, node) == "open" else "",
        "its jobs run to their end" if seen and seen.has_jobs else "",
        seen.trouble if seen and seen.may_hide_jobs else "",
        attempt.stays_on and f"it stays on, as {attempt.stays_on}",
        "its engine daemon does not answer" if attempt.silent_probes and not record.cycling else "",
        attempt.unreadiness,
        attempt.error and f"it could not be closed: {attempt.error}",
        node.held_back,
    ]
    return "; ".join(filter(None, notes))


def _note_close(cluster: Cluster, node: Node) -> None:
    attempt = node.attempt
    if (result := attempt.take_result()) and result.error and result.error != attempt.error:
        cluster.log(node.name, "close-error", result.error)
    attempt.error = result.error if result else ""
    attempt.next_try_at, node.record.is_shut = cluster.now + RETRY_S * bool(attempt.error), not attempt.error


def _heed_wake_order(node: Node) -> None:
    record = node.record
    if record.cycling != "off":
        record.shed = record.cycling = ""
    if node.attempt.silent_probes and node.wake_methods:
        record.power_on_due = True
    elif record.maintenance and node.attempt.answers:
        record.order = ""


def _shut(cluster: Cluster, node: Node, view: EngineNode) -> None:
    record = node.record
    if not (queues := ownership.unclosed_queues(view)):
        record.is_shut = True
    elif cluster.now >= node.attempt.next_try_at:
        cluster.keep_jobs_off(node, queues)


def _reopen(cluster: Cluster, node: Node) -> None:
    """After maintenance, anything may have been done to it."""
    if node.attempt.is_starting:
        cluster.probe(node, node.attempt.start_probe_interval_s)
    elif node.attempt.is_healthy or not node.record.needs_check:
        cluster.move(node, Move.OPEN)
    else:
        cluster.probe(node, max(cluster.settings.poll_s, 1.0) if node.attempt.asked_health else 0, health=True)


def _sleep(cluster: Cluster, node: Node, view: EngineNode) -> None:
    record, attempt, now = node.record, node.attempt, cluster.now
    backed_off = record.no_sleep_reason if now < record.no_sleep_until else ""
    objection = objections.forbids_sleep(cluster, node) or sleeping.change_of_mind(cluster, node) or backed_off
    is_vetted = attempt.asked_vetoes and now - attempt.sighted_at < parking.FRESH_VETOES_S
    if objection or is_vetted:
        attempt.stays_on = objection or sleeping.sighted_veto(node)
    if objection:
        if record.owes_hook:
            hooks.after_wake(cluster, node)
        return
    if not is_vetted:
        cluster.probe(node, 0, power=True, vetoes=True)
    elif not attempt.stays_on and cluster.sleep_rate.left(now) > 0:
        cluster.sleep_rate.count(now)
        record.memo, record.proving = view.cached_load_values, False
        cluster.move(node, Move.CHECK)
