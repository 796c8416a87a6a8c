"""What goes into the ledger."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

JOULES_PER_KWH = 3.6e6

Basis = Literal["learned", "configured", "default"]  # of an estimate
BASES: tuple[Basis, ...] = ("learned", "configured", "default")
Quantity = Literal["watts", "celsius", "rpm"]
Verdict = Literal["measured", "absurd", "zero", "stale", "gap"]
JobFailure = Literal["failed", "requeued", "expired", "shrunk"]  # since a node that we put to sleep was not up in time
JOB_FAILURES: dict[JobFailure, str] = {
    "failed": "it was ended, as a node did not boot in time",
    "requeued": "it was requeued, as a node did not boot",
    "expired": "its reservation ended before its nodes were up",
    "shrunk": "its reservation began without all of its nodes",
}


class NodeState(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    DRAINING = "draining"
    HALTING = "halting"
    ASLEEP = "asleep"
    WAKING = "waking"
    HELD = "held"
    QUARANTINED = "quarantined"
    UNKNOWN = "unknown"


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one costs three times as much to make
class Draw:
    """What a node draws in its present state, and how much less that is than if it were always on."""

    state: NodeState
    watts: float = 0.0
    saved_watts: float = 0.0
    unconfirmed: bool = False  # asleep by its silence alone
    source: Basis | Literal["", "measured"] = ""  # of `watts`; empty if nothing is claimed
    baseline: Basis | Literal[""] = ""  # of the idle watts that a saving is against


@dataclass(frozen=True, slots=True)
class Session:
    start_s: float
    end_s: float
    program_version: str
    machine_name: str
    pid: int
    num_controlled_machines: int
    dry_run: bool
    simulated: bool


@dataclass(slots=True)  # not frozen, which would double the cost of a replay's many
class Event:
    time_s: float
    cluster: str
    node: str
    action: str
    reason: str


@dataclass(slots=True, unsafe_hash=True)  # as cheap as Draw
class Span:
    """A node's time in one state, with its mean watts. It may be written again, longer, until it ends."""

    number: int
    cluster: str
    node: str
    state: str
    start_s: float
    end_s: float
    watts: float
    saved_watts: float
    unconfirmed: bool
    default_watts: bool
    source: str = ""
    baseline: str = ""
    is_steady: bool = False  # it goes on at these watts to each later checkpoint, until it is written again


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The cluster's account is whole up to this time."""

    cluster: str
    end_s: float


@dataclass(frozen=True, slots=True)
class BootDelay:
    time_s: float
    cluster: str
    job_id: str
    user_name: str
    delay_s: float
    failure: JobFailure | Literal[""] = ""


@dataclass(frozen=True, slots=True)
class Sample:
    time_s: float
    cluster: str
    machines_on: int
    machines_asleep: int
    slots_used: int
    slots_wasted: int
    slots_asleep: int
    watts: float
    used_kwh: float  # since the run began
    saved_kwh: float
    measured_watts: float = 0.0  # the parts that are not estimates
    measured_kwh: float = 0.0
    saved_watts: float = 0.0
    machines_other: int = 0  # neither on nor asleep, as far as we know
    slots_other: int = 0


class GaugeSample(NamedTuple):
    """One reading of one meter or sensor. It waits for the ledger as a list, so the order of fields is fixed."""

    quantity: Quantity
    time_s: float
    cluster: str  # both are empty for a room's sensor
    node: str
    sensor: str
    status: Verdict
    value: float | None  # only if measured
    detail: str  # otherwise what was read, or the error


@dataclass(frozen=True, slots=True)
class GaugeBatch:
    number: int
    samples: tuple[GaugeSample, ...]


@dataclass(frozen=True, slots=True)
class SeenTasks:
    """Tasks of one job that a dry run first saw running together. One row tells their start, and later ones ends."""

    time_s: float
    cluster: str
    batch: int
    job_id: str
    user_name: str
    tasks: int  # that start, or end
    slots: int  # of each
    submitted_s: float | None
    limit_s: float | None
    start_s: float
    end_s: float | None = None


@dataclass(frozen=True, slots=True)
class SeenNode:
    time_s: float
    cluster: str
    node: str
    slots: int
    boot_s: float | None  # if an earlier run has timed it


Row = Session | Event | Span | Checkpoint | BootDelay | Sample | GaugeBatch | SeenTasks | SeenNode
