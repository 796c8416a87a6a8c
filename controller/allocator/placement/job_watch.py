"""Follows each job from plan to plan: its boot delay, and whether what we did for it had any effect."""

from collections.abc import Container, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from controller.allocator.cluster import Cluster
from controller.allocator.node.states import COMING, InService
from controller.allocator.placement.planning import Allotment, Need, Plan
from controller.allocator.placement.sleepers import Tier
from controller.allocator.records import JobRecord
from controller.clock import format_duration
from controller.model.history import BootDelay
from controller.model.jobs import Job, JobNews

FIRST_BACKOFF_S = 120.0
LONGEST_BACKOFF_S = 3600.0
SHUNNING_S = 300.0
_OPEN, _EMPTYING, _WAKING = Tier.OPEN, Tier.EMPTYING, Tier.WAKING  # looking up an enum's member is slow


@dataclass(slots=True)
class Watch:
    record: JobRecord
    unstarted: int = 0
    has_started: bool = False
    offered_at: float | None = None  # since when open nodes have seemed to suit it
    woken: set[str] = field(default_factory=set)
    shunned: frozenset[str] = frozenset()
    shunned_at: float = 0.0

    @property
    def is_worth_keeping(self) -> bool:
        record = self.record
        return bool(self.unstarted and (record.counted or record.needed_at or record.delay_s or record.fruitless_wakes))


class JobWatch:
    def __init__(self, records: Mapping[str, JobRecord]) -> None:
        self.watches = {job: Watch(record, unstarted=1) for job, record in records.items()}
        self._counted: set[str] = set()  # wholly started, so that there is nothing left to watch
        self._new_jobs: Container[str] = ()
        self._previous_read_at = self._read_at = 0.0

    def see_jobs(self, cluster: Cluster, jobs: Mapping[str, Job], news: JobNews, read_at: float) -> list[BootDelay]:
        """For each new reading. Returns the boot delays that are now final."""
        self._new_jobs = () if news.is_first else news.new
        self._previous_read_at, self._read_at = self._read_at, read_at
        self._counted.difference_update(news.gone)
        for job in news.started:
            if job.id not in self._counted and job.id not in self.watches:
                # What ran before we looked may have been counted by an earlier run.
                self.watches[job.id] = Watch(JobRecord(user=job.user, counted=news.is_first))
        delays = []
        for job_id, watch in list(self.watches.items()):
            listed, record = jobs.get(job_id), watch.record
            unstarted = listed.unstarted_tasks if listed else 0
            has_progressed = unstarted < watch.unstarted
            if has_progressed:
                watch.offered_at, watch.woken, watch.shunned = None, set(), frozenset()
                record.fruitless_wakes, record.retry_at = 0, 0.0
            watch.unstarted = unstarted
            watch.has_started |= bool(listed and listed.started_tasks)
            if listed is None or not listed.waiting_tasks:
                _end_wait(cluster, record)
            is_final = not unstarted or (has_progressed and record.delay_s and record.needed_at is None)
            if is_final and not record.counted and (record.delay_s or watch.has_started):
                record.counted = True
                delays.append(BootDelay(cluster.epoch_s, cluster.name, job_id, record.user, record.delay_s))
            if not unstarted:
                del self.watches[job_id]
                self._counted.update([job_id] if listed else [])
        return delays

    def woken_for(self, job: Job) -> AbstractSet[str]:
        watch = self.watches.get(job.id)
        return watch.woken if watch else frozenset()

    def backoff_left_s(self, job: Job, now: float) -> float:
        watch = self.watches.get(job.id)
        return max(watch.record.retry_at - now, 0.0) if watch else 0.0

    def restrain(self, needs: Mapping[str, Need], now: float) -> Mapping[str, Need]:
        """Leaves out the jobs that are backing off, and keeps the others off the nodes that they shun."""
        odd = {job_id: w for job_id, w in self.watches.items() if w.shunned or w.record.retry_at > now}
        if not odd:
            return needs
        restrained = dict(needs)
        for job_id in odd.keys() & needs.keys():
            need, watch = needs[job_id], odd[job_id]
            if watch.record.retry_at > now and not need.work.job.booking:
                del restrained[job_id]
            else:
                restrained[job_id] = Need(need.work, need.demand, watch.shunned)
        return restrained

    def revise(self, cluster: Cluster, needs: Mapping[str, Need], plan: Plan, tiers: Mapping[str, Tier]) -> bool:
        """Learns from jobs that did not start where they should have. True if the plan must be made again."""
        snapshot = cluster.snapshot
        patience_s = 2 * (snapshot.schedule_interval_s if snapshot else 0) + cluster.settings.poll_s + 20
        free_unneeded: set[str] | None = None
        open_nodes = frozenset[str]()
        fruitless: dict[object, Watch] = {}
        has_changed = False
        for job_id, watch in self.watches.items():
            if (need := needs.get(job_id)) is None:
                continue
            allotment = plan.allotments.get(job_id)
            if allotment is None:
                watch.offered_at = None
                if watch.shunned and cluster.now - watch.shunned_at > SHUNNING_S:
                    watch.shunned, has_changed = frozenset(), True
                continue
            if need.work.job.booking and not allotment.stand_ins:
                watch.offered_at = None  # the engine's own plan is no guess of ours
                continue
            # Judged by the reading's time: a reading from before the offer says nothing about it.
            is_declined = watch.offered_at is not None and self._read_at - watch.offered_at > patience_s
            if watch.woken and free_unneeded is None:
                free_unneeded = _free_unneeded(cluster, plan, self.watches.values())
            has_unused = bool(free_unneeded and not free_unneeded.isdisjoint(watch.woken))
            if is_declined or (has_unused and _wants_another(watch, allotment, tiers)):
                if watch.woken:
                    self._back_off(cluster, need.work.job, watch)
                    fruitless[need.demand] = watch
                open_nodes = open_nodes or frozenset(node for node, tier in tiers.items() if tier is Tier.OPEN)
                watch.shunned = watch.shunned | open_nodes if watch.shunned else open_nodes
                watch.offered_at, watch.woken, watch.shunned_at, has_changed = None, set(), cluster.now, True
        # Like jobs behind it would only repeat the experiment.
        for need in needs.values() if fruitless else ():
            if example := fruitless.get(need.demand):
                watch = self._watch(need.work.job)
                watch.record.fruitless_wakes = example.record.fruitless_wakes
                watch.record.retry_at, watch.shunned = example.record.retry_at, example.shunned
                watch.offered_at, watch.woken, watch.shunned_at = None, set(), cluster.now
        return has_changed

    def follow(self, cluster: Cluster, needs: Mapping[str, Need], plan: Plan, tiers: Mapping[str, Tier]) -> None:
        reserved = plan.reserved_nodes
        for job_id, allotment in plan.allotments.items():
            self._follow_job(cluster, needs[job_id], allotment, tiers)
            if reserved:  # those wake for the reservation, which may well keep this job off them
                self.watches[job_id].woken -= reserved
        for job_id in self.watches.keys() - plan.allotments.keys():
            watch = self.watches[job_id]
            if job_id not in needs:
                watch.offered_at = None
            if job_id not in needs or not _any_coming(cluster, watch.record.awaited):
                _end_wait(cluster, watch.record)

    def _follow_job(self, cluster: Cluster, need: Need, allotment: Allotment, tiers: Mapping[str, Tier]) -> None:
        job, watch = need.work.job, self._watch(need.work.job)
        record = watch.record
        closed = [node for node in allotment.nodes if tiers[node] > _OPEN]
        sleepers = [node for node in closed if tiers[node] >= _WAKING]
        if closed or allotment.reserved or need.work.due_in_s:
            watch.offered_at = None
        elif watch.offered_at is None:
            watch.offered_at = cluster.now
        if allotment.reserved:
            return
        watch.woken.update(sleepers)
        is_delayed = sleepers or any(tiers[node] is _EMPTYING for node in closed)
        if is_delayed and record.needed_at is None and not record.counted:
            record.needed_at = cluster.now + need.work.due_in_s
            if job.id in self._new_jobs and job.submitted_epoch_s and not need.work.due_in_s:
                # It has needed them since it was submitted, which our poll saw late.
                submitted_at = job.submitted_epoch_s - cluster.calendar_offset_s
                record.needed_at = min(max(submitted_at, self._previous_read_at), cluster.now)
        if not closed and not (job.booking and job.booking.is_granted):
            _end_wait(cluster, record)
        elif record.needed_at is not None:
            record.awaited = frozenset(closed)

    def _watch(self, job: Job) -> Watch:
        if job.id not in self.watches:
            record = JobRecord(user=job.user, counted=job.id in self._counted)
            self.watches[job.id] = Watch(record, job.unstarted_tasks)
        return self.watches[job.id]

    def _back_off(self, cluster: Cluster, job: Job, watch: Watch) -> None:
        record = watch.record
        wait_s = min(FIRST_BACKOFF_S * 2 ** min(record.fruitless_wakes, 10), LONGEST_BACKOFF_S)
        record.fruitless_wakes, record.retry_at = record.fruitless_wakes + 1, cluster.now + wait_s
        cluster.log(
            "", "back-off", f"a wake did not start job {job.id}; it wakes nothing for {format_duration(wait_s)}"
        )


def _free_unneeded(cluster: Cluster, plan: Plan, watches: Iterable[Watch]) -> set[str]:
    """Of the nodes that were woken for some job."""
    woken = set[str]().union(*[watch.woken for watch in watches])
    unneeded = woken.difference(*[allotment.nodes for allotment in plan.allotments.values()])
    return {name for name in unneeded if name in cluster.nodes and cluster.nodes[name].is_free}


def _wants_another(watch: Watch, allotment: Allotment, tiers: Mapping[str, Tier]) -> bool:
    return any(tiers[node] >= Tier.ASLEEP and node not in watch.woken for node in allotment.nodes)


def _any_coming(cluster: Cluster, awaited: frozenset[str]) -> bool:
    nodes = (cluster.nodes[name] for name in awaited & cluster.nodes.keys())
    return any(isinstance(node.state, COMING) and not node.is_held for node in nodes)


def _have_reopened(cluster: Cluster, awaited: frozenset[str]) -> bool:
    return all(isinstance(cluster.nodes[name].state, InService) for name in awaited & cluster.nodes.keys())


def _end_wait(cluster: Cluster, record: JobRecord) -> None:
    if record.needed_at is None:
        return
    reopened_at = max(
        (cluster.nodes[name].observed.opened_at for name in record.awaited & cluster.nodes.keys()), default=0.0
    )
    ended_at = reopened_at if reopened_at and _have_reopened(cluster, record.awaited) else cluster.now
    record.delay_s += max(ended_at - record.needed_at, 0.0)
    record.needed_at, record.awaited = None, frozenset()
