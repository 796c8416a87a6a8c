"""Plays one log under one policy, with the daemon's own `step`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from controller import cycle
from controller.allocator.records import PolicyRecord
from controller.errors import GridnapError
from controller.model.demand import Demand, Matcher
from controller.model.snapshot import Reading, Snapshot
from controller.replay.haste import hastened
from controller.replay.logs.records import LoggedJob
from controller.replay.site import Policy, Site
from controller.replay.world import World
from controller.settings.schema import Settings

LONGEST_STALL_S = 7 * 86400.0
JOBS_PER_PROGRESS = 200
_NO_OPTIONS = Demand((), refusal=str)


@dataclass
class Result:
    policy: Policy
    seconds: float
    joules: float
    wasted_joules: float
    boots: int
    mean_boot_delay_s: float
    mean_wait_s: float
    switchings: list[tuple[float, str, str]] = field(default_factory=list)  # time, verb, node
    learned: PolicyRecord | None = None  # None unless the policy has seen enough to be trained


@hastened()
def play(
    site: Site,
    jobs: Sequence[LoggedJob],
    policy: Policy,
    progress: Callable[[float], None] = lambda share: None,
    *,
    keeps_switchings: bool = False,
) -> Result:
    world = World(site, jobs, keeps_switchings=keeps_switchings)
    daemon = None if policy.kind == "always-on" else ReplayDaemon(site, site.settings_for(policy), world)
    reported = 0
    while world.ended < len(jobs):
        if daemon:
            daemon.go_on()
        else:
            world.advance(world.next_event_at)
            world.forget_news()
        if world.ended >= reported + JOBS_PER_PROGRESS:
            reported = world.ended
            progress(reported / len(jobs))
    world.count_energy()
    return Result(
        policy,
        seconds=world.now - world.began_at,
        joules=world.machines.joules,
        wasted_joules=world.machines.wasted_joules,
        boots=world.boots,
        mean_boot_delay_s=world.delay_s / len(jobs),
        mean_wait_s=world.wait_s / len(jobs),
        switchings=world.switchings,
        learned=daemon.learned() if daemon else None,
    )


class ReplayDaemon:
    """Steps when there is news or a timer runs out. In a quiet tick, nothing would be decided."""

    def __init__(self, site: Site, settings: Settings, world: World, *, is_proven: bool = False) -> None:
        self._site, self._world, self._name = site, world, site.cluster.name
        matchers = {self._name: _booked_anyway}
        self._state = cycle.start(settings, {}, matchers, own_host="", now=world.now)
        for name, node in self._state[self._name].cluster.nodes.items():
            node.history.boot_s = site.boots_s[name]
            node.history.wake_tested_with = node.wake_config_hash if site.is_ideal or is_proven else ""
        self._learns = settings.clusters[0].policy == "adaptive"
        self._keeps_free_slot = settings.clusters[0].spare is None
        self._step_at = world.now
        self._ticked_at = -math.inf

    def go_on(self) -> None:
        world = self._world
        now = min(world.next_event_at, self._step_at)
        if now - world.moved_at > LONGEST_STALL_S and world.is_stalled:
            raise GridnapError("the replay is stuck: a job waits for nodes that these settings never wake")
        self._go_to(now)

    def run_until(self, moment: float) -> None:
        while (now := min(self._world.next_event_at, self._step_at)) < moment:
            self._go_to(now)
        self._go_to(moment)

    def _go_to(self, now: float) -> None:
        world = self._world
        world.advance(now)
        cluster = self._state[self._name].cluster
        lacked_free_slot = cluster.lacks_free_slot
        cluster.lacks_free_slot = self._keeps_free_slot and not world.machines.has_partly_granted
        has_news = world.has_news if self._learns else world.has_news_of_nodes()
        if has_news or cluster.lacks_free_slot != lacked_free_slot:
            self._step_at = min(self._step_at, now if self._site.is_ideal else self._tick_from(now))
        if now >= self._step_at or world.outcomes:
            self._step()

    def _step(self) -> None:
        world, now = self._world, self._world.now
        is_tick = self._tick_from(now) <= now
        while True:
            outcomes, world.outcomes = world.outcomes, []
            readings = {self._name: Reading(now, now, world.read())}
            may_sleep = is_tick or not self._site.is_ideal
            decisions = self._decide(cycle.Inputs(readings, outcomes, may_begin_sleeps=may_sleep, keeps_account=False))
            for action in decisions.actions:
                world.perform(action)
            if not world.outcomes:
                break
        self._ticked_at = now if is_tick else self._ticked_at
        self._step_at = self._tick_from(max(decisions.quiet_until, now))

    def _decide(self, inputs: cycle.Inputs) -> cycle.Decisions:
        return cycle.step(self._state, inputs, self._world.now)

    def _tick_from(self, moment: float) -> float:
        """The first that has not been used."""
        if moment == math.inf:
            return moment
        began_at, tick_s = self._world.began_at, self._site.tick_s
        number = math.ceil((moment - began_at) / tick_s - 1e-6)
        tick = began_at + number * tick_s
        return max(tick, moment) if tick > self._ticked_at + tick_s / 2 else began_at + (number + 1) * tick_s

    def learned(self) -> PolicyRecord | None:
        learning = self._state[self._name].learning
        if learning is None or not learning.is_trained:
            return None
        learning.budget.disown_delays()
        learning.save()
        return learning.record


def _booked_anyway(snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
    """The simulated engine chooses a job's nodes itself, as Slurm and OAR do."""
    return lambda job: _NO_OPTIONS
