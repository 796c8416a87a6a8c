"""When the daemon of a replay steps: on news, or when a timer runs out. In a quiet tick, nothing would be decided."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from controller.allocator.records import PolicyRecord
from controller.errors import GridnapError
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.site import Site
from controller.settings.schema import Settings

LONGEST_STALL_S = 7 * 86400.0


class ReplayLoop(ABC):
    switches_blocks: ClassVar[bool]  # and not only single nodes

    def __init__(self, site: Site, settings: Settings, replayed: ReplayedCluster) -> None:
        self._settings = settings.clusters[0]
        self._replayed, self._is_ideal, self._tick_s = replayed, site.is_ideal, site.tick_s
        self._heeds_every_job = self._settings.policy == "adaptive" or site.is_packed_by_us
        self._keeps_free_slot, self._lacks_free_slot = self._settings.spare is None, False
        self._step_at = replayed.now
        self._next_tick = 0  # the number of the first that has not been used

    @abstractmethod
    def _decide(self, *, may_begin_sleeps: bool) -> float:
        """Takes in the news and acts on it. Returns until when, with no more news, nothing is to be done."""

    @abstractmethod
    def learned(self) -> PolicyRecord | None:
        """None unless the policy has seen enough to be trained."""

    def run_until_ended(self, jobs: int) -> None:
        replayed = self._replayed
        while replayed.ended < jobs:
            now = replayed.next_event_at
            if now == math.inf and self._step_at - replayed.job_event_at > LONGEST_STALL_S:
                raise GridnapError("the replay is stuck: a job waits for nodes that these settings never wake")
            self._go_to(now if now < self._step_at else self._step_at)

    def run_until(self, moment: float) -> None:
        while (now := min(self._replayed.next_event_at, self._step_at)) < moment:
            self._go_to(now)
        self._go_to(moment)

    def _go_to(self, now: float) -> None:
        replayed = self._replayed
        replayed.advance(now)
        has_news = replayed.has_node_news or (self._heeds_every_job and replayed.changed_runs)
        if self._keeps_free_slot and self._lacks_free_slot == replayed.nodes.has_partly_granted:
            self._lacks_free_slot, has_news = not self._lacks_free_slot, True
        if has_news:
            self._step_at = now if self._is_ideal else min(self._step_at, self._tick_at(self._tick_from(now), now))
        if now >= self._step_at or replayed.has_switched:
            self._step()

    def _step(self) -> None:
        now = self._replayed.now
        tick = self._tick_from(now)
        if is_tick := self._tick_at(tick, now) <= now:
            self._next_tick = tick + 1
        until = max(self._decide(may_begin_sleeps=is_tick or not self._is_ideal), now)
        self._step_at = until if until == math.inf else self._tick_at(self._tick_from(until), until)

    def _tick_from(self, moment: float) -> int:
        tick = math.ceil((moment - self._replayed.began_at) / self._tick_s - 1e-6)
        return tick if tick > self._next_tick else self._next_tick

    def _tick_at(self, tick: int, earliest: float) -> float:
        at = self._replayed.began_at + tick * self._tick_s
        return at if at > earliest else earliest
