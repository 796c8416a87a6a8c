"""What the adapters of planning engines share: their one gate, and the reasons that they give for jobs."""

import functools

from controller.model.demand import Demand

WHOLE_NODE = frozenset({"node"})
NO_QUEUES = frozenset[str]()


@functools.lru_cache(maxsize=4096)
def left_to_engine(reason: str) -> Demand:
    """For a job that wakes only what is booked for it."""
    return Demand((), lambda: reason)
