"""How large the jobs were that last began in one queue, which tells packing how much room to keep open."""

import bisect
import math
from collections import deque

RECENT_JOBS = 50
COVERED_SHARE_OF_POLLS = 0.75
RUSH_S, RUSH_POLLS = 600.0, 40  # jobs come steadily if they began in so many polls of this time


class JobSizes:
    def __init__(self) -> None:
        self.in_order: list[int] = []  # the slots of the recent jobs, the fewest first
        self.last_began_at = -math.inf
        self._recent: deque[int] = deque()
        self._polls: deque[tuple[float, int]] = deque(maxlen=RECENT_JOBS)

    def note_job(self, slots: int, now: float) -> None:
        self.last_began_at = now
        self._recent.append(slots)
        bisect.insort(self.in_order, slots)
        if len(self._recent) > RECENT_JOBS:
            del self.in_order[bisect.bisect_left(self.in_order, self._recent.popleft())]

    def note_poll(self, begun_slots: int, now: float) -> None:
        self._polls.append((now, begun_slots))

    def slots_per_poll(self, now: float) -> int:
        """While jobs come steadily: as many as began between two readings, in most of the times that any did."""
        if len(self._polls) < RUSH_POLLS or now >= self._polls[-RUSH_POLLS][0] + RUSH_S:
            return 0
        slots = sorted([own for at, own in self._polls if now < at + RUSH_S])
        return slots[int(COVERED_SHARE_OF_POLLS * (len(slots) - 1))]
