"""The signals of one wake: which goes next, and when it has failed."""

from typing import cast

from controller.allocator import outlets
from controller.allocator.cluster import Cluster
from controller.allocator.node import LONGEST_BOOT_S, Node
from controller.clock import format_duration
from controller.model.actions import CYCLE_OUTLETS, Outcome, Power, SwitchOn

SIGNALS_PER_METHOD = 2
SIGNAL_INTERVAL_S = 15.0
POWER_ON_TIMEOUT_S = 60.0  # for a node whose power reading stays off
MOST_BOOT_TIMEOUTS = 3  # in one wake, however often its devices come and go


def note(cluster: Cluster, node: Node, result: Outcome) -> None:
    attempt, record, now = node.attempt, node.record, cluster.now
    sent = cast(SwitchOn, result.action).method
    method, waited_s = "pdu" if sent == CYCLE_OUTLETS else sent, now - attempt.began_at
    attempt.is_put_off = result.is_put_off and waited_s < outlets.longest_wait_s(node)
    if attempt.is_put_off:  # the boot has not begun, so neither has its deadline
        attempt.tries, attempt.error = 0, result.error
        attempt.give_up_at, attempt.accepted_at = now + node.boot_timeout_s, now
        node.wake_began_at = node.wake_began_at and now
        return
    was_refused, attempt.refused = method in attempt.refused, tuple(m for m in attempt.refused if m != method)
    if method == "pdu":
        record.owes_outlets, record.is_uncut = bool(result.error), record.is_uncut and bool(result.error)
    if result.error:
        if result.error != attempt.error:
            cluster.log(node.name, "signal-error", result.error)
        attempt.refused += (method,)
        attempt.error, attempt.next_try_at, attempt.retried_at = result.error, min(attempt.next_try_at, now + 2), now
    elif was_refused and waited_s < MOST_BOOT_TIMEOUTS * node.boot_timeout_s:
        attempt.give_up_at, attempt.accepted_at = now + node.boot_timeout_s, now
        return
    # The signal that set the deadline may have had to queue, and one whose answer was lost may have worked.
    if attempt.give_up_at >= attempt.tried_at + node.boot_timeout_s:
        attempt.give_up_at = result.finished_at + node.boot_timeout_s


def due(cluster: Cluster, node: Node) -> str | None:
    attempt, methods = node.attempt, node.wake_methods
    # Every signal but the first of a new wake follows a finished probe: the node may be up already.
    # So does that one if an engine with a standby hears the node: its wake program may have switched it on.
    is_heard = cluster.has_standby and node.seen is not None and node.seen.responding
    is_first = node.wake_began_at is not None and not (attempt.tried_at or is_heard)
    has_looked = attempt.sighted_at > attempt.tried_at and node.in_flight is None
    if not methods or not (is_first or has_looked) or attempt.answers or cluster.now < attempt.next_try_at:
        return None
    if node.is_taken_out or (not is_first and are_withheld(cluster, node)):
        return None
    index = attempt.tries // SIGNALS_PER_METHOD
    if index < len(methods) and attempt.power is not Power.ON:
        return methods[index]
    # A PDU may have been away, and a BMC takes a while to start once it has power.
    if attempt.refused and attempt.power is not Power.ON and cluster.now - attempt.retried_at >= SIGNAL_INTERVAL_S:
        return attempt.refused[0]
    # Signals go on to the end: they are lost on a node that is still shutting down, and a suspended one may read "on".
    if "wol" in methods:
        return "wol"
    is_repeat_due = cluster.now - attempt.tried_at >= 2 * SIGNAL_INTERVAL_S
    return methods[-1] if attempt.power is Power.UNKNOWN and is_repeat_due else None


def are_withheld(cluster: Cluster, node: Node) -> bool:
    """An admin has disabled it during its wake, and may have their hands in it."""
    if node.is_taken_out:
        return True
    if node.is_asked_for or (node.seen and node.seen.has_jobs):
        return False
    # Its usable queues follow only the readings that come between its actions.
    if node.seen and node.seen.disabled_queues and node.usable_queues <= node.seen.disabled_queues:
        return True
    # After a restart, the journal may be older than their disable.
    # An engine that parks may want it up all the same, but that takes a reading which is still good.
    return cluster.snapshot is None or (node.is_disabled and (not cluster.has_standby or bool(cluster.engine_error)))


def send(cluster: Cluster, node: Node, method: str) -> None:
    attempt = node.attempt
    if attempt.power is not Power.ON and attempt.tries < SIGNALS_PER_METHOD * len(node.wake_methods):
        if attempt.tries % SIGNALS_PER_METHOD == 0:
            attempt.give_up_at = cluster.now + node.boot_timeout_s
        attempt.tries += 1
        if not attempt.is_put_off:
            cluster.log(node.name, "switch-on", f"by {method}")
    attempt.tried_at, attempt.probed_at = cluster.now, None
    attempt.next_try_at = cluster.now + min(SIGNAL_INTERVAL_S, node.boot_timeout_s / 3)
    node.record.signalled = True
    if method == "pdu" and node.record.is_uncut:
        method = CYCLE_OUTLETS
    cluster.do(node, SwitchOn(cluster=cluster.name, node=node.name, method=method))


def failure(cluster: Cluster, node: Node) -> str:
    attempt = node.attempt
    waited_s = cluster.now - attempt.began_at
    waited, error = format_duration(waited_s), attempt.probe_error or attempt.error
    if attempt.probe_result and attempt.probe_result.unhealthy:
        is_over = waited_s > (node.group.boot_timeout_s or max(LONGEST_BOOT_S, node.boot_timeout_s))
        return f"it was still unhealthy after {waited}: {attempt.probe_result.unhealthy}" if is_over else ""
    has_tried_all = attempt.tries >= SIGNALS_PER_METHOD * len(node.wake_methods)
    tried = f"by {', '.join(node.wake_methods)}" + (error and f" ({error})")
    is_overdue = attempt.sighted_at - max(attempt.began_at, attempt.accepted_at) > POWER_ON_TIMEOUT_S
    if has_tried_all and attempt.power is Power.OFF and is_overdue and not attempt.refused:
        return f"its power was still off {waited} after its wake {tried}"
    # The verdict needs a probe made after the deadline: the daemon itself may have been held up.
    if attempt.sighted_at > attempt.give_up_at and (attempt.probed_at or 0) >= attempt.give_up_at:
        if attempt.has_answered:
            return f"it stopped answering, and was silent {waited} after its wake {tried}"
        return f"it did not answer within {waited} of its wake {tried}"
    return ""
