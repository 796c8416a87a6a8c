"""When a forecast is made anew."""

# The forecast changes fast after an event and slowly later, so advice holds for a share of the quiet time.
HOLD_SHARE, SHORTEST_HOLD_S, LONGEST_HOLD_S = 0.8, 60.0, 600.0
FORECAST_EVERY_S, MOST_FORECASTS_AT_ONCE = 90.0, 200.0


def hold_s(quiet_s: float) -> float:
    return min(max(HOLD_SHARE * quiet_s, SHORTEST_HOLD_S), LONGEST_HOLD_S)


class Allowance:
    """Each event may have a forecast of its own, but not in a long flood of jobs, where one more tells little."""

    def __init__(self) -> None:
        self._forecasts, self._counted_at = MOST_FORECASTS_AT_ONCE, 0.0

    def take(self, now: float) -> bool:
        self._forecasts = min(self._forecasts + (now - self._counted_at) / FORECAST_EVERY_S, MOST_FORECASTS_AT_ONCE)
        self._counted_at, is_allowed = now, self._forecasts >= 1
        self._forecasts -= is_allowed
        return is_allowed
