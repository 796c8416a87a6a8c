"""The admin's delay budget, and the price on delay that keeps it.

Energy is least when the price is steady. So the price is the one that would have kept the budget over the
last weeks, bent by a bounded factor that repays what is owed.
"""

import math

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.facts import SteadyTime, Traits

DAY_S = 86400.0
ELASTICITY = 0.65  # on the fitted logs, delay falls about as price ** -ELASTICITY
MEMORY_S = 7 * DAY_S
LEAST_MEMORY_JOBS = 200
# A debt of one budget for each job of this span, and for so many more, raises the price about e-fold.
REPAY_S, REPAY_JOBS = 8 * DAY_S, 450
MOST_DEBT = 3.0  # in such spans; the rest is forgiven, and so is credit
MOST_BEND = 2.0
CREDIT_HASTE = 1.8  # credit is spent faster, since a low price can spend only so much a day
LEAST_WATTS, MOST_WATTS = 1.0, 1e9
LEAST_BUDGET_S = 0.01
LEAST_SHARE_OF_GUESS = 0.02  # a lower price saves no energy, and would take weeks to come back from
MOST_BOOTS_OF_DELAY = 3.0  # a longer delay is a pause's or an outage's; a spare would have saved one boot of it
PRICE_LAG_S = 3600.0  # jobs that wait for the same boot must not each raise the price for the next
# No price stops the delay in a flood of jobs, so the price rises only so fast, once the first guess has been tried.
PRICE_DOUBLES_S = 0.5 * DAY_S
TRIED_GUESS_SHARE = 0.9  # that is left of its weight by then, after some 18 hours and 21 jobs at least
# The first guess, which counts as so many jobs: at a price of these idle seconds for each node of a mean job,
# this share of jobs waits for a boot.
GUESS_JOBS, GUESS_IDLE_S, GUESS_DELAYED_SHARE = 500.0, 7500.0, 0.13
# The attributes that are stored under their own names, and the least that each may be
_STORED = {
    **dict.fromkeys(("jobs", "watched_s", "delay_s", "delay_at_one_watt_s", "own_jobs", "own_delay_s"), 0.0),
    "debt_s": -stored.LARGEST,
    **dict.fromkeys(("guess_jobs", "placed"), 0.0),
    **dict.fromkeys(("mean_size", "mean_boot_s", "mean_watts"), 0.01),
}


class Budget:
    """One for the cluster, so that a second of delay costs the same in every class."""

    def __init__(self, budget_s: float, learned: str = "") -> None:
        self.budget_s = budget_s
        self._time = SteadyTime()
        # These fade with MEMORY_S. Delay at one watt is the delay that a price of one watt would have caused.
        self._jobs = self._watched_s = self._delay_s = self._delay_at_one_watt_s = 0.0
        self._own_jobs = self._own_delay_s = 0.0  # the same, without those of a replay
        self._guess_jobs = GUESS_JOBS
        self._debt_s = 0.0
        self._past_watts, self._past_watts_until = 0.0, -math.inf
        self._most_watts = MOST_WATTS
        self._placed, self._mean_size, self._mean_boot_s, self._mean_watts = 0.0, 4.0, 150.0, 85.0
        if learned:
            self._restore(learned)

    def count(self, now: float, delay_s: float) -> None:
        whole_delay_s, before_s = max(delay_s, 0.0), self._time.now_s
        boot_s = max(self._mean_boot_s, self.budget_s)
        delay_s = whole_delay_s if whole_delay_s <= MOST_BOOTS_OF_DELAY * boot_s else boot_s
        step_s = self._time.advance(now) - before_s
        if self._time.now_s >= self._past_watts_until:
            self._note_price()
        kept = math.exp(-min(step_s / MEMORY_S, 1 / LEAST_MEMORY_JOBS))
        self._jobs = kept * self._jobs + 1
        self._watched_s = kept * self._watched_s + step_s
        self._delay_s = kept * self._delay_s + delay_s
        self._delay_at_one_watt_s = kept * self._delay_at_one_watt_s + delay_s * self._past_watts**ELASTICITY
        self._own_jobs = kept * self._own_jobs + 1
        self._own_delay_s = kept * self._own_delay_s + whole_delay_s
        self._guess_jobs *= kept
        most_s = MOST_DEBT * self._span_s()
        self._debt_s = min(max(self._debt_s + delay_s - self.budget_s, -most_s), most_s)

    def _note_price(self) -> None:
        now_s, doubling_s = self._time.now_s, min((self._watched_s + PRICE_LAG_S) / 4, PRICE_DOUBLES_S)
        self._most_watts *= 2 ** min((now_s - self._past_watts_until + PRICE_LAG_S) / doubling_s, 10)
        self._past_watts, self._past_watts_until = self.price_watts, now_s + PRICE_LAG_S
        self._most_watts = self._past_watts if self._guess_jobs < TRIED_GUESS_SHARE * GUESS_JOBS else MOST_WATTS

    def saw_job(self, size: float, traits: Traits) -> None:
        """The pools tell what kind of cluster this is, for the first guess at the price."""
        self._placed = min(self._placed + 1, 5000)
        self._mean_size += (max(size, 0.1) - self._mean_size) / self._placed
        self._mean_boot_s += (max(traits.boot_s, 1) - self._mean_boot_s) / self._placed
        self._mean_watts += (max(traits.spare_watts, 1) - self._mean_watts) / self._placed

    def disown_delays(self) -> None:
        """After a replay. The price stays, but nobody has waited and nothing is owed."""
        self._own_jobs = self._own_delay_s = self._debt_s = 0.0

    @property
    def mean_delay_s(self) -> float:
        """Over the last weeks, with the latest jobs counting most."""
        return self._own_delay_s / self._own_jobs if self._own_jobs else 0.0

    @property
    def price_watts(self) -> float:
        """The joules worth spending to spare one job one second."""
        if self.budget_s <= 0:
            return MOST_WATTS
        guess_watts = GUESS_IDLE_S * self._mean_size * self._mean_watts / self._mean_boot_s
        guess_s = GUESS_DELAYED_SHARE * self._mean_boot_s * guess_watts**ELASTICITY
        at_one_watt_s = (self._delay_at_one_watt_s + self._guess_jobs * guess_s) / (self._jobs + self._guess_jobs)
        steady_watts = math.pow(at_one_watt_s / max(self.budget_s, LEAST_BUDGET_S), 1 / ELASTICITY)
        steady_watts = max(steady_watts, LEAST_SHARE_OF_GUESS * guess_watts)
        debt = self._debt_s / self._span_s()
        bend = MOST_BEND * math.tanh(min(debt, CREDIT_HASTE * debt) / MOST_BEND)
        return min(max(steady_watts * math.exp(bend), LEAST_WATTS), self._most_watts, MOST_WATTS)

    def allows_every_boot(self, boot_s: float) -> bool:
        """Whether the budget holds even if every job waits for a whole boot."""
        return self.budget_s >= max(boot_s, self.mean_delay_s)

    def _span_s(self) -> float:
        return max(self.budget_s, LEAST_BUDGET_S) * (self._jobs * REPAY_S / (self._watched_s + DAY_S) + REPAY_JOBS)

    def learned(self) -> str:
        fields = {name: getattr(self, f"_{name}") for name in (*_STORED, "most_watts")}
        return stored.dump({"budget_s": min(self.budget_s, stored.LARGEST), "epoch_s": self._time.epoch_s, **fields})

    def _restore(self, learned: str) -> None:
        with stored.opened(learned) as fields:
            self._time = SteadyTime(0.0, stored.number(fields["epoch_s"]))
            for name, least in _STORED.items():
                setattr(self, f"_{name}", stored.number(fields[name], least))
            stored.number(max(self._jobs, self._guess_jobs), least=1)  # the price is a mean over them
            past_budget_s = stored.number(fields["budget_s"])
            most_watts = stored.number(fields.get("most_watts", MOST_WATTS), LEAST_WATTS)
        if past_budget_s == self.budget_s:
            self._most_watts, self._past_watts_until = most_watts, 0.0
        else:
            self._debt_s = 0.0
            # Under a budget out of reach the price runs to one of its bounds, which says nothing about the right one.
            if not past_budget_s / 2 < self._delay_s / max(self._jobs, 1) < 2 * past_budget_s:
                self._jobs = self._watched_s = self._delay_s = self._delay_at_one_watt_s = 0.0
                self._guess_jobs = GUESS_JOBS
