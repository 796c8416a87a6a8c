"""The signals of one wake: which goes next, and when the wake has failed."""

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import LONGEST_BOOT_S, Node
from controller.allocator.node.states import Booting
from controller.clock import format_duration
from controller.model.actions import CYCLE_OUTLETS, Outcome, Power, SwitchOn

SIGNALS_PER_METHOD = 2
SIGNAL_INTERVAL_S = 15.0
EARLY_SIGNAL_S = 6.0
POWER_ON_TIMEOUT_S = 60.0  # for a node whose power reading stays off
MOST_BOOT_TIMEOUTS = 3  # in one wake, however often its devices come and go


def longest_shutdown_s(node: Node) -> float:
    """For so long a PDU may put off switching its outlets."""
    return node.group.outlet_settle_s + 2 * node.group.halt_timeout_s


def note(cluster: Cluster, node: Node, state: Booting, sent: str, result: Outcome) -> None:
    now, method = cluster.now, "pdu" if sent == CYCLE_OUTLETS else sent
    state.is_put_off = result.is_put_off and now - state.entered_at < longest_shutdown_s(node)
    if state.is_put_off:  # the boot has not begun, so neither has its deadline
        state.signals_sent, state.error = 0, result.error
        state.deadline, state.accepted_at = now + node.boot_timeout_s, now
        state.wake_began_at = state.wake_began_at and now
        return
    was_refused = method in state.refused_methods
    state.refused_methods = tuple(other for other in state.refused_methods if other != method)
    if method == "pdu":
        node.ours.owes_outlets = bool(result.error)
        state.sleep.outlets_are_on &= bool(result.error)
    if result.error:
        if result.error != state.error:
            cluster.log(node.name, "signal-error", result.error)
        state.refused_methods += (method,)
        state.error, state.next_try_at, state.refused_at = result.error, min(state.next_try_at, now + 2), now
    elif was_refused and now - state.entered_at < MOST_BOOT_TIMEOUTS * node.boot_timeout_s:
        state.deadline, state.accepted_at = now + node.boot_timeout_s, now
        return
    # The signal that set the deadline may have had to queue, and one whose answer was lost may have worked.
    if state.deadline >= state.signalled_at + node.boot_timeout_s:
        state.deadline = result.finished_at + node.boot_timeout_s


def due(cluster: Cluster, node: Node, state: Booting) -> str | None:
    probes, methods = state.probes, node.wake_methods
    # Every signal but the first of a new wake follows a finished probe: the node may be up already.
    # So does that one if an engine with a standby hears the node: its wake program may have switched it on.
    may_be_up = cluster.protocol.has_standby and node.is_responding
    is_first = state.wake_began_at is not None and not (state.signalled_at or may_be_up)
    has_looked = probes.finished_at > state.signalled_at and node.in_flight is None
    if not methods or not (is_first or has_looked) or probes.answers or cluster.now < state.next_try_at:
        return None
    if node.is_taken_out or (not is_first and are_withheld(cluster, node)):
        return None
    index = state.signals_sent // SIGNALS_PER_METHOD
    if index < len(methods) and probes.power is not Power.ON:
        return methods[index]
    # A PDU may have been away, and a BMC takes a while to start once it has power.
    if state.refused_methods and probes.power is not Power.ON and cluster.now - state.refused_at >= SIGNAL_INTERVAL_S:
        return state.refused_methods[0]
    # Signals go on to the end: they are lost on a node that is still shutting down, and a suspended one may read "on".
    if "wol" in methods:
        return "wol"
    is_repeat_due = cluster.now - state.signalled_at >= 2 * SIGNAL_INTERVAL_S
    return methods[-1] if probes.power is Power.UNKNOWN and is_repeat_due else None


def are_withheld(cluster: Cluster, node: Node) -> bool:
    """An admin has disabled it during its wake, and may have their hands in it."""
    if node.is_taken_out:
        return True
    if node.is_asked_for or node.has_jobs:
        return False
    # Its usable queues follow only the readings that come between its actions.
    if (seen := node.observed.engine) and seen.disabled_queues and node.observed.usable_queues <= seen.disabled_queues:
        return True
    # After a restart, the journal may be older than their disable.
    # An engine with a standby may want it up all the same, but that takes a reading which is still good.
    may_be_wanted = cluster.protocol.has_standby and not cluster.engine_error
    return cluster.snapshot is None or (node.is_disabled and not may_be_wanted)


def send(cluster: Cluster, node: Node, state: Booting, method: str) -> None:
    if state.probes.power is not Power.ON and state.signals_sent < SIGNALS_PER_METHOD * len(node.wake_methods):
        is_late = cluster.now - state.signalled_at > 2 * SIGNAL_INTERVAL_S  # after a disable, or a stall of the daemon
        if state.signals_sent % SIGNALS_PER_METHOD == 0 or is_late:
            state.deadline = cluster.now + node.boot_timeout_s
        state.signals_sent += 1
        if not state.is_put_off:
            cluster.log(node.name, "switch-on", f"by {method}")
    state.signalled_at, state.probes.sent_at, state.sleep.is_signalled = cluster.now, None, True
    # With no power reading, a node that has just fallen silent may still be shutting down, and miss this one.
    is_early = not node.group.reads_power and cluster.now < (state.sleep.halt_sent_at or 0.0) + EARLY_SIGNAL_S
    state.next_try_at = cluster.now + min(EARLY_SIGNAL_S if is_early else SIGNAL_INTERVAL_S, node.boot_timeout_s / 3)
    cluster.do(node, SwitchOn, method=CYCLE_OUTLETS if method == "pdu" and state.sleep.outlets_are_on else method)


def failure(cluster: Cluster, node: Node, state: Booting) -> str:
    probes, waited_s = state.probes, cluster.now - state.entered_at
    if probes.unhealthy:
        is_over = waited_s > (node.group.boot_timeout_s or max(LONGEST_BOOT_S, node.boot_timeout_s))
        return f"it was still unhealthy after {format_duration(waited_s)}: {probes.unhealthy}" if is_over else ""
    has_tried_all = state.signals_sent >= SIGNALS_PER_METHOD * len(node.wake_methods) and not state.refused_methods
    is_overdue = probes.finished_at - max(state.entered_at, state.accepted_at) > POWER_ON_TIMEOUT_S
    if has_tried_all and is_overdue and probes.power is Power.OFF:
        what = "its power was still off {} after"
    # The verdict needs a probe made after the deadline: the daemon itself may have been held up.
    elif probes.finished_at > state.deadline and (probes.sent_at or 0) >= state.deadline:
        what = (
            "it stopped answering, and was silent {} after" if probes.has_answered else "it did not answer within {} of"
        )
    else:
        return ""
    error = probes.error or state.error
    return f"{what.format(format_duration(waited_s))} its wake by {', '.join(node.wake_methods)}" + (
        error and f" ({error})"
    )
