"""Jobs, as any engine reports them."""

import functools
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class JobState(StrEnum):
    """In the order in which they roll up: a job or a group shows the first that any of its parts has."""

    RUNNING = "running"
    SUSPENDED = "suspended"
    WAITING = "waiting"
    HELD = "held"
    ERROR = "error"
    ENDING = "ending"
    UNKNOWN = "unknown"


_WAITING = JobState.WAITING  # looking up an enum's member is slow


@dataclass(frozen=True, slots=True)
class Tasks:
    """Those tasks of one job that are in one state. A plain job is a single task."""

    state: JobState
    count: int
    nodes: tuple[str, ...] = ()


@functools.lru_cache(maxsize=1024)
def unstarted(state: JobState, count: int) -> tuple[Tasks, ...]:
    """Like jobs share these."""
    return (Tasks(state, count),)


@dataclass(slots=True)
class Booking:
    """Where and when the engine itself plans to start a job."""

    starts_epoch_s: Mapping[str, float]  # by node
    is_granted: bool = False  # the nodes are the job's already, and it starts once the engine finds them up
    is_shared: bool = False  # the engine has named the nodes for a kind of job, and not for this one
    is_fixed: bool = False  # it is a reservation, which ends with its `limit_s` whether or not it has begun

    @property
    def start_epoch_s(self) -> float:
        return min(self.starts_epoch_s.values())


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one costs three times as much to make
class Job:
    id: str
    name: str
    user: str
    pool: str
    tasks: tuple[Tasks, ...]
    request: Hashable  # in the engine's own terms; only its adapter reads it
    depends_on: tuple[str, ...] = ()
    task_limit: int | None = None  # how many tasks may run at once
    submitted_epoch_s: float | None = None
    not_before_epoch_s: float | None = None
    booking: Booking | None = None
    slots: int = 1  # that each task asks for, or holds
    limit_s: float | None = None  # the run time that it asks for
    awaits_booking: bool = False  # it wakes nothing until the engine has chosen its nodes
    started_epoch_s: float | None = None  # of the running task that began last
    reservation: str = ""  # in which alone it may run, and with which it ends
    exceeds_time_limit: bool = False  # so the engine says that it will not start
    # Sums of `tasks`, which each step asks of every job
    waiting_tasks: int = field(init=False, compare=False, repr=False)
    started_tasks: int = field(init=False, compare=False, repr=False)
    unstarted_tasks: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.waiting_tasks = self.started_tasks = self.unstarted_tasks = 0
        for tasks in self.tasks:
            if tasks.state is _WAITING:
                self.waiting_tasks += tasks.count
            if tasks.nodes:
                self.started_tasks += tasks.count
            else:
                self.unstarted_tasks += tasks.count

    def count(self, state: JobState) -> int:
        if len(self.tasks) == 1:
            return self.tasks[0].count if self.tasks[0].state is state else 0
        return sum(tasks.count for tasks in self.tasks if tasks.state is state)


class Work(Struct, frozen=True, gc=False):  # the cheapest to make, as each reading needs one for each waiting job
    """Tasks of a job that only lack room to run."""

    job: Job
    count: int
    due_in_s: float = 0.0


class JobNews(NamedTuple):
    """What a reading has brought."""

    new: Mapping[str, Job]
    gone: Collection[str]
    started: Collection[Job]  # those on nodes that may have changed
    is_first: bool  # so the new ones are only new to us
    stopped: Collection[str] = ()  # still there, but no longer on any node
