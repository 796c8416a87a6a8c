"""The way down: check the vetoes, drain, verify that the node is empty, and only then cut the power."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import emptying
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import DAY_S, stops_sleep_under_way
from controller.allocator.node.states import (
    Asleep,
    Booting,
    CheckingVetoes,
    Drained,
    Draining,
    Emptying,
    EnteringStandby,
    PoweringOff,
    Reopening,
    Sleep,
    Up,
    VerifiedEmpty,
    VerifyingEmpty,
)
from controller.clock import backoff_s, format_duration
from controller.model.actions import HARD_OFF, MAX_SWITCH_OFFS_AT_ONCE, Drain, Hook, Login, Power, SwitchOff
from controller.model.snapshot import EngineNode

LONGEST_VETO_WAIT_S = 60.0
FRESH_VETOES_S = 30.0
VERIFY_TIMEOUT_S = 120.0  # the vetoes were asked before the close, and go stale
HURRIED_READINGS_S = 30.0  # after that, the engine is slow, and more readings would only slow it further
REFUSED_HALT_GRACE_S = 15.0  # a command that failed may have begun a shutdown all the same
FAILED_HALT_WAIT_S = 600.0
LONGEST_FAILED_HALT_WAIT_S = 6 * 3600.0


def begin(cluster: Cluster, node: Node) -> None:
    idle = format_duration(cluster.now - (node.observed.idle_since or cluster.now))
    reason = f"{node.intent.ordered_by} asked" if node.intent.order else f"idle for {idle}"
    state = CheckingVetoes(was_emptying=isinstance(node.state, Emptying))
    cluster.move(node, state, reason + ("" if node.is_wake_tested else "; its first sleep is a proof"))


def checking_vetoes(cluster: Cluster, node: Node, state: CheckingVetoes) -> None:
    seen = node.observed.engine
    if (objection := stops_sleep_under_way(cluster, node)) or not node.is_free or seen is None:
        stay_on(cluster, node, state, objection or "it is no longer idle")
    elif state.probes.result is None and not state.probes.error:
        cluster.probe(node, 0, power=True, vetoes=True)
    elif veto := state.probes.veto:
        _give_way(cluster, node, state, "veto", veto)
    elif cluster.stops.changes:
        _give_way(cluster, node, state, "would-sleep", "dry run: it would sleep now")
    else:
        node.ours.closed_queues = node.observed.usable_queues
        node.intent.brought_back, node.history.no_sleep_until, node.history.no_sleep_reason = False, 0.0, ""
        cluster.sleep_rate.count(cluster.now)
        sleep = Sleep(is_wake_test=not node.is_wake_tested, cached_load_values=seen.cached_load_values)
        cluster.move(node, Draining(sleep=sleep))
        cluster.do(node, Drain, queues=node.ours.closed_queues, for_sleep=True)


def _give_way(cluster: Cluster, node: Node, state: CheckingVetoes, event: str, reason: str) -> None:
    if reason != node.history.no_sleep_reason or node.intent.order:
        cluster.log(node.name, event, reason)
    _note_veto(cluster, node, reason)
    stay_on(cluster, node, state, reason)


def stay_on(cluster: Cluster, node: Node, state: CheckingVetoes, reason: str) -> None:
    if state.was_emptying:
        emptying.reopen(cluster, node, reason)
    else:
        cluster.move(node, Up())


def _note_veto(cluster: Cluster, node: Node, reason: str) -> None:
    wait_s = min(max(cluster.settings.idle_s, cluster.settings.poll_s, 2.0), LONGEST_VETO_WAIT_S)
    node.history.no_sleep_until, node.history.no_sleep_reason = cluster.now + wait_s, reason
    node.intent.end_order("sleep")


def draining(cluster: Cluster, node: Node, state: Draining) -> None:
    result = state.take_result()
    if result is None:
        roll_back(cluster, node, "its sleep was interrupted")
    elif result.error:
        roll_back(cluster, node, f"it could not be closed: {result.error}", is_failure=True)
    else:
        cluster.move(node, VerifyingEmpty())


def verifying_empty(cluster: Cluster, node: Node, state: VerifyingEmpty) -> None:
    if hook := state.take_result():
        state.next_try_at = state.since = cluster.now  # the reading that counts comes after it
        if hook.error:
            cluster.log(node.name, "hook-error", hook.error)
            roll_back(cluster, node, hook.error, is_failure=True)
            return
    view, waited_s = cluster.current_view(node, since=state.next_try_at), cluster.now - state.since
    if objection := stops_sleep_under_way(cluster, node) or (view and _why_unsafe(node, view)):
        node.intent.brought_back |= bool(view and view.open_queues)
        roll_back(cluster, node, objection)
    elif waited_s > VERIFY_TIMEOUT_S + 3 * cluster.reading_takes_s:
        if view and not view.is_settled:
            roll_back(cluster, node, "the engine has not taken its close in; is its server running?", is_failure=True)
        else:
            roll_back(cluster, node, "the second look took too long")
    elif view and not view.is_settled:
        cluster.wants_reading |= waited_s < HURRIED_READINGS_S
    elif not (view and _run_hook(cluster, node, state)):
        cluster.protocol.go_down(cluster, node, cluster.verify_empty(view) if view else None)


def _why_unsafe(node: Node, view: EngineNode) -> str:
    if view.open_queues:
        return f"{', '.join(sorted(view.open_queues))} is open again"
    return "" if view.responding or node.runs_in_standby else "the engine has lost touch with it"


def _run_hook(cluster: Cluster, node: Node, state: VerifyingEmpty) -> bool:
    """True if it is under way. Each `before_sleep` is followed by an `after_wake`, even if the node does not sleep."""
    commands = node.group.commands
    if state.has_run_hook or not (commands.before_sleep or commands.after_wake):
        return False
    state.has_run_hook = node.ours.owes_hook = True
    if commands.before_sleep:
        cluster.do(node, Hook, is_before_sleep=True)
    return bool(commands.before_sleep)


def roll_back(cluster: Cluster, node: Node, reason: str, *, is_failure: bool = False) -> None:
    state = node.state
    if is_failure:
        _back_off(cluster, node, reason)
    node.sleep.is_wake_test = False
    node.intent.end_order("sleep")
    if isinstance(state, VerifyingEmpty) and node.must_take_no_jobs:
        cluster.move(node, Drained(is_closed=state.was_drained and not node.intent.maintenance), reason)
    else:
        cluster.move(node, Booting() if isinstance(state, EnteringStandby) else Reopening(), reason)


def _back_off(cluster: Cluster, node: Node, reason: str) -> None:
    history, first_s = node.history, FAILED_HALT_WAIT_S if node.sleep.is_halted_by_us else LONGEST_VETO_WAIT_S / 2
    history.no_sleep_until = cluster.now + backoff_s(history.failed_halts, first_s, LONGEST_FAILED_HALT_WAIT_S)
    history.no_sleep_reason = reason
    history.failed_halts += 1
    cluster.record.failed_halts = tuple(sorted({*cluster.record.failed_halts, node.name}))


def must_queue(cluster: Cluster) -> bool:
    return len(cluster.switching_off) >= MAX_SWITCH_OFFS_AT_ONCE


def power_off(cluster: Cluster, node: Node, proof: VerifiedEmpty) -> None:
    history, sleep = node.history, node.sleep
    history.halts_at = (*(at for at in history.halts_at if at > cluster.now - DAY_S), cluster.now)
    sleep.is_halted_by_us, sleep.halt_sent_at, sleep.is_signalled = True, None, False
    cluster.move(node, state := PoweringOff(proof=proof))
    _send_halt(cluster, node, state, node.group.halt_methods[0])


def resume_powering_off(node: Node, state: PoweringOff) -> None:
    """After a restart or a hold. A command that may never have left is sent again; an old halt is given up."""
    sent_at = state.sleep.halt_sent_at
    state.deadline = (sent_at or state.since) + node.group.halt_timeout_s
    state.next_try_at = state.deadline if sent_at else state.entered_at
    if state.entered_at > state.deadline:
        state.methods_tried = len(node.group.halt_methods) + 1


def powering_off(cluster: Cluster, node: Node, state: PoweringOff) -> None:
    probes, now, timeout_s = state.probes, cluster.now, node.group.halt_timeout_s
    if (result := state.take_result()) and result.is_put_off and not state.methods_tried:
        _call_off_halt(cluster, node, state, result.error)
        return
    if result:
        state.methods_tried, state.error = state.methods_tried + 1, result.error
        probes.forget_last()
        if result.error:
            cluster.log(node.name, "halt-error", result.error)
            state.next_try_at, state.deadline = now, max(state.deadline, now + min(REFUSED_HALT_GRACE_S, timeout_s))
        else:
            state.sleep.halt_sent_at = now
            state.next_try_at = state.deadline = now + timeout_s
    # One silent probe may be a slow answer; two, or one with the power off, are a sleep.
    if probes.power is not Power.ON and probes.silent_in_a_row >= (1 if probes.power is Power.OFF else 2):
        _fall_asleep(cluster, node, state)
        return
    method = _next_method(cluster, node, state) if now >= state.next_try_at else None
    if method and (proof := _verify_again(cluster, node, state)):
        state.proof = proof
        _send_halt(cluster, node, state, method)
    elif not method and probes.finished_at >= state.deadline and (probes.answers or probes.power is Power.ON):
        _give_up(cluster, node, state)
    elif probes.finished_at > max(state.deadline, state.entered_at) + 2 * timeout_s and not node.in_flight:
        _give_up(cluster, node, state)  # the probes or the readings keep failing
    else:
        cluster.probe(
            node, 1.0 if now - state.entered_at < 30 else 5.0, power=True, vetoes=bool(method), login=bool(method)
        )


def _next_method(cluster: Cluster, node: Node, state: PoweringOff) -> str | None:
    methods, probes = node.group.halt_methods, state.probes
    if (probes.result and probes.result.veto) or (not cluster.engine_error and stops_sleep_under_way(cluster, node)):
        return None
    if state.methods_tried < len(methods):
        return methods[state.methods_tried]
    # Force follows only a shutdown that was accepted and then hung, and only through a BMC seen to be the node's.
    may_force = node.group.hard_off and node.history.bmc_seen_with == node.wake_config_hash
    has_hung = state.sleep.halt_sent_at is not None and not (probes.was_silent and probes.answers)  # or it has booted
    is_due = state.methods_tried == len(methods) and cluster.now >= state.deadline
    return HARD_OFF if may_force and has_hung and is_due else None


def _verify_again(cluster: Cluster, node: Node, state: PoweringOff) -> VerifiedEmpty | None:
    """Every further command needs a new reading, and the vetoes anew."""
    if must_queue(cluster):
        state.next_try_at = cluster.now
        return None
    view, probes = cluster.current_view(node, since=state.next_try_at), state.probes
    cluster.wants_reading |= view is None
    is_vetted = probes.asked_vetoes and probes.finished_at >= state.next_try_at
    return cluster.verify_empty(view) if view and is_vetted and (probes.answers or probes.power is Power.ON) else None


def _send_halt(cluster: Cluster, node: Node, state: PoweringOff, method: str) -> None:
    state.probes.silent_in_a_row = 0
    cluster.log(node.name, "switch-off", f"by {method}")
    # A node that is half down cannot be asked, but one that has only lost its engine daemon can.
    found = state.probes.result
    asks_vetoes = not state.methods_tried or (found is not None and (found.answers or found.login is Login.WORKS))
    cluster.do(node, SwitchOff, method=method, asks_vetoes=asks_vetoes)


def _call_off_halt(cluster: Cluster, node: Node, state: PoweringOff, veto: str) -> None:
    node.history.halts_at, state.sleep.is_halted_by_us = node.history.halts_at[:-1], False
    if cluster.protocol.awaits_boot(node):
        cluster.move(node, EnteringStandby(), veto)
    else:
        state.sleep.is_wake_test = False
        _note_veto(cluster, node, veto)
        cluster.move(node, Booting(), veto, event="veto")


def _fall_asleep(cluster: Cluster, node: Node, state: PoweringOff) -> None:
    sleep, intent, confirmed_off = state.sleep, node.intent, state.probes.power is Power.OFF
    if confirmed_off and node.group.has_bmc_reading(node.name):
        node.history.bmc_seen_with = node.wake_config_hash  # it read "on" while the node answered, and "off" now
    sleep.outlets_are_on, sleep.is_ordered = "pdu" in node.wake_methods, intent.order == "sleep"
    if not sleep.is_wake_test:
        intent.end_order("sleep")
    intent.shed_for = ""
    node.history.failed_halts, cluster.record.failed_halts = 0, ()
    cuts_outlets = node.group.cuts_outlets(node.name) and (node.is_kept_off or not intent.maintenance)
    cluster.move(node, Asleep(confirmed_off=confirmed_off, proof=state.proof if cuts_outlets else None))


def _give_up(cluster: Cluster, node: Node, state: PoweringOff) -> None:
    waited = format_duration(cluster.now - state.since)
    reason = f"it was still on {waited} after its halt" + (state.error and f": {state.error}")
    if state.sleep.halt_sent_at is None and not state.error:
        reason, node.history.failed_halts = "its halt was interrupted", 0  # which is no fault of the node's
    else:
        _back_off(cluster, node, reason)
    state.sleep.is_wake_test = state.sleep.is_halted_by_us = False
    node.intent.end_order("sleep")
    cluster.move(node, Booting(), reason)
