"""Turns the signals into what will be needed at each depth, with a small fitted network."""

from typing import NamedTuple

import numpy as np

from controller.allocator.adaptive import weights
from controller.allocator.adaptive.demand import SIGNALS
from controller.allocator.adaptive.depths import Floats

WINDOWS_S = (150, 600, 1800)

_FIRST = np.array([weights.FIRST[name] for name in SIGNALS])
_SECOND, _LAST = np.array(weights.SECOND), np.array(weights.LAST)
_BIASES = [np.array(biases) for biases in weights.BIASES]


class Forecast(NamedTuple):
    """One row for each bin, one column for each of WINDOWS_S."""

    edges: Floats
    jobs: Floats  # that are first to need a depth in this bin
    used: Floats  # the share of the bin's nodes that a job takes


def forecast(signals: Floats, edges: Floats) -> Forecast:
    hidden = np.maximum(np.maximum(signals.T @ _FIRST + _BIASES[0], 0) @ _SECOND + _BIASES[1], 0)
    odds = np.exp(np.minimum(hidden @ _LAST + _BIASES[2], 8))
    jobs, used = odds[:, :3], odds[:, 3:]
    return Forecast(edges, jobs, used / (1 + used))
