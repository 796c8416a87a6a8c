"""Gives up runs whose nodes are lost, so that their commands can run elsewhere and yet never twice at once.

A silent node may only be cut off. So the lease of its run is revoked in the spool, and the run is over only when that
has run out: by then `asuser/lease.py` has stopped the command, if the node lives.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from controller.clock import format_duration, format_time
from controller.dispatch.core.records import ABORT_REASONS
from controller.dispatch.core.work_queue import DispatchAction, Lane, Run, WorkQueue
from controller.model.jobs import JobState
from controller.model.launching import Lease, Trace
from controller.model.snapshot import EngineNode, Standby

PATIENCE_LEASES = 2.5  # five minutes by default, as long as stock engines wait for a node
PATIENCE_SHARE = 0.1  # of the time that it has run, since that much more would be lost
REVOKED_LEASES = 1.5  # half of one is the spool's lag
SLACK_S = 3.0  # for the script's watch, which looks once a second
UNSTARTED_FOR_S = 60.0
_SOONER = "or at once by `gridnap jobs retry` or `cancel`"


def note_look(work: WorkQueue, run: Run, earlier: Trace, earlier_at: float) -> None:
    """Silence counts only while we could have seen a renewal, and the run could have made one."""
    lease, job = run.trace.lease, work.runs.get(run.record.in_pilot, run).job
    is_renewed = bool(lease and earlier.lease and lease.renewal != earlier.lease.renewal)
    # A spool that took no revocation, as when it is full, may have taken no renewal either.
    is_unwritable = earlier_at <= run.revoke_asked_at < run.spool_read_at and not (lease and lease.is_revoked)
    if is_renewed or run.spool_error or is_unwritable or not earlier.lease or (job and job.count(JobState.SUSPENDED)):
        run.renewed_at = work.now
    if is_renewed and run.missed and earlier_at > run.missed[0]:
        run.outlives_job = True
    if lease and lease.is_revoked and run.revoked_at is None:
        run.revoked_at = work.now


def _node(work: WorkQueue, run: Run) -> EngineNode | None:
    view = work.views.get(run.record.cluster)
    nodes = view.snapshot.nodes if view and view.snapshot else {}
    names = run.trace.host, run.trace.host.partition(".")[0], work.runs.get(run.record.in_pilot, run).node
    return next((nodes[name] for name in names if name in nodes), None)


def has_lost_node(work: WorkQueue, run: Run) -> bool:
    """As the engine sees it. A job may be given a node that is still to boot."""
    node = _node(work, run)
    return bool(node and not node.responding and (run.trace.has_started or node.standby is Standby.NO))


def _has_left_engine(run: Run) -> bool:
    """By two readings, as the first may show its node as it was before."""
    return bool(run.missed and (run.missed[1] > run.missed[0] or run.record.in_pilot))


def update(work: WorkQueue, run: Run) -> None:
    if run.record.stage != "running" or run.trace.ending:
        return
    if not run.missed and (lease := run.trace.lease):
        read_at = work.tracked_at.get(run.record.cluster, -math.inf)
        run.was_silent = run.is_silent and read_at - run.renewed_at >= lease.seconds
    if _has_left_engine(run):
        run.was_ended_on_node |= bool((node := _node(work, run)) and node.responding)
    if run.trace.has_started or run.record.in_pilot or not has_lost_node(work, run):
        run.unstarted_since = None
    elif run.unstarted_since is None:
        run.unstarted_since = work.now
    elif work.now - run.unstarted_since >= UNSTARTED_FOR_S and not run.cancel_reason:
        work.set_cancel_reason(run, "withdraw")


def may_outlive_job(run: Run) -> bool:
    """Of a command whose job has gone with no outcome. An engine cannot end it on a node that it cannot reach."""
    if not (run.missed and run.record.command and run.trace.lease):
        return False
    return not run.was_ended_on_node or run.outlives_job or run.was_silent


def _patience_s(work: WorkQueue, run: Run, lease: Lease) -> float | None:
    """The silence after which it is given up. None while the engine vouches for its node."""
    is_lost = has_lost_node(work, run)
    if run.cancel_reason in ABORT_REASONS:
        return 0.0 if is_lost or run.outlives_job else lease.seconds
    if run.missed:
        return lease.seconds if _has_left_engine(run) and may_outlive_job(run) else None
    if run.job and not run.job.started_tasks and is_lost:  # requeued by the engine
        return lease.seconds
    if not is_lost and work.clusters[run.record.cluster].engine_watches_busy_nodes:
        return None
    at_stake_s = work.elapsed_s(run) - (work.now - run.renewed_at) if run.record.command else 0.0
    return max(PATIENCE_LEASES * lease.seconds, PATIENCE_SHARE * at_stake_s)


def _is_to_be_revoked(work: WorkQueue, run: Run) -> bool:
    lease = run.trace.lease
    if lease is None or run.trace.ending or run.revoked_at is not None or run.spool_error:
        return False
    if (command := run.working_on) and command.trace.lease and not command.trace.ending:
        return command.revoked_at is not None
    patience_s = _patience_s(work, run, lease)
    return patience_s is not None and run.spool_read_at - run.renewed_at >= patience_s


def revocations(work: WorkQueue, lane: Lane, runs: Sequence[Run]) -> Iterator[DispatchAction]:
    """The next look shows whether it has worked. Only then is a failed one repeated."""
    if due := [run for run in runs if run.spool_read_at > run.revoke_asked_at and _is_to_be_revoked(work, run)]:
        for run in due:
            run.revoke_asked_at = run.changed_at = work.now
            run.record.is_dismissed = run.record.command is None
        call = partial(work.launchers[lane.cluster].revoke, lane.name, [run.id for run in due])
        yield DispatchAction(lane, call, lambda _: None, lambda _: None)


def _stopped_at(run: Run) -> float | None:
    if run.revoked_at is None or run.trace.lease is None:
        return None
    return run.revoked_at + REVOKED_LEASES * run.trace.lease.seconds + SLACK_S


def _awaits_engine(run: Run) -> bool:
    """A lease holds only the job's first node."""
    return run.task.spec.nodes > 1 and not run.missed


def has_run_out(run: Run) -> bool:
    stopped_at = _stopped_at(run)
    return stopped_at is not None and run.spool_read_at >= stopped_at and not _awaits_engine(run)


def reason(work: WorkQueue, run: Run) -> str:
    """Empty if all is well with its node."""
    if run.trace.ending or run.spool_error or run.record.stage != "running":
        return ""
    silence = f"nothing has been heard of it on {run.trace.host or run.node or 'its node'}"
    by_force = "it waits until the engine has ended its job, which an admin can force (`qdel -f` in Grid Engine)"
    if (lease := run.trace.lease) is None:
        return f"{silence}; {by_force}" if run.trace.has_started and has_lost_node(work, run) else ""
    if (stopped_at := _stopped_at(run)) is not None:
        if _awaits_engine(run) and work.now > stopped_at:
            return f"{silence}, and it may still run on its other nodes; {by_force}"
        then = {"cancel": "counts as canceled", "skip": "counts as skipped"}.get(run.cancel_reason, "is queued again")
        when = format_time(work.epoch_s + max(stopped_at - work.now, 0))
        return (
            f"it is given up on {run.trace.host or 'its node'}, and {then} at {when}, when it can no longer be running"
        )
    if not run.is_silent:
        return "its job has left the engine, but it still runs on its node" if run.outlives_job else ""
    silence += f" for {format_duration(work.now - run.renewed_at)}"
    if (patience_s := _patience_s(work, run, lease)) is None:
        return f"{silence}; it is given up once the engine has lost that node too, {_SOONER}"
    if run.cancel_reason in ABORT_REASONS:
        return f"{silence}; it is being given up"
    when = format_time(work.epoch_s + max(run.renewed_at + patience_s - work.now, 0))
    return f"{silence}; it is given up at {when}, {_SOONER}"
