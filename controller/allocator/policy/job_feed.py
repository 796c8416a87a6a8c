"""Tells each class's spare pool of the jobs that come, take its nodes, and end."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from controller.allocator.cluster import Cluster
from controller.allocator.index import NodeClass
from controller.allocator.node.states import InService
from controller.allocator.placement.planning import Allotment
from controller.allocator.policy import advice
from controller.allocator.policy.adaptive.facts import JobFacts
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.policy.advice import MOST_BLOCKED, MOST_SUBMITS_PER_READING
from controller.model.jobs import Job, JobNews, Tasks

MOST_PLACINGS_PER_STEP = 2000  # the rest are told in the next steps, so that none takes long


@dataclass(slots=True)
class _Wave:
    """Tasks of one job that took nodes of one class together. An array job has many."""

    id: str
    pool: SparePool
    nodes: set[str]


@dataclass(slots=True)
class _Followed:
    waits_in: SparePool | None = None
    waves: list[_Wave] = field(default_factory=list)
    waves_begun: int = 0
    tasks: tuple[Tasks, ...] = ()
    started_tasks: int = 0
    is_promised: bool = False  # its waves are on nodes that still boot for it


class JobFeed:
    def __init__(self, cluster: Cluster, pools: Mapping[NodeClass, SparePool]) -> None:
        self.stirred: set[SparePool] = set()  # those that have had news
        self._cluster = cluster
        self._pools = pools
        self._followed: dict[str, _Followed] = {}
        self._promised: set[str] = set()
        self._unresumed: set[str] = set()
        self._waves_on = Counter[str]()
        self._last_classes = advice.LastClasses[NodeClass]()

    def resume(self, jobs: Collection[Job]) -> None:
        """Jobs that were there before we looked say nothing about when jobs come."""
        started = [job for job in jobs if job.started_tasks]
        self._unresumed = {job.id for job in started}
        self._follow_started(started)
        for job in itertools.islice((job for job in jobs if not job.started_tasks), MOST_SUBMITS_PER_READING):
            if own := self._likely_class(job):
                self._followed[job.id] = _Followed(self._pools[own])
                self._pools[own].job_resumed(self._cluster.epoch_s, self._facts(job, own), is_running=False)

    def see(self, news: JobNews) -> None:
        # What the policy learns depends on their order, which must not depend on how the engine was read.
        for job_id in sorted([*news.gone, *news.stopped]):
            self._unresumed.discard(job_id)
            if followed := self._followed.pop(job_id, None):
                self._end_wait(job_id, followed)
                self._vacate(followed, kept=())
        for job in itertools.islice(news.new.values(), MOST_SUBMITS_PER_READING):
            if own := self._class_of_new(job):
                pool = self._pools[own]
                self._followed[job.id] = _Followed(pool)
                pool.job_submitted(self._cluster.epoch_s, self._facts(job, own))
                self.stirred.add(pool)
        self._follow_started(news.started)

    def _follow_started(self, jobs: Collection[Job]) -> None:
        resumes_left = MOST_PLACINGS_PER_STEP
        for job in jobs:
            if job.id not in self._unresumed:
                self._follow_tasks(job)
            elif resumes_left:
                resumes_left -= 1
                self._unresumed.remove(job.id)
                self._follow_tasks(job, is_resumed=True)

    def see_plan(self, waiting: Mapping[str, Job], allotments: Mapping[str, Allotment]) -> None:
        """A job that waits only for a boot counts as placed: with more spares it would run by now."""
        nodes = self._cluster.nodes
        for job_id in [job_id for job_id in self._promised if job_id not in waiting]:
            self._promised.remove(job_id)
            if (followed := self._followed.get(job_id)) and followed.is_promised:  # it was held before it began
                self._vacate(self._followed.pop(job_id), kept=())
        most_promised = len(self._promised) + MOST_PLACINGS_PER_STEP
        for job_id, allotment in allotments.items():
            if len(self._promised) >= most_promised:
                break
            followed, job = self._followed.get(job_id), waiting.get(job_id)
            if (followed and followed.waves_begun) or job is None or allotment.reserved or not self._is_due(job):
                continue
            if any(name in nodes and not isinstance(nodes[name].state, InService) for name in allotment.nodes):
                followed = self._followed.setdefault(job_id, _Followed())
                self._place(job, followed, allotment.nodes, allotment.tasks)
                followed.is_promised = True
                self._promised.add(job_id)

    def blocked(
        self, own: NodeClass, room: float, waiting: Mapping[str, Job], allotments: Mapping[str, Allotment]
    ) -> list[JobFacts]:
        jobs = (job for job in waiting.values() if job.id not in allotments)
        facts = (
            self._facts(job, own)
            for job in itertools.islice(jobs, MOST_BLOCKED * len(self._pools))
            if (job.not_before_epoch_s or 0.0) <= self._cluster.epoch_s and self._likely_class(job) is own
        )
        return advice.first_blocked(facts, len(own.members), room)

    def _is_due(self, job: Job) -> bool:
        due_epoch_s = job.booking.start_epoch_s if job.booking else job.not_before_epoch_s or 0.0
        return due_epoch_s <= self._cluster.epoch_s

    def _facts(self, job: Job, own: NodeClass) -> JobFacts:
        submitted_at = job.submitted_epoch_s or self._cluster.epoch_s
        return JobFacts(job.id, job.user, job.slots / own.slots, advice.credible_limit_s(job.limit_s), submitted_at)

    def _class_of_new(self, job: Job) -> NodeClass | None:
        node = next(_nodes_of(job), None)
        return self._likely_class(job) if node is None else self._cluster.index.class_of(node)

    def _likely_class(self, job: Job) -> NodeClass | None:
        return self._last_classes.likely(job.pool, job.user, self._pools, lambda own: len(own.members) * own.slots)

    def _follow_tasks(self, job: Job, *, is_resumed: bool = False) -> None:
        followed = self._followed.get(job.id) or self._followed.setdefault(job.id, _Followed())
        if job.tasks == followed.tasks:
            return
        nodes = dict.fromkeys(_nodes_of(job))
        if followed.is_promised:
            self._keep_promise(followed, nodes)
        self._vacate(followed, kept=nodes)
        held = {name for wave in followed.waves for name in wave.nodes}
        if taken := [name for name in nodes if name not in held]:
            tasks = max(job.started_tasks - followed.started_tasks, 1)
            self._place(job, followed, taken, tasks, is_resumed=is_resumed)
        followed.tasks, followed.started_tasks = job.tasks, job.started_tasks

    def _keep_promise(self, followed: _Followed, nodes: Collection[str]) -> None:
        """The engine may have chosen other nodes than our plan did. That is no second start."""
        followed.is_promised, class_of = False, self._cluster.index.class_of
        for wave in followed.waves:
            if not wave.nodes.issuperset(nodes):
                actual = {name for name in nodes if (own := class_of(name)) and self._pools.get(own) is wave.pool}
                self._waves_on.subtract(wave.nodes)
                self._waves_on.update(actual)
                wave.nodes = actual

    def _place(
        self, job: Job, followed: _Followed, nodes: Collection[str], tasks: int, *, is_resumed: bool = False
    ) -> None:
        by_class, now = defaultdict(set), self._cluster.epoch_s
        for name in nodes:
            by_class[self._cluster.index.class_of(name)].add(name)
        self._last_classes.note(job.pool, job.user, next(iter(by_class)))
        for own, names in by_class.items():
            if own is None or (pool := self._pools.get(own)) is None:
                continue
            is_awaited = pool is followed.waits_in
            wave = _Wave(job.id if is_awaited else f"{job.id}#{followed.waves_begun}", pool, names)
            facts = self._facts(job, own)
            facts = facts._replace(id=wave.id, size=min(facts.size * tasks * len(names) / len(nodes), len(names)))
            if is_resumed:
                pool.job_resumed(now, facts, is_running=True)
            else:
                pool.job_placed(now, facts, depth=sum(not self._waves_on[name] for name in names))
            followed.waits_in = None if is_awaited else followed.waits_in
            followed.waves.append(wave)
            followed.waves_begun += 1
            self._waves_on.update(names)
            self.stirred.add(pool)
        self._end_wait(job.id, followed)

    def _end_wait(self, job_id: str, followed: _Followed) -> None:
        if pool := followed.waits_in:
            followed.waits_in = None
            pool.job_ended(self._cluster.epoch_s, job_id)
            self.stirred.add(pool)

    def _vacate(self, followed: _Followed, kept: Collection[str]) -> None:
        for wave in followed.waves:
            left = wave.nodes.difference(kept)
            self._waves_on.subtract(left)
            wave.nodes -= left
            if not wave.nodes:
                wave.pool.job_ended(self._cluster.epoch_s, wave.id)
                self.stirred.add(wave.pool)
        followed.waves = [wave for wave in followed.waves if wave.nodes]


def _nodes_of(job: Job) -> Iterator[str]:
    return (name for tasks in job.tasks for name in tasks.nodes)
