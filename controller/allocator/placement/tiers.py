"""A node as a plan sees it."""

from enum import IntEnum, auto
from typing import NamedTuple

from controller.model.demand import UNLIMITED_SLOTS


class Tier(IntEnum):
    """How soon a node can take a job."""

    OPEN = auto()
    REOPENING = auto()
    WAKING = auto()
    ASLEEP = auto()
    HALTING = auto()
    DOUBTFUL = auto()


SLEEPER_TIERS = (Tier.ASLEEP, Tier.HALTING, Tier.DOUBTFUL)


class Candidate(NamedTuple):
    node: str
    tier: Tier
    queues: frozenset[str]
    watts: float = 0.0
    free_slots: int = UNLIMITED_SLOTS  # at most; it spares each shape of job a look at full nodes
    has_jobs: bool = False
