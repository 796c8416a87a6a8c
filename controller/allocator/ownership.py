"""Which closed gates are ours. The journal tells what we meant to close, and the engine's mark what we did."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES, Move, Phase
from controller.model.actions import Undrain
from controller.model.snapshot import EngineNode

FIRST_MARK_RETRY_S = 5.0
LONGEST_MARK_RETRY_S = 300.0
FRESH_PROBE_S = 30.0


def reconcile(cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
    """With a reading that began after our last change to the node."""
    record = node.record
    if record.phase in OPEN_PHASES:
        return
    if not cluster.has_standby:  # our switch is the mark, so the engine alone tells
        is_watched = record.phase is Phase.CORDONED and not node.is_held  # that phase heeds an admin who opens it
        record.closed = (seen.mark or frozenset()) | (record.closed & seen.open_queues if is_watched else frozenset())
        return
    if is_first_sight or record.phase in (Phase.ASLEEP, Phase.LOST):
        record.closed |= _marked_closes(seen)  # such an engine tells whose each close is, journalled or not
    if seen.dropped:
        record.closed |= seen.closed_queues  # it follows from our sleep, so it is ours to undo
        record.shelved |= record.phase is Phase.LOST
    elif node.is_held:
        record.closed -= seen.open_queues  # the other phases see to this themselves


def usable_queues(node: Node, seen: EngineNode) -> frozenset[str]:
    """Open, or closed only by us."""
    record = node.record
    if not node.is_closed_by_us:
        return seen.open_queues
    ours = (seen.closed_queues & record.closed) - seen.disabled_queues
    return seen.open_queues | ours | (record.old_disables or frozenset())


def unclosed_queues(seen: EngineNode) -> frozenset[str]:
    """One that only an admin has closed counts too: they may open it at any time."""
    return seen.open_queues | (seen.disabled_queues - (seen.mark or frozenset()))


def heed_mark(cluster: Cluster, node: Node) -> None:
    """Of a node that is up, as far as the journal knows. The state folder may be lost, or older than this sleep."""
    view = cluster.current_view(node)
    if view is None or view.mark is None or cluster.dry_run:
        return
    record, attempt = node.record, node.attempt
    is_probed = attempt.probe_result is not None and attempt.sighted_at > cluster.now - FRESH_PROBE_S
    is_off = not attempt.answers if is_probed else not (view.responding or view.old_mark)
    # On an engine that does not park, one that runs behind our switch must also pass its health commands.
    is_sleeper = is_off or (not (record.since and view.responding) if cluster.has_standby else is_probed and view.mark)
    if is_sleeper and not (node.off_limits or view.protected):
        if view.old_mark and is_off and not record.since:
            record.old_disables = view.old_mark & view.disabled_queues
        record.closed, record.slept_by_us = _marked_closes(view), True
        node.usable_queues = usable_queues(node, view)
        cluster.move(node, Move.ADOPT, "it carries our mark")
    elif not is_probed:
        cluster.probe(node, FIRST_MARK_RETRY_S)  # an engine takes minutes to miss a node
    elif attempt.answers and view.old_mark is None and not cluster.awaits_boot(node) and _is_retry_due(cluster, node):
        record.closed = _marked_closes(view)
        cluster.move(node, Move.OPEN, "our mark was left on it")


def _marked_closes(seen: EngineNode) -> frozenset[str]:
    """A node that the engine suspects shows no gates."""
    mark = seen.mark or frozenset()
    return mark if seen.suspected else mark & seen.closed_queues


def _has_stale_mark(cluster: Cluster, node: Node) -> bool:
    """Such a mark would pass an admin's disable off as ours."""
    view = cluster.current_view(node)
    return bool(view and view.mark and view.mark & view.open_queues)


def mend_mark(cluster: Cluster, node: Node) -> bool:
    """Of a node that is asleep or waking. True if that is under way."""
    if not (_has_stale_mark(cluster, node) and _is_retry_due(cluster, node)):
        return False
    disclaim(cluster, node)
    return True


def keep_closed(cluster: Cluster, node: Node) -> bool:
    """Of a sleeping or booting node whose switch of ours has gone. True if a new close is under way."""
    view = cluster.current_view(node)
    if cluster.has_standby or view is None or view.mark or not (queues := unclosed_queues(view)):
        return False
    is_wanted_closed = node.record.old_disables or (
        not node.attempt.answers if node.attempt.probe_result else not view.responding
    )
    if is_wanted_closed and _is_retry_due(cluster, node):
        cluster.keep_jobs_off(node, queues)
    return node.is_acting


def disclaim(cluster: Cluster, node: Node) -> None:
    """The mark stays, but lists no gate."""
    cluster.do(node, Undrain(cluster=cluster.name, node=node.name, queues=frozenset(), keep_mark=True, job_waits=False))


def _is_retry_due(cluster: Cluster, node: Node) -> bool:
    """Counts the try."""
    if cluster.now < node.mark_retry_at:
        return False
    has_just_tried = cluster.now < node.mark_retry_at + LONGEST_MARK_RETRY_S
    node.mark_retry_s = min(2 * node.mark_retry_s, LONGEST_MARK_RETRY_S) if has_just_tried else FIRST_MARK_RETRY_S
    node.mark_retry_at = cluster.now + node.mark_retry_s
    return True
