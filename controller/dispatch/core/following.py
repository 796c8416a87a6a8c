"""Follows each run from its record to its end, by the engine's listing and the spool.

A run is asked of the engine at most once, and its script claims it in the spool before it does anything. One that has
not started is given up only after a fence, which takes that claim first, so a job that shows up late does nothing.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from controller.dispatch.core import durations, endings, piloting
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.command_text import text_of
from controller.dispatch.core.errands import Cancel, Errand, Look, Start, Submit
from controller.dispatch.core.graph import QUEUED
from controller.dispatch.core.pools import ClusterView, want_of
from controller.dispatch.core.records import ENDING_DOOMS
from controller.model.jobs import Job, JobState
from controller.model.launching import RunId, Submitted, Trace

SUBMITS_AT_ONCE = 20
MISSING_FOR_S = 2.0  # so in two readings
LEAVES_WITHIN_S = 30.0  # once its script has ended
ERRS_FOR_S = CANCEL_AGAIN_S = 30.0
LONGEST_LOOK_GAP_S = 30.0
UNREADABLE_FOR_S, CANCELED_UNREAD_S = 3600.0, 300.0
WALLTIME_MARGIN_S = 120.0
_NO_ROOM = "its disk or its owner's quota is full"


class Follower:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._read_at: dict[str, float] = {}
        self._strays: dict[str, dict[tuple[str, str], float]] = {}  # by cluster: user and job, and since when

    def take_readings(self) -> None:
        board = self._board
        for name, view in board.views.items():
            if view.snapshot and name in board.queues and view.read_at != self._read_at.get(name):
                self._read_at[name] = view.read_at
                prefix = f"gn-{board.record.site}-"
                ours = {(job.user, job.name): job for job in view.snapshot.jobs if job.name.startswith(prefix)}
                for run in board.runs.values():
                    if run.record.cluster == name and not run.record.in_pilot:
                        _see(board, run, ours.pop((run.owner, run.id.tag), None), view)
                self._note_strays(name, ours, view)

    def _note_strays(self, cluster: str, unknown: Mapping[tuple[str, str], Job], view: ClusterView) -> None:
        """Jobs that showed only after their runs were fenced. They would do nothing, but they might wake a node."""
        board, known = self._board, self._strays.get(cluster, {})
        self._strays[cluster] = {
            (job.user, job.id): known.get((job.user, job.id), view.read_at)
            for job in unknown.values()
            if (graph_id := job.name.split("-")[2]).isascii() and graph_id.isdecimal() and len(graph_id) < 19
            if (record := board.records.get(int(graph_id))) and record.owner == job.user and not job.started_tasks
        }

    def conclude(self) -> None:
        board = self._board
        for run in list(board.runs.values()):
            _withdraw_if_unwanted(board, run)
            if _is_over(board, run):
                endings.conclude(board, run)

    def errands(self) -> Iterator[Errand]:
        board, lanes = self._board, defaultdict[tuple[str, str], list[Run]](list)
        for run in board.runs.values():
            if run.record.cluster in board.queues and not run.is_being_submitted:
                lanes[run.record.cluster, run.owner].append(run)
        for cluster, strays in self._strays.items():
            for user, _ in strays:
                lanes.setdefault((cluster, user), [])
        for (cluster, user), runs in lanes.items():
            for kind, make in (Submit, self._submit), (Look, self._look), (Cancel, self._cancel):
                if (kind, cluster, user) not in board.lanes and (errand := make(cluster, user, runs)):
                    yield errand

    def _submit(self, cluster: str, user: str, runs: Sequence[Run]) -> Errand | None:
        board, starts = self._board, list[Start]()
        view = board.views.get(cluster)
        if view is None or view.engine_error or view.snapshot is None:
            return None
        for run in (run for run in runs if run.record.stage == "new" and not run.record.doom):
            pool = board.pools.get(run.record.pool)
            if pool is None or isinstance(shape := pool.shape_for(want_of(run.task.spec)), str):
                run.record.doom = "withdraw"
            elif len(starts) < SUBMITS_AT_ONCE:
                text = text_of(run, run.record.command) if run.record.command else None
                if text and text.timeout_s and not shape.walltime_s:
                    shape = dataclasses.replace(shape, walltime_s=text.timeout_s + WALLTIME_MARGIN_S)
                run.is_being_submitted = True
                starts.append(Start(run, pool.settings, shape, text))
        return Submit(cluster, user, view.snapshot, starts) if starts else None

    def _look(self, cluster: str, user: str, runs: Sequence[Run]) -> Errand | None:
        board = self._board
        open_runs = [run for run in runs if not run.trace.ending and (run.record.stage != "new" or run.record.doom)]
        if not any(_is_look_due(board, run) for run in open_runs):
            return None
        fenced = [run.id for run in open_runs if _needs_fence(run)]
        return Look(cluster, user, [run.id for run in open_runs if not _needs_fence(run)], fenced, board.now)

    def _cancel(self, cluster: str, user: str, runs: Sequence[Run]) -> Errand | None:
        now, strays = self._board.now, self._strays.get(cluster, {})
        job_ids = [
            job_id for (owner, job_id), since in strays.items() if owner == user and now - since > CANCEL_AGAIN_S
        ]
        strays.update({(user, job_id): now for job_id in job_ids})
        for run in runs:
            is_unwanted = run.record.doom in (*ENDING_DOOMS, "fail") or run.trace.ending == "fenced"
            if is_unwanted and run.record.job_id and not run.missed and now - run.canceled_at > CANCEL_AGAIN_S:
                run.canceled_at = now
                job_ids.append(run.record.job_id)
        return Cancel(cluster, user, job_ids) if job_ids else None


def take_submissions(board: Board, errand: Submit, answers: Sequence[Submitted]) -> None:
    timeout_s = board.clusters[errand.cluster].engine_timeout_s
    for start, answer in zip(errand.starts, answers, strict=True):
        run, record = start.run, start.run.record
        key = run.graph, record.pool, want_of(run.task.spec)
        run.is_being_submitted, run.missed, run.changed_at = False, None, board.now
        record.job_id = record.job_id or answer.job_id
        # With no answer at all, a helper of the daemon before us may still be waiting for the engine.
        run.settled_at = board.now + (0 if record.job_id or answer.error else timeout_s)
        if answer.is_unsent and not (run.may_be_submitted or record.job_id):
            record.doom = record.doom or "withdraw"  # with no fence, which we may be just as unable to make
        elif record.stage == "new":
            record.stage = "queued" if record.job_id else "sent"
        if record.job_id:
            board.active[run.graph].moved_at = board.now
            if record.command:  # a pilot proves itself by its first pull
                board.setbacks.pop(key, None)
        elif answer.error:
            record.error = f"it could not be submitted, and is tried again: {answer.error}"
            board.set_back(key, record.error)
        board.save_run(run)
    board.wants_reading.add(errand.cluster)


def take_traces(board: Board, errand: Look, traces: Mapping[RunId, Trace], error: str) -> None:
    for run_id in (*errand.runs, *errand.fenced):
        if (run := board.runs.get(run_id.tag)) is None:
            continue
        run.looked_at, run.look_error = errand.asked_at, error or ("" if run_id in traces else _NO_ROOM)
        earlier, run.trace = run.trace, traces.get(run_id, run.trace)
        if run.trace.frames_done > earlier.frames_done:
            run.framed_s = durations.elapsed_s(board, run)
        if run.trace.has_started:
            endings.note_start(board, run)
            run.settled_at = min(run.settled_at, board.now)  # so no helper is still to submit it
            if run.record.doom in ("withdraw", "fail") and run.canceled_at < 0:
                run.record.doom = ""
                board.save_run(run)
        if run.trace.ending:
            run.ended_at = board.now
            board.wants_reading.add(errand.cluster)


def _see(board: Board, run: Run, job: Job | None, view: ClusterView) -> None:
    record = run.record
    if job is None:
        if view.read_at > run.settled_at and not run.is_being_submitted and (record.stage != "new" or record.doom):
            run.missed = run.missed[0] if run.missed else view.read_at, view.read_at
        return
    run.job, run.missed, record.job_id = job, None, job.id
    if job.started_tasks and run.trace.ending != "fenced":
        endings.note_start(board, run)
    elif record.stage != "queued" and job.waiting_tasks and not run.trace.has_started:  # also after a failed boot
        record.stage, run.changed_at = "queued", board.now
        board.save_run(run)
        if record.command:
            board.set_state(run.graph, record.command, QUEUED)
    run.erring_since = (run.erring_since or view.read_at) if job.count(JobState.ERROR) else None
    if run.erring_since and view.read_at - run.erring_since > ERRS_FOR_S and not (record.doom or run.trace.has_started):
        record.doom = "fail"
        board.save_run(run)


def _withdraw_if_unwanted(board: Board, run: Run) -> None:
    record = run.record
    if record.stage != "running" and not record.doom:
        is_wanted = not run.graph.is_held(run.task) if record.command else piloting.has_work(run, for_now=True)
        if not is_wanted:
            record.doom = "withdraw"
            board.save_run(run)


def _is_gone(run: Run) -> bool:
    return bool(run.missed and (run.record.in_pilot or run.missed[1] - run.missed[0] >= MISSING_FOR_S))


def _needs_fence(run: Run) -> bool:
    return not run.trace.has_started and (bool(run.record.doom) or _is_gone(run))


def _is_look_due(board: Board, run: Run) -> bool:
    if (_needs_fence(run) or run.missed) and not run.look_error:
        return board.now - run.looked_at >= 1.0
    since = max(run.looked_at, run.changed_at)
    return board.now - since >= min(max((board.now - run.changed_at) / 10, 2.0), LONGEST_LOOK_GAP_S)


def _is_over(board: Board, run: Run) -> bool:
    record, trace = run.record, run.trace
    if run.is_being_submitted:
        return False
    if record.doom and ((record.stage == "new" and not run.may_be_submitted) or record.cluster not in board.queues):
        return True
    if trace.ending == "fenced":
        return _is_gone(run) or bool(record.in_pilot)
    if trace.ending:
        # While its job holds its slots, the next one would seem to need another node.
        return bool(run.missed) or (run.ended_at is not None and board.now - run.ended_at > LEAVES_WITHIN_S)
    if not (run.missed and _is_gone(run) and run.looked_at > run.missed[0]):
        return False
    if record.doom in ENDING_DOOMS:  # it may yet have succeeded
        return not run.look_error or run.looked_at - run.missed[0] >= CANCELED_UNREAD_S
    lag_s = board.clusters[record.cluster].dispatch.spool_lag_s
    waited_s = run.looked_at - run.missed[0]
    return waited_s >= UNREADABLE_FOR_S if run.look_error else trace.has_started and waited_s >= lag_s
