"""Which closed gates are ours. The journal tells what we meant to close, and the engine's mark what we did."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES, Move, Phase
from controller.model.actions import Open
from controller.model.snapshot import EngineNode

FIRST_MARK_RETRY_S = 5.0
LONGEST_MARK_RETRY_S = 300.0
FRESH_PROBE_S = 30.0


def reconcile(cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
    """With a reading that began after our last change to the node."""
    record = node.record
    if record.phase in OPEN_PHASES:
        return
    if cluster.parks and (is_first_sight or record.phase in (Phase.ASLEEP, Phase.LOST)):
        record.closed |= _marked_closes(seen)  # such an engine tells whose each close is, journalled or not
    elif is_first_sight and cluster.snapshot and cluster.snapshot.keeps_marks:
        record.closed &= seen.mark or frozenset()  # the mark is made first, and goes last
    if seen.dropped:
        record.closed |= seen.closed_gates  # it follows from our sleep, so it is ours to undo
        record.shelved |= record.phase is Phase.LOST
    elif node.is_frozen or not (cluster.parks or record.phase is Phase.CORDONED):
        record.closed -= seen.open_gates  # the other phases see to this themselves


def heed_mark(cluster: Cluster, node: Node) -> None:
    """Of a node that is up, as far as the journal knows."""
    view = cluster.current_view(node)
    if view is None or view.mark is None or cluster.dry_run or node.off_limits or view.protected:
        return
    record, attempt = node.record, node.attempt
    is_probed = attempt.sighting is not None and attempt.sighted_at > cluster.now - FRESH_PROBE_S
    # The state folder was lost, or is older than this sleep.
    if not record.since or not view.heard or (is_probed and not attempt.answers):
        record.closed, record.slept_by_us = _marked_closes(view), True
        node.usable_gates |= record.closed
        cluster.move(node, Move.ADOPT, "it carries our mark")
    elif not is_probed:
        cluster.probe(node, FIRST_MARK_RETRY_S)  # an engine takes minutes to miss a node
    elif _is_retry_due(cluster, node):
        record.closed = _marked_closes(view) if cluster.parks else frozenset()
        cluster.move(node, Move.OPEN, "our mark was left on it")


def _marked_closes(seen: EngineNode) -> frozenset[str]:
    """A node that the engine suspects shows no gates."""
    mark = seen.mark or frozenset()
    return mark if seen.suspected else mark & seen.closed_gates


def _has_stale_mark(cluster: Cluster, node: Node) -> bool:
    """Such a mark would pass an admin's disable off as ours."""
    view = cluster.current_view(node)
    return bool(view and view.mark and (view.mark & view.open_gates if cluster.parks else not node.record.closed))


def mend_mark(cluster: Cluster, node: Node) -> bool:
    """Of a node that is asleep or waking. True if that is under way."""
    if not (_has_stale_mark(cluster, node) and _is_retry_due(cluster, node)):
        return False
    disclaim(cluster, node)
    return True


def disclaim(cluster: Cluster, node: Node) -> None:
    """The mark stays, but lists no gate."""
    cluster.do(node, Open(cluster=cluster.name, node=node.name, gates=frozenset(), keep_mark=True, job_waits=False))


def _is_retry_due(cluster: Cluster, node: Node) -> bool:
    """Counts the try."""
    if cluster.now < node.mark_retry_at:
        return False
    has_just_tried = cluster.now < node.mark_retry_at + LONGEST_MARK_RETRY_S
    node.mark_retry_s = min(2 * node.mark_retry_s, LONGEST_MARK_RETRY_S) if has_just_tried else FIRST_MARK_RETRY_S
    node.mark_retry_at = cluster.now + node.mark_retry_s
    return True
