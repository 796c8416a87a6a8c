"""For Grid Engine, which has no state for a sleeper. A switch of our own, also our mark, keeps it closed throughout.

Version 0.1 used the admin's switch, and noted that in a mark which can outlast the disable. So such an old disable
is undone only if the journal agrees, or if there is no journal and the node is off.
"""

import math

from controller.allocator.cluster import Cluster
from controller.allocator.node import asleep, ownership, sleep
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_protocols import SleepProtocol
from controller.allocator.node.states import (
    KEPT_CLOSED,
    Asleep,
    Drained,
    InService,
    Reopening,
    Up,
    VerifiedEmpty,
    WakeFailed,
)
from controller.model.actions import Outcome, RestoreSwitch, UndoOldDisables
from controller.model.snapshot import EngineNode

ENGINE_CATCH_UP_S = 120.0  # a restarted master takes a while to hear from healthy nodes
RESTORE_RETRY_S = 30.0
OLD_DISABLE_RETRY_S = 60.0


class OwnSwitch(SleepProtocol):
    has_standby = False

    def read_mark(self, cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
        ours = node.ours
        if ours.old_disables is None or ours.old_disables or ours.doubted_disables:
            _read_old_mark(cluster, node, seen, is_first_sight=is_first_sight)
        if not isinstance(node.state, InService):
            is_watched = isinstance(node.state, KEPT_CLOSED) and not node.is_held  # it heeds an admin who opens it
            opened = ours.closed_queues & seen.open_queues if is_watched else frozenset()
            ours.closed_queues = (seen.mark or frozenset()) | opened

    def keep_up(self, cluster: Cluster, node: Node) -> None:
        if _has_old_traces(node) and not node.is_held and (view := cluster.current_view(node)):
            _undo_old_disables(cluster, node, view)

    def go_down(self, cluster: Cluster, node: Node, proof: VerifiedEmpty | None) -> None:
        if sleep.must_queue(cluster):
            node.state.next_try_at = cluster.now  # its turn begins with a new reading
        elif proof:
            sleep.power_off(cluster, node, proof)
        else:
            cluster.wants_reading = True

    def keep_jobs_off(self, cluster: Cluster, node: Node) -> bool:
        """Closes it again if our switch has gone."""
        view, probes = cluster.current_view(node), node.state.probes
        if ownership.mend_mark(cluster, node):
            return True
        if view is None or view.mark or not (queues := ownership.unclosed_queues(view)):
            return False
        is_off = not probes.answers if probes.result else not view.responding
        if (is_off or node.ours.old_disables) and ownership.may_try(cluster, node):
            cluster.drain(node, queues)
        return node.is_acting

    def heed_running_sleeper(self, cluster: Cluster, node: Node) -> bool:
        """If it is open too, jobs may run there already, so no health check could keep them off."""
        if node.is_closed_by_us:
            return False
        asleep.note_switched_on(cluster, node)
        cluster.move(node, Reopening(), "it was switched on by someone else", event="came-back")
        return True

    def has_work_on_sleeper(self, cluster: Cluster, node: Node, seen: EngineNode) -> bool:
        return _has_old_traces(node) or bool(ownership.unclosed_queues(seen))

    def guard_wake(self, cluster: Cluster, node: Node) -> None:
        """Even on a sleeper that is closed already, this tells of a disable that has come since the last reading."""
        queues = node.observed.usable_queues - (node.ours.old_disables or frozenset())
        if queues and not cluster.engine_error:
            cluster.drain(node, queues)

    def has_seen_boot(self, cluster: Cluster, node: Node, waited_s: float) -> bool:
        return node.is_responding or waited_s > ENGINE_CATCH_UP_S


PROTOCOL = OwnSwitch()


def restore_if_due(cluster: Cluster) -> None:
    """The engine's side of our switch, such as for a queue that was made after a node was closed."""
    reading, snapshot = cluster.reading, cluster.snapshot
    if not (reading and snapshot and snapshot.needs_switch_restored):
        cluster.switch_error = ""
    elif not cluster.engine_error and reading.started_at >= cluster.restore_switch_at:
        cluster.restore_switch_at = math.inf
        cluster.actions.append(RestoreSwitch(cluster.name, ""))


def note_restored(cluster: Cluster, outcome: Outcome) -> None:
    if not (outcome.error or outcome.is_put_off):
        cluster.log("", "switch-restored", "the engine lacked part of what keeps jobs off closed nodes")
    cluster.switch_error = outcome.error
    cluster.restore_switch_at = outcome.finished_at + (RESTORE_RETRY_S if outcome.error else 0.0)


def _has_old_traces(node: Node) -> bool:
    seen = node.observed.engine
    return bool(node.ours.old_disables) or (seen is not None and seen.old_mark is not None)


def _read_old_mark(cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
    ours = node.ours
    if ours.old_disables is None:
        ours.old_disables = ours.closed_queues
        if isinstance(node.state, Drained) and ours.old_disables:
            node.state.is_closed = False
    ours.old_disables &= seen.disabled_queues
    ours.doubted_disables &= seen.disabled_queues
    if is_first_sight and cluster.snapshot and cluster.snapshot.keeps_old_marks:
        ours.old_disables &= seen.old_mark or frozenset()  # the mark was made first


def _undo_old_disables(cluster: Cluster, node: Node, view: EngineNode) -> None:
    """On a node that is to stay closed, only once our own switch has closed it."""
    state, ours = node.state, node.ours
    if isinstance(state, Up):
        is_ready = view.old_mark is None or state.probes.answers  # a silent one is adopted first
    else:
        is_ready = isinstance(state, Asleep | WakeFailed | Drained) and not ownership.unclosed_queues(view)
    if not is_ready or cluster.now < ours.next_old_disable_try_at:
        return
    queues = ours.old_disables or frozenset()
    if doubted := ((view.old_mark or frozenset()) & view.disabled_queues) - queues - ours.doubted_disables:
        ours.doubted_disables |= doubted
        cluster.log(node.name, "left-disabled", describe_doubt(node))
    cluster.do(node, UndoOldDisables, queues=queues)


def note_old_disables_undone(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    if outcome.error:
        node.ours.next_old_disable_try_at = outcome.finished_at + OLD_DISABLE_RETRY_S
        cluster.log(node.name, "open-error", outcome.error)
    else:
        node.ours.old_disables = frozenset()


def describe_doubt(node: Node) -> str:
    queues = ", ".join(sorted(node.ours.doubted_disables))
    return f"{queues} stays disabled, since it is unclear whether you or an earlier gridnap disabled it"
