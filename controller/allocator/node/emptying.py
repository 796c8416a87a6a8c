"""A running node that packing has closed to new jobs. `policy/packing.py` chooses it, and anything amiss reopens it."""

import math

from controller.allocator.cluster import Cluster
from controller.allocator.node import public_state
from controller.allocator.node.node import Node
from controller.allocator.node.parts import LEFT_OPEN_S
from controller.allocator.node.sleep_blockers import next_cycle_at
from controller.allocator.node.states import Asleep, Drained, Emptying, Reopening, Sleep


def begin(cluster: Cluster, node: Node, reason: str) -> None:
    cluster.packing_rate.count(cluster.now)
    cluster.move(node, Emptying(), reason)
    cluster.drain(node, node.observed.usable_queues)


def reopen(cluster: Cluster, node: Node, reason: str) -> None:
    if not (isinstance(node.state, Emptying) and node.state.may_be_off):
        cluster.move(node, Reopening(has_stayed_up=True, was_emptying=True), reason)


def _resume(cluster: Cluster, node: Node, state: Emptying) -> None:
    """An engine takes minutes to miss a node, so only a job or a probe shows that it runs."""
    view = cluster.current_view(node)
    if state.probes.answers or (view and (view.has_jobs or view.mark is None)):
        state.may_be_off = False
        reopen(cluster, node, "the daemon has started again")
    elif view and state.probes.result is not None:
        cluster.move(node, Asleep(sleep=Sleep(is_halted_by_us=True)), "it carries our mark")
    else:
        cluster.probe(node, cluster.settings.poll_s)


def emptying(cluster: Cluster, node: Node, state: Emptying) -> None:
    if state.may_be_off:
        _resume(cluster, node, state)
    elif (result := state.take_result()) and result.error:
        cluster.log(node.name, "close-error", result.error)
        node.intent.left_open_until = cluster.now + LEFT_OPEN_S
        reopen(cluster, node, "it could not be closed")
    elif node.must_take_no_jobs and node.is_responding:
        cluster.move(node, Drained(), public_state.why_drained(cluster, node))
    elif (view := cluster.current_view(node)) and view.mark is None:
        node.intent.left_open_until = cluster.now + LEFT_OPEN_S
        reopen(cluster, node, "someone else has opened it")
    elif reason := why_kept_open(cluster, node):
        reopen(cluster, node, reason)
    elif cluster.settings.repair.is_on:  # only an open node is repaired, and a silent one is opened for that
        cluster.probe(node, max(cluster.settings.repair.grace_s / 4, cluster.settings.poll_s), is_routine=True)


def emptying_due_at(cluster: Cluster, node: Node, state: Emptying) -> float:
    view = cluster.current_view(node)
    is_amiss = state.may_be_off or (view and view.mark is None) or why_kept_open(cluster, node)
    return -math.inf if is_amiss or cluster.settings.repair.is_on else math.inf


def why_kept_open(cluster: Cluster, node: Node) -> str:
    """It would not sleep once it was empty, or a person has a use for it."""
    intent, history, seen, now = node.intent, node.history, node.observed.engine, cluster.now
    if seen is None or not seen.responding or node.observed.is_silent:
        return "it does not answer"
    if seen.packing_room is None:
        return "the engine does not spread jobs over it"
    if intent.hold:
        return f"held by {intent.hold}"
    if node.is_disabled:
        return node.why_disabled
    if intent.order == "wake" or now < max(intent.unshed_until, intent.left_on_until, intent.left_open_until):
        return "someone wants it in use"
    is_unwell = seen.trouble or history.quarantine or history.fault or node.must_take_no_jobs
    is_vetoed = history.no_sleep_reason and now < history.no_sleep_until + LEFT_OPEN_S
    is_barred = node.off_limits or seen.protected or node.settings_problem or node.ours.loan
    if is_unwell or is_vetoed or is_barred or now < next_cycle_at(cluster, node):
        return "it could not sleep once it was empty"
    return ""
