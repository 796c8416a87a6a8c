"""When a forecast is made anew."""

import math

# The forecast changes fast after an event and slowly later, so advice holds for a share of the quiet time.
HOLD_SHARE, SHORTEST_HOLD_S, LONGEST_HOLD_S = 1.2, 60.0, 900.0
MOST_FORECASTS_AT_ONCE = 200.0
# In the long run there is one in QUIET_EVERY_S at most. Where more are asked for, it falls to one in FLOOD_EVERY_S.
QUIET_EVERY_S, FLOOD_EVERY_S = 90.0, 600.0
ASKED_MEMORY_S = 7 * 86400.0


def hold_s(quiet_s: float) -> float:
    return min(max(HOLD_SHARE * quiet_s, SHORTEST_HOLD_S), LONGEST_HOLD_S)


class Allowance:
    """Each event may have a forecast of its own, but not in a long flood of jobs, where one more job tells little."""

    def __init__(self) -> None:
        self._forecasts, self._asked, self._counted_at = MOST_FORECASTS_AT_ONCE, 0.0, 0.0

    def take(self, now: float) -> bool:
        step_s, self._counted_at = now - self._counted_at, now
        self._asked = self._asked * math.exp(-step_s / ASKED_MEMORY_S) + 1
        excess = max(self._asked * QUIET_EVERY_S / ASKED_MEMORY_S, 1)
        every_s = min(QUIET_EVERY_S * excess, FLOOD_EVERY_S)
        self._forecasts = min(self._forecasts + step_s / every_s, MOST_FORECASTS_AT_ONCE)
        is_allowed = self._forecasts >= 1
        self._forecasts -= is_allowed
        return is_allowed
