"""What an engine hides from its ordinary users."""

from dataclasses import dataclass
from enum import StrEnum


class Private(StrEnum):
    """By the words of Slurm's PrivateData."""

    JOBS = "jobs"
    NODES = "nodes"
    PARTITIONS = "partitions"
    RESERVATIONS = "reservations"
    USAGE = "usage"
    USERS = "users"
    EVENTS = "events"


@dataclass(frozen=True, slots=True)
class Privacy:
    hidden: frozenset[Private] = frozenset()
    exempt_user: str = ""  # who sees everything, as root does
    is_assumed: bool = False  # the engine has not said yet


UNKNOWN_PRIVACY = Privacy(frozenset(Private), is_assumed=True)
