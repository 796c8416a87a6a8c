"""Which closed queues are ours. The journal tells what we meant to close, and the engine's mark what we did."""

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.states import Asleep, Reopening, Sleep, Up
from controller.clock import backoff_s
from controller.model.actions import Undrain
from controller.model.snapshot import EngineNode

FIRST_MARK_RETRY_S = 5.0
LONGEST_MARK_RETRY_S = 300.0
FRESH_PROBE_S = 30.0


def usable_queues(node: Node, seen: EngineNode) -> frozenset[str]:
    """Open, or closed only by us."""
    if not node.is_closed_by_us:
        return seen.open_queues
    ours = (seen.closed_queues & node.ours.closed_queues) - seen.disabled_queues
    return seen.open_queues | ours | (node.ours.old_disables or frozenset())


def unclosed_queues(seen: EngineNode) -> frozenset[str]:
    """One that only an admin has closed counts too: they may open it at any time."""
    return seen.open_queues | (seen.disabled_queues - (seen.mark or frozenset()))


def marked_queues(seen: EngineNode) -> frozenset[str]:
    """Those that are closed. A node that the engine suspects shows no queues."""
    mark = seen.mark or frozenset()
    return mark if seen.suspected else mark & seen.closed_queues


def heed_mark(cluster: Cluster, node: Node, state: Up) -> None:
    """Of a node that is up, as far as the journal knows. The state folder may be lost, or older than this sleep."""
    view, probes = cluster.current_view(node), state.probes
    if view is None or view.mark is None or cluster.stops.changes:
        return
    is_probed = probes.result is not None and probes.finished_at > cluster.now - FRESH_PROBE_S
    is_off = not probes.answers if is_probed else not (view.responding or view.old_mark)
    # Without a standby, one that runs behind our switch must also pass its health commands.
    may_have_slept = not (state.since and view.responding) if cluster.protocol.has_standby else is_probed and view.mark
    if (is_off or may_have_slept) and not (node.off_limits or view.protected):
        if view.old_mark and is_off and not state.since:
            node.ours.old_disables = view.old_mark & view.disabled_queues
        node.ours.closed_queues = marked_queues(view)
        node.observed.usable_queues = usable_queues(node, view)
        cluster.move(node, Asleep(sleep=Sleep(is_halted_by_us=True)), "it carries our mark")
    elif not is_probed:
        cluster.probe(node, FIRST_MARK_RETRY_S)  # an engine takes minutes to miss a node
    elif probes.answers and view.old_mark is None and not cluster.protocol.awaits_boot(node) and may_try(cluster, node):
        node.ours.closed_queues = marked_queues(view)
        cluster.move(node, Reopening(), "our mark was left on it")


def mend_mark(cluster: Cluster, node: Node) -> bool:
    """A mark that lists an open queue would pass an admin's disable off as ours. True if it is being mended."""
    view = cluster.current_view(node)
    if not (view and view.mark and view.mark & view.open_queues and may_try(cluster, node)):
        return False
    disclaim(cluster, node)
    return True


def disclaim(cluster: Cluster, node: Node) -> None:
    """The mark stays, but lists no queue."""
    cluster.do(node, Undrain, queues=frozenset(), keep_mark=True)


def may_try(cluster: Cluster, node: Node) -> bool:
    """To change its mark. Counts the try."""
    ours = node.ours
    if cluster.now < ours.next_mark_try_at:
        return False
    ours.mark_tries = ours.mark_tries + 1 if cluster.now < ours.next_mark_try_at + LONGEST_MARK_RETRY_S else 0
    ours.next_mark_try_at = cluster.now + backoff_s(ours.mark_tries, FIRST_MARK_RETRY_S, LONGEST_MARK_RETRY_S)
    return True
