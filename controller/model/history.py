"""What goes into the ledger."""

from dataclasses import dataclass
from enum import StrEnum

JOULES_PER_KWH = 3.6e6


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


@dataclass(frozen=True, slots=True)
class Draw:
    """What a node draws in its present state, and how much less that is than if it were always on."""

    state: NodeState
    watts: float = 0.0
    saved_watts: float = 0.0
    unconfirmed: bool = False  # asleep by its silence alone
    default_watts: bool = False  # the settings give no figures for it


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


@dataclass(frozen=True, slots=True)
class Event:
    time_s: float
    cluster: str
    node: str
    action: str
    reason: str


@dataclass(frozen=True, slots=True)
class Span:
    """A node's time in one state. It is written again, longer, until the state ends."""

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


@dataclass(frozen=True, slots=True)
class BootDelay:
    time_s: float
    cluster: str
    job_id: str
    user_name: str
    delay_s: float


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


Row = Session | Event | Span | BootDelay | Sample
