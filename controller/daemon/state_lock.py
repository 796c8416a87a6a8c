"""The lock round the daemon's state. A cycle waits for one reader at most, however many are in line."""

import contextlib
import threading
from collections.abc import Iterator


class StateLock:
    def __init__(self) -> None:
        self._freed = threading.Condition()
        self._is_held = self._cycle_waits = False

    @contextlib.contextmanager
    def for_cycle(self) -> Iterator[None]:
        with self._freed:
            self._cycle_waits = True
            self._freed.wait_for(lambda: not self._is_held)
            self._is_held, self._cycle_waits = True, False
        try:
            yield
        finally:
            self._release()

    @contextlib.contextmanager
    def for_others(self, timeout_s: float | None = None) -> Iterator[bool]:
        """False if it was not had in time."""
        with self._freed:
            is_had = self._freed.wait_for(lambda: not (self._is_held or self._cycle_waits), timeout_s)
            self._is_held |= is_had
        try:
            yield is_had
        finally:
            if is_had:
                self._release()

    def _release(self) -> None:
        with self._freed:
            self._is_held = False
            self._freed.notify_all()
