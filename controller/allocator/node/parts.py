"""What a node has beside its state. All but `Observed` are stored, so add fields with defaults, and rename none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from controller.allocator.energy.node_meter import NodeMeter
from controller.allocator.node.states import unsaved
from controller.clock import format_time
from controller.model.snapshot import EngineNode

UNSHED_S = 3600.0
LEFT_OPEN_S = 3600.0  # by packing, after a veto, a failed close, or a person's opening it


@dataclass(slots=True)
class Maintenance:
    by: str  # who asked, and why
    until_epoch_s: float | None = None
    needs_wake: bool = False
    is_off: bool = False  # the node is to be switched off, and kept off
    has_been_off: bool = False  # and closed to jobs, so someone may have their hands in it

    def __str__(self) -> str:
        until = "`gridnap maintenance --end`" if self.until_epoch_s is None else format_time(self.until_epoch_s)
        return f"in maintenance by {self.by} until {until}" + ", to be kept off" * self.is_off


@dataclass(slots=True)
class Intent:
    """What people have asked for: by a command, by their hands, or by a limit in the settings."""

    order: Literal["", "wake", "sleep"] = ""
    ordered_by: str = ""
    hold: str = ""  # who holds it, and why
    maintenance: Maintenance | None = None
    needs_health_check: bool = False  # before it reopens, since anything may be done to it in maintenance
    shed_for: str = ""  # the limit that wants it off
    brought_back: bool = False  # by a person, since its last job or sleep
    left_on_until: float = 0.0  # someone switched it on by hand
    unshed_until: float = 0.0  # a person has brought it back, which no limit undoes at once
    left_open_until: float = 0.0  # by packing: someone opened it by hand, or its close failed
    held_after: Literal["", "release", "forget"] = ""  # the command that has left its hold, if it is not `hold`
    is_due_back: bool = False  # its maintenance kept it off, and is over

    def end_order(self, order: Literal["wake", "sleep"]) -> None:
        if self.order == order:
            self.order = ""


@dataclass(slots=True)
class Observed:
    """What the engine, our probes and its meter have shown in this run."""

    engine: EngineNode | None = None  # in the last good reading
    usable_queues: frozenset[str] = frozenset()  # open, or closed only by us
    changed_at: float = 0.0  # in the engine, by us; an earlier reading is out of date
    was_listed: bool = False
    was_responding: bool = False
    missed_at: float = 0.0  # when the engine last showed it as silent, or else first showed it
    idle_since: float | None = None
    opened_at: float = 0.0
    awaits_first_job: bool = False  # it was woken for a job, and has had none since
    settling_since: float = 0.0  # when it was last opened after what may have been a boot
    is_silent: bool = False  # to our last probe
    checked_at: float = 0.0  # by a routine probe while it was up
    meter: NodeMeter | None = None  # from its first reading on


@dataclass(frozen=True, slots=True)
class Tries:
    count: int
    last_at: float


@dataclass(slots=True)
class Fault:
    """Of a node that has failed while in service."""

    since: float
    with_others: bool = False  # as in a power cut
    began_unwatched: bool = False
    note: str = ""  # what is being done, or why nothing
    needs_person: bool = False
    wants_power_on: bool = False
    examine_at: float = unsaved(0.0)
    found_off: bool = unsaved(False)  # or down, when it was last examined
    powered_on_at: float = unsaved(0.0)  # when it was then first found with its power on


@dataclass(slots=True)
class History:
    """What we have learned of the node."""

    wake_tested_with: str = ""  # the `wake_config_hash` with which a wake has worked
    bmc_seen_with: str = ""  # the one with which its BMC was seen to follow its power
    boot_s: float | None = None
    watts: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # by mode, with the batches behind each
    was_up: bool = False  # ever, as far as we have seen
    disabled_by_admin: bool = False  # when it was last seen, in an engine that tells so
    woke_at: float = 0.0
    halts_at: tuple[float, ...] = ()  # in the last day
    failed_halts: int = 0
    no_sleep_until: float = 0.0
    no_sleep_reason: str = ""
    quarantine: str = ""  # why
    last_failed_wake_was_silent: bool = False
    fault: Fault | None = None
    repairs: Mapping[str, Tries] = field(default_factory=dict)  # by kind


@dataclass(frozen=True, slots=True)
class Loan:
    queue: str
    group: str


@dataclass(slots=True)
class OurChanges:
    """What we have changed, or are about to, and must undo."""

    closed_queues: frozenset[str] = frozenset()
    is_excluded: bool = False  # from the engine's scheduling, in this wake
    loan: Loan | None = None
    owes_hook: bool = False  # `after_wake`
    owes_outlets: bool = False  # a PDU was away at its wake
    # Queues that version 0.1 disabled by the admin's own switch. None in its records, until the engine is read.
    old_disables: frozenset[str] | None = frozenset()
    doubted_disables: frozenset[str] = frozenset()  # they may be that version's or an admin's, so they stay
    next_loan_at: float = unsaved(0.0)
    next_old_disable_try_at: float = unsaved(0.0)
    next_mark_try_at: float = unsaved(0.0)
    mark_tries: int = unsaved(0)
