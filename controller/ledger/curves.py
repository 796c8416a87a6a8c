"""A rate as arrays, so that a day's spans are priced at once."""

import hashlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from controller.tariffs.rates import Rate, Rates

Floats = NDArray[np.float64]


class Curve(NamedTuple):
    edges_s: Floats  # one more than there are steps
    per_kwh: Floats  # NaN where nothing is known

    @classmethod
    def of(cls, rate: Rate | None, start_s: float, end_s: float) -> Self:
        steps = rate.steps(start_s, end_s) if rate and start_s < end_s else []
        starts_s = np.array([step.start_s for step in steps] or [start_s], float)
        values = np.array([np.nan if step.per_kwh is None else step.per_kwh for step in steps] or [np.nan], float)
        # Like steps are joined, so that the digest does not depend on how a rate cuts them.
        is_new = np.append(True, values[1:].view(np.int64) != values[:-1].view(np.int64))
        return cls(np.append(starts_s[is_new], end_s), values[is_new])

    def within(self, start_s: float, end_s: float) -> "Curve":
        first, last = np.searchsorted(self.edges_s, start_s, "right"), np.searchsorted(self.edges_s, end_s, "left")
        return Curve(np.concatenate([[start_s], self.edges_s[first:last], [end_s]]), self.per_kwh[first - 1 : last])

    def integrals(self, starts_s: Floats, ends_s: Floats) -> tuple[Floats, Floats]:
        """For each span, the rate times the seconds, and the seconds that have no rate."""

        def integral(heights: Floats) -> Floats:
            so_far = np.append(0.0, np.cumsum(heights * np.diff(self.edges_s)))
            return np.asarray(np.interp(ends_s, self.edges_s, so_far) - np.interp(starts_s, self.edges_s, so_far))

        return integral(np.nan_to_num(self.per_kwh)), integral(np.isnan(self.per_kwh).astype(float))


class Curves(NamedTuple):
    price: Curve
    carbon: Curve

    @classmethod
    def of(cls, rates: Rates, start_s: float, end_s: float) -> Self:
        return cls(Curve.of(rates.price, start_s, end_s), Curve.of(rates.carbon, start_s, end_s))

    def within(self, start_s: float, end_s: float) -> "Curves":
        return Curves(self.price.within(start_s, end_s), self.carbon.within(start_s, end_s))

    def digest(self) -> str:
        return hashlib.sha256(b"|".join(array.tobytes() for curve in self for array in curve)).hexdigest()[:32]
