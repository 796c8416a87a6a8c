"""The envelope of what is learned: JSON with a format version, and checks on the numbers in it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from controller.allocator.adaptive.depths import Floats

FORMAT = 1
LARGEST = 1e15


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


def rounded(values: Floats) -> list[float]:
    return [float(f"{value:.4g}") if value > 1e-6 else 0 for value in values.tolist()]


def numbers(values: Any, count: int, least: float = 0.0) -> Floats:
    array = np.array(values, dtype=float)
    if array.shape != (count,) or not ((array >= least) & (array <= LARGEST)).all():
        raise ValueError("a number is missing or out of range")
    return array


def number(value: Any, least: float = 0.0) -> float:
    return float(numbers([value], 1, least)[0])
