"""A figure that is given time by time."""

import bisect
import math
from collections.abc import Iterable

from controller.tariffs.rates import Step


class Series:
    def __init__(self, known: Iterable[Step], fallback: float | None, method: str) -> None:
        """`known` is in order, with no overlap and no blank."""
        self.method = method
        self._steps: list[Step] = []
        self._gaps: list[Step] = []
        at_s = -math.inf
        for step in (*known, Step(math.inf, math.inf, None)):
            if at_s < step.start_s:
                self._gaps.append(Step(at_s, step.start_s, fallback))
                self._steps.append(self._gaps[-1])
            self._steps.append(step)
            at_s = step.end_s
        self._starts_s = [step.start_s for step in self._steps]

    def gap_at(self, epoch_s: float) -> Step | None:
        """The stretch around that time for which the file has no figure. Its ends may be infinite."""
        return next((gap for gap in self._gaps if gap.start_s <= epoch_s < gap.end_s), None)

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        if start_s >= end_s:
            return []
        steps = self._steps[bisect.bisect(self._starts_s, start_s) - 1 : bisect.bisect_left(self._starts_s, end_s)]
        steps[0] = steps[0]._replace(start_s=start_s)
        steps[-1] = steps[-1]._replace(end_s=end_s)
        return steps
