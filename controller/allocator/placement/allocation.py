"""Turns a cluster's runnable work into demands on its nodes, and gives each job's verdict."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from controller import names
from controller.allocator.cluster import Cluster, NodeDemand
from controller.allocator.node.states import Drained, InService, is_closed_for_packing
from controller.allocator.placement import free_slots, wide_jobs
from controller.allocator.placement.bookings import follow_bookings, why_not_followed
from controller.allocator.placement.candidates import Candidates
from controller.allocator.placement.expected_work import demands_for
from controller.allocator.placement.job_watch import JobWatch
from controller.allocator.placement.planning import Allotment, Need, Plan, make_plan
from controller.allocator.placement.reservations import Reservations
from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.allocator.placement.why_unplaced import Explainer
from controller.clock import format_duration
from controller.model.demand import Matcher
from controller.model.expectation import Expectation
from controller.model.jobs import Job, Work
from controller.model.snapshot import Snapshot

_folded = functools.lru_cache(16)(names.fold)  # many jobs name the same nodes
_BOOKING = operator.attrgetter("job.booking")
_NEVER = NodeDemand("", math.inf)


class Allocation:
    def __init__(self, watch: JobWatch) -> None:
        self.watch = watch
        self.reservations = Reservations()
        self._snapshot: Snapshot | None = None
        self._work: Sequence[Work] | None = None
        self._candidates = Candidates()
        self._every_need: dict[str, Need] = {}  # as if no job were held back, or shunned any node
        self._needs: Mapping[str, Need] = {}
        self._has_bookings = False
        self._booked: list[Need] = []
        self._plan = Plan(PlacementSimulator({}))
        self._unblocked: Mapping[str, Allotment] = {}  # the plan, if no limit blocked a sleeper
        self._tiers = self._candidates.tiers
        self._explainer: Explainer | None = None
        self._closed_by_order: dict[str, list[str]] | None = None
        self._job_demands: dict[str, NodeDemand] = {}
        self._expected: Sequence[Expectation] = ()

    @property
    def allotments(self) -> Mapping[str, Allotment]:
        return self._plan.allotments

    def update(self, cluster: Cluster, snapshot: Snapshot, work: Sequence[Work], matcher: Matcher) -> None:
        expected = cluster.expected
        has_jobs = work or snapshot.reservations or self._needs or cluster.demands or self.watch.watches or expected
        if not (has_jobs or cluster.free_slots or free_slots.queues_to_serve(cluster)):
            cluster.wanted_sleepers, cluster.has_unbooked_jobs, cluster.has_unplanned_jobs = [], False, False
            cluster.declined_jobs = {}
            if snapshot is not self._snapshot and snapshot.changes is None:
                self._snapshot = self._explainer = None  # a large cluster's takes hundreds of megabytes
                self._candidates.forget_snapshot()
            return
        if self._candidates.update(cluster, snapshot) or work is not self._work:
            self._plan_for(cluster, snapshot, work, matcher)
        elif expected is self._expected:
            return
        cluster.demands, self._expected = self._job_demands, expected
        if expected:
            left = self._plan.free_slots | {n: 0 for n in self._job_demands if n not in self._plan.free_slots}
            ahead = demands_for(expected, cluster, snapshot, self.candidates(), left)
            sooner = {n: c for n, c in ahead.items() if c.due_in_s < self._job_demands.get(n, _NEVER).due_in_s}
            cluster.demands = self._job_demands | sooner

    def _plan_for(self, cluster: Cluster, snapshot: Snapshot, work: Sequence[Work], matcher: Matcher) -> None:
        if work is not self._work:
            self._every_need = {item.job.id: Need(item, matcher(item.job)) for item in work}
            self._has_bookings = any(map(_BOOKING, work))
        self._snapshot, self._work, self._explainer, self._closed_by_order = snapshot, work, None, None
        self._replan(cluster)
        if self.watch.revise(cluster, self._needs, self._plan, self._tiers):
            self._replan(cluster)
        self._job_demands = self._demands(cluster, snapshot)
        self._plan_unblocked(cluster)
        self.watch.follow(cluster, self._needs, self._plan, self._tiers, self._unblocked)
        cluster.declined_jobs = self.watch.declined_among(self._every_need)
        unplanned = (item for item in work if not (item.job.booking or item.due_in_s))
        cluster.has_unplanned_jobs = cluster.protocol.has_standby and any(unplanned)
        cluster.opens_with = wide_jobs.groups(self._plan)
        cluster.free_slots = free_slots.choose(cluster, self._candidates, self._plan, self._job_demands, matcher)
        self.reservations.follow(cluster, self._plan, self._tiers)

    def _plan_unblocked(self, cluster: Cluster) -> None:
        """The limits give what room they have to the sleepers that jobs want."""
        self._unblocked, cluster.wanted_sleepers, cluster.has_unbooked_jobs = {}, [], False
        if not self._candidates.blocked:
            return
        unbooked = [need for need in self._needs.values() if not need.work.job.booking]
        cluster.has_unbooked_jobs = bool(unbooked)
        if cluster.protocol.has_standby or not any(self.starved()):
            return
        plan = make_plan(unbooked, self._candidates.in_order(with_blocked=True))
        self._unblocked, sleepers = plan.allotments, {candidate.node for candidate in plan.chosen}
        for allotment in plan.allotments.values():
            own = tuple(node for node in allotment.nodes if node in sleepers)
            cluster.wanted_sleepers += [(node,) for node in own] if allotment.tasks > 1 else [own] if own else []

    def starved(self) -> Iterator[Need]:
        """What is left of the work that is due."""
        for job_id, need in self._needs.items():
            allotment, work = self._plan.allotments.get(job_id), need.work
            if (left := work.count - (allotment.tasks if allotment else 0)) > 0 and not work.due_in_s:
                yield Need(Work(work.job, left), need.demand, need.shunned)

    def candidates(self) -> list[Candidate]:
        return self._candidates.in_order()

    def _replan(self, cluster: Cluster) -> None:
        self._needs = self.watch.restrain(self._every_need, cluster.now)
        unbooked, self._booked = list(self._needs.values()), []
        if self._has_bookings:
            self._booked = [need for need in unbooked if need.work.job.booking]
            unbooked = [need for need in unbooked if not need.work.job.booking]
        self._plan = make_plan(unbooked, self._candidates.in_order()) if unbooked else Plan(PlacementSimulator({}))
        if self._booked:
            until_epoch_s = cluster.epoch_s + cluster.horizon_s
            self._plan.allotments |= follow_bookings(cluster, self._booked, self._candidates, self.watch, until_epoch_s)

    def _demands(self, cluster: Cluster, snapshot: Snapshot) -> dict[str, NodeDemand]:
        demands: dict[str, NodeDemand] = {}

        def demand(nodes: Iterable[str], by: str, due_in_s: float) -> None:
            own = None
            for node in nodes:
                if node not in demands or due_in_s < demands[node].due_in_s:
                    demands[node] = own = own or NodeDemand(by, due_in_s)

        met = None  # jobs that follow each other on a node share their allotment
        for job_id, allotment in self._plan.allotments.items():
            if allotment is met:
                continue
            work = self._needs[job_id].work
            met = None if work.due_in_s or work.job.booking else allotment
            if work.job.booking is None:
                demand(allotment.nodes, f"job {job_id}", work.due_in_s)
                continue
            for node in allotment.nodes:
                starts_in_s = work.job.booking.starts_epoch_s.get(node, 0.0) - cluster.epoch_s
                demand([node], f"job {job_id}", max(work.due_in_s, starts_in_s))
        keep_s = cluster.horizon_s if snapshot.reservations else 0.0
        for reservation in snapshot.reservations:
            due_in_s = 0.0 if cluster.wakes_all_reserved else max(reservation.start_epoch_s - cluster.epoch_s, 0.0)
            if cluster.epoch_s < reservation.end_epoch_s and due_in_s <= keep_s:
                usable = reservation.nodes & (self._tiers.keys() | self._candidates.blocked.keys())
                demand(sorted(usable), f"reservation {reservation.id}", due_in_s)
        return demands

    def stuck_jobs(self) -> list[Job]:
        """Booked on nodes that nobody will wake."""
        return [need.work.job for need in self._booked if need.work.job.id not in self._plan.allotments]

    def verdict(self, cluster: Cluster, job: Job) -> str:
        """What we do for the job, or why nothing. Empty if it is not runnable work."""
        left_s = self.watch.backoff_left_s(job, cluster.now)
        backoff = left_s and f"a wake did not start it, so it wakes nothing for another {format_duration(left_s)}"
        if backoff and not job.booking:
            return backoff
        need, allotment = self._needs.get(job.id), self._plan.allotments.get(job.id)
        if need is None or self._snapshot is None:
            return ""
        if allotment is None and job.booking:
            return f"{why_not_followed(cluster, job.booking, self._tiers)}; {backoff or 'no sleeper can stand in'}"
        if (
            allotment is None
            and job.id in self._unblocked
            and (block := self._blocked_by(cluster, self._unblocked[job.id].nodes))
        ):
            return f"it waits, as {block}"
        if allotment is None:
            if self._explainer is None:
                every = {name: node.open_queues | node.closed_queues for name, node in self._snapshot.nodes.items()}
                self._explainer = Explainer(self._plan, self._candidates.in_order(), every)
            return "; ".join([self._explainer.why_unplaced(need.demand), *self._in_the_way(cluster, need)])
        unusable = job.booking and why_not_followed(cluster, job.booking, self._tiers)
        return (f"{unusable}; " if unusable else "") + self._progress(cluster, need.work, allotment)

    def _blocked_by(self, cluster: Cluster, nodes: Iterable[str]) -> str:
        blocked = [node for node in nodes if node in self._candidates.blocked]
        return (
            f"{cluster.nodes[blocked[0]].wake_blocked_by} holds back the wake of {names.fold(blocked)}"
            if blocked
            else ""
        )

    def _in_the_way(self, cluster: Cluster, need: Need) -> Iterator[str]:
        """The limits and orders that may be: an engine that plans by itself does not tell which nodes a job needs."""
        if cluster.protocol.has_standby and (block := self._blocked_by(cluster, self._candidates.blocked)):
            yield block
        shed = {node.intent.shed_for for node in cluster.index.in_state[Drained].values()} - {""}
        yield from (f"nodes are shed for {cluster.limits.describe(limit)}" for limit in sorted(shed))
        if cluster.protocol.has_standby and cluster.stops.wakes:
            yield f"wakes are {cluster.stops.wakes}"
        if self._closed_by_order is None:
            closed = [node for node in cluster.nodes.values() if node.observed.engine and node.name not in self._tiers]
            self._closed_by_order = {
                "held": [node.name for node in closed if node.is_held and not isinstance(node.state, InService)],
                "in maintenance": [node.name for node in closed if node.intent.maintenance],
            }
        options, narrow = need.demand.options, self._snapshot and self._snapshot.suitable_nodes
        for words, nodes in self._closed_by_order.items():
            suitable = [n for n in nodes if cluster.protocol.has_standby or any(o.seats_on(n) for o in options)]
            if suitable := narrow(need.work.job, suitable) if narrow and suitable else suitable:
                yield f"{_folded(tuple(suitable))} cannot take it while {words}"

    def _progress(self, cluster: Cluster, work: Work, allotment: Allotment) -> str:
        closed = [node for node in allotment.nodes if self._tiers[node] is not Tier.OPEN]
        closed = [node for node in closed if self._tiers[node] is not Tier.REOPENING] or closed
        if allotment.reserved and not closed:
            return self.reservations.verdict(allotment)
        if work.job.booking and work.due_in_s:
            return f"the engine plans to start it in {format_duration(work.due_in_s)} on {names.fold(allotment.nodes)}"
        if not closed:
            return f"it fits on {names.fold(allotment.nodes)}, which is awake; starting it is up to the engine"
        if all(is_closed_for_packing(cluster.nodes[node].state) for node in closed):
            return f"it waits for {names.fold(closed)} to reopen"
        held_back = next(filter(None, (cluster.nodes[node].held_back for node in closed)), "")
        purpose = ", so that the engine can reserve nodes for it" * allotment.reserved
        return f"it waits for {names.fold(closed)} to wake{purpose}" + (held_back and f", but {held_back}")
