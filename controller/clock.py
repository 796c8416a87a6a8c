"""Time that never steps, and that the demo can speed up."""

import threading
import time


class Clock:
    """Seconds that start at the epoch time and then follow the monotonic clock."""

    def __init__(self, speed: float = 1.0) -> None:
        self._speed = speed
        self._started_epoch_s = time.time()
        self._started_monotonic_s = time.monotonic()

    def now(self) -> float:
        return self._started_epoch_s + (time.monotonic() - self._started_monotonic_s) * self._speed

    def calendar_offset_s(self) -> float:
        """What to add to `now` for the calendar's time; not zero once the system clock has been set."""
        if self._speed != 1.0:
            return 0.0
        return float(round(time.time() - self.now()))

    def wait(self, event: threading.Event, seconds: float) -> bool:
        return event.wait(max(seconds, 0.0) / self._speed)


def format_duration(seconds: float) -> str:
    """The two largest units, spelled as the settings spell them."""
    whole = max(round(seconds), 0)
    for large_s, large, small_s, small in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= large_s:
            rest = whole % large_s // small_s
            return f"{whole // large_s}{large}" + (f"{rest}{small}" if rest else "")
    return f"{whole}s"


def format_time(epoch_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_s))


def backoff_s(earlier_failures: int, first_s: float, longest_s: float, growth: float = 2.0) -> float:
    """How long to wait after a failure that follows so many others in a row."""
    return min(first_s * growth ** min(earlier_failures, 30), longest_s)
