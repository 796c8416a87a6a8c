"""Since when each depth of the empty nodes has gone unused: all that a fixed timeout knows."""

from bisect import bisect_left, bisect_right

from controller.allocator.policy.adaptive.depths import Floats


class Empties:
    """A stack of layers, the oldest at the bottom. Jobs take from the top."""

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

    def unused_s(self, now: float, edges: Floats) -> tuple[list[float], list[float]]:
        """For the top node of each bin, and for its bottom node."""
        heights, since = self._heights, self._since
        levels = (heights[-1] - edges).tolist()
        return (
            [now - since[bisect_left(heights, level)] for level in levels[:-1]],
            [now - since[bisect_right(heights, level)] for level in levels[1:]],
        )
