"""A limit on how many nodes may be switched in a minute."""

from collections import deque


class Rate:
    def __init__(self, per_minute: int) -> None:
        self._left = per_minute
        self._given_back: deque[tuple[float, int]] = deque()  # when, and how many

    def take(self, wanted: int, now: float) -> int:
        """Returns how many of those it allows."""
        given_back = self._given_back
        while given_back and given_back[0][0] <= now:
            self._left += given_back.popleft()[1]
        if count := wanted if wanted < self._left else self._left:
            self._left -= count
            given_back.append((now + 60, count))
        return count

    @property
    def allows_more_at(self) -> float:
        """After it has allowed fewer than were wanted."""
        return self._given_back[0][0]
