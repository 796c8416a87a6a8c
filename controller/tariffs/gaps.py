"""Tells of a series that has no figure for the present."""

import math
from collections.abc import Iterator

from controller.clock import format_time
from controller.tariffs.rates import Rates
from controller.tariffs.series import Series


def present_gaps(rates: Rates, now_s: float) -> Iterator[tuple[str, str]]:
    """Each problem, and how to mend it."""
    for kind, rate in ("price", rates.price), ("carbon", rates.carbon):
        if isinstance(rate, Series) and (gap := rate.gap_at(now_s)):
            since = f" from {format_time(gap.start_s)}" if math.isfinite(gap.start_s) else ""
            until = f" until {format_time(gap.end_s)}" if math.isfinite(gap.end_s) else " on"
            effect = f"the present {kind} is unknown" if gap.per_kwh is None else "the fallback holds now"
            mend = "update the file" + (", or set fallback" if gap.per_kwh is None else "")
            yield f"energy.{kind}: the series has no figure{since}{until}, so {effect}", mend
