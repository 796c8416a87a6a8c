"""The part of a step that cannot wait for the daemon: switching on the nodes that the engine has called up.

It works on a copy of the records that is never stored. The next daemon finds out from the engine what has happened.
"""

from collections.abc import Collection

from controller.allocator import signals
from controller.allocator.cluster import Cluster
from controller.allocator.node import Attempt, Node
from controller.allocator.phases import Phase
from controller.model.actions import Shelve, SwitchOn
from controller.model.snapshot import Standby

PROBE_INTERVAL_S = 3.0
DRAIN_RETRY_S = 2.0


def follow_engine(cluster: Cluster) -> None:
    """The records may be older than other wakes, and the limits count a node by its phase."""
    for node in cluster.nodes.values():
        if (seen := node.seen) is None:
            continue
        node.usable_gates = seen.open_gates  # nothing will reopen a drained sleeper, so it needs no room
        if seen.standby is Standby.NO:
            node.record.phase = Phase.UP if seen.heard else node.phase
        elif node.phase is not Phase.LOST and not (node.phase is Phase.WAKING and node.is_called):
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
            cluster.log(node.name, "shelve-error", result.error)
        if node.is_called:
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
        cluster.do(node, Shelve(cluster=cluster.name, node=node.name, gates=view.open_gates, is_final=requeues))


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
        elif not attempt.answers and signals.failure(cluster, node):
            drain(cluster, node, requeues=True)
        cluster.probe(node, PROBE_INTERVAL_S, power=True)
    elif _is_barred(cluster, node) and not attempt.next_shelving_at:
        drain(cluster, node, requeues=True)  # as under the daemon, it boots only if the engine will not let go of it
    elif cluster.current_view(node) and not cluster.room.admit(cluster, node, is_ordered=False, has_job=True):
        # With no `wake_began_at`, a probe comes before the first signal: another process may have sent one.
        node.record.phase, node.attempt, node.in_flight = Phase.WAKING, Attempt(cluster.now), None
        cluster.probe(node, 0, power=True)


def _is_forbidden(node: Node) -> bool:
    """One that has failed gets another try only if we drained it, and someone has put it back since."""
    record = node.record
    has_failed = node.phase is Phase.LOST or bool(record.quarantine)
    return bool(record.hold or not node.wake_methods or (has_failed and not record.shelved))


def _is_barred(cluster: Cluster, node: Node) -> bool:
    return bool(node.barred_by or node.record.maintenance or cluster.record.pause == "all")
