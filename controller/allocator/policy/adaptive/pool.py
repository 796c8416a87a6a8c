"""The spares of one class of like nodes: how many to keep ready, and why."""

import math

from controller.allocator.policy.adaptive import networks, pacing, rule, stored
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.demand import FIRST_BLOCKED, FLOORS, Demand, with_repeated_bursts
from controller.allocator.policy.adaptive.depths import edges_up_to
from controller.allocator.policy.adaptive.facts import JITTER_S, Advice, JobFacts, Situation, SteadyTime, Traits
from controller.allocator.policy.adaptive.forecast import Forecast
from controller.allocator.policy.adaptive.periodic import MARGIN_S, PeriodicJobs
from controller.allocator.policy.adaptive.rule import Choice
from controller.allocator.policy.adaptive.running import may_start_soon, with_sure_starts
from controller.clock import format_duration

JOBS_TO_TRAIN = 20
LONGEST_TIMEOUT_S = 3600.0
LEAST_IDLE_BOOTS = 0.1  # a short wait before any sleep damps flapping
UNWATCHED_AFTER_S = 3600.0
FEW_NODES = 8


class SparePool:
    def __init__(self, budget: Budget, learned: str = "") -> None:
        self._networks = networks.fitted()
        self._budget = budget
        self._time = SteadyTime()
        self._demand = Demand(self._networks.users)
        self._forecast = Forecast(self._networks.depths)
        self._allowance = pacing.Allowance()
        self._gains: rule.Gains | None = None
        self._forecast_empty = 0  # the nodes that those gains know of
        self._expects_start = False
        self._periodic = PeriodicJobs()
        self._periodic_nodes = 0  # of the spares, for jobs that come by the clock
        self._jobs = 0
        self._event_at = self._advised_at = 0.0
        self._traits: Traits | None = None
        self._choice: Choice | None = None  # None under the timeout
        self._advice: Advice | None = None
        self._holds_from = math.inf
        self._ready = self._empty = 0  # as far as is known between two situations
        if learned:
            with stored.opened(learned) as fields:
                self._time = SteadyTime(stored.number(fields["now_s"]), stored.number(fields["epoch_s"]))
                self._jobs = int(stored.number(fields["jobs"]))
                self._demand.restore(self._time.now_s, fields)
                self._forecast.restore(fields["forecast"])
                self._periodic.restore(fields["sessions"])

    @property
    def is_trained(self) -> bool:
        return self._jobs >= JOBS_TO_TRAIN

    def job_submitted(self, now: float, job: JobFacts) -> None:
        self._periodic.submitted(now, job.user)
        self._demand.submitted(self._note_event(now), job)

    def job_placed(self, now: float, job: JobFacts, depth: int) -> None:
        at, wait_s = self._note_event(now), 0.0
        if self._traits:
            self._budget.saw_job(job.size, self._traits)
            wait_s = self._traits.boot_s if depth > self._ready else 0.0
        self._jobs += 1
        self._periodic.placed(now, job.user, depth)
        self._demand.placed(at, job, depth, wait_s)
        if depth:
            self._ready, self._empty = max(0, self._ready - depth), max(0, self._empty - depth)
            self._forecast.started(at, self._empty)

    def job_ended(self, now: float, job_id: str) -> None:
        freed = self._demand.ended(self._note_event(now), job_id)
        self._ready += freed
        self._empty += freed

    def job_resumed(self, now: float, job: JobFacts, *, is_running: bool) -> None:
        self._demand.resumed(self._note_event(now), job, is_running=is_running)

    def advise(self, situation: Situation) -> Advice:
        if (
            self._advice is None
            or not self._holds_from <= situation.now < self._advice.holds_until
            or situation.ready + situation.asleep != self._empty
            or situation.traits != self._traits
        ):
            self._advice = self._advise_anew(situation)
        return self._advice

    def explain(self) -> str:
        if self._advice is None:
            return "the adaptive policy has not looked at these nodes yet"
        reason, delay_s, budget_s = self._reason(self._advice), self._budget.mean_delay_s, self._budget.budget_s
        return f"{reason}; the mean boot delay is {delay_s:.1f} s, of a budget of {budget_s:g} s"

    def learned(self) -> str:
        return stored.dump(
            {
                "now_s": self._time.now_s,
                "epoch_s": self._time.epoch_s,
                "jobs": self._jobs,
                **self._demand.learned(),
                "forecast": self._forecast.learned(),
                "sessions": self._periodic.learned(),
            }
        )

    def _note_event(self, now: float) -> float:
        self._holds_from = math.inf
        self._event_at = self._time.advance(now)
        return self._event_at

    def _advise_anew(self, situation: Situation) -> Advice:
        now, traits = self._time.advance(situation.now), situation.traits
        if now - self._advised_at > UNWATCHED_AFTER_S:
            self._forecast.forget_samples()
        self._advised_at, self._holds_from, self._traits = now, situation.now - JITTER_S, traits
        self._ready, self._empty = situation.ready, situation.ready + situation.asleep
        self._demand.observe(now, situation)
        if not self.is_trained:
            return Advice(0, 0, self._timeout_s(traits.boot_s), situation.now + pacing.hold_s(now - self._event_at))
        self._choice = self._choose(now, situation)
        self._periodic_nodes, periodic_until = self._nodes_for_periodic_jobs(situation.now, traits)
        spares = max(self._choice.spares, self._periodic_nodes)
        self._ready = spares
        until = min(situation.now + pacing.hold_s(0 if self._expects_start else now - self._event_at), periodic_until)
        return Advice(spares if spares > situation.ready else 0, spares, LEAST_IDLE_BOOTS * traits.boot_s, until)

    def _choose(self, now: float, situation: Situation) -> Choice:
        if not self._empty:
            self._expects_start = False
            return Choice(0)
        if self._allowance.take(now) or self._gains is None or self._has_outgrown(self._gains):
            self._gains, self._forecast_empty = self._forecast_gains(now, situation), self._empty
        if self._budget.budget_s <= 0:
            return Choice(self._empty)
        if self._budget.allows_every_boot(situation.traits.boot_s):
            return Choice(0)
        return rule.choose(self._gains, situation.ready, self._empty)

    def _has_outgrown(self, gains: rule.Gains) -> bool:
        """Nodes that have come free since would sleep unjudged, only to be woken by the next forecast."""
        return self._empty > 2 * self._forecast_empty + FEW_NODES and self._forecast_empty in gains.edges

    def _forecast_gains(self, now: float, situation: Situation) -> rule.Gains:
        edges = edges_up_to(self._empty)
        signals = self._demand.signals(now, situation, edges)
        inputs = networks.log_scaled(signals, FLOORS)
        logits = with_repeated_bursts(self._forecast.logits(now, inputs, self._empty), signals)
        self._expects_start = bool(situation.blocked) and may_start_soon(signals[:, FIRST_BLOCKED:])
        if situation.blocked:
            logits = with_sure_starts(logits, signals[:, FIRST_BLOCKED:])
        costs = rule.Costs.of(situation.traits, self._budget.price_watts * self._periodic.forecast_worth)
        return rule.gains(self._networks.rule, logits, inputs, edges, costs)

    def _nodes_for_periodic_jobs(self, epoch_s: float, traits: Traits) -> tuple[int, float]:
        """Also until when that holds. The nodes would be woken anyway, so only their wait is a cost."""
        sessions, until = self._periodic.due(epoch_s, traits.boot_s)
        if not sessions or self._budget.allows_every_boot(traits.boot_s):
            return 0, until
        joules_per_job = self._budget.price_watts * traits.boot_s
        nodes = sum(
            due.like.nodes
            for due in sessions
            if due.like.jobs * joules_per_job > due.like.nodes * traits.spare_watts * (due.slack_s + MARGIN_S)
        )
        return min(nodes, self._empty), until

    def _timeout_s(self, boot_s: float) -> float:
        """Longer where a boot is long against the budget: 37 minutes for a boot of 150 s and a budget of 20 s."""
        if self._budget.allows_every_boot(boot_s):
            return boot_s
        return min(2 * boot_s * max(boot_s / max(self._budget.budget_s, 0.01), 1), LONGEST_TIMEOUT_S)

    def _reason(self, advice: Advice) -> str:
        if self._choice is None:
            return (
                f"the policy is still learning ({min(self._jobs, JOBS_TO_TRAIN)} of {JOBS_TO_TRAIN} jobs seen), "
                f"so nodes sleep after {format_duration(advice.idle_s)} idle"
            )
        spares, jobs_per_hour = self._choice
        if self._periodic_nodes > spares:
            return f"the policy wants {self._periodic_nodes} ready for jobs that come by the clock"
        if not spares:
            why = "no likely job is worth their energy" if self._empty else "no node is empty"
            return f"the policy wants no spares, as {why}"
        nodes = f"the policy wants {spares} ready"
        if self._budget.budget_s <= 0:
            return f"{nodes}, as the budget allows no delay"
        if jobs_per_hour >= 1.5:
            return f"{nodes}, as about {jobs_per_hour:.0f} jobs an hour would otherwise wait for a boot"
        hours = 1 / max(jobs_per_hour, 1e-3)
        span = "an hour" if hours < 1.5 else f"in {hours:.0f} hours"
        return f"{nodes}, as about one job {span} would otherwise wait for a boot"
