"""What the forecast is about: which of the nodes that are empty at some moment get used soon after it."""

from bisect import bisect_left, bisect_right

import numpy as np

from controller.allocator.adaptive.depths import Floats, edges_up_to

WINDOWS_S = (150, 600, 2400, 9600)
WINDOWS = len(WINDOWS_S)


class Starts:
    """When each job took empty nodes, and how many it left."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._left_empty: list[int] = []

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
        least_empty = empty
        for place in range(bisect_right(self._times, at), bisect_right(self._times, at + WINDOWS_S[-1])):
            if self._left_empty[place] < least_empty:
                least_empty = self._left_empty[place]
                window = bisect_left(WINDOWS_S, self._times[place] - at)
                jobs[edges.searchsorted(empty - least_empty) - 1, window:] += 1
                deepest[window:] = empty - least_empty
        used = (deepest - edges[:-1, None]) / (edges[1:] - edges[:-1])[:, None]
        return np.hstack((jobs, used.clip(0, 1)), dtype=np.float32)
