"""Turns an admin's orders into each node's intent. Each handler returns its refusal, if it has one."""

import re
from collections.abc import Callable

from controller.allocator.cluster import Cluster
from controller.allocator.node import advance, drained, faults, sleep
from controller.allocator.node.node import Node
from controller.allocator.node.parts import UNSHED_S, Maintenance
from controller.allocator.node.sleep_blockers import forbids_sleep
from controller.allocator.node.states import (
    COMING,
    KEPT_CLOSED,
    SLEEPING,
    WAKING,
    Asleep,
    CheckingVetoes,
    Drained,
    InService,
    WakeFailed,
)
from controller.model.orders import SKIPPED, Order, Reply, Verb

_KEPT_OFF = "kept off for maintenance"


def apply_order(cluster: Cluster, order: Order, reply: Reply) -> None:
    if order.verb in (Verb.PAUSE, Verb.PAUSE_ALL, Verb.RESUME, Verb.RELEASE):
        record = cluster.record
        record.pause = "" if order.verb is Verb.RESUME else "all" if order.verb is Verb.PAUSE_ALL else "sleeps"
        record.paused_by = order.user if record.pause else ""
        record.is_released = order.verb is Verb.RELEASE or (record.is_released and bool(record.pause))
        cluster.apply_modes()
        cluster.log("", order.verb, f"by {order.user}")
    if order.verb is Verb.RESUME:
        for node in [node for node in cluster.nodes.values() if node.intent.held_after == "release"]:
            _end_hold(cluster, node)
    if order.verb is Verb.RELEASE:
        for node in cluster.nodes.values():
            node.intent.end_order("sleep")
            if not (node.is_held or node.is_kept_off):
                drained.end_maintenance(cluster, node)
                node.intent.shed_for = ""
        targets = [node for node in cluster.nodes.values() if _has_our_changes(node)]
    else:
        targets = [cluster.nodes[name] for name in order.nodes if name in cluster.nodes]
    cluster.index.touched |= cluster.nodes
    for node in targets:
        if refusal := _HANDLERS[order.verb](cluster, node, order):
            reply.refused[node.name] = refusal
        else:
            reply.accepted.append(node.name)
            cluster.log(node.name, f"order-{order.verb}", f"by {order.user}" + (order.note and f": {order.note}"))


def _has_our_changes(node: Node) -> bool:
    return not isinstance(node.state, InService) or node.is_closed_by_us or node.ours.loan is not None


def _wake_unless_held(cluster: Cluster, node: Node, order: Order) -> str:
    """A range may take in a node that someone has their hands in, so only its own name overrides a hold."""
    intent = node.intent
    if len(order.nodes) > 1 and (held := (intent.hold and f"held by {intent.hold}") or _KEPT_OFF * node.is_kept_off):
        return f"{SKIPPED}{held}; name a node alone to wake it"
    if not (refusal := _wake(cluster, node, order)) and intent.maintenance:
        intent.maintenance.is_off = False
    return refusal


def _wake(cluster: Cluster, node: Node, order: Order) -> str:
    intent, seen, is_in_service = node.intent, node.observed.engine, node.is_at_work
    intent.unshed_until, intent.shed_for = cluster.now + UNSHED_S, ""
    if is_in_service and seen is None:
        return cluster.engine_error or "the engine does not list it"
    if is_in_service and node.is_responding:
        _keep_up(cluster, node)
        intent.order, intent.brought_back = "", True
        node.history.woke_at, node.observed.idle_since = cluster.now, None
        return ""
    if refusal := cluster.stops.changes or node.off_limits or (seen.protected if seen and is_in_service else ""):
        return refusal
    if not node.wake_methods and isinstance(node.state, (InService, *SLEEPING)):
        return node.settings_problem
    was_held = node.is_held
    intent.order, intent.ordered_by, intent.brought_back, node.history.quarantine = "wake", order.user, True, ""
    if was_held:
        advance.resume(cluster, node)
    return ""


def _release(cluster: Cluster, node: Node, order: Order) -> str:
    if node.is_held and node.intent.held_after != "release":
        return f"held by {node.intent.hold}; `gridnap wake` overrides that"
    if node.is_kept_off:
        return f"{_KEPT_OFF}; `gridnap maintenance --end` brings it back"
    if isinstance(node.state, (*SLEEPING, WakeFailed)) and node.is_disabled:
        return "an admin has disabled it, so it stays off; `gridnap wake` overrides that"
    return _wake(cluster, node, order)


def _release_alone(cluster: Cluster, node: Node, order: Order) -> str:
    """A hold takes the place of the pause, so that it does not sleep again."""
    intent = node.intent
    if cluster.stops.changes:
        return cluster.stops.changes
    if (_has_our_changes(node) or node.is_kept_off) and (refusal := _release(cluster, node, order)):
        return refusal
    if node.is_at_work and not (intent.order == "wake" or node.is_responding):
        return cluster.engine_error or "it is down, and we did not put it to sleep; `gridnap wake` tries to start it"
    intent.end_order("sleep")
    drained.end_maintenance(cluster, node)
    if not intent.hold:
        intent.hold, intent.held_after = f"{order.user} (released; `gridnap unhold` lets it sleep again)", "release"
    _keep_up(cluster, node)
    return ""


def _sleep(cluster: Cluster, node: Node, order: Order) -> str:
    state, intent = node.state, node.intent
    if refusal := cluster.stops.changes or str(intent.maintenance or ""):
        return refusal
    if isinstance(state, KEPT_CLOSED):
        return "it is closed to jobs already; see `gridnap why`"
    if isinstance(state, Asleep) and not state.sleep.is_wake_test:
        intent.order, intent.is_due_back, state.sleep.is_ordered = "", False, True
        return ""
    if isinstance(state, WakeFailed):
        return f"its last wake failed: {state.reason}"
    if isinstance(state, COMING) and not (state.sleep.is_wake_test or node.is_at_work):
        return "it is waking; ask again when it is up"
    if intent.hold:
        return f"held by {intent.hold}"
    if node.is_at_work and (refusal := forbids_sleep(cluster, node)):
        return refusal
    intent.order, intent.ordered_by = "sleep", order.user
    return ""


def _hold(cluster: Cluster, node: Node, order: Order) -> str:
    node.intent.hold, node.intent.order, node.intent.held_after = _signed(order), "", ""
    cluster.forget_failed_wake(node)
    faults.forget(cluster, node)
    if isinstance(node.state, Drained):
        node.state.is_hung = False
    _keep_up(cluster, node)
    return ""


def _unhold(cluster: Cluster, node: Node, _: Order) -> str:
    history = node.history
    if history.quarantine:
        history.quarantine = history.wake_tested_with = ""
    if history.fault:
        history.fault.needs_person, history.fault.examine_at = False, 0.0
    history.no_sleep_until, history.failed_halts, history.repairs = 0.0, 0, {}
    _end_hold(cluster, node)
    return ""


def _end_hold(cluster: Cluster, node: Node) -> None:
    was_held, node.intent.hold, node.intent.held_after = node.is_held, "", ""
    if was_held:
        advance.resume(cluster, node)
        node.observed.idle_since, node.intent.brought_back = None, isinstance(node.state, InService)


def _maintain(cluster: Cluster, node: Node, order: Order) -> str:
    """For a node that is in maintenance already, it sets the reason and the end anew."""
    state, intent, seen = node.state, node.intent, node.observed.engine
    if cluster.stops.changes or seen is None:
        return cluster.stops.changes or cluster.engine_error or "the engine does not list it"
    if refusal := node.off_limits or seen.protected or (intent.hold and f"held by {intent.hold}"):
        return refusal
    if refusal := _taken_from_patch(node, order):
        return refusal
    is_off = order.verb is Verb.MAINTAIN_OFF
    if node.is_kept_off and not is_off:
        return f"{_KEPT_OFF}; repeat that with --off, or end it with --end first"
    if is_off and node.settings_problem and not isinstance(state, SLEEPING):
        return node.settings_problem
    needs_wake = not (is_off or isinstance(state, WAKING + KEPT_CLOSED))
    intent.maintenance = Maintenance(_signed(order), order.until_epoch_s, needs_wake, is_off)
    intent.needs_health_check, intent.is_due_back = True, False
    intent.order, intent.shed_for, node.sleep.is_wake_test = "", "", False
    if is_off:
        node.history.no_sleep_until = 0.0
        cluster.forget_failed_wake(node)
    if isinstance(state, Asleep) and not is_off:
        state.proof = None  # its outlets stay on
    elif isinstance(state, Drained):
        state.is_closed = False  # if someone has opened it, it is closed anew
        state.stays_on, state.wants_power_on = "", state.wants_power_on and not is_off
    faults.forget(cluster, node)
    _keep_up(cluster, node)
    return ""


def _end_maintenance(cluster: Cluster, node: Node, order: Order) -> str:
    if not (refusal := _taken_from_patch(node, order)):
        drained.end_maintenance(cluster, node)
    return refusal


def _taken_from_patch(node: Node, order: Order) -> str:
    """A patch acts on a status that is seconds old, and must not undo what an admin has ordered since."""
    label, maintenance = re.match(r"gridnap patch \w+", order.note), node.intent.maintenance
    return str(maintenance) if label and maintenance and f"({label[0]}" not in maintenance.by else ""


def _keep_up(cluster: Cluster, node: Node) -> None:
    if isinstance(node.state, CheckingVetoes):
        sleep.stay_on(cluster, node, node.state, "an admin asked")


def _signed(order: Order) -> str:
    return order.user + (order.note and f" ({order.note})")


_HANDLERS: dict[Verb, Callable[[Cluster, Node, Order], str]] = {
    Verb.WAKE: _wake_unless_held,
    Verb.SLEEP: _sleep,
    Verb.HOLD: _hold,
    Verb.UNHOLD: _unhold,
    Verb.RELEASE: _release,
    Verb.RELEASE_NODES: _release_alone,
    Verb.MAINTAIN: _maintain,
    Verb.MAINTAIN_OFF: _maintain,
    Verb.END_MAINTENANCE: _end_maintenance,
}
