"""The part of a step that cannot wait for the daemon: switching on the nodes that the engine has called up.

It works on a copy of the records that is never stored. The next daemon finds out from the engine what has happened.
"""

import dataclasses
from collections.abc import Collection

from controller.allocator.cluster import Cluster
from controller.allocator.node import wake_signals
from controller.allocator.node.node import LONGEST_BOOT_S, Node
from controller.allocator.node.states import COMING, AnyState, Asleep, Booting, Up, WakeFailed
from controller.model.actions import ExcludeFromScheduling, Power, SwitchOn, Undrain
from controller.model.snapshot import Standby

PROBE_INTERVAL_S = 3.0
DRAIN_RETRY_S = 2.0


def note_halts(cluster: Cluster) -> None:
    """Before anything else. A node that may still be going down answers like one that has booted."""
    for node in cluster.nodes.values():
        node.state.probes.was_silent = isinstance(node.state, (Asleep, *COMING))


def call(cluster: Cluster, sleepers: Collection[str], needed: Collection[str], *, heeds_limits: bool) -> set[str]:
    """For an engine that has no state for a node that it needs. A wake that has begun is finished."""
    called = set()
    for name in cluster.nodes.keys() & sleepers:
        node = cluster.nodes[name]
        may_boot = not (isinstance(node.state, WakeFailed) or node.history.quarantine or _is_forbidden(node))
        has_begun = isinstance(node.state, Booting) and node.state.deadline > 0
        if may_boot and (has_begun or (name in needed and not (heeds_limits and _is_blocked(cluster, node)))):
            called.add(name)
        if (seen := node.observed.engine) and node.power_up_requested != (name in called):
            node.observed.engine = dataclasses.replace(
                seen, standby=Standby.CALLED if name in called else Standby.PARKED
            )
    return called


def follow_engine(cluster: Cluster) -> None:
    """The records may be older than other wakes, and the limits count a node by its state."""
    for node in cluster.nodes.values():
        if (seen := node.observed.engine) is None:
            continue
        node.observed.usable_queues = seen.open_queues  # nothing will reopen a drained sleeper, so it needs no room
        if node.power_up_requested and not cluster.protocol.awaits_boot(node):
            node.observed.usable_queues |= seen.closed_queues
        is_booting = isinstance(node.state, Booting) and node.power_up_requested
        if seen.standby is Standby.NO and seen.responding:
            _assume(node, Up())
        elif seen.standby is not Standby.NO and not (is_booting or isinstance(node.state, WakeFailed)):
            _assume(node, Asleep())


def _assume(node: Node, state: AnyState) -> None:
    """No move of ours: the node has been in that state all along, or the next daemon will find it there."""
    old, sleep = node.state, node.sleep
    if type(state) is not type(old):
        state.probes, state.result, state.next_exclusion_at = old.probes, old.result, old.next_exclusion_at
        node.state = state
        node.sleep.outlets_are_on = sleep.outlets_are_on


def advance(cluster: Cluster, undrained: Collection[str], to_drain: Collection[str]) -> list[Node]:
    """Returns the nodes that need more. `undrained` are the sleepers that the engine may give jobs."""
    unfinished = []
    for node in cluster.nodes.values():
        if node.name not in undrained or node.off_limits or (node.observed.engine and node.observed.engine.protected):
            continue
        result = node.state.take_result()
        if result and isinstance(result.action, SwitchOn) and isinstance(node.state, Booting):
            wake_signals.note(cluster, node, node.state, result.action.method, result)
        elif result and result.error:
            events = {SwitchOn: "signal-error", Undrain: "open-error", ExcludeFromScheduling: "shelve-error"}
            cluster.log(node.name, events[type(result.action)], result.error)
        if node.power_up_requested:
            _answer_call(cluster, node)
        elif node.name in to_drain or _is_forbidden(node) or _is_blocked(cluster, node):
            drain(cluster, node, requeues=node.name not in to_drain)
        else:
            continue
        unfinished.append(node)
    return unfinished


def drain(cluster: Cluster, node: Node, *, requeues: bool) -> None:
    """The engine refuses it where it would end a job that waits for the node, or without `requeues`, touch one."""
    view = cluster.current_view(node)
    if view and view.standby is not Standby.PENDING and cluster.now >= node.state.next_exclusion_at:
        node.state.next_exclusion_at = cluster.now + DRAIN_RETRY_S
        cluster.do(node, ExcludeFromScheduling, queues=view.open_queues, is_final=requeues)


def is_switched_on(node: Node) -> bool:
    """Or a signal has gone out for that."""
    if not isinstance(state := node.state, Booting):
        return False
    is_signalled = bool(state.signalled_at) and not (node.is_acting or state.refused_methods or state.is_put_off)
    return is_signalled or state.probes.answers or state.probes.power is Power.ON


def _answer_call(cluster: Cluster, node: Node) -> None:
    state, awaits_boot = node.state, cluster.protocol.awaits_boot(node)
    if node.is_acting:
        return
    if _is_forbidden(node):
        drain(cluster, node, requeues=True)
    elif isinstance(state, Booting):
        state.deadline = state.deadline or cluster.now + node.boot_timeout_s
        if method := wake_signals.due(cluster, node, state):
            wake_signals.send(cluster, node, state, method)
        elif not awaits_boot:
            _open_when_ready(cluster, node, state)
        elif not state.probes.answers and wake_signals.failure(cluster, node, state):
            drain(cluster, node, requeues=True)
        if awaits_boot:
            cluster.probe(node, PROBE_INTERVAL_S, power=True)
    elif _is_blocked(cluster, node) and not state.next_exclusion_at:
        drain(cluster, node, requeues=True)  # as under the daemon, it boots only if the engine will not let go of it
    elif cluster.current_view(node) and not cluster.limits.admit(cluster, node, is_ordered=False, has_job=awaits_boot):
        # With no `wake_began_at`, a probe comes before the first signal: another process may have sent one.
        node.state, node.in_flight = Booting(sleep=node.sleep, entered_at=cluster.now), None
        node.state.probes.was_silent = state.probes.was_silent
        cluster.probe(node, 0, power=True)


def _open_when_ready(cluster: Cluster, node: Node, state: Booting) -> None:
    """Such an engine does not notice a boot."""
    probes, view = state.probes, cluster.current_view(node)
    if probes.was_silent and probes.is_healthy and cluster.now < state.deadline + LONGEST_BOOT_S:
        if view and node.in_flight is None:
            cluster.do(node, Undrain, queues=view.closed_queues)
    elif failure := wake_signals.failure(cluster, node, state):
        cluster.log(node.name, "wake-failed", failure)
        _assume(node, WakeFailed())
        node.ours.is_excluded = False
    else:
        cluster.probe(node, PROBE_INTERVAL_S, power=True, health=True)


def _is_forbidden(node: Node) -> bool:
    """One that has failed gets another try only if we drained it, and someone has put it back since."""
    has_failed = isinstance(node.state, WakeFailed) or bool(node.history.quarantine)
    if (maintenance := node.intent.maintenance) and maintenance.is_off and maintenance.has_been_off:
        return True
    return bool(node.intent.hold or not node.wake_methods or (has_failed and not node.ours.is_excluded))


def _is_blocked(cluster: Cluster, node: Node) -> bool:
    return bool(node.wake_blocked_by or node.intent.maintenance or cluster.stops.wakes)
