"""A turn at something that only a few may use at once."""

import contextlib
import threading
from collections.abc import Iterator

from controller.errors import GridnapError


@contextlib.contextmanager
def turn(places: "threading.Lock | threading.Semaphore", patience_s: float, why_not: str) -> Iterator[None]:
    if not places.acquire(timeout=patience_s):
        raise GridnapError(f"{why_not}; ask again in a moment")
    try:
        yield
    finally:
        places.release()
