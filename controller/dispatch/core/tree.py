"""Holds one cluster's jobs, rolls their status up, and yields the work that may run."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from controller import names
from controller.clock import format_time
from controller.model.jobs import Job, JobNews, JobState, Work
from controller.model.snapshot import Snapshot


def rolled_up(tasks: Mapping[JobState, int]) -> JobState:
    """The status of a job or a pool that has so many tasks in each state."""
    return next((state for state in JobState if tasks.get(state)), JobState.UNKNOWN)


class DispatchTree:
    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._is_new = True
        self._list(jobs)

    def _list(self, jobs: Iterable[Job]) -> None:
        self.jobs = {job.id: job for job in jobs}
        # Nearly all only wait, and a copy less the others is much quicker than a new dict.
        others = [job for job in self.jobs.values() if job.started_tasks or not job.waiting_tasks or job.awaits_booking]
        self.waiting, self._plannable = self.jobs.copy(), self.jobs.copy()
        for job in others:
            if not job.waiting_tasks:
                del self.waiting[job.id]
            if not job.waiting_tasks or job.awaits_booking:
                del self._plannable[job.id]
        self._started = [job for job in others if job.started_tasks]
        self._tasks_by_pool: dict[str, Counter[JobState]] | None = None

    def tasks_by_pool(self) -> Mapping[str, Counter[JobState]]:
        """Counted only when someone looks."""
        if self._tasks_by_pool is None:
            counts = defaultdict[str, Counter[JobState]](Counter)
            for job in self.jobs.values():
                own = counts[job.pool]
                for tasks in job.tasks:
                    own[tasks.state] += tasks.count
            self._tasks_by_pool = counts
        return self._tasks_by_pool

    def update(self, snapshot: Snapshot) -> JobNews:
        is_first, self._is_new = self._is_new, False
        if snapshot.changes is not None:
            return self._change(snapshot.changes.jobs, is_first=is_first)
        earlier, started_earlier = self.jobs, self._started
        self._list(snapshot.jobs)
        unknown = itertools.filterfalse(earlier.__contains__, self.jobs)
        new = {job_id: self.jobs[job_id] for job_id in unknown} if earlier else self.jobs.copy()
        gone = list(itertools.filterfalse(self.jobs.__contains__, earlier))
        stopped = [now.id for job in started_earlier if (now := self.jobs.get(job.id)) and not now.started_tasks]
        return JobNews(new, gone, self._started, is_first, stopped)

    def _change(self, changed: Mapping[str, Job | None], *, is_first: bool) -> JobNews:
        new, gone, started = {}, [], []
        for job_id, job in changed.items():
            if job is None:
                gone += [job_id] if self.jobs.pop(job_id, None) else []
            else:
                if job_id not in self.jobs:
                    new[job_id] = job
                self.jobs[job_id] = job
                started += [job] if job.started_tasks else []
            if job and job.waiting_tasks:
                self.waiting[job_id] = job
            else:
                self.waiting.pop(job_id, None)
            if job and job_id in self.waiting and not job.awaits_booking:
                self._plannable[job_id] = job
            else:
                self._plannable.pop(job_id, None)
        self._tasks_by_pool = None
        return JobNews(new, gone, started, is_first)

    def status_of(self, job: Job) -> JobState:
        return rolled_up({tasks.state: tasks.count for tasks in job.tasks if tasks.count})

    def runnable(self, now_epoch_s: float, horizon_s: float) -> Iterator[Work]:
        """What may run now, in the engine's order; then what will be due within the horizon, soonest first."""
        later = []
        for job in self._plannable.values():
            if count := job.waiting_tasks if job.task_limit is None else _startable_tasks(job):
                due_in_s = (job.booking.start_epoch_s if job.booking else job.not_before_epoch_s or 0.0) - now_epoch_s
                if due_in_s <= 0:
                    yield Work(job, count)
                elif due_in_s <= horizon_s:
                    later.append(Work(job, count, due_in_s))
        yield from sorted(later, key=lambda work: work.due_in_s)

    def obstacle(self, job: Job) -> str:
        """Why `runnable` leaves the job out."""
        if _startable_tasks(job) and job.booking:
            start, nodes = format_time(job.booking.start_epoch_s), names.fold(job.booking.starts_epoch_s)
            return f"the engine plans to start it at {start} on {nodes}; nodes are woken ahead of that"
        if _startable_tasks(job):
            return f"it may not start before {format_time(job.not_before_epoch_s or 0)}; nodes are woken ahead of that"
        if job.waiting_tasks:
            return f"it already runs the {job.task_limit} tasks that it may run at once"
        if job.count(JobState.HELD):
            unfinished = [other for other in job.depends_on if other in self.jobs]
            return f"it waits for job {', '.join(unfinished)}" if unfinished else "it is held"
        if job.count(JobState.ERROR):
            return "it is in an error state"
        return "" if job.started_tasks else "its state is not one that gridnap acts on"


def _startable_tasks(job: Job) -> int:
    waiting = job.waiting_tasks
    if job.task_limit is None:
        return waiting
    return max(0, min(waiting, job.task_limit - job.started_tasks))
