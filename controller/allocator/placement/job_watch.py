"""Follows each job from plan to plan: its boot delay, and whether what we did for it had any effect."""

import itertools
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node.states import Emptying
from controller.allocator.placement import job_failures, waits
from controller.allocator.placement.out_of_reach import OutOfReach, closed_among
from controller.allocator.placement.planning import Allotment, Need, Plan
from controller.allocator.placement.sleepers import Tier
from controller.allocator.records import JobRecord
from controller.clock import format_duration
from controller.model.demand import Demand
from controller.model.history import JOB_FAILURES, BootDelay, JobFailure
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
    is_declined: bool = False  # since any of it last started
    closed_at_decline: Collection[str] = ()  # by packing
    overtaking: waits.Overtaking | None = None

    @property
    def is_worth_keeping(self) -> bool:
        record = self.record
        has_waited = record.needed_at or record.delay_s or record.failure
        return bool(self.unstarted and (record.counted or has_waited or record.fruitless_wakes))


class _Closed(NamedTuple):
    """Of the nodes that a job is given."""

    nodes: frozenset[str]
    sleepers: frozenset[str]
    delay_it: bool


class JobWatch:
    def __init__(self, records: Mapping[str, JobRecord]) -> None:
        self.watches = {job: Watch(record, unstarted=1) for job, record in records.items()}
        self._counted: set[str] = set()  # wholly started, so that there is nothing left to watch
        self._new_jobs: Container[str] = ()
        self._previous_read_at = self._read_at = 0.0
        self._out_of_reach = OutOfReach()
        self._jobs: Mapping[str, Job] = {}
        self._started: Collection[Job] = ()

    def see_jobs(self, cluster: Cluster, jobs: Mapping[str, Job], news: JobNews, read_at: float) -> list[BootDelay]:
        """For each new reading. Returns the boot delays that are now final."""
        self._jobs, self._started, self._new_jobs = jobs, news.started, () if news.is_first else news.new
        self._previous_read_at, self._read_at = self._read_at, read_at
        self._out_of_reach.see(cluster, jobs, None if news.is_first else self._previous_read_at, read_at)
        self._see_unwatched(cluster, news)
        self._counted.difference_update(news.gone)
        delays = []
        for job_id, watch in list(self.watches.items()):
            listed, record = jobs.get(job_id), watch.record
            if record.is_granted and listed and job_failures.is_being_taken_back(cluster, record, listed):
                continue
            unstarted = listed.unstarted_tasks if listed else 0
            only_waits = listed and listed.waiting_tasks and unstarted == watch.unstarted and not listed.started_tasks
            if only_waits and not (record.is_granted or record.expires_epoch_s):
                continue
            has_progressed = unstarted < watch.unstarted
            if record.awaited and (failure := job_failures.inferred(cluster, record, listed)):
                _note_failure(cluster, job_id, record, failure)
            if listed is None or not listed.waiting_tasks:
                record.missed_its_turn = False
                waits.end(cluster, record, self._stopped_waiting_at(cluster, record, listed))
            if has_progressed:
                _note_progress(watch, listed)
            watch.unstarted = unstarted
            watch.has_started |= bool(listed and listed.started_tasks)
            is_final = not unstarted or (has_progressed and record.delay_s and record.needed_at is None)
            if is_final and (record.delay_s or record.failure or (watch.has_started and not record.counted)):
                delays.append(
                    BootDelay(cluster.epoch_s, cluster.name, job_id, record.user, record.delay_s, record.failure)
                )
                record.counted, record.delay_s, record.failure = True, 0.0, ""  # an array may wait again
            if not unstarted:
                del self.watches[job_id]
                self._counted.update([job_id] if listed else [])
        return delays

    def _see_unwatched(self, cluster: Cluster, news: JobNews) -> None:
        """Jobs that have started or failed, and that no plan of ours may have had."""
        is_gap = self._out_of_reach.gap_since is not None
        for job, delay_s in self._out_of_reach.boots_in_gap(cluster, news.started) if is_gap else ():
            if job.id not in self._counted and job.id not in self.watches:
                self.watches[job.id] = Watch(JobRecord(user=job.user, delay_s=delay_s))
        for job in news.started:
            if job.id in self._counted or job.id in self.watches:
                continue
            # What ran before we looked may have been counted by an earlier run.
            if news.is_first and not job.unstarted_tasks:
                self._counted.add(job.id)
            else:
                self.watches[job.id] = Watch(JobRecord(user=job.user, counted=news.is_first))
        for job, boot_limit_s in job_failures.newly_ended(cluster):
            record = self._watch(job).record
            if record.needed_at is None or is_gap:
                waits.end(cluster, record, self._out_of_reach.gap_since)
                record.delay_s = max(record.delay_s, boot_limit_s)
            _note_failure(cluster, job.id, record, "failed")

    def _stopped_waiting_at(self, cluster: Cluster, record: JobRecord, job: Job | None) -> float | None:
        """Where that may be well before now. Of one that left in a gap, only the last sight is sure."""
        epoch_s = job.started_epoch_s if job else record.expires_epoch_s if record.failure == "expired" else None
        return epoch_s - cluster.calendar_offset_s if epoch_s else self._out_of_reach.gap_since

    def woken_for(self, job: Job) -> AbstractSet[str]:
        watch = self.watches.get(job.id)
        return watch.woken if watch else frozenset()

    def backoff_left_s(self, job: Job, now: float) -> float:
        watch = self.watches.get(job.id)
        return max(watch.record.retry_at - now, 0.0) if watch else 0.0

    def declined_among(self, needs: Mapping[str, Need]) -> dict[Demand, str]:
        declined = (job_id for job_id, own in self.watches.items() if own.is_declined or own.record.fruitless_wakes)
        return {needs[job_id].demand: job_id for job_id in declined if job_id in needs}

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
        patience_s = cluster.engine_patience_s
        free_unneeded = _free_unneeded(cluster, plan, self.watches.values())
        open_nodes = packed = frozenset[str]()
        widened: dict[frozenset[str], frozenset[str]] = {}  # thousands of jobs may shun the same thousands of nodes
        fruitless: dict[object, Watch] = {}
        has_changed = False
        for job_id, watch in self.watches.items():
            has_unused = bool(free_unneeded) and not free_unneeded.isdisjoint(watch.woken)
            if not (has_unused or watch.shunned or watch.offered_at is not None) or (need := needs.get(job_id)) is None:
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
            if is_declined or (has_unused and _wants_another(watch, allotment, tiers)):
                if watch.woken:
                    self._back_off(cluster, need.work.job, watch)
                    fruitless[need.demand] = watch
                packed = packed or frozenset(cluster.index.in_state[Emptying])
                _note_decline(cluster, watch, packed)
                open_nodes = open_nodes or frozenset(node for node, tier in tiers.items() if tier is Tier.OPEN)
                if watch.shunned not in widened:
                    widened[watch.shunned] = watch.shunned | open_nodes
                watch.shunned = widened[watch.shunned]
                watch.offered_at, watch.woken, watch.shunned_at, has_changed = None, set(), cluster.now, True
        # Like jobs behind it would only repeat the experiment.
        for need in needs.values() if fruitless else ():
            if example := fruitless.get(need.demand):
                watch = self._watch(need.work.job)
                watch.record.fruitless_wakes = example.record.fruitless_wakes
                watch.record.retry_at, watch.shunned = example.record.retry_at, example.shunned
                if watch is not example:
                    _note_decline(cluster, watch, packed)
                watch.offered_at, watch.woken, watch.shunned_at = None, set(), cluster.now
        return has_changed

    def follow(
        self,
        cluster: Cluster,
        needs: Mapping[str, Need],
        plan: Plan,
        tiers: Mapping[str, Tier],
        unblocked: Mapping[str, Allotment],
    ) -> None:
        """`unblocked` is the plan if no limit blocked a sleeper."""
        reserved, last = plan.reserved_nodes, None
        for job_id, allotment in plan.allotments.items():
            if allotment is not last:  # jobs that follow each other on a node share it
                last, closed = allotment, _closed(allotment, tiers)
            self._follow_job(cluster, needs[job_id], allotment, closed)
            if reserved:  # those wake for the reservation, which may well keep this job off them
                self.watches[job_id].woken -= reserved
        unplanned = {
            *self._follow_blocked(cluster, needs, plan, tiers, unblocked),
            *self._follow_reserved(cluster, needs, plan),
        }
        for job_id in itertools.filterfalse(plan.allotments.__contains__, self.watches):
            if job_id in unplanned:
                continue
            watch, job = self.watches[job_id], self._jobs.get(job_id)
            if job_id not in needs:
                watch.offered_at = None
                if not watch.record.missed_its_turn:
                    job = None
            waits.go_without_room(cluster, watch.record, job)

    def _follow_blocked(
        self,
        cluster: Cluster,
        needs: Mapping[str, Need],
        plan: Plan,
        tiers: Mapping[str, Tier],
        unblocked: Mapping[str, Allotment],
    ) -> Iterator[str]:
        """Yields the jobs that wait for sleepers which a limit keeps out of the plan."""
        for job_id, allotment in unblocked.items():
            planned, need = plan.allotments.get(job_id), needs[job_id]
            if not (allotment.reserved or (planned and planned.tasks)) and not tiers.keys() >= allotment.nodes.keys():
                closed = [node for node in allotment.nodes if tiers.get(node) is not _OPEN]
                self._wait(
                    cluster, self._watch(need.work.job), need.work.job, allotment.nodes, closed, _due_at(cluster, need)
                )
                yield job_id

    def _follow_reserved(self, cluster: Cluster, needs: Mapping[str, Need], plan: Plan) -> Iterator[str]:
        """Yields the jobs that the plan leaves out, and whose reservation binds them to nodes that we have closed."""
        reservations = {own.id: own for own in cluster.snapshot.reservations} if cluster.snapshot else {}
        for need in needs.values() if reservations or cluster.protocol.has_standby else ():
            job, booking = need.work.job, need.work.job.booking
            if job.reservation and (reservation := reservations.get(job.reservation)):
                if closed := closed_among(cluster, reservation.nodes):
                    due_at = max(reservation.start_epoch_s, job.not_before_epoch_s or 0.0) - cluster.calendar_offset_s
                    record = self._wait(cluster, self._watch(job), job, closed, closed, due_at)
                    record.expires_epoch_s, record.missed_its_turn = reservation.end_epoch_s, False
                    yield job.id
            elif booking and booking.is_fixed and job.id not in plan.allotments:
                closed = closed_among(cluster, booking.starts_epoch_s)
                if closed:
                    self._wait(cluster, self._watch(job), job, closed, closed, _due_at(cluster, need))
                    yield job.id

    def _follow_job(self, cluster: Cluster, need: Need, allotment: Allotment, found: _Closed) -> None:
        job, (closed, sleepers, is_delayed) = need.work.job, found
        watch = self.watches.get(job.id) or self._watch(job)
        record, booking = watch.record, job.booking
        if closed or allotment.reserved or need.work.due_in_s:
            watch.offered_at = None
        elif watch.offered_at is None:
            watch.offered_at = cluster.now
        if allotment.reserved:
            self._follow_reserving(cluster, job, allotment, is_unreservable=is_delayed)
            return
        watch.woken |= sleepers
        if need.work.due_in_s and record.missed_its_turn:
            waits.go_without_room(cluster, record, job)
        elif is_delayed or (closed and record.needed_at is not None):
            self._wait(cluster, watch, job, allotment.nodes, closed, _due_at(cluster, need))
        elif not (booking and booking.is_granted):
            waits.end(cluster, record)
        elif record.needed_at is not None:
            record.awaited = frozenset()

    def _wait(
        self, cluster: Cluster, watch: Watch, job: Job, nodes: Collection[str], closed: Collection[str], due_at: float
    ) -> JobRecord:
        """It could start on `nodes` at `due_at`, if those that are closed were open."""
        record, now, booking = watch.record, cluster.now, job.booking
        if job.id in self._counted:
            return record
        if record.needed_at is None or record.needed_at > now:  # a start that lies ahead may still move
            record.needed_at = due_at if due_at > now else self._needed_since(cluster, job, nodes, due_at)
        record.awaited, record.lacks_room = frozenset(closed), False
        record.missed_its_turn = due_at <= now and not (job.started_tasks or record.counted or watch.shunned)
        if booking:
            record.is_granted = booking.is_granted
            record.missed_its_turn &= not booking.is_shared
            if booking.is_fixed and job.limit_s and record.expires_epoch_s is None:  # OAR moves its start, not its end
                record.expires_epoch_s = booking.start_epoch_s + job.limit_s
        return record

    def _needed_since(self, cluster: Cluster, job: Job, nodes: Collection[str], due_at: float) -> float:
        since = self._out_of_reach.needed_since(cluster, job, nodes)
        if since is None and job.id in self._new_jobs and job.submitted_epoch_s:
            # It has needed them since it was submitted, which our poll saw late.
            since = max(job.submitted_epoch_s - cluster.calendar_offset_s, self._previous_read_at)
        if since is None:
            return cluster.now
        record = self.watches[job.id].record
        if record.needed_at is not None:  # its start still lay ahead when we last looked
            since = max(since, self._out_of_reach.gap_since or self._previous_read_at)
        return min(max(since, due_at, record.ended_at), cluster.now)

    def _follow_reserving(self, cluster: Cluster, job: Job, allotment: Allotment, *, is_unreservable: bool) -> None:
        watch = self.watches[job.id]
        if is_unreservable:
            nodes = allotment.nodes.keys()
            there = {own.id for own in self._started if any(not nodes.isdisjoint(tasks.nodes) for tasks in own.tasks)}
            watch.overtaking = watch.overtaking or waits.Overtaking(frozenset(there))
            watch.overtaking.overtakers |= there - watch.overtaking.ahead
        if watch.overtaking and watch.overtaking.is_holding_it_up(self._jobs.keys()) and job.id not in self._counted:
            waits.go_on(cluster, watch.record)
        else:
            waits.go_without_room(cluster, watch.record, job)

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


def _closed(allotment: Allotment, tiers: Mapping[str, Tier]) -> _Closed:
    nodes = frozenset([node for node in allotment.nodes if tiers[node] > _OPEN])
    sleepers = frozenset([node for node in nodes if tiers[node] >= _WAKING])
    return _Closed(nodes, sleepers, bool(sleepers) or any(tiers[node] is _EMPTYING for node in nodes))


def _free_unneeded(cluster: Cluster, plan: Plan, watches: Iterable[Watch]) -> set[str]:
    """Of the nodes that were woken for some job."""
    woken = set[str]().union(*[watch.woken for watch in watches])
    unneeded = woken - plan.simulator.used_nodes
    if unneeded:  # bookings and reservations take nothing there
        unneeded.difference_update(*[allotment.nodes for allotment in plan.allotments.values()])
    return {name for name in unneeded if name in cluster.nodes and cluster.nodes[name].is_free}


def _wants_another(watch: Watch, allotment: Allotment, tiers: Mapping[str, Tier]) -> bool:
    return any(tiers[node] >= Tier.ASLEEP and node not in watch.woken for node in allotment.nodes)


def _due_at(cluster: Cluster, need: Need) -> float:
    """An engine may still show a start that has passed, so only a reservation's says since when it is due."""
    job, booking = need.work.job, need.work.job.booking
    if not (need.work.due_in_s or (booking and booking.is_fixed)):
        return 0.0
    return (booking.start_epoch_s if booking else job.not_before_epoch_s or 0.0) - cluster.calendar_offset_s


def _note_progress(watch: Watch, job: Job | None) -> None:
    record, withheld = watch.record, watch.woken.union(watch.closed_at_decline)
    if record.backed_off_s and job and any(not withheld.isdisjoint(tasks.nodes) for tasks in job.tasks):
        record.delay_s += record.backed_off_s
    watch.is_declined, watch.closed_at_decline, record.sure_delay_s = False, (), None
    watch.offered_at, watch.woken, watch.shunned, watch.overtaking = None, set(), frozenset(), None
    record.fruitless_wakes, record.retry_at, record.backed_off_s = 0, 0.0, 0.0
    record.missed_its_turn = record.is_granted = False


def _note_decline(cluster: Cluster, watch: Watch, packed: Collection[str]) -> None:
    """The job may be one that the engine would not start in any case."""
    record = watch.record
    record.backed_off_s = max(record.retry_at, cluster.now) - (watch.offered_at or cluster.now)
    watch.is_declined, watch.closed_at_decline = True, packed
    if record.sure_delay_s is not None:
        record.delay_s = min(record.delay_s, record.sure_delay_s)
    record.missed_its_turn, record.sure_delay_s = False, None


def _note_failure(cluster: Cluster, job_id: str, record: JobRecord, failure: JobFailure) -> None:
    record.failure, record.is_granted = failure, False
    cluster.log("", "job-failed", f"job {job_id} of {record.user}: {JOB_FAILURES[failure]}")
