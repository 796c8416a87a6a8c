"""Fits a job's walltime to its queue. One that asks for more than the queue allows would wait for ever."""

import math
from collections.abc import Collection
from typing import NamedTuple

from controller.clock import format_duration
from controller.errors import GridnapError
from controller.model.launching import Shape
from controller.settings.pools import PoolSettings


class TimeLimits(NamedTuple):
    limits_s: Collection[float] = (math.inf,)  # of the places where the job may run
    is_certain: bool = True  # nothing lets a job pass them

    def walltime_s(self, shape: Shape, pool: PoolSettings) -> float:
        wanted_s, least_s = shape.walltime_s or pool.walltime_s or 0.0, shape.least_walltime_s
        # Also beside a queue that allows more, which may be full, or barred to this user.
        if least_s is not None and (enough_s := [own for own in self.limits_s if least_s <= own < wanted_s]):
            return max(enough_s)
        longest_s = max(self.limits_s)
        if wanted_s <= longest_s or not self.is_certain:
            return wanted_s
        if shape.walltime_s:
            asked = f"its walltime is {format_duration(wanted_s)}"
            asked = asked if least_s is None else f"it needs a walltime of {format_duration(least_s)}"
            raise GridnapError(f"{asked}, and the queue allows {format_duration(longest_s)}")
        return longest_s
