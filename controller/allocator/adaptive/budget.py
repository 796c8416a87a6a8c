"""The admin's delay budget, and the price on delay that keeps it."""

import math

from controller.allocator.adaptive import stored

START_WATTS = 3000.0
LEAST_WATTS, MOST_WATTS = 1.0, 1e8


class Budget:
    """One for the cluster, so that a second of delay costs the same in every class."""

    def __init__(self, budget_s: float, learned: str = "") -> None:
        self.budget_s = budget_s
        self._jobs = self._delay_s = self._debt = 0.0
        self._level = math.log(START_WATTS)
        if learned:
            with stored.opened(learned) as fields:
                self._jobs = stored.number(fields["jobs"])
                self._delay_s = stored.number(fields["delay_s"])

    def count(self, now: float, delay_s: float) -> None:
        self._jobs += 1
        self._delay_s += delay_s
        self._debt = min(max(self._debt + (delay_s / max(self.budget_s, 0.01) - 1) / 300, -8), 8)

    @property
    def mean_delay_s(self) -> float:
        return self._delay_s / self._jobs if self._jobs else 0.0

    @property
    def price_watts(self) -> float:
        """The joules worth spending to spare one job one second."""
        return math.exp(self._level + self._debt)

    def learned(self) -> str:
        return stored.dump({"jobs": self._jobs, "delay_s": self._delay_s})
