"""One reading of an engine."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from controller.model.demand import InteractiveQueue
from controller.model.jobs import Job
from controller.model.privacy import Privacy


class Standby(Enum):
    """Some engines have a state of their own for a sleeper, in which they still plan jobs on it."""

    NO = auto()
    PENDING = auto()  # asked for, and not yet reached
    PARKED = auto()  # reached
    CALLED = auto()  # the engine waits for it to boot


@dataclass(frozen=True, slots=True)
class EngineNode:
    """A node as its engine sees it. Where an engine closes only whole nodes, each has one made-up queue."""

    name: str
    open_queues: frozenset[str]
    closed_queues: frozenset[str]
    responding: bool  # False once the engine has lost touch with it
    has_jobs: bool
    slots: int
    slots_used: int
    trouble: str = ""  # a state that calls for a person, or that we do not know
    may_hide_jobs: bool = False  # that trouble
    protected: str = ""  # why it must never be switched
    mark: frozenset[str] | None = None  # our ownership mark, which lists the queues that we closed
    old_mark: frozenset[str] | None = None  # of version 0.1, which closed these queues by the admin's own switch
    disabled_queues: frozenset[str] = frozenset()  # by an admin, where that can stand beside our close
    load_per_core: float | None = None
    cached_load_values: Mapping[str, str] = field(
        default_factory=dict
    )  # what the engine will forget when the node sleeps
    standby: Standby = Standby.NO
    is_settled: bool = True  # False while the engine may still act on what it knew before our close
    disabled: str = ""  # how someone else has taken it out of use, where the engine tells
    drained_queues: frozenset[str] = frozenset()  # if that is a mere drain, which a standby can be added to
    dropped: bool = False  # the engine closed it by itself, for a boot or a silence that it did not expect
    suspected: bool = False  # the engine has taken it out of use by itself, and nobody else has
    errors: Mapping[str, str] = field(default_factory=dict)  # queues in an error state, and the job blamed for each
    has_others_reason: bool = (
        False  # on a node that we put into standby, that is a disable which the engine has cleared
    )
    may_lose_disable: bool = False  # the engine is about to forget who closed it, or has, unless we act
    admits_reservations: bool = False  # we have closed it, but a reservation would start there until its standby
    boot_limit_s: float | None = None  # how long the engine waits for a node that it has called
    boot_epoch_s: float | None = None  # its last boot, where the engine tells
    kind: str = ""  # what else decides which jobs it gets, besides its slots and queues
    packing_room: int | None = None  # the free slots that packing may count on; None if it must leave the node alone
    full_slots: int | None = None  # with so many in use it is fully loaded, where that is fewer than `slots`


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    nodes: frozenset[str]
    start_epoch_s: float
    end_epoch_s: float


class Changes(NamedTuple):
    """All that differs from the snapshot before. Only a reader that gives a step every snapshot may tell this."""

    nodes: Collection[str]
    jobs: Mapping[str, Job | None]  # None: it has gone


class Loans(Protocol):
    """Of an engine whose queues can borrow nodes. No I/O."""

    def problem(self, queue: str, group: str) -> str:
        """Why a node in the group would not serve the queue."""

    def is_in_use(self, queue: str, node: str) -> bool: ...

    def as_if(self, queue: str, group: str, nodes: Collection[str]) -> "Snapshot":
        """For matching only."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    nodes: Mapping[str, EngineNode]
    jobs: Collection[Job]  # waiting ones stand in the engine's order
    reservations: tuple[Reservation, ...] = ()
    schedule_interval_s: float = 0.0  # how long the engine may take to start a job that fits
    spreads_jobs: bool | None = None  # over the least loaded nodes; None where its settings do not tell
    has_standby: bool = False  # a node goes into standby before its power is cut
    needs_boot: bool = False  # and leaves it only by a boot, of which the engine is told first
    keeps_old_marks: bool = True  # False where version 0.1 lacked the right to make them
    needs_switch_restored: bool = False  # someone has changed what our closes rest on
    ignores_sleepers: bool = False  # as it is set up, it would never plan a job on one
    brake: str = ""  # an engine setting under which a sleep could lose or strand a job
    has_unplaced_work: bool = False  # a record that cannot be read may occupy any node
    warnings: tuple[str, ...] = ()
    detail: object = None  # what the adapter needs for matching
    changes: Changes | None = None
    loans: Loans | None = None
    privacy: Privacy = field(default_factory=Privacy)
    interactive_queues: tuple[InteractiveQueue, ...] = ()  # none, if interactive jobs wait for a boot
    failed_boots: tuple[Job, ...] = ()  # lately ended by the engine, each with its nodes that did not boot in time
    # Where the engine plans by itself: those of these nodes that the job's request does not rule out
    suitable_nodes: Callable[[Job, Collection[str]], list[str]] | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """What a reader publishes. A snapshot shows only what happened before `started_at`."""

    started_at: float
    finished_at: float
    snapshot: Snapshot | None
    error: str = ""
