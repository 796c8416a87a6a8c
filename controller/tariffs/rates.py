"""A figure for each kilowatt-hour that changes in steps: a price, or grams of CO2."""

from typing import NamedTuple, Protocol


class Step(NamedTuple):
    start_s: float
    end_s: float
    per_kwh: float | None  # None where nothing is known


class Rate(Protocol):
    @property
    def method(self) -> str:
        """Where it comes from, in words for a report, such as "a flat 0.25 EUR/kWh"."""

    def steps(self, start_s: float, end_s: float) -> list[Step]:
        """In order, and covering exactly that time."""


class Rates(NamedTuple):
    price: Rate | None = None  # in `currency`
    carbon: Rate | None = None  # in grams
    currency: str = ""
    problems: tuple[str, ...] = ()  # why a series that the settings name could not be read


def per_kwh_at(rate: Rate | None, epoch_s: float) -> float | None:
    return rate.steps(epoch_s, epoch_s + 1)[0].per_kwh if rate else None
