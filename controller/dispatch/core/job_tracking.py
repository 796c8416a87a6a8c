"""Follows each run from its record to its end, by the engine's listing and the spool.

A run is asked of the engine at most once, and its script claims it in the spool before it does anything. One that has
not started is given up only after a fence, which takes that claim first, so a job that shows up late does nothing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from controller.clock import format_duration
from controller.dispatch.asuser import lease, scripts
from controller.dispatch.core import exits, leases, walltime
from controller.dispatch.core.graph import FAILED_STATES, PENDING, QUEUED, RUNNING, note_seconds
from controller.dispatch.core.pools import ClusterView
from controller.dispatch.core.records import ABORT_REASONS, CommandState
from controller.dispatch.core.work_queue import DispatchAction, Lane, Run, WorkQueue
from controller.model.jobs import Job, JobState
from controller.model.launching import (
    SKIP_STATUS,
    CommandText,
    Launch,
    RunId,
    Shape,
    Submitted,
    Trace,
    job_title,
    tag_in,
)
from controller.settings.pools import PoolSettings

SUBMITS_AT_ONCE = 20
MISSING_FOR_S = 2.0  # so in two readings
LEAVES_WITHIN_S = 30.0  # once its script has ended
ERRS_FOR_S = CANCEL_AGAIN_S = 30.0
LONGEST_LOOK_GAP_S = 30.0
UNREADABLE_FOR_S, CANCELED_UNREAD_S = 3600.0, 300.0
MOST_BEST_EFFORT_KILLS, MOST_LOST_PILOTS = 100, 5  # then each counts as a failure
MOST_LOGS = 20
_KILLED, _TERMINATED = 128 + 9, 128 + 15
_NO_ROOM = "its disk or its owner's quota is full"

PilotJob = Callable[[str, str], tuple[str, dict[str, str]]]  # from a cluster and a pilot's tag: sh text and its files


def update(work: WorkQueue) -> None:
    for cluster, view in work.views.items():
        if view.snapshot and cluster in work.launchers and view.read_at != work.tracked_at.get(cluster):
            work.tracked_at[cluster] = view.read_at
            prefix = f"gn-{work.record.site}-"
            ours = {(j.user, tag): j for j in view.snapshot.jobs if (tag := tag_in(j.name)).startswith(prefix)}
            for run in work.runs.values():
                if run.record.cluster == cluster and not run.record.in_pilot:
                    _take_job(work, run, ours.pop((run.owner, run.id.tag), None), view)
            _note_strays(work, cluster, ours, view)
    for run in list(work.runs.values()):
        if run.record.stage != "running" and not run.cancel_reason and not _is_wanted(run):
            work.set_cancel_reason(run, "withdraw")
        leases.update(work, run)
        if _is_over(work, run):
            conclude(work, run)


def _note_strays(work: WorkQueue, cluster: str, unknown: Mapping[tuple[str, str], Job], view: ClusterView) -> None:
    """Jobs that showed only after their runs were fenced. They would do nothing, but they might wake a node."""
    known = work.strays.get(cluster, {})
    work.strays[cluster] = {
        (job.user, job.id): known.get((job.user, job.id), view.read_at)
        for job in unknown.values()
        if (graph_id := tag_in(job.name).split("-")[2]).isascii() and graph_id.isdecimal() and len(graph_id) < 19
        if (record := work.records.get(int(graph_id))) and record.owner == job.user and not job.started_tasks
    }


def actions(work: WorkQueue, pilot_job: PilotJob) -> Iterator[DispatchAction]:
    by_owner = defaultdict[tuple[str, str], list[Run]](list)
    for run in work.runs.values():
        if run.record.cluster in work.launchers and not run.is_being_submitted:
            by_owner[run.record.cluster, run.owner].append(run)
    for cluster, strays in work.strays.items():
        for user, _ in strays:
            by_owner.setdefault((cluster, user), [])
    for owner, runs in by_owner.items():
        if (lane := Lane("submit", *owner)) not in work.busy_lanes:
            yield from _submit(work, lane, runs, pilot_job)
        if (lane := Lane("look", *owner)) not in work.busy_lanes:
            yield from _look(work, lane, runs)
        if (lane := Lane("cancel", *owner)) not in work.busy_lanes:
            yield from _cancel(work, lane, runs)
        if (lane := Lane("revoke", *owner)) not in work.busy_lanes:
            yield from leases.revocations(work, lane, runs)


def _submit(work: WorkQueue, lane: Lane, runs: Sequence[Run], pilot_job: PilotJob) -> Iterator[DispatchAction]:
    view = work.views.get(lane.cluster)
    if view is None or view.engine_error or (snapshot := view.snapshot) is None:
        return
    lag_s = work.clusters[lane.cluster].dispatch.spool_lag_s

    def launch(run: RunId, pool: PoolSettings, shape: Shape, text: CommandText | None, title: str) -> Launch:
        if text:
            return Launch(run, pool, shape, lease.heading(lag_s) + scripts.command_script(run, text), title=title)
        body, files = pilot_job(lane.cluster, run.tag)
        return Launch(run, pool, shape, lease.heading(lag_s, is_pilot=True) + scripts.wrapped(run, body), files, title)

    launches: dict[Run, Callable[[], Launch]] = {}
    for run in (run for run in runs if run.record.stage == "new" and not run.cancel_reason):
        pool = work.pools.get(run.record.pool)
        if pool is None or isinstance(shape := pool.shape_for(run.task.spec.needs), str):
            work.set_cancel_reason(run, "withdraw")
        elif len(launches) < SUBMITS_AT_ONCE:
            text = run.command_text(run.record.command) if run.record.command else None
            shape, title = walltime.fitted(work, run, pool, shape), job_title(run.graph.spec.name, run.task.spec.name)
            run.is_being_submitted = True
            launches[run] = partial(launch, run.id, pool.settings, shape, text, title)
    if launches:
        launcher, take = work.launchers[lane.cluster], partial(_take_submissions, work, lane.cluster, list(launches))
        yield DispatchAction(
            lane,
            lambda: launcher.submit(lane.name, snapshot, [make() for make in launches.values()]),
            take,
            lambda error: take([Submitted(error=error)] * len(launches)),
        )


def _look(work: WorkQueue, lane: Lane, runs: Sequence[Run]) -> Iterator[DispatchAction]:
    open_runs = [run for run in runs if not run.trace.ending and _is_past_submitting(run)]
    if any(_is_look_due(work, run) for run in open_runs):
        plain = [run.id for run in open_runs if not _needs_fence(run)]
        fenced = [run.id for run in open_runs if _needs_fence(run)]
        call = partial(work.launchers[lane.cluster].look, lane.name, plain, fenced)
        take = partial(_take_traces, work, plain + fenced, work.now)
        yield DispatchAction(lane, call, take, lambda error: take({}, error))


def _cancel(work: WorkQueue, lane: Lane, runs: Sequence[Run]) -> Iterator[DispatchAction]:
    def read_again(_: object) -> None:
        work.wants_reading.add(lane.cluster)  # a job that is still there is canceled again

    now, user, strays = work.now, lane.name, work.strays.get(lane.cluster, {})
    job_ids = [job_id for (owner, job_id), since in strays.items() if owner == user and now - since > CANCEL_AGAIN_S]
    strays.update({(user, job_id): now for job_id in job_ids})
    for run in runs:
        is_unwanted = run.cancel_reason in (*ABORT_REASONS, "fail") or run.trace.ending == "fenced"
        is_unwanted |= run.revoked_at is not None
        if is_unwanted and run.record.job_id and not run.missed and now - run.canceled_at > CANCEL_AGAIN_S:
            run.canceled_at = now
            job_ids.append(run.record.job_id)
    if job_ids:
        yield DispatchAction(lane, partial(work.launchers[lane.cluster].cancel, user, job_ids), read_again, read_again)


def _take_submissions(work: WorkQueue, cluster: str, runs: Sequence[Run], answers: Sequence[Submitted]) -> None:
    timeout_s = work.clusters[cluster].engine_timeout_s
    for run, answer in zip(runs, answers, strict=True):
        record = run.record
        run.is_being_submitted, run.missed, run.changed_at = False, None, work.now
        record.job_id = record.job_id or answer.job_id
        # With no answer at all, a helper of the daemon before us may still be waiting for the engine.
        run.settled_at = work.now + (0 if record.job_id or answer.error else timeout_s)
        if answer.is_unsent and not (run.may_be_submitted or record.job_id):
            # With no fence, which we may be just as unable to make.
            work.set_cancel_reason(run, run.cancel_reason or "withdraw")
        elif record.stage == "new":
            record.stage = "queued" if record.job_id else "sent"
        if record.job_id:
            work.active[run.graph].moved_at = work.now
            if record.command:  # a pilot proves itself by its first pull
                work.backoffs.pop(run.backoff_key, None)
        elif answer.error:
            record.error = f"it could not be submitted, and is tried again: {answer.error}"
            work.back_off(run.backoff_key, record.error)
            if walltime.is_refusal_of_it(answer.error):
                walltime.take_refusal(work, run, answer.error)
        work.save_run(run)
    work.wants_reading.add(cluster)


def _take_traces(
    work: WorkQueue, asked: Sequence[RunId], asked_at: float, traces: Mapping[RunId, Trace], error: str = ""
) -> None:
    for run_id in asked:
        if (run := work.runs.get(run_id.tag)) is None:
            continue
        earlier_at = run.spool_read_at
        run.spool_read_at, run.spool_error = asked_at, error or ("" if run_id in traces else _NO_ROOM)
        earlier, run.trace = run.trace, traces.get(run_id, run.trace)
        leases.note_look(work, run, earlier, earlier_at)
        if run.trace.frames_done > earlier.frames_done:
            run.last_frame_done_s = work.elapsed_s(run)
        if run.trace.has_started:
            note_start(work, run)
            run.settled_at = min(run.settled_at, work.now)  # so no helper is still to submit it
            if run.cancel_reason in ("withdraw", "fail") and run.canceled_at < 0:
                work.set_cancel_reason(run, "")
        if run.trace.ending:
            run.ended_at = work.now
            work.wants_reading.add(run.record.cluster)


def _take_job(work: WorkQueue, run: Run, job: Job | None, view: ClusterView) -> None:
    record = run.record
    if job is None:
        if view.read_at > run.settled_at and not run.is_being_submitted and _is_past_submitting(run):
            run.missed = run.missed[0] if run.missed else view.read_at, view.read_at
        return
    run.job, run.missed, record.job_id = job, None, job.id
    if not (run.node and run.trace.has_started):  # a job that the engine has requeued does nothing on its next node
        run.node = next(iter(run.nodes), "")
    if job.started_tasks and run.trace.ending != "fenced":
        note_start(work, run)
    elif record.stage != "queued" and job.waiting_tasks and not run.trace.has_started:  # also after a failed boot
        record.stage, run.changed_at = "queued", work.now
        work.save_run(run)
        if record.command:
            work.set_state(run.graph, record.command, QUEUED)
    is_too_long = job.exceeds_time_limit and not (run.cancel_reason or run.trace.has_started)
    if is_too_long and walltime.take_refusal(work, run, f"it held job {job.id} back for its time limit"):
        work.set_cancel_reason(run, "withdraw")
    run.in_error_since = (run.in_error_since or view.read_at) if job.count(JobState.ERROR) else None
    if (
        run.in_error_since
        and view.read_at - run.in_error_since > ERRS_FOR_S
        and not (run.cancel_reason or run.trace.has_started)
    ):
        work.set_cancel_reason(run, "fail")


def _is_wanted(run: Run) -> bool:
    if run.record.command:
        return not run.graph.is_held(run.task)
    offered = (task.spec.needs for task in run.graph.open_tasks if run.graph.offers(task))
    return not run.record.is_dismissed and run.task.spec.needs in offered


def _is_past_submitting(run: Run) -> bool:
    return run.record.stage != "new" or bool(run.cancel_reason)


def _is_gone(run: Run) -> bool:
    return bool(run.missed and (run.record.in_pilot or run.missed[1] - run.missed[0] >= MISSING_FOR_S))


def _needs_fence(run: Run) -> bool:
    return not run.trace.has_started and (bool(run.cancel_reason) or _is_gone(run))


def _is_look_due(work: WorkQueue, run: Run) -> bool:
    if (_needs_fence(run) or run.missed) and not run.spool_error:
        return work.now - run.spool_read_at >= 1.0
    since = max(run.spool_read_at, run.changed_at)
    return work.now - since >= min(max((work.now - run.changed_at) / 10, 2.0), LONGEST_LOOK_GAP_S)


def _is_over(work: WorkQueue, run: Run) -> bool:
    record, trace = run.record, run.trace
    if run.is_being_submitted:
        return False
    is_unsent = record.stage == "new" and not run.may_be_submitted
    if run.cancel_reason and (is_unsent or record.cluster not in work.launchers):
        return True
    if trace.ending == "fenced":
        # Grid Engine lists a deleted job for as long as its node is away.
        is_stranded = run.canceled_at > -math.inf and leases.has_lost_node(work, run)
        return _is_gone(run) or bool(record.in_pilot) or is_stranded
    if trace.ending:
        # While its job holds its slots, the next one would seem to need another node.
        return bool(run.missed) or (run.ended_at is not None and work.now - run.ended_at > LEAVES_WITHIN_S)
    if run.revoked_at is not None:
        return leases.has_run_out(run)
    if not (run.missed and _is_gone(run) and run.spool_read_at > run.missed[0]):
        return False
    if leases.may_outlive_job(run) and not run.spool_error:
        return False
    if run.cancel_reason in ABORT_REASONS:  # it may yet have succeeded
        return not run.spool_error or run.spool_read_at - run.missed[0] >= CANCELED_UNREAD_S
    lag_s = work.clusters[record.cluster].dispatch.spool_lag_s
    waited_s = run.spool_read_at - run.missed[0]
    return waited_s >= UNREADABLE_FOR_S if run.spool_error else trace.has_started and waited_s >= lag_s


def note_start(work: WorkQueue, run: Run) -> None:
    record = run.record
    if record.stage != "running":
        record.stage, record.started_epoch_s = "running", work.epoch_s
        run.changed_at = work.active[run.graph].moved_at = work.now
        work.save_run(run)
        if record.command:
            command = run.graph.commands[record.command]
            if (record.number, record.cluster) not in command.logs:
                command.logs = (*command.logs, (record.number, record.cluster))[-MOST_LOGS:]
            work.set_state(run.graph, record.command, RUNNING)


def conclude(work: WorkQueue, run: Run) -> None:
    work.active[run.graph].moved_at = work.now
    work.drop_run(run)
    if (number := run.record.command) is None:
        _conclude_pilot(work, run)
        return
    command, trace = run.graph.commands[number], run.trace
    if trace.has_started:
        command.host, command.exit_status, command.seconds = trace.host, trace.exit_status, trace.seconds
    else:
        command.logs = tuple(log for log in command.logs if log[0] != run.record.number)
    state, note = _verdict(run)
    after_s = 0.0
    if command.ran_as and run.cancel_reason == "redo":
        state, note = PENDING, ""
    if state is CommandState.DONE:
        note_seconds(run.task, trace.seconds)
    elif state is PENDING and note:
        command.kills += 1
        most = MOST_BEST_EFFORT_KILLS if run.task.spec.best_effort else MOST_LOST_PILOTS
        state, note = (state, note) if command.kills <= most else (CommandState.ERROR, f"{note} {command.kills} times")
    if state in FAILED_STATES and command.ran_as:
        state, note, command.failures = PENDING, f"it failed as it was before the sweep was changed: {note}", 0
    if state in FAILED_STATES:
        command.failures += 1
        if command.failures < run.task.spec.max_attempts:
            state, after_s = PENDING, work.settings.dispatch.retry_after_s
            note = f"attempt {command.failures} of {run.task.spec.max_attempts} failed: {note}"
    work.set_state(run.graph, number, state, note, after_s)


def _verdict(run: Run) -> tuple[CommandState, str]:
    """Pending with a note is a kill that uses up no attempt."""
    record, trace, task = run.record, run.trace, run.task.spec
    if trace.ending == "exit" and trace.exit_status == 0:
        return CommandState.DONE, ""
    if run.cancel_reason == "skip" or (trace.exit_status == SKIP_STATUS and run.graph.spec.kind == "sweep"):
        return CommandState.SKIPPED, "" if run.cancel_reason else f"it exited with {SKIP_STATUS}"
    if run.cancel_reason == "cancel":
        return CommandState.CANCELED, ""
    if run.cancel_reason == "redo":
        return PENDING, ""
    if run.revoked_at is not None:
        return PENDING, "its node was lost"
    if run.spool_error and not trace.ending:
        return CommandState.ERROR, f"its job has gone, and the spool cannot be read: {run.spool_error}"
    if not trace.has_started:
        return _unstarted_verdict(run)
    if trace.ending == "timeout" and record.command:
        timeout_s = run.graph.command(record.command).timeout_s
        return CommandState.TIMEOUT, f"it outlasted its timeout of {format_duration(timeout_s)}"
    # An engine may signal the command before the script round it, which then sees only an exit.
    signalled = (_KILLED, _TERMINATED) if task.best_effort else (_TERMINATED,) if record.in_pilot else ()
    if trace.ending == "exit" and trace.exit_status not in signalled:
        return CommandState.ERROR, exits.note(trace, has_own_environment=bool(run.graph.spec.carried_environment))
    if task.best_effort or record.in_pilot:
        return PENDING, "the engine has killed it" if task.best_effort else "its pilot was lost"
    return CommandState.ERROR, "its job was ended from outside: by a person, its walltime, or the loss of its node"


def _unstarted_verdict(run: Run) -> tuple[CommandState, str]:
    record = run.record
    if run.cancel_reason == "fail":
        return CommandState.ERROR, f"the engine could not start job {record.job_id}, and left it in an error state"
    if run.cancel_reason or record.in_pilot or not record.job_id:
        return PENDING, ""
    if record.stage == "running":
        unseen = f"job {record.job_id} started and left no trace; does its node share the spool?"
        return (PENDING, "the engine has killed it") if run.task.spec.best_effort else (CommandState.ERROR, unseen)
    gone = f"job {record.job_id} has gone without a trace: someone deleted it, or its node does not share the spool"
    return CommandState.CANCELED, gone


def _conclude_pilot(work: WorkQueue, pilot: Run) -> None:
    trace, record = pilot.trace, pilot.record
    if orphan := pilot.working_on:
        orphan.missed = pilot.missed or (work.now, work.now)
        orphan.node, orphan.was_ended_on_node = pilot.node, pilot.was_ended_on_node or bool(trace.ending)
    has_failed = trace.ending == "fenced" or (trace.ending == "exit" and trace.exit_status)
    if has_failed and record.job_id and pilot.cancel_reason in ("", "fail"):
        how = f"exited with {trace.exit_status}" if trace.has_started else "never started"
        hint = "its node needs python3, the spool, and a way to dispatch.pilot_listen"
        work.back_off(pilot.backoff_key, f"a pilot {how}; {hint}")
