"""Follows an engine's running jobs for packing: how long each node will be busy, and how large the latest were."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from controller.allocator.policy.busy_times import BusyTimes
from controller.allocator.policy.job_sizes import JobSizes
from controller.model.jobs import Job, JobNews


class _Run(NamedTuple):
    began_at: float  # or when we first saw it; of an array, its latest task
    tasks: int
    nodes: frozenset[str]


class RunningJobs:
    def __init__(self) -> None:
        self.sizes: dict[str, JobSizes] = defaultdict(JobSizes)  # by queue
        self.busy_times = BusyTimes[str]()
        self._runs: dict[str, _Run] = {}

    def see(self, news: JobNews, now: float) -> None:
        for job_id in itertools.chain(news.gone, news.stopped):
            self._forget(job_id)
        begun_slots = Counter[str]()
        for job in news.started:
            run = self._runs.get(job.id)
            nodes = frozenset(node for tasks in job.tasks for node in tasks.nodes)
            if run is None or run.nodes != nodes or run.tasks != job.started_tasks:
                self._note(job, nodes, now)
                begun_slots[job.pool] += job.slots * max(job.started_tasks - (run.tasks if run else 0), 0)
        for queue, slots in () if news.is_first else (+begun_slots).items():
            self.sizes[queue].note_poll(slots, now)

    def _note(self, job: Job, nodes: frozenset[str], now: float) -> None:
        earlier = self._forget(job.id)
        if earlier and job.started_tasks <= earlier.tasks and nodes <= earlier.nodes:
            began_at = earlier.began_at
        else:
            began_at = now
            self.sizes[job.pool].note_job(job.slots, now)
        self._runs[job.id] = _Run(began_at, job.started_tasks, nodes)
        self.busy_times.add(job.id, nodes, began_at, job.limit_s)

    def _forget(self, job_id: str) -> _Run | None:
        if run := self._runs.pop(job_id, None):
            self.busy_times.remove(job_id, run.nodes)
        return run
