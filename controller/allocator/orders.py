"""Applies an admin's orders."""

from collections.abc import Callable

from controller.allocator import machine, maintenance, objections
from controller.allocator.cluster import Cluster
from controller.allocator.node import UNSHED_S, Node
from controller.allocator.phases import DRAINING_PHASES, OPEN_PHASES, SLEEPING_PHASES, Move, Phase
from controller.allocator.repair import faults
from controller.model.orders import Order, Reply, Verb


def apply_order(cluster: Cluster, order: Order, reply: Reply) -> None:
    if order.verb in (Verb.PAUSE, Verb.PAUSE_ALL, Verb.RESUME, Verb.RELEASE):
        record = cluster.record
        record.pause = "" if order.verb is Verb.RESUME else "all" if order.verb is Verb.PAUSE_ALL else "sleeps"
        record.paused_by = order.user if record.pause else ""
        record.is_released = order.verb is Verb.RELEASE or (record.is_released and bool(record.pause))
        cluster.log("", order.verb, f"by {order.user}")
    if order.verb is Verb.RELEASE:
        for node in cluster.nodes.values():
            if node.record.order == "sleep":
                node.record.order = ""
            if not node.is_held:
                maintenance.end(cluster, node)
                node.record.shed = ""
        targets = [node for node in cluster.nodes.values() if node.phase not in OPEN_PHASES or node.record.loan]
    else:
        targets = [cluster.nodes[name] for name in order.nodes if name in cluster.nodes]
    cluster.roster.touched |= cluster.nodes
    for node in targets:
        if refusal := _HANDLERS[order.verb](cluster, node, order):
            reply.refused[node.name] = refusal
        else:
            reply.accepted.append(node.name)
            cluster.log(node.name, f"order-{order.verb}", f"by {order.user}" + (order.note and f": {order.note}"))


def _wake(cluster: Cluster, node: Node, order: Order) -> str:
    record, seen = node.record, node.seen
    record.unshed_until, record.shed = cluster.now + UNSHED_S, ""
    if node.phase in OPEN_PHASES and (seen is None or seen.responding):
        if seen is None:
            return cluster.engine_error or "the engine does not list it"
        if node.phase is Phase.VETTING:
            cluster.move(node, Move.KEEP)
        record.order, record.woke_at, node.idle_since = "", cluster.now, None
        record.brought_back = True
        return ""
    if cluster.dry_run:
        return "this is a dry run"
    if refusal := node.off_limits or (seen.protected if seen and node.phase in OPEN_PHASES else ""):
        return refusal
    if not node.wake_methods and node.phase in OPEN_PHASES | SLEEPING_PHASES:
        return node.unfit
    was_frozen = node.is_held
    record.order, record.ordered_by, record.quarantine = "wake", order.user, ""
    record.brought_back = True
    if was_frozen:
        machine.resume(cluster, node)
    return ""


def _release(cluster: Cluster, node: Node, order: Order) -> str:
    is_off = node.phase in SLEEPING_PHASES or node.phase is Phase.LOST
    if node.is_held:
        return f"held by {node.record.hold}; `gridnap wake` overrides that"
    if is_off and node.is_disabled:
        return "an admin has disabled it, so it stays off; `gridnap wake` overrides that"
    return _wake(cluster, node, order)


def _sleep(cluster: Cluster, node: Node, order: Order) -> str:
    if cluster.dry_run:
        return "this is a dry run"
    if node.record.maintenance:
        return maintenance.describe(node)
    if node.phase is Phase.CORDONED:
        return "it is closed to jobs already; see `gridnap why`"
    if node.phase is Phase.ASLEEP and not node.record.proving:
        node.record.order, node.record.rests_by_order = "", True
        return ""
    if node.phase is Phase.LOST:
        return f"its last wake failed: {node.record.reason}"
    if node.phase not in OPEN_PHASES | DRAINING_PHASES | SLEEPING_PHASES and not node.record.proving:
        return "it is waking; ask again when it is up"
    if node.record.hold:
        return f"held by {node.record.hold}"
    if node.phase in OPEN_PHASES and (refusal := objections.forbids_sleep(cluster, node)):
        return refusal
    node.record.order, node.record.ordered_by = "sleep", order.user
    return ""


def _hold(cluster: Cluster, node: Node, order: Order) -> str:
    record = node.record
    record.hold = order.user + (order.note and f" ({order.note})")
    record.order = ""
    cluster.forget_failed_wake(node)
    faults.forget(cluster, node)
    record.cycling = "off" if record.cycling == "off" else ""
    if node.phase is Phase.VETTING:
        cluster.move(node, Move.KEEP)
    return ""


def _unhold(cluster: Cluster, node: Node, _: Order) -> str:
    record, was_frozen = node.record, node.is_held
    if record.quarantine:
        record.quarantine, record.proven_for = "", ""
    record.hold, record.no_sleep_until, record.failed_halts = "", 0.0, 0
    record.repairs, record.needs_person, node.diagnose_at = {}, False, 0.0
    if was_frozen:
        machine.resume(cluster, node)
        node.idle_since, record.brought_back = None, node.phase in OPEN_PHASES
    return ""


_HANDLERS: dict[Verb, Callable[[Cluster, Node, Order], str]] = {
    Verb.WAKE: _wake,
    Verb.SLEEP: _sleep,
    Verb.HOLD: _hold,
    Verb.UNHOLD: _unhold,
    Verb.RELEASE: _release,
    Verb.MAINTAIN: maintenance.begin,
    Verb.END_MAINTENANCE: maintenance.end,
}
