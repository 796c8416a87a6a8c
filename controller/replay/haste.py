"""Takes two of Python's overheads away for as long as a replay runs."""

import contextlib
import enum
import gc
from collections.abc import Iterator

ALLOCATIONS_PER_COLLECTION = 200_000


@contextlib.contextmanager
def hastened() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    # Python 3.11 sends each look-up of an enum's member down a slow path for this hook, which 3.12 has dropped.
    hook = vars(enum.EnumType).get("__getattr__")
    if hook:
        delattr(enum.EnumType, "__getattr__")
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if hook:
            setattr(enum.EnumType, "__getattr__", hook)  # noqa: B010
