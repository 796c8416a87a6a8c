"""The way up: prepare, signal, wait until the node is ready, and reopen it."""

import math

from controller import names
from controller.allocator.cluster import Cluster
from controller.allocator.node import faults, wake_signals
from controller.allocator.node.node import Node
from controller.allocator.node.probes import Probes
from controller.allocator.node.states import Asleep, Booting, Drained, PreparingWake, Reopening, Up, WakeFailed
from controller.allocator.placement import wide_jobs
from controller.clock import backoff_s
from controller.model.actions import Power, SwitchOn, Undrain

FIRST_OPEN_RETRY_S, LONGEST_OPEN_RETRY_S = 2.0, 60.0


def begin(cluster: Cluster, node: Node, reason: str) -> None:
    is_retry = node.history.quarantine and not node.intent.maintenance
    if is_retry and faults.has_tries_left(cluster, node, faults.WAKE_AGAIN):  # beyond those, an admin has put it back
        faults.count_try(cluster, node, faults.WAKE_AGAIN, "trying its wake again")
    cluster.wakes_begun += 1
    cluster.wake_rate.count(cluster.now)
    confirmed_off = isinstance(node.state, Asleep) and node.state.confirmed_off
    probes = Probes(answering_since=node.state.probes.answering_since)  # the wait for the engine to see a boot goes on
    cluster.move(node, PreparingWake(confirmed_off=confirmed_off, wake_began_at=cluster.now, probes=probes), reason)
    node.wake_number, node.wake_blocked_by, node.ours.is_excluded = cluster.wakes_begun, "", False
    node.intent.is_due_back, node.observed.awaits_first_job = False, node.name in cluster.demands
    if node.intent.maintenance:
        node.intent.maintenance.needs_wake = False
    if node.history.fault:
        node.history.fault.wants_power_on = False
    cluster.protocol.guard_wake(cluster, node)


def preparing_wake(cluster: Cluster, node: Node, state: PreparingWake) -> None:
    cancelled = Asleep(confirmed_off=state.confirmed_off)
    if node.is_taken_out and state.sleep.is_halted_by_us:
        cluster.move(node, cancelled, node.why_disabled)
        return
    if state.sleep.is_halted_by_us and cluster.keeps_off(node):
        cluster.move(node, cancelled, str(node.intent.maintenance))
        return
    if cluster.protocol.holds_signal(cluster, node, state):
        return
    if (result := state.take_result()) and result.error:
        cluster.log(node.name, "guard-error", result.error)
    if result and not result.error and node.is_disabled and not (node.is_asked_for or cluster.protocol.has_standby):
        cluster.move(node, cancelled, "an admin has disabled it")
    elif state.sleep.is_halted_by_us and (pause := cluster.stops_wake(node)):
        cluster.move(node, cancelled, pause)
    else:
        probes = Probes(answering_since=state.probes.answering_since)
        cluster.move(node, Booting(wake_began_at=state.wake_began_at, probes=probes))


def booting(cluster: Cluster, node: Node, state: Booting) -> None:
    probes, now, needs_health = state.probes, cluster.now, not node.intent.maintenance
    if not state.deadline or (cluster.snapshot is None and not node.is_asked_for):  # no signal goes out till then
        state.deadline = now + node.boot_timeout_s
    if (result := state.take_result()) and isinstance(result.action, SwitchOn):
        wake_signals.note(cluster, node, state, result.action.method, result)
    state.answering_since, state.was_down = probes.answering_since, probes.was_down
    if probes.is_starting:  # after a short sleep the master has never missed it, so its word proves nothing
        cluster.probe(node, probes.start_interval_s)
    elif probes.has_answered and 0 < probes.missed_in_a_row <= 2:
        cluster.probe(node, 1.0, power=True, health=needs_health)  # those may have been lost
    elif probes.answers and needs_health and not probes.asked_health:
        cluster.probe(node, 0, health=True)
    elif probes.answers and not probes.unhealthy:
        _await_engine(cluster, node, state)
    elif failure := wake_signals.failure(cluster, node, state):
        if state.sleep.is_halted_by_us and not probes.answers and wake_signals.are_withheld(cluster, node):
            state.sleep.is_signalled = False
            cluster.move(node, Asleep(), "an admin has disabled it")
        else:
            fail(cluster, node, state, failure)
    elif method := wake_signals.due(cluster, node, state):
        wake_signals.send(cluster, node, state, method)
    elif not cluster.protocol.keep_jobs_off(cluster, node):
        state.was_missed |= not node.is_responding
        is_near = now - state.entered_at > 0.7 * (node.history.boot_s or 0) or (node.is_responding and state.was_missed)
        cluster.probe(node, 0.5 if is_near and not probes.answers else 3.0, power=True, health=needs_health)


def booting_due_at(cluster: Cluster, node: Node, state: Booting) -> float:
    """While a probe is out, nothing happens before it is late, unless the engine may give it a job."""
    has_news = state.probes.answers or state.probes.power is Power.ON or node.observed.engine is None
    return (
        -math.inf
        if has_news or not node.in_flight or node.intent.hold or cluster.protocol.has_standby
        else node.late_at
    )


def _await_engine(cluster: Cluster, node: Node, state: Booting) -> None:
    intent = node.intent
    state.ready_at = state.ready_at or cluster.now
    if cluster.protocol.heed_missed_boot(cluster, node, state):
        return
    waited_s = cluster.now - (state.probes.starting_since or state.ready_at)
    if cluster.engine_error or not cluster.protocol.has_seen_boot(cluster, node, waited_s):
        cluster.wants_reading |= waited_s < 30
        cluster.probe(node, 3.0 if waited_s < 30 else 10.0, health=not intent.maintenance)
        return
    if state.sleep.is_signalled:
        _note_success(cluster, node, state, state.ready_at)
    if node.must_take_no_jobs:
        intent.order = ""
        state.sleep.is_halted_by_us = state.sleep.outlets_are_on = False
        cluster.move(node, Drained(), str(intent.maintenance or ""))
    else:
        cluster.move(node, Reopening())


def _note_success(cluster: Cluster, node: Node, state: Booting, ready_at: float) -> None:
    history, sleep = node.history, state.sleep
    # A node that answered at once may have been on already; a wake test has only just seen it off.
    if sleep.is_halted_by_us and (sleep.is_wake_test or state.probes.was_silent):
        history.wake_tested_with = node.wake_config_hash
        if state.wake_began_at is not None:
            took_s = ready_at - state.wake_began_at
            earlier_s = history.boot_s or took_s
            # It falls slowly, since someone may have pressed the button before our signal.
            history.boot_s = max((took_s + earlier_s) / 2, 0.9 * earlier_s)
    sleep.is_wake_test = False
    if history.quarantine:
        history.quarantine = ""
        history.repairs = {kind: tries for kind, tries in history.repairs.items() if kind != faults.WAKE_AGAIN}
        cluster.log(node.name, "repaired", "its wake has worked, so its quarantine is over")
    cluster.last_good_wake_began_at = max(cluster.last_good_wake_began_at, state.wake_began_at or 0.0)
    if cluster.has_common_wake_fault:
        cluster.log(node.name, "common-fault-over", "a wake has worked again")
    cluster.record.failed_wakes, cluster.failed_trials = (), 0


def fail(cluster: Cluster, node: Node, state: Booting, failure: str) -> None:
    history, had_common_fault = node.history, cluster.has_common_wake_fault
    history.last_failed_wake_was_silent = not state.probes.answers
    node.intent.order = node.intent.shed_for = ""
    # A node that was known to be broken says nothing of the others.
    is_own_fault = bool(history.quarantine or history.fault or node.intent.maintenance)
    if history.fault and history.fault.with_others and not state.probes.answers:
        failure = f"{failure}; after what looks like a power cut, it may need its button pressed"
    faults.forget(cluster, node)
    # If a wake begun no earlier has worked, the fault is this node's own too.
    if not is_own_fault and (state.wake_began_at is None or cluster.last_good_wake_began_at < state.wake_began_at):
        cluster.record.failed_wakes = tuple(sorted({*cluster.record.failed_wakes, node.name}))
    cluster.move(node, WakeFailed(), failure)
    if is_own_fault or not cluster.has_common_wake_fault:
        history.quarantine = failure
        cluster.log(node.name, "quarantine", failure)
    elif had_common_fault:
        cluster.failed_trials += 1
    else:
        for name in cluster.nodes.keys() & cluster.record.failed_wakes:
            cluster.nodes[name].history.quarantine = ""
        failed = names.fold(cluster.record.failed_wakes)
        cluster.log("", "common-fault", f"{failed} all failed to wake: none is quarantined, and nothing sleeps")


def reopening(cluster: Cluster, node: Node, state: Reopening) -> None:
    intent, observed = node.intent, node.observed
    if note_undrain(cluster, node):
        if not state.was_emptying:
            if state.sleep.is_halted_by_us or state.sleep.is_signalled or observed.idle_since is None:
                node.history.woke_at = cluster.now
            observed.idle_since = None  # whatever brought it back, it starts a fresh idle period
            observed.checked_at, observed.is_silent = cluster.now, False
        node.ours.closed_queues = frozenset()  # what the engine has closed since is not ours
        observed.opened_at = cluster.now
        observed.settling_since = observed.settling_since if state.has_stayed_up else cluster.now
        intent.brought_back, intent.needs_health_check = intent.brought_back or intent.needs_health_check, False
        intent.end_order("wake")
        intent.is_due_back = False
        cluster.wants_reading |= bool(observed.engine and not node.is_responding)  # or it shows as down for a poll
        cluster.move(node, Up())
    elif wide_jobs.awaits_others(cluster, node):
        return
    # Unless we know why it is closed, its mark must have been read.
    elif cluster.now >= state.next_try_at and (state.was_emptying or (not cluster.engine_error and observed.engine)):
        if state.error and (view := cluster.current_view(node)):
            node.ours.closed_queues -= view.open_queues  # without the right to open them, we never closed them either
        cluster.do(node, Undrain, queues=node.ours.closed_queues, job_waits=wide_jobs.lets_job_start(cluster, node))


def finish_if_open(cluster: Cluster, node: Node) -> None:
    """For a hold that came too late to stop the reopening. The engine uses the node, so plans must count on it."""
    state, result = node.state, node.state.result
    if isinstance(state, Reopening) and result and isinstance(result.action, Undrain) and not result.error:
        reopening(cluster, node, state)


def note_undrain(cluster: Cluster, node: Node) -> bool:
    """True if the queues are open. Giving up would strand the node, so a failure is tried again, ever more slowly."""
    state = node.state
    result = state.take_result()
    if result and result.error:
        if result.error != state.error:
            cluster.log(node.name, "open-error" if isinstance(result.action, Undrain) else "close-error", result.error)
        state.next_try_at = cluster.now + backoff_s(state.failures, FIRST_OPEN_RETRY_S, LONGEST_OPEN_RETRY_S)
        state.error, state.failures = result.error, state.failures + 1
    return result is not None and not result.error and isinstance(result.action, Undrain)
