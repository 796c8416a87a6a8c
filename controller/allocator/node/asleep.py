"""A node that is off by our doing: keeps it as its engine needs it, and notices when someone else switches it on."""

import math

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults, wake
from controller.allocator.node.node import Node
from controller.allocator.node.parts import UNSHED_S
from controller.allocator.node.sleep import HURRIED_READINGS_S
from controller.allocator.node.states import Asleep, Booting, WakeFailed
from controller.allocator.node.wake_signals import longest_shutdown_s
from controller.model.actions import CutOutlets, EnterStandby, Outcome, Power
from controller.model.snapshot import EngineNode

PROBE_INTERVAL_S = 300.0
CUT_RETRY_S = 3.0
STANDBY_RETRY_S = 10.0


def asleep(cluster: Cluster, node: Node, state: Asleep | WakeFailed) -> None:
    probes, protocol = state.probes, cluster.protocol
    wake.note_undrain(cluster, node)
    if isinstance(state, Asleep):
        state.confirmed_off |= probes.power is Power.OFF
    node.intent.is_due_back &= not node.is_disabled and bool(node.wake_methods)
    if _keep_off(cluster, node) or protocol.keep_jobs_off(cluster, node):
        return
    if node.is_quarantined_closed and not node.intent.maintenance:
        if faults.may_retry(cluster, node) and not protocol.awaits_boot(node) and faults.is_fit(cluster, node):
            note_switched_on(cluster, node)
            cluster.move(node, Booting(), "it is up and healthy")
        return
    if isinstance(state, Asleep) and _cut_outlets(cluster, node, state):
        return
    if probes.answers and protocol.heed_running_sleeper(cluster, node):
        return
    # One that answered when its wake failed was unhealthy, so its answer is no news.
    is_news = isinstance(state, Asleep) or node.history.last_failed_wake_was_silent
    if probes.answers and (is_news or not node.is_closed_by_us or node.intent.maintenance):
        note_switched_on(cluster, node)
        cluster.move(node, Booting(), "it came up without our signal")
        return
    view = cluster.current_view(node)
    if view:
        node.ours.closed_queues -= view.open_queues  # an admin opened them, so they are ours no longer
    if view and isinstance(state, Asleep) and protocol.offer_sleeper(cluster, node, view):
        return
    if (view and view.responding) or probes.power is Power.ON:
        cluster.probe(node, max(cluster.settings.poll_s, 10.0 if node.ours.closed_queues else 1.0), power=True)
    elif cluster.now >= _routine_probe_at(cluster, node):
        cluster.probe(node, 0, power=True, is_routine=True)


def _keep_off(cluster: Cluster, node: Node) -> bool:
    """Nothing would wake it for a job, so it is closed again whoever opens it. True if an action is under way."""
    maintenance, view = node.intent.maintenance, cluster.current_view(node)
    if not (maintenance and maintenance.is_off and view):
        return False
    if view.open_queues:
        node.ours.is_excluded = False
    elif not (view.has_jobs or cluster.must_exclude(node)):
        maintenance.has_been_off = True
    return not node.state.probes.answers and stop_reservations(cluster, node, view)


def stop_reservations(cluster: Cluster, node: Node, view: EngineNode) -> bool:
    """By the engine's standby, once the node is empty, where our close does not. True if that is under way."""
    state = node.state
    if not view.admits_reservations or view.has_jobs or view.trouble:
        return False
    cluster.wants_reading |= cluster.now - state.entered_at < HURRIED_READINGS_S
    if not view.is_settled or cluster.now < state.next_exclusion_at:
        return False
    state.next_exclusion_at = cluster.now + STANDBY_RETRY_S
    cluster.do(node, EnterStandby)
    return True


def asleep_due_at(cluster: Cluster, node: Node, state: Asleep) -> float:
    seen = node.observed.engine
    if seen is None or seen.responding or seen.has_jobs or seen.may_lose_disable or node.intent.hold:
        return -math.inf
    if state.probes.answers or state.probes.power is Power.ON or state.sleep.is_wake_test or state.proof:
        return -math.inf
    if cluster.protocol.has_work_on_sleeper(cluster, node, seen):
        return -math.inf
    overslept_at = state.since + (cluster.settings.max_asleep_s or math.inf)
    return min(overslept_at, math.inf if node.in_flight else _routine_probe_at(cluster, node))


def _routine_probe_at(cluster: Cluster, node: Node) -> float:
    if not (node.group.reads_power or cluster.protocol.has_standby):  # nobody watches a node in standby for us
        return math.inf
    state = node.state
    every_s = min(PROBE_INTERVAL_S, (3 if isinstance(state, WakeFailed) else 30) * cluster.settings.poll_s)
    return (state.probes.sent_at or state.entered_at) + every_s


def note_switched_on(cluster: Cluster, node: Node) -> None:
    """By someone else, who has a use for it."""
    intent, sleep = node.intent, node.sleep
    if isinstance(node.state, WakeFailed):
        node.history.wake_tested_with = ""
        cluster.forget_failed_wake(node)
    if intent.maintenance:
        intent.maintenance.needs_wake = intent.maintenance.is_off = False
    intent.is_due_back = False
    intent.brought_back, intent.left_on_until = True, cluster.now + (cluster.settings.repair.leave_on_s or 0.0)
    intent.unshed_until = max(cluster.now + UNSHED_S, intent.left_on_until)
    sleep.is_wake_test = sleep.is_signalled = sleep.is_halted_by_us = sleep.outlets_are_on = False


def _cut_outlets(cluster: Cluster, node: Node, state: Asleep) -> bool:
    """True if it is under way. The driver waits until it is sure that the shutdown is over."""
    if state.proof is None or cluster.now < state.next_cut_at or state.probes.answers or state.probes.power is Power.ON:
        return False
    view, is_needed = cluster.current_view(node), node.name in cluster.demands and not node.wake_blocked_by
    if view is None or view.has_jobs or node.power_up_requested or is_needed or node.intent.order == "wake":
        return False
    cluster.do(node, CutOutlets, silent_s=cluster.now - state.entered_at)
    return True


def note_cut(cluster: Cluster, node: Node, state: Asleep, outcome: Outcome) -> None:
    state.next_cut_at = cluster.now + CUT_RETRY_S * (5 if outcome.error else 1)
    if not (outcome.error or outcome.is_put_off):
        state.proof, state.confirmed_off, state.sleep.outlets_are_on = None, True, False
        cluster.log(node.name, "switch-off", "by pdu")
    elif cluster.now - state.entered_at > longest_shutdown_s(node):
        state.proof = None
        cluster.log(node.name, "cut-error", outcome.error or "its shutdown was not seen to end; its outlets stay on")
