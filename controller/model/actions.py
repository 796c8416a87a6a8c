"""What `step` asks of the outside, and what comes back. None is ever changed, but frozen ones are slow to make."""

from dataclasses import dataclass
from enum import StrEnum

HARD_OFF = "ipmi-hard"  # the sleep method of last resort
CYCLE_OUTLETS = "pdu-cycle"  # the wake by "pdu" of a node that we halted, and whose outlets are still live
MAX_SWITCH_OFFS_AT_ONCE = 32  # the executor has a worker for each, so none waits while its proof goes stale


class Power(StrEnum):
    ON = "on"
    OFF = "off"
    UNKNOWN = "unknown"


class Login(StrEnum):
    UNTRIED = "untried"
    WORKS = "works"
    REFUSED = "refused"  # something is alive there, or the fault lies on the way
    SILENT = "silent"


@dataclass(eq=False)
class Action:
    cluster: str
    node: str  # empty if it is of the whole cluster


class EngineChange(Action):
    """A reading that began before it ended is out of date."""


@dataclass(eq=False)
class Drain(EngineChange):
    """Mark the node as ours, then close these queues."""

    queues: frozenset[str]
    for_sleep: bool
    beside_admins: bool = False  # even if an admin has drained it


@dataclass(eq=False)
class Undrain(EngineChange):
    queues: frozenset[str]
    keep_mark: bool = False
    job_waits: bool = False  # so the scheduler should run at once


@dataclass(eq=False)
class EnterStandby(EngineChange):
    """Put a closed, empty node into the engine's standby."""

    beside_admins: bool = False  # it may have an admin's drain, which stays


class RequestPowerUp(EngineChange):
    """Tell the engine that a node in standby is about to boot."""


@dataclass(eq=False)
class ExcludeFromScheduling(EngineChange):
    """Make the engine plan without a node that has not come up."""

    queues: frozenset[str]
    is_final: bool  # its wake has failed, and is not merely late


class RestoreSwitch(Action):
    """Put back what our own switch needs in the engine."""


@dataclass(eq=False)
class UndoOldDisables(EngineChange):
    queues: frozenset[str]


class Forget(EngineChange):
    """Take all our marks off. `daemon/forgetting.py` does that beside the loop, which meanwhile leaves the node be."""


class KeepDisable(EngineChange):
    """Keep the engine from forgetting that a node is closed, and by whom."""


@dataclass(eq=False)
class SwitchOff(Action):
    method: str
    asks_vetoes: bool = False  # once more, just before


@dataclass(eq=False)
class SwitchOn(Action):
    method: str


@dataclass(eq=False)
class CutOutlets(Action):
    silent_s: float


@dataclass(eq=False)
class Hook(Action):
    is_before_sleep: bool


class RestartDaemon(Action):
    """The engine's own, on the node."""


@dataclass(eq=False)
class Restore(EngineChange):
    """End what the engine itself holds against the node: the error state of these queues, or its suspicion."""

    queues: frozenset[str]


@dataclass(eq=False)
class Lend(EngineChange):
    group: str
    is_recall: bool


class RetryReservations(Action):
    """Make the scheduler try again for the jobs that it could reserve nothing for."""


@dataclass(eq=False)
class Probe(Action):
    """Does the engine's daemon on the node answer? The other questions are optional."""

    ask_power: bool = False
    ask_vetoes: bool = False
    ask_health: bool = False
    ask_login: bool = False  # if it is silent
    is_routine: bool = False  # nothing waits for the answer


@dataclass(slots=True)
class ProbeResult:
    answers: bool
    power: Power = Power.UNKNOWN
    power_error: str = ""
    veto: str = ""
    unhealthy: str = ""
    login: Login = Login.UNTRIED
    login_error: str = ""
    is_starting: bool = False  # it answers, but takes no jobs yet


@dataclass(slots=True)
class Outcome:
    action: Action
    finished_at: float
    error: str = ""
    not_ours: frozenset[str] = frozenset()  # of a Drain or an exclusion: queues that it did not close
    probe_result: ProbeResult | None = None  # of a Probe
    is_put_off: bool = False  # it had reason to do nothing


def needs_journal(action: Action) -> bool:
    """Unrecorded, nobody would undo it after a crash. A wake goes on without its close."""
    return leads_to_sleep(action) or isinstance(action, Drain) or (isinstance(action, Lend) and not action.is_recall)


def leads_to_sleep(action: Action) -> bool:
    if isinstance(action, Hook):
        return action.is_before_sleep
    return isinstance(action, SwitchOff | EnterStandby | CutOutlets) or (isinstance(action, Drain) and action.for_sleep)
