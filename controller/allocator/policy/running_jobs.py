"""Follows the running jobs for packing: how long each node will be busy, and how large the latest jobs were."""

import itertools
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from controller.model.jobs import Job, JobNews

RECENT_JOBS = 50
COVERED_SHARE_OF_POLLS = 0.75
RUSH_S, RUSH_POLLS = 600.0, 40  # jobs come steadily if they began in so many polls of this time
SHORTEST_GUESS_S = 3600.0
OTHER_JOBS_WEIGHT = 1 / 16  # limits overstate, so of two nodes the one with more work is likelier to stay busy


class _Run(NamedTuple):
    began_at: float  # or when we first saw it; of an array, its latest task
    limit_s: float | None
    tasks: int
    nodes: frozenset[str]


class RunningJobs:
    def __init__(self) -> None:
        self.recent_slots: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=RECENT_JOBS))  # by queue
        self.last_began_at: dict[str, float] = {}  # by queue
        self._recent_polls: dict[str, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=RECENT_JOBS))
        self._runs: dict[str, _Run] = {}
        self._on_node: dict[str, dict[str, _Run]] = defaultdict(dict)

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
            self._recent_polls[queue].append((now, slots))

    def slots_per_poll(self, queue: str, now: float) -> int:
        """While jobs come steadily: as many as began between two readings, in most of the times that any did."""
        slots = sorted(own for at, own in self._recent_polls[queue] if now < at + RUSH_S)
        return slots[int(COVERED_SHARE_OF_POLLS * (len(slots) - 1))] if len(slots) >= RUSH_POLLS else 0

    def _note(self, job: Job, nodes: frozenset[str], now: float) -> None:
        earlier = self._forget(job.id)
        if earlier and job.started_tasks <= earlier.tasks and nodes <= earlier.nodes:
            began_at = earlier.began_at
        else:
            began_at = self.last_began_at[job.pool] = now
            self.recent_slots[job.pool].append(job.slots)
        run = self._runs[job.id] = _Run(began_at, job.limit_s, job.started_tasks, nodes)
        for node in nodes:
            self._on_node[node][job.id] = run

    def _forget(self, job_id: str) -> _Run | None:
        run = self._runs.pop(job_id, None)
        for node in run.nodes if run else ():
            del self._on_node[node][job_id]
        return run

    def busy_for_s(self, node: str, now: float) -> float:
        """A job is taken to run to its limit. One that has none is taken to run for as long again as it has run."""
        left_s = [
            max(run.began_at + run.limit_s - now, 0.0) if run.limit_s else max(now - run.began_at, SHORTEST_GUESS_S)
            for run in self._on_node[node].values()
        ]
        return max(left_s, default=0.0) + OTHER_JOBS_WEIGHT * sum(left_s)
