"""The part of a step that cannot wait for the daemon: switching on the nodes that the engine has called up.

It works on a copy of the records that is never stored. The next daemon finds out from the engine what has happened.
"""

import dataclasses
from collections.abc import Collection

from controller.allocator import signals
from controller.allocator.cluster import Cluster
from controller.allocator.node import LONGEST_BOOT_S, Attempt, Node
from controller.allocator.phases import COMING_PHASES, Move, Phase
from controller.model.actions import ExcludeFromScheduling, SwitchOn, Undrain
from controller.model.snapshot import Standby

PROBE_INTERVAL_S = 3.0
DRAIN_RETRY_S = 2.0


def note_halts(cluster: Cluster) -> None:
    """Before anything else. A node that may still be going down answers like one that has booted."""
    for node in cluster.nodes.values():
        node.record.confirmed_off = node.phase is Phase.ASLEEP or node.phase in COMING_PHASES


def call(cluster: Cluster, sleepers: Collection[str], needed: Collection[str], *, heeds_bars: bool) -> set[str]:
    """For an engine that has no state for a node that it needs. A wake that has begun is finished."""
    called = set()
    for name in cluster.nodes.keys() & sleepers:
        node = cluster.nodes[name]
        may_boot = not (node.phase is Phase.LOST or node.record.quarantine or _is_forbidden(node))
        has_begun = node.phase is Phase.WAKING and node.attempt.give_up_at > 0
        if may_boot and (has_begun or (name in needed and not (heeds_bars and _is_barred(cluster, node)))):
            called.add(name)
        if node.seen and node.power_up_requested != (name in called):
            node.seen = dataclasses.replace(node.seen, standby=Standby.CALLED if name in called else Standby.PARKED)
    return called


def follow_engine(cluster: Cluster) -> None:
    """The records may be older than other wakes, and the limits count a node by its phase."""
    for node in cluster.nodes.values():
        if (seen := node.seen) is None:
            continue
        node.usable_queues = seen.open_queues  # nothing will reopen a drained sleeper, so it needs no room
        if node.power_up_requested and not cluster.awaits_boot(node):
            node.usable_queues |= seen.closed_queues
        if seen.standby is Standby.NO:
            node.record.phase = Phase.UP if seen.responding else node.phase
        elif node.phase is not Phase.LOST and not (node.phase is Phase.WAKING and node.power_up_requested):
            node.record.phase = Phase.ASLEEP


def advance(cluster: Cluster, undrained: Collection[str], to_drain: Collection[str]) -> list[Node]:
    """Returns the nodes that need more. `undrained` are the sleepers that the engine may give jobs."""
    unfinished = []
    for node in cluster.nodes.values():
        if node.name not in undrained or node.off_limits or (node.seen and node.seen.protected):
            continue
        result = node.attempt.take_result()
        if result and isinstance(result.action, SwitchOn):
            signals.note(cluster, node, result)
        elif result and result.error:
            cluster.log(node.name, "open-error" if isinstance(result.action, Undrain) else "shelve-error", result.error)
        if node.power_up_requested:
            _answer_call(cluster, node)
        elif node.name in to_drain or _is_forbidden(node) or _is_barred(cluster, node):
            drain(cluster, node, requeues=node.name not in to_drain)
        else:
            continue
        unfinished.append(node)
    return unfinished


def drain(cluster: Cluster, node: Node, *, requeues: bool) -> None:
    """The engine refuses it where it would end a job that waits for the node, or without `requeues`, touch one."""
    view = cluster.current_view(node)
    if view and view.standby is not Standby.PENDING and cluster.now >= node.attempt.next_shelving_at:
        node.attempt.next_shelving_at = cluster.now + DRAIN_RETRY_S
        cluster.do(
            node,
            ExcludeFromScheduling(cluster=cluster.name, node=node.name, queues=view.open_queues, is_final=requeues),
        )


def _answer_call(cluster: Cluster, node: Node) -> None:
    attempt = node.attempt
    if node.is_acting:
        return
    if _is_forbidden(node):
        drain(cluster, node, requeues=True)
    elif node.phase is Phase.WAKING:
        attempt.give_up_at = attempt.give_up_at or cluster.now + node.boot_timeout_s
        if method := signals.due(cluster, node):
            signals.send(cluster, node, method)
        elif not cluster.awaits_boot(node):
            _open_when_ready(cluster, node)
        elif not attempt.answers and signals.failure(cluster, node):
            drain(cluster, node, requeues=True)
        if cluster.awaits_boot(node):
            cluster.probe(node, PROBE_INTERVAL_S, power=True)
    elif _is_barred(cluster, node) and not attempt.next_shelving_at:
        drain(cluster, node, requeues=True)  # as under the daemon, it boots only if the engine will not let go of it
    elif cluster.current_view(node) and not cluster.room.admit(
        cluster, node, is_ordered=False, has_job=cluster.awaits_boot(node)
    ):
        # With no `wake_began_at`, a probe comes before the first signal: another process may have sent one.
        node.record.phase, node.attempt, node.in_flight = Phase.WAKING, Attempt(cluster.now), None
        cluster.probe(node, 0, power=True)


def _open_when_ready(cluster: Cluster, node: Node) -> None:
    """Such an engine does not notice a boot."""
    attempt, view = node.attempt, cluster.current_view(node)
    has_booted = attempt.answers and (attempt.was_silent or node.record.confirmed_off)
    if has_booted and attempt.is_healthy and cluster.now < attempt.give_up_at + LONGEST_BOOT_S:
        if view and node.in_flight is None:
            queues = view.closed_queues
            cluster.do(
                node, Undrain(cluster=cluster.name, node=node.name, queues=queues, keep_mark=False, job_waits=False)
            )
    elif failure := signals.failure(cluster, node):
        cluster.log(node.name, Move.FAIL_TO_WAKE, failure)
        node.record.phase, node.record.shelved = Phase.LOST, False
    else:
        cluster.probe(node, PROBE_INTERVAL_S, power=True, health=True)


def _is_forbidden(node: Node) -> bool:
    """One that has failed gets another try only if we drained it, and someone has put it back since."""
    record = node.record
    has_failed = node.phase is Phase.LOST or bool(record.quarantine)
    return bool(record.hold or not node.wake_methods or (has_failed and not record.shelved))


def _is_barred(cluster: Cluster, node: Node) -> bool:
    return bool(node.wake_blocked_by or node.record.maintenance or cluster.record.pause == "all")
