"""One controlled node: its journal record, and what is known of it only while the daemon runs."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from controller.allocator.gauge import Gauge
from controller.allocator.phases import OPEN_PHASES, Phase
from controller.allocator.records import NodeRecord
from controller.model.actions import Action, Outcome, Power, Probe, ProbeResult
from controller.model.snapshot import EngineNode, Standby
from controller.settings.groups import NodeGroup, WattSettings

UNMEASURED_BOOT_S = 180.0
LONGEST_BOOT_S = 600.0
LONGEST_START_S = 120.0  # of a node's daemon, from its first answer
USUAL_START_S = 5.0
SETTLING_S = 60.0
UNSHED_S = 3600.0


@dataclass(slots=True)
class Attempt:
    """Progress within one phase. Every move begins a new one, and so does a restart."""

    began_at: float
    result: Outcome | None = None  # of the last action but a probe, until it is handled
    probe_result: ProbeResult | None = None
    sighted_at: float = 0.0
    asked_vetoes: bool = False
    asked_health: bool = False
    probe_error: str = ""
    probed_at: float | None = None
    silent_probes: int = 0  # in a row
    missed_probes: int = 0  # in a row, whether silent or failed
    was_silent: bool = False  # to any probe
    has_answered: bool = False  # any probe
    was_unheard: bool = False  # in any reading
    tries: int = 0
    tried_at: float = 0.0
    next_try_at: float = 0.0
    give_up_at: float = 0.0
    ready_at: float | None = None
    answering_since: float | None = None
    starting_since: float | None = None
    next_shelving_at: float = 0.0
    next_keeping_at: float = 0.0
    next_opening_at: float = 0.0
    refused: tuple[str, ...] = ()  # wake methods whose last signal failed, the least recently tried first
    retried_at: float = 0.0
    accepted_at: float = 0.0  # the last signal that went through after one that did not
    is_put_off: bool = False
    next_cut_at: float = 0.0
    is_hooked: bool = False
    stays_on: str = ""  # why, though it is shed and empty
    error: str = ""

    def take_result(self) -> Outcome | None:
        result, self.result = self.result, None
        return result

    def note_probe(self, probe: Probe, outcome: Outcome, *, is_waking: bool) -> None:
        probe_result, at = outcome.probe_result, outcome.finished_at
        self.probe_result, self.sighted_at, self.probe_error = probe_result, at, outcome.error
        self.asked_vetoes, self.asked_health = probe.ask_vetoes, probe.ask_health
        self.silent_probes = self.silent_probes + 1 if probe_result and not self.answers else 0
        self.missed_probes = 0 if self.answers else self.missed_probes + 1
        self.was_silent |= self.silent_probes > 0
        self.has_answered |= self.answers
        if self.answers:
            self.answering_since = self.answering_since or at
        elif self.missed_probes > 1 or not is_waking:  # a wake asks again at once, so no boot can hide behind one miss
            self.answering_since = None
        if probe_result and probe_result.is_starting:
            self.starting_since = self.starting_since or at
        elif self.answers or self.silent_probes > 1:  # one lost probe does not make the next answer a new start
            self.starting_since = None

    @property
    def answers(self) -> bool:
        return self.probe_result is not None and self.probe_result.answers

    @property
    def is_starting(self) -> bool:
        """Its daemon answers, but a job sent to it now would stall. One that says so for too long is not believed."""
        return self.answers and self.starting_since is not None and self._starting_s <= LONGEST_START_S

    @property
    def start_probe_interval_s(self) -> float:
        return 0.25 if self._starting_s < USUAL_START_S else 3.0

    @property
    def _starting_s(self) -> float:
        return self.sighted_at - (self.starting_since or self.sighted_at)

    @property
    def is_healthy(self) -> bool:
        """By a probe that asked."""
        return (
            self.asked_health
            and self.probe_result is not None
            and self.probe_result.answers
            and not self.probe_result.unhealthy
        )

    @property
    def unreadiness(self) -> str:
        """Why it is not fit for jobs, though it answers."""
        if self.is_starting:
            return "its engine daemon is still starting"
        return self.probe_result.unhealthy if self.probe_result else ""

    @property
    def power(self) -> Power:
        return self.probe_result.power if self.probe_result else Power.UNKNOWN


@dataclass(eq=False)
class Node:
    name: str
    group: NodeGroup
    record: NodeRecord
    position: int = 0  # in the settings, which breaks ties
    off_limits: str = ""  # why it must never be switched
    unfit: str = ""  # a fault in its settings that forbids a sleep
    attempt: Attempt = field(default_factory=lambda: Attempt(0.0))
    in_flight: Action | None = None
    gauge: Gauge | None = None  # from its first meter reading on
    learned_watts: WattSettings | None = None
    seen: EngineNode | None = None
    usable_queues: frozenset[str] = frozenset()  # open, or closed only by us
    engine_changed_at: float = 0.0
    idle_since: float | None = None
    opened_at: float = 0.0
    wake_began_at: float | None = None  # None if a restart cut the wake, or we did not start it
    wake_number: int = 0
    held_back: str = ""  # the cluster-wide limit that last kept it from its sleep or wake
    wake_blocked_by: str = ""  # a limit that has no room for its wake
    must_make_room: bool = False  # it idles, and a job waits for its share of a limit
    barred_at: float = 0.0  # when that last began or ended
    claimed_at: float = 0.0  # when the limits last counted it as a job's
    is_silent: bool = False  # to our last probe
    is_dark: bool = False  # off or down, when it was last examined
    lit_at: float = 0.0  # when it was then first found with its power on
    was_listed: bool = False  # in this run
    was_heard: bool = False  # likewise
    checked_at: float = 0.0  # by a routine probe while it was up
    diagnose_at: float = 0.0
    next_loan_at: float = 0.0
    next_undo_at: float = 0.0  # of the disables of version 0.1
    mark_retry_at: float = 0.0
    mark_retry_s: float = 0.0

    @cached_property
    def wake_methods(self) -> tuple[str, ...]:
        return self.group.wake_methods_of(self.name)

    @cached_property
    def wiring(self) -> str:
        """Changes with any setting that decides whether the node can be woken, and so calls for a new proof."""
        group, name = self.group, self.name
        means = group.sleep, group.sleep_command, group.commands.sleep, group.wake, group.commands.wake
        devices = group.mac_of(name), group.broadcast, tuple(group.bmc_of(name) or ())
        outlets = (group.outlets_of(name),) if group.outlets_of(name) else ()
        return hashlib.sha256(repr((means, devices, *outlets)).encode()).hexdigest()[:16]

    @property
    def phase(self) -> Phase:
        return self.record.phase

    @property
    def is_proven(self) -> bool:
        return self.record.proven_for == self.wiring

    @property
    def is_held(self) -> bool:
        """A hold stops a node where it is, unless the admin has ordered it on."""
        return bool(self.record.hold) and not self.record.order

    @property
    def is_acting(self) -> bool:
        """A probe does not count: it changes nothing, so it can be abandoned."""
        return self.in_flight is not None and not isinstance(self.in_flight, Probe)

    @property
    def is_disabled(self) -> bool:
        """Someone else has closed every gate."""
        return self.was_listed and not self.usable_queues

    @property
    def is_closed_by_us(self) -> bool:
        return bool(self.record.closed or self.record.old_disables)

    @property
    def has_old_traces(self) -> bool:
        return bool(self.record.old_disables) or (self.seen is not None and self.seen.old_mark is not None)

    @property
    def is_taken_out(self) -> bool:
        """By someone who may have their hands in it, in an engine that tells so."""
        return self.record.is_others and not self.is_asked_for

    @property
    def is_asked_for(self) -> bool:
        return self.record.order == "wake" or bool(self.record.maintenance)

    @property
    def is_cordoned(self) -> bool:
        """It is to take no job, even while it runs."""
        record = self.record
        return bool(record.maintenance or record.shed or record.cycling)

    @property
    def power_up_requested(self) -> bool:
        return self.seen is not None and self.seen.standby is Standby.CALLED

    @property
    def is_free(self) -> bool:
        """Open, heard from and empty."""
        seen = self.seen
        return self.phase in OPEN_PHASES and bool(seen and seen.responding and not seen.has_jobs and self.usable_queues)

    @property
    def stays_closed(self) -> bool:
        """It may be sick, so only an admin ends this quarantine's close."""
        has_health_check = bool(self.group.health_command or self.group.commands.health)
        record = self.record
        return bool(record.quarantine and self.is_closed_by_us) and (has_health_check or not record.silent_when_lost)

    @property
    def expected_boot_s(self) -> float:
        return self.record.boot_s or UNMEASURED_BOOT_S

    @property
    def boot_timeout_s(self) -> float:
        if self.group.boot_timeout_s or not self.record.boot_s:
            return self.group.boot_timeout_s or LONGEST_BOOT_S
        return max(3 * self.record.boot_s, 60.0)

    def is_settling(self, now: float) -> bool:
        """The engine's timer for a silent host can run out just after that host has booted, until its next report."""
        return self.opened_at > max(now - SETTLING_S, 0.0)

    @property
    def late_at(self) -> float:
        return self.attempt.began_at + min(1.5 * self.expected_boot_s + 20, self.boot_timeout_s)

    def is_late(self, now: float) -> bool:
        """Its wake takes so long that jobs should not count on it."""
        return self.record.phase is Phase.WAKING and now > self.late_at
