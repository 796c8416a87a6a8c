"""Runs the adaptive policy on one cluster: a spare pool for each class of nodes, and one budget for all."""

import logging
import math
import statistics
from collections.abc import Iterable, Mapping

from controller.allocator.cluster import Cluster
from controller.allocator.energy import learned_watts
from controller.allocator.index import NodeClass
from controller.allocator.node.node import UNMEASURED_BOOT_S
from controller.allocator.placement.planning import Allotment
from controller.allocator.policy import advice, spares
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.facts import Situation, Traits
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.policy.job_feed import JobFeed
from controller.allocator.records import PolicyRecord, PoolRecord
from controller.model.history import BootDelay
from controller.model.jobs import Job, JobNews

SAVE_INTERVAL_S = 300.0
TRAITS_INTERVAL_S = 1800.0
LEAST_SHARE_TO_INHERIT, LEAST_SHARE_OF_LARGEST = 0.4, 0.1

log = logging.getLogger(__name__)


class Learning:
    def __init__(self, cluster: Cluster, record: PolicyRecord) -> None:
        self.record = record
        self._cluster = cluster
        try:
            self.budget = Budget(cluster.settings.delay_budget_s, record.budget)
        except ValueError as error:
            log.warning("%s: the account of the delay budget begins anew: %s", cluster.name, error)
            self.budget = Budget(cluster.settings.delay_budget_s)
        self._pools: dict[NodeClass, SparePool] = {}
        self._traits: dict[NodeClass, tuple[Traits, float]] = {}  # and until when they hold
        self._feed = JobFeed(cluster, self._pools)
        self._has_seen_jobs = False
        self._advised_epoch_s = cluster.now

    @property
    def is_trained(self) -> bool:
        return any(pool.is_trained for pool in self._pools.values())

    def see_jobs(self, jobs: Mapping[str, Job], news: JobNews, delays: Iterable[BootDelay]) -> None:
        cluster = self._cluster
        self._match_classes()
        if self._has_seen_jobs:
            self._feed.see(news)
        else:
            self._feed.resume(jobs.values())
        self._has_seen_jobs = True
        # While nothing may sleep, no delay would pass for a sign that fewer spares will do.
        if not cluster.stops.unordered_changes:
            for delay in delays:
                self.budget.count(cluster.epoch_s, delay.delay_s)

    def advise(self, waiting: Mapping[str, Job], allotments: Mapping[str, Allotment]) -> None:
        cluster, feed = self._cluster, self._feed
        self._match_classes()
        if cluster.engine_error:
            return
        if self._has_seen_jobs:
            feed.see_plan(waiting, allotments)
        was_clock_set_back, self._advised_epoch_s = cluster.epoch_s < self._advised_epoch_s, cluster.epoch_s
        for own, pool in self._pools.items():
            if pool in feed.stirred or cluster.epoch_s >= own.advice.holds_until or was_clock_set_back:
                self._renew_advice(own, pool, self._situation(own, waiting, allotments), has_queue=bool(waiting))
            cluster.look_again_by(own.advice.holds_until - cluster.calendar_offset_s)
        feed.stirred.clear()

    def _renew_advice(self, own: NodeClass, pool: SparePool, situation: Situation, *, has_queue: bool) -> None:
        settings, snapshot = self._cluster.settings, self._cluster.snapshot
        own.advice, own.explain = advice.ask(pool, situation, settings), pool.explain
        if advice.is_under_timeout(pool, settings):
            own.explain = lambda: "`idle` applies until the policy has seen enough jobs"
        elif has_queue and snapshot and snapshot.schedule_interval_s > own.advice.idle_s:
            # The engine may be about to give a node that has just come free to a job that waits.
            own.advice = own.advice._replace(idle_s=snapshot.schedule_interval_s)

    def save(self) -> None:
        """What was learned of nodes that the engine does not list just now is kept."""
        present = [PoolRecord(tuple(own.members), pool.learned()) for own, pool in self._pools.items() if own.members]
        unclassed = self._cluster.nodes.keys() - {name for record in present for name in record.nodes}
        absent = [PoolRecord(tuple(n for n in old.nodes if n in unclassed), old.learned) for old in self.record.pools]
        self.record = PolicyRecord(self.budget.learned(), (*present, *(old for old in absent if old.nodes)))

    def _match_classes(self) -> None:
        """A new class carries on with what was learned of most of its nodes."""
        classes = list(self._cluster.index.classes.values())
        if classes == list(self._pools):
            return
        known = [*(self._record_of(own) for own in self._pools), *self.record.pools]
        pools = {own: self._pools.get(own) or self._adopt(own, known, classes) for own in classes}
        self._pools.clear()
        self._pools |= pools
        self._traits.clear()
        self._feed.stirred.update(pools.values())

    def _record_of(self, own: NodeClass) -> PoolRecord:
        return PoolRecord((*own.members, *own.former_members), self._pools[own].learned())

    def _adopt(self, own: NodeClass, known: list[PoolRecord], classes: list[NodeClass]) -> SparePool:
        nearest = max(known, key=lambda record: len(own.members.keys() & record.nodes), default=None)
        is_largest_part = nearest and own is max(classes, key=lambda other: _share(other, nearest))
        # A few nodes that split off would keep spares for the demand of all.
        if nearest and _share(own, nearest) > (LEAST_SHARE_OF_LARGEST if is_largest_part else LEAST_SHARE_TO_INHERIT):
            try:
                return SparePool(self.budget, nearest.learned)
            except ValueError as error:
                log.warning("%s: the policy learns anew: %s", self._cluster.name, error)
        return SparePool(self.budget)

    def _situation(self, own: NodeClass, waiting: Mapping[str, Job], allotments: Mapping[str, Allotment]) -> Situation:
        cluster = self._cluster
        week_s = advice.week_s(cluster.epoch_s, cluster.settings.timezone)
        ready, leftover = spares.ready(cluster, own), own.leftover_slots / own.slots
        asleep = spares.unneeded(cluster, own.asleep) + spares.unneeded(cluster, own.leaving)
        blocked = self._feed.blocked(own, ready + asleep + leftover, waiting, allotments) if waiting else []
        return Situation(cluster.epoch_s, week_s, self._traits_of(own), ready, asleep, leftover, blocked)

    def _traits_of(self, own: NodeClass) -> Traits:
        traits, until = self._traits.get(own, (None, -math.inf))
        if traits and self._cluster.now < until and traits.nodes == len(own.members):
            return traits
        boots_s = [node.history.boot_s for node in own.members.values() if node.history.boot_s]
        boot_s = statistics.median(boots_s or [UNMEASURED_BOOT_S])
        traits = advice.traits(len(own.members), boot_s, learned_watts.typical(own.members.values()))
        self._traits[own] = traits, self._cluster.now + (TRAITS_INTERVAL_S if boots_s else 0.0)
        return traits


def _share(own: NodeClass, record: PoolRecord) -> float:
    return len(own.members.keys() & record.nodes) / max(len(record.nodes), 1)
