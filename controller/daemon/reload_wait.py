"""Until its first readings, a reloaded daemon knows no node and no job. Nobody should be shown that."""

import threading
import time

PATIENCE_S = 30.0


class ReloadWait:
    def __init__(self, *, is_reloaded: bool) -> None:
        self._is_over = threading.Event()
        self._give_up_monotonic_s = time.monotonic() + PATIENCE_S * is_reloaded

    def end(self) -> None:
        """Once a cycle has had an answer, or an error, from each engine; or when no cycle will come."""
        self._is_over.set()

    def wait(self) -> None:
        self._is_over.wait(max(self._give_up_monotonic_s - time.monotonic(), 0))
