"""Priority that an admin has given for a time, and its reflection in the engines."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from controller.dispatch.core.records import PriorityRecord, RaisedRecord
from controller.dispatch.core.work_queue import DispatchAction, Lane, WorkQueue
from controller.model.jobs import Job
from controller.model.launching import is_favoured
from controller.state.store import Key

JOBS_AT_ONCE = 500


def give(work: WorkQueue, subject: str, until_epoch_s: float | None, given_by: str) -> None:
    """None ends it."""
    record = PriorityRecord(subject, until_epoch_s, given_by) if until_epoch_s else None
    work.changed[Key("priority", "", subject)] = record
    work.priorities.pop(subject, None)
    work.priorities |= {subject: record} if record else {}


def favoured(work: WorkQueue) -> frozenset[tuple[str, str]]:
    """Users, each with the tag of one job, or with nothing for all of theirs."""
    users = {(subject.removeprefix("user "), "") for subject in work.priorities if subject.startswith("user ")}
    graphs = (progress for graph, progress in work.active.items() if f"graph {graph.id}" in work.priorities)
    return frozenset(users | {(run.owner, tag) for progress in graphs for tag, run in progress.runs.items()})


class EnginePriorities:
    """A job's former priority is asked for and stored; only then is it raised, and at the end restored."""

    def __init__(self, work: WorkQueue) -> None:
        self._work = work
        self._done_for: dict[str, object] = {}  # by cluster: the reading and who was favoured
        self._unraisable: set[tuple[str, str]] = set()

    def actions(self) -> Iterator[DispatchAction]:
        work = self._work
        for record in [own for own in work.priorities.values() if own.until_epoch_s <= work.epoch_s]:
            give(work, record.subject, None, "")
        if not (work.priorities or work.raised):
            self._unraisable.clear()
            return
        wanted = favoured(work)
        for cluster, view in work.views.items():
            lane = Lane("priority", cluster)
            if lane in work.busy_lanes or view.engine_error or not view.snapshot or work.backoff_reason(lane):
                continue
            if self._done_for.get(cluster) != (view.read_at, wanted):
                jobs = {job.id: job for job in view.snapshot.jobs if is_favoured(job, wanted)}
                self._unraisable = {key for key in self._unraisable if key[0] != cluster or key[1] in jobs}
                if action := self._next(lane, jobs):
                    yield action
                else:
                    self._done_for[cluster] = view.read_at, wanted

    def _next(self, lane: Lane, jobs: Mapping[str, Job]) -> DispatchAction | None:
        work, cluster = self._work, lane.cluster
        launcher, back_off = work.launchers[cluster], partial(work.back_off, lane)
        raised = [record for record in work.raised.values() if record.cluster == cluster]
        over = [record for record in raised if record.job_id not in jobs]
        if due := over or [record for record in raised if not record.is_raised]:
            formers = {record.job_id: record.former for record in due[:JOBS_AT_ONCE]}
            call = partial(launcher.restore_priority if over else launcher.raise_priority, formers)
            return DispatchAction(lane, call, lambda _: self._take_change(lane, formers, is_raised=not over), back_off)
        known = self._unraisable | work.raised.keys()
        if new := [job for job in jobs.values() if job.waiting_tasks and (cluster, job.id) not in known][:JOBS_AT_ONCE]:
            ask = partial(launcher.priorities, new)
            return DispatchAction(lane, ask, partial(self._take_formers, cluster, new), back_off)
        return None

    def _take_formers(self, cluster: str, jobs: Sequence[Job], formers: Mapping[str, str]) -> None:
        for job in jobs:
            if job.id in formers:
                self._save(cluster, job.id, RaisedRecord(cluster, job.id, formers[job.id]))
            else:
                self._unraisable.add((cluster, job.id))

    def _take_change(self, lane: Lane, formers: Mapping[str, str], *, is_raised: bool) -> None:
        self._work.backoffs.pop(lane, None)
        for job_id, former in formers.items():
            self._save(lane.cluster, job_id, RaisedRecord(lane.cluster, job_id, former, True) if is_raised else None)

    def _save(self, cluster: str, job_id: str, record: RaisedRecord | None) -> None:
        work = self._work
        work.changed[Key("raised", cluster, job_id)] = record
        work.raised.pop((cluster, job_id), None)
        work.raised |= {(cluster, job_id): record} if record else {}
