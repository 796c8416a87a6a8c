"""Plays one log under one policy, with the daemon's own `step`."""

import contextlib
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from controller import cycle
from controller.allocator.records import PolicyRecord
from controller.errors import GridnapError
from controller.model.demand import Demand
from controller.model.snapshot import Reading
from controller.replay.logs.records import LoggedJob
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.site import Policy, Site
from controller.settings.schema import Settings

LONGEST_STALL_S = 7 * 86400.0
JOBS_PER_PROGRESS = 200
ALLOCATIONS_PER_COLLECTION = 200_000
_NO_OPTIONS = Demand((), refusal=str)  # the simulated engine chooses a job's nodes itself, as Slurm and OAR do


@dataclass
class Result:
    policy: Policy
    seconds: float
    joules: float
    wasted_joules: float
    boots: int
    mean_boot_delay_s: float
    mean_wait_s: float
    mean_reopening_delay_s: float  # the part of the boot delay in which no node had to boot
    reopening_share: float  # of the jobs
    switchings: list[tuple[float, str, str]]  # time, verb, node
    learned: PolicyRecord | None  # None unless the policy has seen enough to be trained


@contextlib.contextmanager
def collecting_garbage_rarely() -> Iterator[None]:
    """A replay makes millions of objects and hardly any cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@collecting_garbage_rarely()
def play(
    site: Site,
    jobs: Sequence[LoggedJob],
    policy: Policy,
    progress: Callable[[float], None] = lambda share: None,
    *,
    keeps_switchings: bool = False,
) -> Result:
    replayed = ReplayedCluster(site, jobs, keeps_switchings=keeps_switchings)
    daemon = None if policy.kind == "always-on" else ReplayDaemon(site, site.settings_for(policy), replayed)
    reported = 0
    while replayed.ended < len(jobs):
        if daemon:
            daemon.run_to_next_event()
        else:
            replayed.advance(replayed.next_event_at)
            replayed.forget_news()
        if replayed.ended >= reported + JOBS_PER_PROGRESS:
            reported = replayed.ended
            progress(reported / len(jobs))
    replayed.count_energy()
    return Result(
        policy,
        seconds=replayed.now - replayed.began_at,
        joules=replayed.nodes.joules,
        wasted_joules=replayed.nodes.wasted_joules,
        boots=replayed.boots,
        mean_boot_delay_s=replayed.delay_s / len(jobs),
        mean_wait_s=replayed.wait_s / len(jobs),
        mean_reopening_delay_s=replayed.reopening_delay_s / len(jobs),
        reopening_share=replayed.reopening_jobs / len(jobs),
        switchings=replayed.switchings,
        learned=daemon.learned() if daemon else None,
    )


class ReplayDaemon:
    """Steps when there is news or a timer runs out. In a quiet tick, nothing would be decided."""

    def __init__(self, site: Site, settings: Settings, replayed: ReplayedCluster, *, is_proven: bool = False) -> None:
        self._site, self._replayed, self._name = site, replayed, site.cluster.name
        matchers = {self._name: lambda *_: lambda job: _NO_OPTIONS}
        self._state = cycle.start(settings, {}, matchers, own_host="", now=replayed.now)
        self._run = self._state[self._name]
        for name, node in self._run.cluster.nodes.items():
            node.history.boot_s = site.boots_s[name]
            node.history.wake_tested_with = node.wake_config_hash if site.is_ideal or is_proven else ""
        replayed.nodes.opening_rank = lambda name: self._run.cluster.nodes[name].opening_rank
        self._heeds_every_job = settings.clusters[0].policy == "adaptive" or site.is_packed_by_us
        self._keeps_free_slot = settings.clusters[0].spare is None
        self._step_at = replayed.now
        self._ticked_at = -math.inf

    def run_to_next_event(self) -> None:
        replayed = self._replayed
        now = min(replayed.next_event_at, self._step_at)
        if now - replayed.job_event_at > LONGEST_STALL_S and replayed.next_event_at == math.inf:
            raise GridnapError("the replay is stuck: a job waits for nodes that these settings never wake")
        self._go_to(now)

    def run_until(self, moment: float) -> None:
        while (now := min(self._replayed.next_event_at, self._step_at)) < moment:
            self._go_to(now)
        self._go_to(moment)

    def _go_to(self, now: float) -> None:
        replayed = self._replayed
        replayed.advance(now)
        cluster = self._run.cluster
        lacked_free_slot = cluster.lacks_free_slot
        cluster.lacks_free_slot = self._keeps_free_slot and not replayed.nodes.has_partly_granted
        has_news = replayed.has_news if self._heeds_every_job else replayed.has_news_of_nodes()
        if has_news or cluster.lacks_free_slot != lacked_free_slot:
            self._step_at = min(self._step_at, now if self._site.is_ideal else self._tick_from(now))
        if now >= self._step_at or replayed.outcomes:
            self._step()

    def _step(self) -> None:
        replayed, now = self._replayed, self._replayed.now
        is_tick = self._tick_from(now) <= now
        while True:
            outcomes, replayed.outcomes = replayed.outcomes, []
            readings = {self._name: Reading(now, now, replayed.read())}
            may_sleep = is_tick or not self._site.is_ideal
            decisions = self._decide(cycle.Inputs(readings, outcomes, may_begin_sleeps=may_sleep, keeps_account=False))
            for action in decisions.actions:
                replayed.perform(action)
            if not replayed.outcomes:
                break
        self._ticked_at = now if is_tick else self._ticked_at
        self._step_at = self._tick_from(max(decisions.quiet_until, now))

    def _decide(self, inputs: cycle.Inputs) -> cycle.Decisions:
        return cycle.step(self._state, inputs, self._replayed.now)

    def _tick_from(self, moment: float) -> float:
        """The first tick that has not been used."""
        if moment == math.inf:
            return moment
        began_at, tick_s = self._replayed.began_at, self._site.tick_s
        number = math.ceil((moment - began_at) / tick_s - 1e-6)
        tick = began_at + number * tick_s
        return max(tick, moment) if tick > self._ticked_at + tick_s / 2 else began_at + (number + 1) * tick_s

    def learned(self) -> PolicyRecord | None:
        learning = self._run.learning
        if learning is None or not learning.is_trained:
            return None
        learning.budget.disown_delays()
        learning.save()
        return learning.record
