"""What the forecast is about: which of the nodes that are empty at some moment get used soon after it."""

from array import array
from bisect import bisect_right

import numpy as np

from controller.allocator.policy.adaptive.depths import Floats, edges_up_to

WINDOWS_S = (150, 600, 2400, 9600)
WINDOWS = len(WINDOWS_S)
_WINDOWS_S = np.array(WINDOWS_S)


class Starts:
    """When each job took empty nodes, and how many it left."""

    def __init__(self) -> None:
        self._times = array("d")
        self._left_empty = array("q")

    def add(self, now: float, left_empty: int) -> None:
        self._times.append(now)
        self._left_empty.append(left_empty)

    def forget_until(self, at: float) -> None:
        past = bisect_right(self._times, at)
        del self._times[:past], self._left_empty[:past]

    def outcome(self, at: float, empty: int) -> Floats:
        """A row for each bin: by window, the jobs that were first to need a depth in it, and then its used share."""
        edges = edges_up_to(empty)
        jobs, deepest = np.zeros((len(edges) - 1, WINDOWS)), np.zeros(WINDOWS)
        first, last = bisect_right(self._times, at), bisect_right(self._times, at + WINDOWS_S[-1])
        least_empty = np.minimum.accumulate(array("q", [empty]) + self._left_empty[first:last])
        places = np.flatnonzero(least_empty[1:] < least_empty[:-1])
        depths = empty - least_empty[places + 1]
        windows = _WINDOWS_S.searchsorted(np.asarray(self._times[first:last])[places] - at).clip(max=WINDOWS - 1)
        np.add.at(jobs, (edges.searchsorted(depths) - 1, windows), 1)
        np.maximum.at(deepest, windows, depths)
        jobs, deepest = jobs.cumsum(axis=1), np.maximum.accumulate(deepest)
        used = (deepest - edges[:-1, None]) / (edges[1:] - edges[:-1])[:, None]
        return np.hstack((jobs, used.clip(0, 1)), dtype=np.float32)
