"""Slurm's nodes and jobs, whichever version and format they came in."""

import functools
import re
from dataclasses import dataclass

from controller import names
from controller.errors import UsageError

_SYNONYMS = {
    "ALLOC": "ALLOCATED",
    "MIX": "MIXED",
    "MAINT": "MAINTENANCE",
    "NO_RESPOND": "NOT_RESPONDING",
    "DYNAMIC": "DYNAMIC_NORM",
}
_NOTHING = ("", "(null)", "N/A", "None", "none", "Unknown")


@dataclass(frozen=True, slots=True)
class ListedNode:
    name: str
    states: frozenset[str]  # the base state and its flags
    cpus: int
    cpus_used: int
    reason: str = ""
    comment: str = ""
    address: str = ""
    host_name: str = ""
    port: int | None = None
    load: float | None = None
    partitions: tuple[str, ...] = ()
    memory_mb: int = 0
    memory_used_mb: int = 0
    is_in_doubt: bool = False  # Slurm's own reason may have replaced an admin's


@dataclass(frozen=True, slots=True)
class JobRow:
    """A job, one started task of an array, or all of an array's tasks that still wait."""

    id: str  # of the whole array
    states: frozenset[str]
    partition: str
    nodes: tuple[str, ...]
    planned_nodes: tuple[str, ...]
    start_epoch_s: float | None
    reason: str
    name: str = ""
    user: str = ""
    tasks: str = ""
    submitted_epoch_s: float | None = None
    dependency: str = ""
    may_requeue: bool = False
    cpus: int = 1  # of one task of an array
    limit_s: float | None = None

    @property
    def task_count(self) -> int:
        spans = re.findall(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", self.tasks.partition("%")[0])
        return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans) or 1


def state_set(*words: str) -> frozenset[str]:
    upper = (word.strip().upper() for word in words)
    return frozenset(_SYNONYMS.get(word, word) for word in upper if word)


def present(text: str | None) -> str:
    """Slurm has many ways to say nothing."""
    return "" if text is None or text.strip() in _NOTHING else text.strip()


@functools.lru_cache(maxsize=1 << 16)
def host_list(text: str | None) -> tuple[str, ...]:
    try:
        return tuple(names.expand(listed)) if (listed := present(text)) else ()
    except UsageError as error:
        raise ValueError(str(error)) from None


def planned_hosts(text: str | None) -> tuple[str, ...]:
    """A plan only makes a wake earlier, so one that we cannot read must not cost the whole reading."""
    try:
        return host_list(text)
    except ValueError:
        return ()
