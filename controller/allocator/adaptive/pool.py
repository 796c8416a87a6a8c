"""The spares of one class of like nodes: how many to keep ready, and why."""

import math

import numpy as np

from controller.allocator.adaptive import stored
from controller.allocator.adaptive.budget import Budget
from controller.allocator.adaptive.demand import Demand
from controller.allocator.adaptive.depths import edges_up_to
from controller.allocator.adaptive.facts import Advice, JobFacts, Situation
from controller.allocator.adaptive.forecast import forecast
from controller.allocator.adaptive.steady_time import SteadyTime

JOBS_TO_TRAIN = 20


class SparePool:
    def __init__(self, budget: Budget, learned: str = "") -> None:
        self._budget = budget
        self._time = SteadyTime()
        self._demand = Demand()
        self._jobs = 0
        self._event_at = 0.0
        self._advice = Advice(0, 0, 0, -math.inf)
        self._is_stale = True
        self._boot_s = 0.0
        self._ready = self._empty = 0
        if learned:
            with stored.opened(learned) as fields:
                self._time = SteadyTime(stored.number(fields["now_s"]), stored.number(fields["epoch_s"]))
                self._jobs = int(stored.number(fields["jobs"]))
                self._demand.restore(self._time.now_s, fields)

    @property
    def is_trained(self) -> bool:
        return self._jobs >= JOBS_TO_TRAIN

    def job_submitted(self, now: float, job: JobFacts) -> None:
        self._demand.submitted(self._event(now), job)

    def job_placed(self, now: float, job: JobFacts, depth: int) -> None:
        self._jobs += 1
        self._demand.placed(self._event(now), job, depth, self._boot_s if depth > self._ready else 0)
        self._ready = max(0, self._ready - depth)

    def job_ended(self, now: float, job_id: str) -> None:
        self._ready += self._demand.ended(self._event(now), job_id)

    def job_resumed(self, now: float, job: JobFacts, *, is_running: bool) -> None:
        at = self._event(now)
        if is_running:
            self._demand.resumed(job, at)

    def advise(self, situation: Situation) -> Advice:
        empty, traits = situation.ready + situation.asleep, situation.traits
        until = self._advice.holds_until
        if not self._is_stale and empty == self._empty and until - 300 <= situation.now < until:
            return self._advice
        now = self._time.advance(situation.now)
        self._demand.saw(now, situation)
        until = situation.now + min(max(0.3 * (now - self._event_at), 30), 90 if situation.blocked else 240)
        if not self.is_trained or not empty:
            self._advice = Advice(0, 0, min(12 * traits.boot_s, 1800), until)
        else:
            edges = edges_up_to(empty)
            _, jobs, used = forecast(self._demand.signals(now, situation, edges), edges)
            delay_s = self._budget.price_watts * traits.boot_s / max(traits.spare_watts, 1)
            cycle_s = 4 * traits.cycle_joules / max(traits.spare_watts, 1)
            gain, widths = delay_s * (jobs[:, 0] / 300 + jobs[:, 1] / 1200), np.diff(edges)
            keep = np.append(0, gain + widths * (cycle_s * used[:, 1] / 600 - 1)).cumsum().argmax()
            wake = np.append(0, gain - 2.5 * widths).cumsum().argmax()
            self._advice = Advice(int(edges[wake]), int(edges[keep]), 0, until)
        self._is_stale, self._empty, self._boot_s = False, empty, traits.boot_s
        self._ready = situation.ready
        return self._advice

    def explain(self) -> str:
        return (
            f"Keeping up to {self._advice.keep} spare nodes; the mean boot delay is "
            f"{self._budget.mean_delay_s:.0f} s against a budget of {self._budget.budget_s:g} s."
        )

    def learned(self) -> str:
        time = {"now_s": self._time.now_s, "epoch_s": self._time.epoch_s}
        return stored.dump({**time, "jobs": self._jobs, **self._demand.learned()})

    def _event(self, now: float) -> float:
        self._is_stale = True
        self._event_at = self._time.advance(now)
        return self._event_at
