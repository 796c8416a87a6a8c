"""The last step of a wake or a roll-back: gives the node back to the engine."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import Move, Phase
from controller.allocator.placement import wide_jobs
from controller.model.actions import Undrain

LONGEST_OPEN_RETRY_S = 60.0


def opening(cluster: Cluster, node: Node) -> None:
    record = node.record
    if note_open_result(cluster, node):
        if record.slept_by_us or record.signalled or node.idle_since is None:
            record.woke_at = cluster.now
        # Whatever brought it back, a node starts a fresh idle period.
        node.opened_at, node.idle_since = cluster.now, None
        record.slept_by_us, record.signalled, record.proving, record.memo = False, False, False, {}
        record.extra_halts, node.is_silent, node.checked_at = 0, False, cluster.now
        record.closed = frozenset()  # what the engine has closed since is not ours
        record.brought_back |= record.needs_check
        record.is_shut = record.needs_check = record.cut_due = record.is_uncut = False
        if record.order == "wake":
            record.order = ""
        cluster.wants_reading |= bool(node.seen and not node.seen.responding)  # or it would show as down for a poll
        cluster.move(node, Move.FINISH)
    elif wide_jobs.awaits_others(cluster, node):
        return
    elif cluster.now >= node.attempt.next_try_at and not cluster.engine_error and node.seen:  # or its mark is unread
        if node.attempt.error and (view := cluster.current_view(node)):
            record.closed -= view.open_queues  # without the right to open them, we never closed them either
        job_waits = wide_jobs.lets_job_start(cluster, node)
        cluster.do(
            node,
            Undrain(cluster=cluster.name, node=node.name, queues=record.closed, keep_mark=False, job_waits=job_waits),
        )


def finish_if_open(cluster: Cluster, node: Node) -> None:
    """For a hold that came too late to stop the opening. The engine uses the node, so plans must count on it."""
    result = node.attempt.result
    if node.phase is Phase.OPENING and result and isinstance(result.action, Undrain) and not result.error:
        opening(cluster, node)


def note_open_result(cluster: Cluster, node: Node) -> bool:
    """True if the gates are open. Giving up would strand the node, so a failure is tried again, ever more slowly."""
    attempt = node.attempt
    result = attempt.take_result()
    if result and result.error:
        if result.error != attempt.error:
            cluster.log(node.name, "open-error" if isinstance(result.action, Undrain) else "close-error", result.error)
        attempt.error, attempt.tries = result.error, attempt.tries + 1
        attempt.next_try_at = cluster.now + min(2.0 ** min(attempt.tries, 10), LONGEST_OPEN_RETRY_S)
    return result is not None and not result.error and isinstance(result.action, Undrain)
