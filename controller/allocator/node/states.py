"""The states of a node. It is in exactly one, and a state's data ends with it.

States are stored in the journal under their `label`, so add fields with defaults, and rename none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Final, Literal, Self, TypeVar

from controller.allocator.node.probes import Probes
from controller.model.actions import Outcome

T = TypeVar("T")
_UNSAVED = {"exclude": True}


def unsaved(default: T) -> T:
    """A field that the journal leaves out, so that it begins anew after a restart."""
    return field(default=default, compare=False, metadata=_UNSAVED)


@dataclass(frozen=True, slots=True)
class VerifiedEmpty:
    """The proof that cutting a node's power costs no job. Only `Cluster.verify_empty` makes one."""

    read_at: float  # when a reading began that showed the node closed and empty


@dataclass(slots=True)
class Sleep:
    """What lasts from state to state while a node is out of service."""

    is_wake_test: bool = False  # it is woken again at once, to see that it can be
    is_ordered: bool = False  # by an admin
    is_halted_by_us: bool = False
    halt_sent_at: float | None = None
    outlets_are_on: bool = False  # though we halted it, so a wake by its PDU must switch them off first
    is_signalled: bool = False  # to wake
    extra_halts: int = 0  # since the engine still waited for a boot
    cached_load_values: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class State:
    since: float = 0.0
    reason: str = ""
    entered_at: float = unsaved(0.0)  # or when it was taken up again, after a restart or a hold
    probes: Probes = field(default_factory=Probes, compare=False, metadata=_UNSAVED)
    result: Outcome | None = unsaved(None)  # of the last action but a probe, until it is handled
    error: str = unsaved("")
    failures: int = unsaved(0)  # of that action, in a row
    next_try_at: float = unsaved(0.0)
    next_exclusion_at: float = unsaved(0.0)
    next_keep_disable_at: float = unsaved(0.0)

    def take_result(self) -> Outcome | None:
        result, self.result = self.result, None
        return result

    def resumed(self, now: float) -> Self:
        """With only what the journal keeps."""
        return type(self)(**{own.name: getattr(self, own.name) for own in fields(self) if own.compare}, entered_at=now)


class InService(State):
    """We have not closed the node. It works, idles, or is someone else's business."""

    __slots__ = ()


@dataclass(slots=True, kw_only=True)
class OutOfService(State):
    """We have closed the node or switched it off, so we must bring it back."""

    sleep: Sleep = field(default_factory=Sleep)


@dataclass(slots=True, kw_only=True)
class Up(InService):
    label: Literal["up"] = "up"


@dataclass(slots=True, kw_only=True)
class Emptying(OutOfService):
    """Runs its jobs to their end but takes no new ones, which packs those onto other nodes."""

    label: Literal["emptying"] = "emptying"
    may_be_off: bool = unsaved(False)  # after a restart, since the state folder may be a copy from before its sleep


@dataclass(slots=True, kw_only=True)
class CheckingVetoes(InService):
    """Asks whether anything on the node objects to a sleep, such as a login."""

    label: Literal["vetting"] = "vetting"
    was_emptying: bool = False  # so it is closed already, and is reopened if it stays on


@dataclass(slots=True, kw_only=True)
class Draining(OutOfService):
    """Closes the node to new jobs."""

    label: Literal["closing"] = "closing"


@dataclass(slots=True, kw_only=True)
class VerifyingEmpty(OutOfService):
    """Reads the engine again, since a job may have started just before the close."""

    label: Literal["checking"] = "checking"
    was_drained: bool = False  # it comes from `Drained`
    has_run_hook: bool = unsaved(False)


@dataclass(slots=True, kw_only=True)
class EnteringStandby(OutOfService):
    """Puts the node into the engine's own state for a sleeper, where there is one."""

    label: Literal["parking"] = "parking"


@dataclass(slots=True, kw_only=True)
class PoweringOff(OutOfService):
    """Tries each of its sleep methods in turn, until the node is seen to be off."""

    label: Literal["halting"] = "halting"
    proof: VerifiedEmpty
    methods_tried: int = 0
    deadline: float = unsaved(0.0)


@dataclass(slots=True, kw_only=True)
class Asleep(OutOfService):
    label: Literal["asleep"] = "asleep"
    confirmed_off: bool = False  # by a power reading
    proof: VerifiedEmpty | None = None  # kept only while its outlets have yet to be cut
    next_cut_at: float = unsaved(0.0)


@dataclass(slots=True, kw_only=True)
class PreparingWake(OutOfService):
    """Makes sure that no job reaches the node before it is ready, or tells the engine that it will boot."""

    label: Literal["guarding"] = "guarding"
    confirmed_off: bool = False  # in case the wake is cancelled
    wake_began_at: float | None = unsaved(None)


@dataclass(slots=True, kw_only=True)
class Booting(OutOfService):
    """Waits until the node answers and is healthy, and signals it while it is silent.

    Every node that may have been off comes back this way, also one whose halt has failed.
    """

    label: Literal["waking"] = "waking"
    # Of its probes, so that a restart neither begins the wait for the engine anew nor forgets a boot
    answering_since: float | None = None
    was_down: bool = False
    wake_began_at: float | None = unsaved(None)  # None unless we began this wake, in this run
    deadline: float = unsaved(0.0)
    signals_sent: int = unsaved(0)
    signalled_at: float = unsaved(0.0)
    refused_methods: tuple[str, ...] = unsaved(())  # their last signal failed; the least recently tried first
    refused_at: float = unsaved(0.0)
    accepted_at: float = unsaved(0.0)  # the last signal that went through after one that did not
    is_put_off: bool = unsaved(False)  # its PDU waits for its shutdown to end
    was_missed: bool = unsaved(False)  # by the engine, in any reading
    ready_at: float | None = unsaved(None)
    next_opening_at: float = unsaved(0.0)  # so that the engine plans jobs on it meanwhile


@dataclass(slots=True, kw_only=True)
class Reopening(OutOfService):
    """Opens the node to jobs, at once or with the other nodes of its job."""

    label: Literal["opening"] = "opening"
    has_stayed_up: bool = unsaved(False)  # it was closed only to keep it for that job, or for packing
    was_emptying: bool = False


@dataclass(slots=True, kw_only=True)
class WakeFailed(OutOfService):
    label: Literal["lost"] = "lost"


@dataclass(slots=True, kw_only=True)
class Repairing(InService):
    """Examines a node that fails, and applies one remedy."""

    label: Literal["repairing"] = "repairing"


@dataclass(slots=True, kw_only=True)
class Drained(OutOfService):
    """Keeps the node closed while it runs: for maintenance, for a limit, or before a power cycle."""

    label: Literal["cordoned"] = "cordoned"
    is_closed: bool = False  # so a queue that is open now is an admin's doing
    is_hung: bool = False
    wants_power_on: bool = False
    stays_on: str = unsaved("")  # why, though a limit wants it off and it is empty


@dataclass(slots=True, kw_only=True)
class PowerCycling(OutOfService):
    """Cuts the power of a hung node, and waits to see it off."""

    label: Literal["power-cycling"] = "power-cycling"
    proof: VerifiedEmpty
    deadline: float = unsaved(0.0)


AnyState = (
    Up
    | Emptying
    | CheckingVetoes
    | Draining
    | VerifyingEmpty
    | EnteringStandby
    | PoweringOff
    | Asleep
    | PreparingWake
    | Booting
    | Reopening
    | WakeFailed
    | Repairing
    | Drained
    | PowerCycling
)

LEAVING: Final = Draining, VerifyingEmpty, EnteringStandby
SLEEPING: Final = PoweringOff, Asleep
WAKING: Final = PreparingWake, Booting
COMING: Final = PreparingWake, Booting, Reopening
KEPT_CLOSED: Final = Drained, PowerCycling


def is_closed_for_packing(state: State) -> bool:
    """And for nothing else, so that anyone may open it at any time."""
    return isinstance(state, Emptying) or (isinstance(state, CheckingVetoes | Reopening) and state.was_emptying)
