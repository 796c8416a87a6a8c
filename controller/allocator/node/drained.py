"""A node that we keep closed to jobs while it runs: for maintenance, for a limit, or before a power cycle."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import asleep, ownership, repair, up
from controller.allocator.node.node import Node
from controller.allocator.node.parts import UNSHED_S
from controller.allocator.node.sleep import FRESH_VETOES_S, HURRIED_READINGS_S
from controller.allocator.node.sleep_blockers import forbids_sleep, stops_sleep_under_way
from controller.allocator.node.states import SLEEPING, Drained, InService, Reopening, VerifyingEmpty
from controller.model.actions import Drain, Outcome
from controller.model.snapshot import EngineNode, Standby

RETRY_S = 10.0


def drained(cluster: Cluster, node: Node, state: Drained) -> None:
    intent = node.intent
    if intent.maintenance:
        intent.maintenance.needs_wake = False
    if (result := state.result) and isinstance(result.action, Drain):
        _note_drain(cluster, node, state, result)
    if intent.order == "wake":
        _heed_wake_order(node, state)
    view = cluster.current_view(node)
    # Our own switch goes when a tool rewrites the host. An admin ends a maintenance with `--end`.
    is_kept_closed = intent.maintenance and not cluster.protocol.has_standby
    if node.wants_power_on:
        return
    if not (node.must_take_no_jobs or state.is_hung):
        _reopen(cluster, node, state)
    elif view is None:
        cluster.wants_reading |= cluster.now - state.entered_at < HURRIED_READINGS_S
    elif not state.is_closed or (is_kept_closed and not view.mark):
        _close(cluster, node, state, view)
    elif node.ours.closed_queues & view.open_queues and not is_kept_closed:
        # An admin has opened them, and has the last word.
        node.ours.closed_queues -= view.open_queues
        intent.shed_for, state.is_hung, intent.unshed_until = "", False, cluster.now + UNSHED_S
        if intent.maintenance and not node.ours.closed_queues:
            ownership.disclaim(cluster, node)
    elif state.is_hung:
        repair.power_cycle(cluster, node, state, view)
    elif node.is_kept_off:
        _switch_off(cluster, node, state, view)
    elif intent.maintenance:
        if not asleep.stop_reservations(cluster, node, view):
            cluster.probe(node, max(cluster.settings.poll_s, 1.0) * (1 if intent.order else 3), is_routine=True)
    elif not view.has_jobs:
        _sleep(cluster, node, state, view)
    elif cluster.settings.repair.restart_command:
        _watch_its_daemon(cluster, node, state)


def _note_drain(cluster: Cluster, node: Node, state: Drained, result: Outcome) -> None:
    if result.error and result.error != state.error:
        cluster.log(node.name, "close-error", result.error)
    state.result, state.error, state.is_closed = None, result.error, not result.error
    state.next_try_at = cluster.now + (RETRY_S if result.error else 0.0)


def _heed_wake_order(node: Node, state: Drained) -> None:
    node.intent.shed_for, state.is_hung = "", False
    if state.probes.silent_in_a_row and node.wake_methods:
        state.wants_power_on = True
    elif node.intent.maintenance and state.probes.answers:
        node.intent.order = ""


def _close(cluster: Cluster, node: Node, state: Drained, view: EngineNode) -> None:
    is_admins_alone = node.goes_off_drained and view.standby is Standby.NO
    if not (queues := view.drained_queues if is_admins_alone else ownership.unclosed_queues(view)):
        state.is_closed = True
    elif view.standby is Standby.PARKED and cluster.must_exclude(node):  # it was booting, and a drain would not take
        cluster.protocol.keep_jobs_off(cluster, node)
    elif cluster.now >= state.next_try_at:
        cluster.drain(node, queues, beside_admins=node.is_kept_off)  # their drain may be newer than our reading


def _reopen(cluster: Cluster, node: Node, state: Drained) -> None:
    probes = state.probes
    if probes.is_starting:
        cluster.probe(node, probes.start_interval_s)
    elif node.intent.is_due_back and probes.silent_in_a_row:  # it went off without our halt
        node.intent.is_due_back, state.wants_power_on = False, bool(node.wake_methods) and not node.is_disabled
    elif probes.is_healthy or not node.intent.needs_health_check:
        cluster.move(node, Reopening())
    else:
        cluster.probe(node, max(cluster.settings.poll_s, 1.0) if probes.asked_health else 0, health=True)


def _switch_off(cluster: Cluster, node: Node, state: Drained, view: EngineNode) -> None:
    """For its maintenance. Until it can be, it is watched like one that is to stay on."""
    if not view.has_jobs:
        _sleep(cluster, node, state, view)
    is_staying = node.state is state and (view.has_jobs or state.stays_on) and not node.is_acting
    if is_staying and not asleep.stop_reservations(cluster, node, view) and _objection(cluster, node):
        cluster.probe(node, 3 * max(cluster.settings.poll_s, 1.0), power=True, is_routine=True)


def _objection(cluster: Cluster, node: Node) -> str:
    backed_off = node.history.no_sleep_reason if cluster.now < node.history.no_sleep_until else ""
    return forbids_sleep(cluster, node) or stops_sleep_under_way(cluster, node) or backed_off


def _sleep(cluster: Cluster, node: Node, state: Drained, view: EngineNode) -> None:
    now = cluster.now
    if objection := _objection(cluster, node):
        state.stays_on = objection
        if node.ours.owes_hook:
            up.run_wake_hook(cluster, node)
    elif not (state.probes.asked_vetoes and now - state.probes.finished_at < FRESH_VETOES_S):
        cluster.probe(node, 0, power=True, vetoes=True)
    else:
        state.stays_on = state.probes.veto
        if not state.stays_on and cluster.sleep_rate.left(now) > 0:
            cluster.sleep_rate.count(now)
            state.sleep.cached_load_values, state.sleep.is_wake_test = view.cached_load_values, False
            cluster.move(node, VerifyingEmpty(was_drained=True), str(node.intent.maintenance or ""))


def _watch_its_daemon(cluster: Cluster, node: Node, state: Drained) -> None:
    """Its jobs come before the limit, and only an open node is repaired."""
    grace_s = cluster.settings.repair.grace_s
    cluster.probe(node, max(grace_s / 4, cluster.settings.poll_s), is_routine=True)
    if state.probes.silent_in_a_row > 1:
        node.intent.shed_for, node.intent.unshed_until = "", cluster.now + 2 * grace_s + 60


def end_maintenance(cluster: Cluster, node: Node) -> None:
    state = node.state
    node.intent.is_due_back |= node.is_kept_off and not node.is_at_work
    node.intent.maintenance = None
    if isinstance(state, Drained):
        state.stays_on = ""
    if (view := cluster.current_view(node)) and not view.closed_queues:
        node.ours.is_excluded = False  # the admin undid it as part of this work, and a later cause is a new one
    node.intent.needs_health_check &= not isinstance(state, (InService, *SLEEPING))
    if isinstance(state, Drained) and state.probes.starting_since is not None:
        state.probes.starting_since = cluster.now  # its probes were too rare to rule out a reboot since
    cluster.index.touched[node.name] = node
