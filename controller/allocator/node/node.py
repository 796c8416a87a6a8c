"""One controlled node: its settings, its state, and the parts beside that."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from controller.allocator.node.parts import History, Intent, Observed, OurChanges
from controller.allocator.node.states import (
    AnyState,
    Booting,
    Drained,
    InService,
    OutOfService,
    PowerCycling,
    Sleep,
    Up,
    is_closed_for_packing,
)
from controller.model.actions import Action, Probe
from controller.model.snapshot import Standby
from controller.settings.groups import NodeGroup, WattSettings

UNMEASURED_BOOT_S = 180.0
LONGEST_BOOT_S = 600.0
SETTLING_S = 60.0


@dataclass(slots=True)
class NodeRecord:
    """What the journal keeps of a node."""

    state: AnyState = field(default_factory=Up, metadata={"discriminator": "label"})
    intent: Intent = field(default_factory=Intent)
    history: History = field(default_factory=History)
    ours: OurChanges = field(default_factory=OurChanges)


class Node:
    def __init__(self, name: str, group: NodeGroup, record: NodeRecord, position: int = 0) -> None:
        self.name, self.group = name, group
        self.position = position  # in the settings, which breaks ties
        self.off_limits = ""  # why it must never be switched
        self.settings_problem = ""  # one that forbids a sleep
        self.state, self.intent, self.history, self.ours = record.state, record.intent, record.history, record.ours
        self.observed = Observed()
        self.watts: WattSettings = group.watts  # the best figures known: those of the settings, or learned ones
        self.in_flight: Action | None = None
        self.wake_number = 0
        # What admission and the limits have decided
        self.held_back = ""  # why its sleep or wake was last refused
        self.wake_blocked_by = ""  # a limit that has no room for its wake
        self.blocked_at = 0.0  # when that last began or ended
        self.needed_at = 0.0  # when the limits last counted it as a job's
        self.must_make_room = False  # it idles, and a job waits for its share of a limit
        # What packing has found
        self.busy_for_s = 0.0  # by the best guess

    @property
    def record(self) -> NodeRecord:
        return NodeRecord(self.state, self.intent, self.history, self.ours)

    @cached_property
    def wake_methods(self) -> tuple[str, ...]:
        return self.group.wake_methods_of(self.name)

    @cached_property
    def wake_config_hash(self) -> str:
        """Changes with any setting that decides whether the node can be woken, and so calls for a new wake test."""
        group, name = self.group, self.name
        means = group.sleep, group.sleep_command, group.commands.sleep, group.wake, group.commands.wake
        devices = group.mac_of(name), group.broadcast, tuple(group.bmc_of(name) or ())
        outlets = (group.outlets_of(name),) if group.outlets_of(name) else ()
        return hashlib.sha256(repr((means, devices, *outlets)).encode()).hexdigest()[:16]

    @property
    def is_wake_tested(self) -> bool:
        return self.history.wake_tested_with == self.wake_config_hash

    @property
    def has_learned_watts(self) -> bool:
        return self.watts is not self.group.watts

    @property
    def sleep(self) -> Sleep:
        """An empty one, if it is in service."""
        return self.state.sleep if isinstance(self.state, OutOfService) else Sleep()

    @property
    def is_held(self) -> bool:
        """A hold stops a node where it is, unless the admin has ordered it on, or packing has yet to reopen it."""
        return bool(self.intent.hold) and not (self.intent.order or is_closed_for_packing(self.state))

    @property
    def is_at_work(self) -> bool:
        """It is in service, or would be as soon as a job needed it."""
        return isinstance(self.state, InService) or is_closed_for_packing(self.state)

    @property
    def opening_rank(self) -> tuple[float, float]:
        """Of nodes that packing has closed, the lowest is the furthest from its sleep."""
        return -(self.busy_for_s + 1) * self.has_jobs, -(self.observed.idle_since or 0.0)

    @property
    def is_asked_for(self) -> bool:
        """An admin wants it on."""
        return self.intent.order == "wake" or (self.intent.maintenance is not None and not self.is_kept_off)

    @property
    def is_kept_off(self) -> bool:
        """By a maintenance; or it will be, once its jobs have ended."""
        return self.intent.maintenance is not None and self.intent.maintenance.is_off

    @property
    def goes_off_drained(self) -> bool:
        """An admin has drained it in an engine with a standby, and then asked for it to be off."""
        return self.is_kept_off and self.observed.engine is not None and bool(self.observed.engine.drained_queues)

    @property
    def runs_in_standby(self) -> bool:
        """Unheard by the engine, as after a maintenance that kept it on. Its vetoes' probe tells whether it runs."""
        return self.is_kept_off and self.observed.engine is not None and self.observed.engine.standby is Standby.PARKED

    @property
    def is_acting(self) -> bool:
        """A probe does not count: it changes nothing, so it can be abandoned."""
        return self.in_flight is not None and not isinstance(self.in_flight, Probe)

    @property
    def has_jobs(self) -> bool:
        return self.observed.engine is not None and self.observed.engine.has_jobs

    @property
    def is_responding(self) -> bool:
        """To the engine, which takes minutes to miss a node."""
        return self.observed.engine is not None and self.observed.engine.responding

    @property
    def power_up_requested(self) -> bool:
        """The engine waits for it to boot."""
        return self.observed.engine is not None and self.observed.engine.standby is Standby.CALLED

    @property
    def is_disabled(self) -> bool:
        """Someone else has closed every queue."""
        return self.observed.was_listed and not self.observed.usable_queues

    @property
    def why_disabled(self) -> str:
        return (self.observed.engine and self.observed.engine.disabled) or "an admin has disabled it"

    @property
    def is_taken_out(self) -> bool:
        """By someone who may have their hands in it."""
        return self.history.disabled_by_admin and not self.is_asked_for

    @property
    def is_closed_by_us(self) -> bool:
        return bool(self.ours.closed_queues or self.ours.old_disables)

    @property
    def is_free(self) -> bool:
        """At work, responding and empty."""
        seen = self.observed.engine
        is_empty = seen is not None and seen.responding and not seen.has_jobs
        return is_empty and self.is_at_work and bool(self.observed.usable_queues)

    @property
    def is_power_cycled(self) -> bool:
        """Or about to be."""
        return isinstance(self.state, PowerCycling) or (isinstance(self.state, Drained) and self.state.is_hung)

    @property
    def wants_power_on(self) -> bool:
        """It is off, though not asleep."""
        if isinstance(self.state, Drained) and self.state.wants_power_on:
            return True
        return self.history.fault is not None and self.history.fault.wants_power_on

    @property
    def needs_maintenance_wake(self) -> bool:
        return self.intent.is_due_back or (self.intent.maintenance is not None and self.intent.maintenance.needs_wake)

    @property
    def must_take_no_jobs(self) -> bool:
        """Even while it runs."""
        return bool(self.intent.maintenance or self.intent.shed_for)

    @property
    def is_quarantined_closed(self) -> bool:
        """It may be sick, so only an admin ends this quarantine's close."""
        if not (self.history.quarantine and self.is_closed_by_us):
            return False
        return has_health_check(self.group) or not self.history.last_failed_wake_was_silent

    @property
    def expected_boot_s(self) -> float:
        return self.history.boot_s or UNMEASURED_BOOT_S

    @property
    def boot_timeout_s(self) -> float:
        if self.group.boot_timeout_s or not self.history.boot_s:
            return self.group.boot_timeout_s or LONGEST_BOOT_S
        return max(3 * self.history.boot_s, 60.0)

    def is_settling(self, now: float) -> bool:
        """The engine's timer for a silent host can run out just after that host has booted, until its next report."""
        return self.observed.settling_since > max(now - SETTLING_S, 0.0)

    @property
    def late_at(self) -> float:
        return self.state.entered_at + min(1.5 * self.expected_boot_s + 20, self.boot_timeout_s)

    def is_late(self, now: float) -> bool:
        """Its wake takes so long that jobs should not count on it."""
        return isinstance(self.state, Booting) and now > self.late_at


def has_health_check(group: NodeGroup) -> bool:
    return bool(group.health_command or group.commands.health)
