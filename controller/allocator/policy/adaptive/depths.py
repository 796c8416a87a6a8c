"""Depth counts empty nodes in the order in which jobs take them. Its bins widen, so that cost hardly grows."""

from bisect import bisect_left, bisect_right
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

# Bin i holds the depths above EDGES[i] up to EDGES[i + 1]. Jobs favour these very sizes.
EDGES = (0, 1, 2, 3, *sorted(factor << shift for factor in (4, 5, 6, 7) for shift in range(12)))
BINS = len(EDGES) - 1


def bin_of(depth: float) -> int:
    return bisect_left(EDGES, depth, 1, BINS) - 1


@lru_cache(maxsize=1024)
def edges_up_to(empty: int) -> Floats:
    """The edges of the bins that `empty` nodes fill, the last bin cut short."""
    edges = np.array((*EDGES[: bin_of(empty) + 1], empty), dtype=float)
    edges.flags.writeable = False  # callers share it
    return edges


class IdleTimes:
    """Since when each depth has gone unused: a stack of layers, the oldest at the bottom. Jobs take from the top."""

    def __init__(self) -> None:
        self._heights = [0]
        self._since = [0.0]

    def change(self, now: float, nodes: int) -> None:
        self.set(now, max(0, self._heights[-1] + nodes))

    def set(self, now: float, empty: int) -> None:
        if empty > self._heights[-1]:
            self._heights.append(empty)
            self._since.append(now)
        else:
            top = bisect_left(self._heights, empty)
            del self._heights[top + 1 :], self._since[top + 1 :]
            self._heights[top] = empty

    def layers(self, most: int) -> list[tuple[int, float]]:
        """The height of each and since when it is unused, from the bottom. Setting them in turn gives the stack."""
        layers = list(zip(self._heights, self._since, strict=True))[1:]
        return layers[:: -(len(layers) // most + 1)][::-1]

    def unused_s(self, now: float, edges: Floats) -> tuple[list[float], list[float]]:
        """For the top node of each bin, and for its bottom node."""
        heights, since = self._heights, self._since
        levels = (heights[-1] - edges).tolist()
        return (
            [now - since[bisect_left(heights, level)] for level in levels[:-1]],
            [now - since[bisect_right(heights, level)] for level in levels[1:]],
        )
