"""Tells the adaptive policy of a replay's jobs and nodes, as `allocator/policy/learning.py` does of an engine's."""

import itertools
import math
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from controller.allocator.policy import advice
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.facts import JobFacts, Situation
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.records import PolicyRecord, PoolRecord
from controller.replay.fast.index import Index, NodeClass
from controller.replay.nodes import BOOTING, HALTING, OFF, QUEUE, UP, Block
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.scheduler import Run
from controller.replay.site import Site
from controller.settings.schema import ClusterSettings


@dataclass(slots=True)
class _Followed:
    waits_in: NodeClass | None = None
    facts: JobFacts | None = None  # in that class
    placed_as: Collection[tuple[NodeClass, str]] = ()  # under which id, in each class in which it has nodes
    shared: Collection[Block] = ()
    needed_at: float | None = None  # since when it is known to wait for nodes
    has_started: bool = False


class Learning:
    def __init__(self, site: Site, settings: ClusterSettings, replayed: ReplayedCluster, index: Index) -> None:
        self._settings, self._waiting, self._class_of = settings, replayed.scheduler.waiting, index.class_of
        self._budget = Budget(settings.delay_budget_s)
        self._pools = {own: SparePool(self._budget) for own in index.classes}
        self._traits = {
            own: advice.traits(len(own.names), statistics.median(map(site.boots_s.__getitem__, own.names)), own.watts)
            for own in index.classes
        }
        self._only_class = index.classes[0] if len(index.classes) == 1 else None
        self._last_classes = advice.LastClasses[NodeClass]()
        self._followed: dict[Run, _Followed] = {}
        self._jobs_on: dict[Block, int] = {}  # of the nodes that jobs share
        self._stirred = set(index.classes)  # those that have had news
        self._is_first = True

    def learned(self) -> PolicyRecord | None:
        if not any(pool.is_trained for pool in self._pools.values()):
            return None
        self._budget.disown_delays()
        pools = tuple(PoolRecord(tuple(own.names), pool.learned()) for own, pool in self._pools.items())
        return PolicyRecord(self._budget.learned(), pools)

    def advise(self, changed: Collection[Run], now: float) -> float:
        """Returns until when the advice holds."""
        if changed:
            self._see(changed, now)
        self._is_first, until = False, math.inf
        for own, pool in self._pools.items():
            if own in self._stirred or now >= own.advice.holds_until:
                own.advice = advice.ask(pool, self._situation(own, now), self._settings)
            until = min(until, own.advice.holds_until)
        self._stirred.clear()
        return until

    def _situation(self, own: NodeClass, now: float) -> Situation:
        free, leftover = own.free, own.leftover_slots / own.slots
        ready, asleep = free[UP] + free[BOOTING], free[HALTING] + free[OFF]
        blocked = self._blocked(own, ready + asleep + leftover) if self._waiting else []
        week_s = advice.week_s(now, self._settings.timezone)
        return Situation(now, week_s, self._traits[own], ready, asleep, leftover, blocked)

    def _blocked(self, own: NodeClass, room: float) -> list[JobFacts]:
        waiting = []
        for run in itertools.islice(self._waiting, advice.MOST_BLOCKED * len(self._pools)):
            if self._only_class or self._likely_class(run) is own:
                followed = self._followed[run]
                waiting.append((followed.waits_in is own and followed.facts) or _facts(run, run.slots / own.slots))
        return advice.first_blocked(waiting, len(own.names), room)

    def _see(self, changed: Collection[Run], now: float) -> None:
        """In the daemon's order: jobs that have gone, new ones, started ones, and those that wait for nodes."""
        ended, new, started, granted, delays_s = [], [], [], [], []
        for run in changed:
            followed = self._followed.get(run)
            if run.has_ended:
                if followed:
                    ended.append((run.job.id, run.number, run, followed))
                    if followed.needed_at is not None and not followed.has_started:
                        delays_s.append(run.started_at - followed.needed_at)
                continue
            if followed is None:
                followed = self._followed[run] = _Followed()
                new.append((run, followed))
                if run.unready_blocks:
                    followed.needed_at = run.job.submitted_epoch_s
            if run.unready_blocks:
                granted.append((run, followed))
            elif run.shares:
                started.append((run, followed))
        for _, _, run, followed in sorted(ended):
            self._end(run, followed, now)
        for run, followed in new[: advice.MOST_SUBMITS_PER_READING]:
            self._submit(run, followed, now)
        for run, followed in started:
            if not followed.placed_as:
                self._place(run, followed, now)
            followed.has_started = True
            delays_s.append(0.0 if followed.needed_at is None else run.started_at - followed.needed_at)
        for delay_s in () if self._is_first else delays_s:
            self._budget.count(now, delay_s)
        for run, followed in granted:
            followed.needed_at = now if followed.needed_at is None else followed.needed_at
            self._place(run, followed, now)

    def _likely_class(self, run: Run) -> NodeClass | None:
        return self._last_classes.likely(QUEUE, run.job.user, self._pools, lambda own: len(own.names) * own.slots)

    def _submit(self, run: Run, followed: _Followed, now: float) -> None:
        is_running = run.started_at <= now
        own = self._only_class or (
            self._class_of[next(iter(run.shares)).hardware] if is_running else self._likely_class(run)
        )
        if own is None or (self._is_first and is_running):
            return
        followed.waits_in, followed.facts = own, (facts := _facts(run, run.slots / own.slots))
        if self._is_first:  # jobs that were there before we looked say nothing about when jobs come
            self._pools[own].job_resumed(now, facts, is_running=False)
        else:
            self._pools[own].job_submitted(now, facts)
        self._stirred.add(own)

    def _place(self, run: Run, followed: _Followed, now: float) -> None:
        taken: dict[NodeClass, list[int]] = {}  # its nodes in each class, and how many of them were empty
        placed_as: list[tuple[NodeClass, str]] = []
        shared, all_nodes = [], 0
        for block, share in run.shares.items():
            own, count, others = self._class_of[block.hardware], len(block.positions), 0
            if share < own.slots:
                others = self._jobs_on.get(block, 0)
                self._jobs_on[block] = others + 1
                shared.append(block)
            counts = taken.setdefault(own, [0, 0])
            counts[0] += count
            counts[1] += 0 if others else count
            all_nodes += count
        if not self._only_class:
            self._last_classes.note(QUEUE, run.job.user, next(iter(taken)))
        for own, (count, depth) in taken.items():
            facts, size = followed.facts, min(run.slots / own.slots * count / all_nodes, count)
            if own is not followed.waits_in:
                facts = _facts(run, size)._replace(id=f"{run.job.id}#{len(placed_as)}")
            elif facts is None or facts.size != size:
                facts = _facts(run, size)
            if self._is_first:
                self._pools[own].job_resumed(now, facts, is_running=True)
            else:
                self._pools[own].job_placed(now, facts, depth)
            placed_as.append((own, facts.id))
            self._stirred.add(own)
        if (own_wait := followed.waits_in) and own_wait not in taken:
            self._pools[own_wait].job_ended(now, run.job.id)
            self._stirred.add(own_wait)
        followed.waits_in, followed.placed_as, followed.shared = None, placed_as, shared

    def _end(self, run: Run, followed: _Followed, now: float) -> None:
        del self._followed[run]
        for own, job_id in [(followed.waits_in, run.job.id)] if followed.waits_in else followed.placed_as:
            self._pools[own].job_ended(now, job_id)
            self._stirred.add(own)
        for block in followed.shared:
            if others := self._jobs_on.pop(block) - 1:
                self._jobs_on[block] = others


def _facts(run: Run, size: float) -> JobFacts:
    job = run.job
    return JobFacts(job.id, job.user, size, advice.credible_limit_s(job.limit_s), job.submitted_epoch_s)
