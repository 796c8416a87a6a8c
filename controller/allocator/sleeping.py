"""The way down: vet, close, look again, and only then cut the power."""

from controller.allocator import hooks
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Move, Phase
from controller.clock import format_duration
from controller.model.actions import HARD_OFF, MAX_SWITCH_OFFS_AT_ONCE, Drain, EnterStandby, Power, SwitchOff
from controller.model.snapshot import EngineNode, Standby

DAY_S = 86400.0
LONGEST_VETO_WAIT_S = 60.0
SECOND_LOOK_TIMEOUT_S = 120.0  # the vetoes were asked before the close, and go stale
HURRIED_READINGS_S = 30.0  # after that, the engine is slow, and more readings would only slow it further
REFUSED_HALT_GRACE_S = 15.0  # a command that failed may have begun a shutdown all the same
FAILED_HALT_WAIT_S = 600.0
LONGEST_FAILED_HALT_WAIT_S = 6 * 3600.0


def change_of_mind(cluster: Cluster, node: Node) -> str:
    """Why a sleep that has begun should go no further."""
    record, seen = node.record, node.seen
    if seen is None:
        return "the engine does not list it"
    if seen.has_jobs:
        return "it has a job"
    if cluster.awaits_boot(node):  # whoever needs it, the quickest way back is now through a halt
        return ("" if seen.dropped else seen.disabled) or seen.trouble
    if claim := cluster.claims.get(node.name):
        return f"{claim.by} needs it"
    if node.name in cluster.free_slots and not record.order:
        return "interactive jobs need a free slot on it"
    if record.maintenance:
        return "it is wanted for maintenance"
    if record.order == "wake":
        return f"{record.ordered_by} wants it awake"
    if node.is_disabled:
        return seen.disabled or "an admin has disabled it"
    return seen.trouble or cluster.sleep_brake or ("" if record.order else cluster.pause_note)


def vetting(cluster: Cluster, node: Node) -> None:
    attempt, record = node.attempt, node.record
    if change_of_mind(cluster, node) or not node.is_free or node.seen is None:
        cluster.move(node, Move.KEEP)
    elif attempt.probe_result is None and not attempt.probe_error:
        cluster.probe(node, 0, power=True, vetoes=True)
    elif veto := sighted_veto(node):
        _put_off(cluster, node, "veto", veto)
    elif cluster.dry_run:
        _put_off(cluster, node, "would-sleep", "dry run: it would sleep now")
    else:
        record.closed, record.brought_back = node.usable_queues, False
        record.memo, record.no_sleep_reason = node.seen.cached_load_values, ""
        cluster.sleep_rate.count(cluster.now)
        cluster.move(node, Move.CLOSE)
        queues = record.closed
        cluster.do(node, Drain(cluster=cluster.name, node=node.name, queues=queues, for_sleep=True))


def sighted_veto(node: Node) -> str:
    probe_result = node.attempt.probe_result
    if probe_result is None:
        return f"it cannot be probed: {node.attempt.probe_error}"
    if not probe_result.answers:
        return "its engine daemon does not answer our probe, so we could not tell when it is back"
    if probe_result.power is Power.OFF:
        return "its power reading says off while it runs, so that reading is another machine's"
    return probe_result.veto or (probe_result.power_error and f"its power cannot be read: {probe_result.power_error}")


def _put_off(cluster: Cluster, node: Node, action: str, reason: str) -> None:
    if reason != node.record.no_sleep_reason or node.record.order:
        cluster.log(node.name, action, reason)
    _note_veto(cluster, node, reason)
    cluster.move(node, Move.KEEP)


def _note_veto(cluster: Cluster, node: Node, reason: str) -> None:
    record, settings = node.record, cluster.settings
    record.no_sleep_until = cluster.now + min(max(settings.idle_s, settings.poll_s, 2.0), LONGEST_VETO_WAIT_S)
    record.no_sleep_reason, record.proving = reason, False
    if record.order == "sleep":
        record.order = ""


def closing(cluster: Cluster, node: Node) -> None:
    result = node.attempt.take_result()
    if result and result.error:
        back_off(cluster, node, f"it could not be closed: {result.error}")
        roll_back(cluster, node, node.record.no_sleep_reason)
    elif result:
        cluster.move(node, Move.CHECK)
    else:
        roll_back(cluster, node, "its sleep was interrupted")


def checking(cluster: Cluster, node: Node) -> None:
    if hook := node.attempt.take_result():
        node.attempt.next_try_at = node.record.since = cluster.now  # the look that counts comes after it
        if hook.error:
            cluster.log(node.name, "hook-error", hook.error)
            back_off(cluster, node, hook.error)
            roll_back(cluster, node, hook.error)
            return
    view = cluster.current_view(node, since=node.attempt.next_try_at)
    if objection := change_of_mind(cluster, node) or (view and _unsafe(view)):
        node.record.brought_back |= bool(view and view.open_queues)
        roll_back(cluster, node, objection)
    elif cluster.now - node.record.since > SECOND_LOOK_TIMEOUT_S + 3 * cluster.reading_takes_s:
        reason = "the second look took too long"
        if view and not view.is_settled:
            reason = "the engine has not taken its close in; is its server running?"
            back_off(cluster, node, reason)
        roll_back(cluster, node, reason)
    elif view and not view.is_settled:
        cluster.wants_reading |= cluster.now - node.record.since < HURRIED_READINGS_S
    elif view and hooks.before_sleep(cluster, node):
        return
    elif view and cluster.has_standby:
        cluster.move(node, Move.PARK)
        cluster.do(node, EnterStandby(cluster=cluster.name, node=node.name))
    elif not cluster.has_standby and must_queue(cluster):
        node.attempt.next_try_at = cluster.now  # its turn begins with a new look
    elif view is None:
        cluster.wants_reading = True
    else:
        begin_halt(cluster, node)


def begin_halt(cluster: Cluster, node: Node) -> None:
    record = node.record
    record.halts_at = (*(at for at in record.halts_at if at > cluster.now - DAY_S), cluster.now)
    record.halt_step, record.halt_sent_at = 0, None
    record.slept_by_us, record.signalled, record.is_shut = True, False, False
    cluster.move(node, Move.HALT)
    _send_halt(cluster, node, node.group.halt_methods[0])


def _call_off_halt(cluster: Cluster, node: Node, veto: str) -> None:
    record = node.record
    record.halts_at, record.slept_by_us, node.wake_began_at = record.halts_at[:-1], False, None
    if cluster.awaits_boot(node):
        cluster.move(node, Move.PARK_AGAIN, veto)
    else:
        _note_veto(cluster, node, veto)
        cluster.move(node, Move.CALL_OFF_HALT, veto)


def must_queue(cluster: Cluster) -> bool:
    return len(cluster.switching_off) >= MAX_SWITCH_OFFS_AT_ONCE


def _unsafe(view: EngineNode) -> str:
    if view.open_queues:
        return f"{', '.join(sorted(view.open_queues))} is open again"
    return "" if view.responding else "the engine has lost touch with it"


def roll_back(cluster: Cluster, node: Node, reason: str) -> None:
    record = node.record
    record.proving, node.wake_began_at = False, None
    if record.order == "sleep":
        record.order = ""
    stays_closed = node.is_cordoned and node.phase is Phase.CHECKING
    cluster.move(node, Move.CORDON if stays_closed else Move.ROLL_BACK, reason)


def resume_halting(node: Node) -> None:
    """After a restart or a hold. A command that may never have left is sent again; an old halt is given up."""
    record, attempt = node.record, node.attempt
    attempt.give_up_at = (record.halt_sent_at or record.since) + node.group.halt_timeout_s
    attempt.next_try_at = attempt.give_up_at if record.halt_sent_at else attempt.began_at
    if attempt.began_at > attempt.give_up_at:
        record.halt_step = len(node.group.halt_methods) + 1


def halting(cluster: Cluster, node: Node) -> None:
    attempt, record, now = node.attempt, node.record, cluster.now
    if (result := attempt.take_result()) and result.is_put_off and not record.halt_step:
        _call_off_halt(cluster, node, result.error)
        return
    if result:
        record.halt_step += 1
        attempt.error, attempt.probe_result, attempt.probed_at = result.error, None, None
        if result.error:
            cluster.log(node.name, "halt-error", result.error)
            attempt.next_try_at = now
            attempt.give_up_at = max(attempt.give_up_at, now + min(REFUSED_HALT_GRACE_S, node.group.halt_timeout_s))
        else:
            record.halt_sent_at = now
            attempt.next_try_at = attempt.give_up_at = now + node.group.halt_timeout_s
    # One silent probe may be a slow answer; two, or one with the power off, are a sleep.
    if attempt.power is not Power.ON and attempt.silent_probes >= (1 if attempt.power is Power.OFF else 2):
        _fall_asleep(cluster, node)
        return
    method = _next_method(cluster, node) if now >= attempt.next_try_at else None
    if method and _may_try_again(cluster, node):
        _send_halt(cluster, node, method)
    elif not method and attempt.sighted_at >= attempt.give_up_at and (attempt.answers or attempt.power is Power.ON):
        _give_up(cluster, node)
    elif now > max(attempt.give_up_at, attempt.began_at) + 2 * node.group.halt_timeout_s and not node.in_flight:
        _give_up(cluster, node)  # the probes or the readings keep failing
    else:
        cluster.probe(node, 1.0 if now - attempt.began_at < 30 else 5.0, power=True, vetoes=bool(method))


def _next_method(cluster: Cluster, node: Node) -> str | None:
    record, methods, probe_result = node.record, node.group.halt_methods, node.attempt.probe_result
    if (probe_result and probe_result.veto) or (not cluster.engine_error and change_of_mind(cluster, node)):
        return None
    if record.halt_step < len(methods):
        return methods[record.halt_step]
    # Force follows only a shutdown that was accepted and then hung, and only through a BMC seen to be the node's.
    may_force = node.group.hard_off and record.bmc_seen_for == node.wiring and record.halt_sent_at is not None
    may_force &= not (node.attempt.was_silent and node.attempt.answers)  # that one has booted again
    is_due = record.halt_step == len(methods) and cluster.now >= node.attempt.give_up_at
    return HARD_OFF if may_force and is_due else None


def _may_try_again(cluster: Cluster, node: Node) -> bool:
    """Every further command needs the second look and the vetoes anew."""
    attempt = node.attempt
    if must_queue(cluster):
        attempt.next_try_at = cluster.now
        return False
    view = cluster.current_view(node, since=attempt.next_try_at)
    cluster.wants_reading |= view is None
    is_vetted = attempt.asked_vetoes and attempt.sighted_at >= attempt.next_try_at
    is_shut = view and (not view.open_queues or view.standby in (Standby.PARKED, Standby.CALLED))
    return bool(is_shut and is_vetted and (attempt.answers or attempt.power is Power.ON))


def _send_halt(cluster: Cluster, node: Node, method: str) -> None:
    node.attempt.silent_probes = 0
    cluster.log(node.name, "switch-off", f"by {method}")
    asks_vetoes = not node.record.halt_step or node.attempt.answers  # a node that is half down cannot be asked
    cluster.do(node, SwitchOff(cluster=cluster.name, node=node.name, method=method, asks_vetoes=asks_vetoes))


def _fall_asleep(cluster: Cluster, node: Node) -> None:
    record = node.record
    record.confirmed_off = node.attempt.power is Power.OFF
    if record.confirmed_off and node.group.has_bmc_reading(node.name):
        record.bmc_seen_for = node.wiring  # it read "on" at the vetting, and "off" once the node fell silent
    record.cut_due, record.shed = node.group.cuts_outlets(node.name) and not record.maintenance, ""
    record.is_uncut = "pdu" in node.wake_methods
    record.rests_by_order = record.order == "sleep"
    if record.order == "sleep" and not record.proving:
        record.order = ""
    record.failed_halts, cluster.record.failed_halts = 0, ()
    cluster.move(node, Move.FALL_ASLEEP)


def _give_up(cluster: Cluster, node: Node) -> None:
    record, attempt = node.record, node.attempt
    waited = format_duration(cluster.now - record.since)
    reason = f"it was still on {waited} after its halt" + (attempt.error and f": {attempt.error}")
    if record.halt_sent_at is None and not attempt.error:
        reason, record.failed_halts = "its halt was interrupted", 0  # which is no fault of the node's
    else:
        back_off(cluster, node, reason)
    record.proving, record.slept_by_us = False, False
    if record.order == "sleep":
        record.order = ""
    node.wake_began_at = None
    cluster.move(node, Move.FAIL_TO_HALT, reason)


def back_off(cluster: Cluster, node: Node, reason: str) -> None:
    record = node.record
    first_wait_s = FAILED_HALT_WAIT_S if record.slept_by_us else LONGEST_VETO_WAIT_S / 2
    wait_s = min(first_wait_s * 2 ** min(record.failed_halts, 10), LONGEST_FAILED_HALT_WAIT_S)
    record.no_sleep_until, record.no_sleep_reason = cluster.now + wait_s, reason
    record.failed_halts += 1
    cluster.record.failed_halts = tuple(sorted({*cluster.record.failed_halts, node.name}))
