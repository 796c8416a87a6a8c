"""Takes over from version 0.1, which closed a Grid Engine node by the admin's own switch and noted that in a mark.

Such a mark can outlast its disable. So a disable is undone only if the journal agrees, or if there is no journal and
the node is off.
"""

from controller.allocator import ownership
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.model.actions import Outcome, UndoOldDisables
from controller.model.snapshot import EngineNode

RETRY_S = 60.0
_PHASES_AT_REST = Phase.UP, Phase.ASLEEP, Phase.LOST, Phase.CORDONED


def reconcile(cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
    record = node.record
    if record.old_disables is None:
        record.old_disables = frozenset() if cluster.has_standby else record.closed
        record.is_shut &= not record.old_disables
    if record.old_disables:
        record.old_disables &= seen.disabled_queues
        if is_first_sight and cluster.snapshot and cluster.snapshot.keeps_old_marks:
            record.old_disables &= seen.old_mark or frozenset()  # the mark was made first
    if record.doubted_disables:
        record.doubted_disables &= seen.disabled_queues


def undo(cluster: Cluster, node: Node) -> None:
    """On a node that is to stay closed, only once our own switch has closed it."""
    record, view = node.record, cluster.current_view(node)
    if view is None or not node.has_old_traces or cluster.dry_run or node.phase not in _PHASES_AT_REST:
        return
    if node.phase is Phase.UP:
        is_ready = view.old_mark is None or node.attempt.answers  # a silent one is adopted first
    else:
        is_ready = not ownership.unclosed_queues(view)
    if not is_ready or cluster.now < node.next_undo_at:
        return
    ours = record.old_disables or frozenset()
    if doubted := ((view.old_mark or frozenset()) & view.disabled_queues) - ours - record.doubted_disables:
        record.doubted_disables |= doubted
        cluster.log(node.name, "left-disabled", describe_doubt(node))
    cluster.do(node, UndoOldDisables(cluster=cluster.name, node=node.name, queues=ours))


def note_undoing(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    if outcome.error:
        node.next_undo_at = outcome.finished_at + RETRY_S
        cluster.log(node.name, "open-error", outcome.error)
    else:
        node.record.old_disables = frozenset()


def describe_doubt(node: Node) -> str:
    queues = ", ".join(sorted(node.record.doubted_disables))
    return queues and f"{queues} stays disabled, since it is unclear whether you or an earlier gridnap disabled it"
