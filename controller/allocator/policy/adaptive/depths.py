"""Depth counts empty nodes in the order in which jobs take them. Its bins widen, so that cost hardly grows."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

# Bin i holds the depths above EDGES[i] up to EDGES[i + 1]. Jobs favour these very sizes.
EDGES = (0, 1, 2, 3, *sorted(factor << shift for factor in (4, 5, 6, 7) for shift in range(12)))
BINS = len(EDGES) - 1
EDGE_ARRAY = np.array(EDGES, dtype=float)


def bin_of(depth: float) -> int:
    return bisect_left(EDGES, depth, 1, BINS) - 1


def edges_up_to(empty: int) -> Floats:
    """The edges of the bins that `empty` nodes fill, the last bin cut short."""
    edges = EDGE_ARRAY[: bin_of(empty) + 2].copy()
    edges[-1] = empty
    return edges
