"""The way up: guard, signal, and wait until the node is ready."""

from controller import names
from controller.allocator import maintenance, ownership, parking, signals
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Move
from controller.allocator.repair import faults, quarantines
from controller.model.actions import SwitchOn

ENGINE_CATCH_UP_S = 120.0  # a restarted master takes a while to hear from healthy nodes


def begin_wake(cluster: Cluster, node: Node, reason: str) -> None:
    record = node.record
    cluster.wakes_begun += 1
    node.wake_number, node.wake_began_at = cluster.wakes_begun, cluster.now
    cluster.wake_rate.count(cluster.now)
    cluster.move(node, Move.WAKE, reason)
    record.shelved = record.cut_due = record.power_on_due = record.maintenance_due = record.is_shut = False
    node.wake_blocked_by = ""
    if cluster.has_standby:
        return  # closed, it would lose the very jobs that the engine has planned on it
    # Even on a sleeper that is closed already, this tells of a disable that has come since the last reading.
    if not cluster.engine_error and (queues := node.usable_queues - (record.old_disables or frozenset())):
        cluster.keep_jobs_off(node, queues)


def guarding(cluster: Cluster, node: Node) -> None:
    if node.is_taken_out and node.record.slept_by_us:
        cluster.move(node, Move.CANCEL_WAKE, (node.seen and node.seen.disabled) or "an admin has disabled it")
        return
    if parking.awaits_call(cluster, node):
        return
    if (result := node.attempt.take_result()) and result.error:
        cluster.log(node.name, "guard-error", result.error)
    if result and not result.error and node.is_disabled and not (node.is_asked_for or cluster.has_standby):
        cluster.move(node, Move.CANCEL_WAKE, "an admin has disabled it")
    elif parking.is_paused(cluster, node) and node.record.slept_by_us:
        cluster.move(node, Move.CANCEL_WAKE, cluster.pause_note)
    else:
        cluster.move(node, Move.SIGNAL)


def waking(cluster: Cluster, node: Node) -> None:
    attempt, now = node.attempt, cluster.now
    if not attempt.give_up_at or (cluster.snapshot is None and not node.is_asked_for):  # no signal goes out till then
        attempt.give_up_at = now + node.boot_timeout_s
    if (result := attempt.take_result()) and isinstance(result.action, SwitchOn):
        signals.note(cluster, node, result)
    if attempt.is_starting:  # after a short sleep the master has never missed it, so its word proves nothing
        cluster.probe(node, attempt.start_probe_interval_s)
    elif attempt.has_answered and attempt.missed_probes == 1:
        cluster.probe(node, 1.0, power=True, health=not node.record.maintenance)  # that one may have been lost
    elif attempt.answers and not (attempt.asked_health or node.record.maintenance):
        cluster.probe(node, 0, health=True)
    elif attempt.probe_result and attempt.probe_result.answers and not attempt.probe_result.unhealthy:
        _await_engine(cluster, node)
    elif failure := signals.failure(cluster, node):
        if node.record.slept_by_us and not attempt.answers and signals.are_withheld(cluster, node):
            node.record.signalled = False
            cluster.move(node, Move.CANCEL_WAKE, "an admin has disabled it")
        else:
            _fail(cluster, node, failure)
    elif method := signals.due(cluster, node):
        signals.send(cluster, node, method)
    elif _must_keep_jobs_off(node, now) and parking.exclude_from_scheduling(cluster, node, is_final=False):
        return
    elif not (
        parking.open_for_planning(cluster, node)
        or ownership.mend_mark(cluster, node)
        or ownership.keep_closed(cluster, node)
    ):
        is_heard = bool(node.seen and node.seen.responding)
        attempt.was_unheard |= not is_heard
        is_near = now - attempt.began_at > 0.7 * (node.record.boot_s or 0) or (is_heard and attempt.was_unheard)
        every_s = 0.5 if is_near and not attempt.answers else 3.0
        cluster.probe(node, every_s, power=True, health=not node.record.maintenance)


def _must_keep_jobs_off(node: Node, now: float) -> bool:
    probe_result = node.attempt.probe_result
    return node.is_late(now) or bool(probe_result and probe_result.unhealthy and node.seen and node.seen.responding)


def _await_engine(cluster: Cluster, node: Node) -> None:
    attempt, record, now = node.attempt, node.record, cluster.now
    attempt.ready_at = attempt.ready_at or now
    if parking.has_missed_its_halt(cluster, node):
        if parking.may_halt_again(node):
            parking.halt_again(cluster, node)
        else:
            mend = "reboot it (a suspend does not count), or restart its engine daemon"
            _fail(cluster, node, f"it runs, but the engine still waits for it to boot; {mend}")
        return
    waited_s = now - (attempt.starting_since or attempt.ready_at)
    if cluster.has_standby:
        is_known = not cluster.awaits_boot(node) and cluster.current_view(node) is not None
    else:
        is_known = bool(node.seen and node.seen.responding) or waited_s > ENGINE_CATCH_UP_S
    if cluster.engine_error or not is_known:
        cluster.wants_reading |= waited_s < 30
        cluster.probe(node, 10.0, health=not record.maintenance)
        return
    if record.signalled:
        _note_success(cluster, node, ready_at=attempt.ready_at)
    if record.maintenance or record.shed:
        record.order, record.maintenance_due, record.slept_by_us, record.is_shut = "", False, False, False
        record.is_uncut = False
        cluster.move(node, Move.CORDON, maintenance.describe(node) if record.maintenance else record.reason)
    else:
        cluster.move(node, Move.OPEN)


def _note_success(cluster: Cluster, node: Node, *, ready_at: float) -> None:
    record = node.record
    # A node that answered at once may have been on already; a proof has only just seen it off.
    if record.slept_by_us and (record.proving or node.attempt.was_silent):
        record.proven_for = node.wiring
        if node.wake_began_at is not None:
            took_s = ready_at - node.wake_began_at
            earlier_s = record.boot_s or took_s
            # It falls slowly, since someone may have pressed the button before our signal.
            record.boot_s = max((took_s + earlier_s) / 2, 0.9 * earlier_s)
    record.proving = False
    quarantines.end_after_wake(cluster, node)
    cluster.last_good_wake_began_at = max(cluster.last_good_wake_began_at, node.wake_began_at or 0.0)
    if cluster.has_common_wake_fault:
        cluster.log(node.name, "common-fault-over", "a wake has worked again")
    cluster.record.failed_wakes, cluster.failed_trials = (), 0


def _fail(cluster: Cluster, node: Node, failure: str) -> None:
    record, had_common_fault = node.record, cluster.has_common_wake_fault
    record.silent_when_lost, record.order = not node.attempt.answers, ""
    record.shed = ""
    # A node that was known to be broken says nothing of the others.
    is_own_fault = bool(record.quarantine or record.failing_since or record.maintenance)
    if record.failed_with_others and record.silent_when_lost:
        failure = f"{failure}; after what looks like a power cut, it may need its button pressed"
    faults.forget(cluster, node)
    # If a wake begun no earlier has worked, the fault is this node's own too.
    if not is_own_fault and (node.wake_began_at is None or cluster.last_good_wake_began_at < node.wake_began_at):
        cluster.record.failed_wakes = tuple(sorted({*cluster.record.failed_wakes, node.name}))
    cluster.move(node, Move.FAIL_TO_WAKE, failure)
    if is_own_fault or not cluster.has_common_wake_fault:
        record.quarantine = failure
        cluster.log(node.name, "quarantine", failure)
    elif had_common_fault:
        cluster.failed_trials += 1
    else:
        for name in cluster.nodes.keys() & cluster.record.failed_wakes:
            cluster.nodes[name].record.quarantine = ""
        failed = names.fold(cluster.record.failed_wakes)
        cluster.log("", "common-fault", f"{failed} all failed to wake: none is quarantined, and nothing sleeps")
