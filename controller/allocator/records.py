"""What the journal keeps. These are a stored format: add fields with defaults, and rename none.

Values are immutable, so that a shallow copy is enough to notice a change. `rebasing.py` lists the moments among them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from controller.allocator.phases import Phase


@dataclass(frozen=True, slots=True)
class Tries:
    count: int
    last_at: float


@dataclass(frozen=True, slots=True)
class Loan:
    queue: str
    group: str


@dataclass(slots=True)
class NodeRecord:
    phase: Phase = Phase.UP
    since: float = 0.0
    reason: str = ""
    closed: frozenset[str] = frozenset()  # gates that we closed, or are about to
    # Gates that version 0.1 disabled by the admin's own switch. None in a record of that version, until it is read.
    old_disables: frozenset[str] | None = None
    doubted_disables: frozenset[str] = frozenset()  # they may be that version's or an admin's, so they stay
    is_others: bool = False  # when last seen, someone else had taken it out of use
    order: Literal["", "wake", "sleep"] = ""
    ordered_by: str = ""
    hold: str = ""  # who holds it, and why
    quarantine: str = ""
    brought_back: bool = False  # by a person, since its last job or sleep
    rests_by_order: bool = False
    left_on_until: float = 0.0  # someone switched it on by hand
    unshed_until: float = 0.0  # a person has brought it back, which no limit undoes at once
    loan: Loan | None = None
    # Closed while it runs
    maintenance: str = ""  # who asked, and why
    maintenance_until_epoch_s: float | None = None
    maintenance_due: bool = False  # it has yet to be woken for that
    needs_check: bool = False  # before it reopens
    shed: str = ""  # the limit
    cycling: Literal["", "close", "off"] = ""
    is_shut: bool = False  # so a gate that is open now is an admin's doing
    # This fault
    was_up: bool = False  # ever, as far as we have seen
    failing_since: float | None = None
    failed_with_others: bool = False
    failed_unwatched: bool = False
    power_on_due: bool = False
    repair_note: str = ""
    needs_person: bool = False
    repairs: Mapping[str, Tries] = field(default_factory=dict)  # by kind
    # This sleep
    owes_hook: bool = False
    cut_due: bool = False
    is_uncut: bool = False  # halted by us, and its outlets have stayed live since
    owes_outlets: bool = False  # a PDU was away at its wake
    slept_by_us: bool = False
    proving: bool = False
    halt_step: int = 0  # how many of its sleep methods have been tried
    halt_sent_at: float | None = None
    confirmed_off: bool = False
    signalled: bool = False
    silent_when_lost: bool = False
    shelved: bool = False  # in this wake
    extra_halts: int = 0  # since the engine still waited for a boot
    memo: Mapping[str, str] = field(default_factory=dict)
    # Learned
    proven_for: str = ""  # the wiring with which a wake has worked
    bmc_seen_for: str = ""  # the wiring with which its BMC was seen to follow its power
    boot_s: float | None = None
    watts: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # by mode, with the batches behind each
    woke_at: float = 0.0
    halts_at: tuple[float, ...] = ()  # in the last day
    failed_halts: int = 0
    no_sleep_until: float = 0.0
    no_sleep_reason: str = ""


@dataclass(slots=True)
class JobRecord:
    needed_at: float | None = None  # since when it has been waiting for our sleepers
    awaited: frozenset[str] = frozenset()
    delay_s: float = 0.0
    user: str = ""
    counted: bool = False  # its boot delay is in the ledger
    fruitless_wakes: int = 0
    retry_at: float = 0.0


@dataclass(slots=True)
class ClusterRecord:
    pause: Literal["", "sleeps", "all"] = ""
    paused_by: str = ""
    failed_wakes: tuple[str, ...] = ()  # nodes, since the last wake that worked
    failed_halts: tuple[str, ...] = ()
    is_released: bool = False  # until the next resume
    alive_at: float = 0.0  # to the minute
    tripped: Mapping[str, str] = field(default_factory=dict)  # each limit, and its cause


@dataclass(frozen=True, slots=True)
class PoolRecord:
    nodes: tuple[str, ...]  # the class, which is known again by its members
    learned: str


@dataclass(slots=True)
class PolicyRecord:
    budget: str = ""
    pools: tuple[PoolRecord, ...] = ()
