"""Puts the search for cycles of references off while many objects are made, where it would take a third of the time."""

import gc
import threading


class _Pause:
    """Counted, since the collector is the whole process's and several threads pause it."""

    def __init__(self) -> None:
        self._lock, self._depth, self._was_collecting = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._was_collecting = gc.isenabled()
                gc.disable()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth and self._was_collecting:
                gc.enable()


uncollected = _Pause()
