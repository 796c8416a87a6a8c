"""Holds one cluster's jobs, rolls their status up, and yields the work that may run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from controller import names
from controller.clock import format_time
from controller.model.jobs import Job, JobState, Work


@dataclass(slots=True)
class Branch:
    """A pool, a user in a pool, or a job."""

    name: str
    tasks: Counter[JobState] = field(default_factory=Counter)
    children: dict[str, "Branch"] = field(default_factory=dict)

    @property
    def status(self) -> JobState:
        return next((state for state in JobState if self.tasks[state]), JobState.UNKNOWN)

    def child(self, name: str) -> "Branch":
        if name not in self.children:
            self.children[name] = Branch(name)
        return self.children[name]


class DispatchTree:
    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self.root = Branch("")
        self.jobs = {job.id: job for job in jobs}
        for job in self.jobs.values():
            pool = self.root.child(job.pool)
            user = pool.child(job.user)
            for branch in (self.root, pool, user, user.child(job.id)):
                for tasks in job.tasks:
                    branch.tasks[tasks.state] += tasks.count

    def status_of(self, job: Job) -> JobState:
        return self.root.children[job.pool].children[job.user].children[job.id].status

    def runnable(self, now_epoch_s: float, horizon_s: float) -> Iterator[Work]:
        """What may run now, in the engine's order; then what will be due within the horizon, soonest first."""
        later = []
        for job in self.jobs.values():
            if count := _startable_tasks(job):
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
        if job.count(JobState.WAITING):
            return f"it already runs the {job.task_limit} tasks that it may run at once"
        if job.count(JobState.HELD):
            unfinished = [other for other in job.depends_on if other in self.jobs]
            return f"it waits for job {', '.join(unfinished)}" if unfinished else "it is held"
        if job.count(JobState.ERROR):
            return "it is in an error state"
        return "" if job.started_tasks else "its state is not one that gridnap acts on"


def _startable_tasks(job: Job) -> int:
    waiting = job.count(JobState.WAITING)
    if job.task_limit is None:
        return waiting
    return max(0, min(waiting, job.task_limit - job.started_tasks))
