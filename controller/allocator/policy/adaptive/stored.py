"""The envelope of what is learned: JSON with a format version, and checks on the numbers in it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from controller.allocator.policy.adaptive.depths import BINS, EDGES, Floats, bin_of

FORMAT = 1
LARGEST = 1e18


def dump(fields: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))


@contextmanager
def opened(learned: str) -> Iterator[dict[str, Any]]:
    """Whatever goes wrong while the fields are read becomes a ValueError."""
    try:
        fields = json.loads(learned)
        if fields["format"] != FORMAT:
            raise ValueError(f"its format is {fields['format']!r}, and this release reads {FORMAT}")
        yield fields
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot read what the adaptive policy learned: {error}") from error


def rounded(values: Floats, digits: int = 4) -> list[float]:
    short = [float(f"{value:.{digits}g}") if abs(value) > 1e-6 else 0.0 for value in values.clip(max=LARGEST).tolist()]
    return [int(value) if value.is_integer() else value for value in short]


def by_depth(values: Floats, most: int = BINS) -> list[tuple[int, float]]:
    """The largest values as pairs of a depth and its value, which stay readable if the bins change."""
    short = rounded(values, digits=3)
    return [(EDGES[place + 1], short[place]) for place in sorted(np.argsort(values)[-most:].tolist()) if short[place]]


def by_bin(pairs: Any) -> Floats:
    values = np.zeros(BINS)
    for depth, value in pairs:
        values[bin_of(number(depth))] += number(value)
    return values


def numbers(values: Any, count: int, least: float = 0.0, most: float = LARGEST) -> Floats:
    array = np.array(values, dtype=float)
    if array.shape != (count,) or not ((array >= least) & (array <= most)).all():
        raise ValueError("a number is missing or out of range")
    return array


def number(value: Any, least: float = 0.0) -> float:
    return float(numbers([value], 1, least)[0])
