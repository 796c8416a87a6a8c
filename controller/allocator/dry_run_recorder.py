"""Notes the jobs that run on our nodes during a dry run, so that a report can replay them."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from controller.allocator.cluster import Cluster
from controller.model.history import SeenNode, SeenTasks
from controller.model.jobs import Job, JobNews

LONGEST_TEXT = 255


class DryRunRecorder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._running: dict[str, list[SeenTasks]] = {}  # by job, the oldest batch first
        self._slots: dict[str, int] = {}
        self._batch_numbers = itertools.count()

    def see(self, news: JobNews) -> Iterator[SeenNode | SeenTasks]:
        cluster = self._cluster
        for name, node in cluster.nodes.items():
            if (
                node.observed.engine
                and node.observed.engine.slots
                and node.observed.engine.slots != self._slots.get(name)
            ):
                self._slots[name] = node.observed.engine.slots
                yield SeenNode(cluster.epoch_s, cluster.name, name, node.observed.engine.slots, node.history.boot_s)
        for job_id in itertools.chain(news.gone, news.stopped):
            yield from self._end(self._running.pop(job_id, []))
        for job in news.started:
            yield from self._follow(job)

    def _follow(self, job: Job) -> Iterator[SeenTasks]:
        """Engines count an array's tasks, so one that takes another's place between two readings continues it."""
        tasks, slots = self._on_our_nodes(job)
        batches, now = self._running.setdefault(job.id, []), self._cluster.epoch_s
        if batches and batches[0].slots != slots:
            yield from self._end(batches)
        more = tasks - sum(batch.tasks for batch in batches)
        if more > 0:
            origin = now, self._cluster.name, next(self._batch_numbers), _fitted(job.id), _fitted(job.user)
            batches.append(SeenTasks(*origin, more, slots, job.submitted_epoch_s, _finite(job.limit_s), now))
            yield batches[-1]
        elif more < 0:
            yield from self._end(batches, -more)

    def _on_our_nodes(self, job: Job) -> tuple[int, int]:
        """Tasks, and the slots of each. A job counts by the share of its nodes that the settings name."""
        nodes = [name for tasks in job.tasks for name in tasks.nodes]
        share = sum(name in self._cluster.nodes for name in nodes) / len(nodes)
        if job.started_tasks == 1 and share:
            return 1, max(math.ceil(job.slots * share), 1)
        return math.ceil(job.started_tasks * share), max(job.slots, 1)

    def _end(self, batches: list[SeenTasks], tasks: int | None = None) -> Iterator[SeenTasks]:
        """The oldest tasks, or all."""
        now, left = self._cluster.epoch_s, tasks or sum(batch.tasks for batch in batches)
        while left:
            oldest = batches.pop(0)
            ended = min(left, oldest.tasks)
            left -= ended
            if ended < oldest.tasks:
                batches.insert(0, dataclasses.replace(oldest, tasks=oldest.tasks - ended))
            yield dataclasses.replace(oldest, time_s=now, tasks=ended, end_s=now)


def _fitted(text: str) -> str:
    """A row that the database refused would hold up every row behind it."""
    return text[:LONGEST_TEXT].encode(errors="replace").decode()


def _finite(seconds: float | None) -> float | None:
    return seconds if seconds and math.isfinite(seconds) else None
