"""One cluster's nodes and latest reading, and the means by which a step acts on them."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Concatenate, Literal, NamedTuple, ParamSpec, Protocol

from controller.allocator import modes
from controller.allocator.index import NodeIndex
from controller.allocator.node.moves import MOVES
from controller.allocator.node.node import UNMEASURED_BOOT_S, Node
from controller.allocator.node.sleep_protocols import SleepProtocol
from controller.allocator.node.states import (
    AnyState,
    Asleep,
    OutOfService,
    PowerCycling,
    PoweringOff,
    Up,
    VerifiedEmpty,
)
from controller.allocator.placement.planning import Allotment
from controller.allocator.policy.targets import Target, wake_lead_s
from controller.allocator.records import ClusterRecord
from controller.clock import format_duration
from controller.model.actions import Action, CutOutlets, Drain, Probe, SwitchOff
from controller.model.demand import Demand
from controller.model.expectation import Expectation
from controller.model.history import Event
from controller.model.snapshot import EngineNode, Reading, Snapshot, Standby
from controller.names import fold
from controller.settings.schema import ClusterSettings

COMMON_CAUSE_FAILURES = 3

P = ParamSpec("P")


class NodeDemand(NamedTuple):
    """Why a node is needed."""

    by: str  # "job 12", "reservation 3"
    due_in_s: float = 0.0


class Want(NamedTuple):
    """A proposal, which admission grants or refuses."""

    node: Node
    goal: Literal["on", "off", "drained", "emptying", "open"]
    reason: str = ""
    is_staged: bool = False  # a wake that no job waits for, so only a few go at once


class Limits(Protocol):
    """What a cluster asks of `SiteLimits`."""

    def admit(self, cluster: "Cluster", node: Node, *, is_ordered: bool, has_job: bool) -> str: ...

    def describe(self, name: str) -> str: ...

    def was_on_battery(self, node: Node, now: float) -> bool: ...


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._times: deque[float] = deque()

    def left(self, now: float) -> int:
        while self._times and self._times[0] <= now - 60:
            self._times.popleft()
        return self._per_minute - len(self._times)

    def count(self, now: float) -> None:
        self._times.append(now)


class Cluster:
    limits: Limits  # of the whole site

    def __init__(
        self,
        settings: ClusterSettings,
        record: ClusterRecord,
        nodes: dict[str, Node],
        protocol: SleepProtocol,
        now: float,
        *,
        dry_run: bool,
    ) -> None:
        self.name, self.settings, self.record, self.nodes = settings.name, settings, record, nodes
        self.index, self.protocol, self.dry_run = NodeIndex(nodes), protocol, dry_run
        self.apply_modes()
        # Given to the present step
        self.now, self.calendar_offset_s = now, 0.0
        self.outside_brake = ""
        self.expected: Sequence[Expectation] = ()
        self.wakes_all_reserved = False  # now, since no daemon may be there when the reservations begin
        self.lacks_free_slot = False  # in a replay, whose nodes are all one queue: no busy node has room
        # Observed
        self.reading: Reading | None = None  # the latest, good or bad
        self.good_reading: Reading | None = None
        self.snapshot: Snapshot | None = None  # the last good one, however old
        self.engine_error = self._engine_error()  # why there is no good data; empty if there is
        self.first_read_at = self.readable_since = 0.0
        self.readable_at = now  # last, or else when this run began
        self.slowest_boot_s = UNMEASURED_BOOT_S
        self.restore_switch_at, self.switch_error = 0.0, ""  # on a reading begun no earlier
        # Planned
        self.target = Target(settings.idle_s, settings.spare or 0)
        self.demands: dict[str, NodeDemand] = {}
        self.opens_with: dict[str, Allotment] = {}  # of the node's wide or reserving job
        self.free_slots: dict[str, list[str]] = {}  # the interactive queues that each node is on for
        self.wanted_sleepers: list[tuple[str, ...]] = []  # by jobs, were none blocked; each all or none
        self.declined_jobs: dict[Demand, str] = {}  # one of each shape that did not start where it seemed to fit
        self.has_unbooked_jobs = False
        self.has_unplanned_jobs = False  # that are due, in an engine that plans on sleepers
        self.in_transit_at = 0.0  # when such jobs last had to do without a node in mid-change
        # Admitted
        self.wake_rate, self.sleep_rate = RateLimit(settings.wakes_per_minute), RateLimit(settings.sleeps_per_minute)
        self.packing_rate = RateLimit(settings.sleeps_per_minute)
        self.sleep_limit = ""  # one that has held a sleep back
        self.unwoken: list[Node] = []  # wanted awake, but held back
        self.switching_off: set[str] = set()
        self.wakes_begun = 0
        # Faults
        self.failed_trials = 0  # of single nodes, during a common fault of wakes
        self.last_good_wake_began_at = 0.0
        self.has_had_responding_node = False
        self.failing: dict[str, Node] = {}
        self.found_off_at: dict[str, float] = {}  # when each node's last fault began in which it was off
        self.failed_together: set[str] = set()
        self.broken_by_job: dict[str, tuple[frozenset[str], float]] = {}  # queues, and when last
        self.blamed_in: Snapshot | None = None
        self.culprits: dict[str, str] = {}  # by job, in words
        # Decided, and not yet handed over
        self.actions: list[Action] = []
        self.events: list[Event] = []
        self.wants_reading = False
        self.quiet_until = math.inf  # with no news, no sleep or wake begins before

    def apply_modes(self) -> None:
        self.stops = modes.stops(self.record, is_dry_run=self.dry_run)

    @property
    def epoch_s(self) -> float:
        return self.now + self.calendar_offset_s

    def wake_lead_s(self, boot_s: float) -> float:
        return wake_lead_s(self.settings, boot_s)

    @property
    def horizon_s(self) -> float:
        """Work that is due this soon keeps its nodes awake: there would be no time to save anything."""
        return 2 * self.wake_lead_s(self.slowest_boot_s)

    # Readings

    def note_reading(self, reading: Reading | None) -> None:
        """At every step, since even the old reading ages."""
        self.reading = reading or self.reading
        if reading and reading.snapshot:
            self.good_reading, self.snapshot = reading, reading.snapshot
        was_unreadable, self.engine_error = self.engine_error, self._engine_error()
        if not self.engine_error:
            self.readable_at = self.now
        if was_unreadable and not self.engine_error:
            self.readable_since, self.first_read_at = self.now, self.first_read_at or self.now

    @property
    def reading_takes_s(self) -> float:
        return self.reading.finished_at - self.reading.started_at if self.reading else 0.0

    @property
    def longest_silence_s(self) -> float:
        """Between two readings, while all is well."""
        return 2 * (self.settings.poll_s + self.reading_takes_s) + 5

    @property
    def engine_patience_s(self) -> float:
        """By then the engine has acted on nodes that we have opened, and we have seen that."""
        return 2 * (self.snapshot.schedule_interval_s if self.snapshot else 0) + self.settings.poll_s + 20

    def _engine_error(self) -> str:
        reading = self.reading
        if reading is None:
            return "the engine has not been read yet"
        if reading.snapshot is None:
            return f"the engine cannot be read: {reading.error}"
        age_s = self.now - reading.finished_at
        if age_s > self.longest_silence_s:
            return f"the engine has not answered for {format_duration(age_s)}"
        return ""

    def current_view(self, node: Node, since: float = 0.0) -> EngineNode | None:
        """The node in a good reading that began after our last change to it."""
        reading, observed = self.reading, node.observed
        if self.engine_error or reading is None or node.is_acting:
            return None
        return observed.engine if reading.started_at >= since and reading.started_at >= observed.changed_at else None

    def verify_empty(self, view: EngineNode) -> VerifiedEmpty | None:
        """From a current view. The node has no job, and none can start on it."""
        is_closed = not view.open_queues or view.standby in (Standby.PARKED, Standby.CALLED)
        return VerifiedEmpty(self.reading.started_at) if self.reading and is_closed and not view.has_jobs else None

    # What holds sleeps and wakes back

    @property
    def has_common_wake_fault(self) -> bool:
        return len(self.record.failed_wakes) >= COMMON_CAUSE_FAILURES

    def forget_failed_wake(self, node: Node) -> None:
        self.record.failed_wakes = tuple(name for name in self.record.failed_wakes if name != node.name)

    @property
    def sleep_brake(self) -> str:
        """What forbids every sleep, even one that an admin orders."""
        if self.has_common_wake_fault:
            failed = fold(self.record.failed_wakes)
            return f"{failed} all failed to wake, so nothing sleeps until a wake works; if they are dead, hold them"
        return self.outside_brake or self.engine_error or (self.snapshot.brake if self.snapshot else "")

    def stops_wake(self, node: Node) -> str:
        """The pause, unless an admin wants the node, or the engine has given it a job and would not let go of it."""
        if not self.stops.wakes or node.intent.order == "wake":
            return ""
        view = self.current_view(node)
        return (
            ""
            if view and view.open_queues and node.power_up_requested and node.name in self.demands
            else self.stops.wakes
        )

    def keeps_off(self, node: Node) -> bool:
        """A maintenance yields only to a job that had the node before it was closed, and would be lost without it."""
        if (maintenance := node.intent.maintenance) is None or not maintenance.is_off:
            return False
        seen = node.observed.engine
        has_job = node.has_jobs or (node.power_up_requested and seen is not None and bool(seen.open_queues))
        return maintenance.has_been_off or not has_job

    def keeps_from_jobs(self, node: Node) -> bool:
        """A sleeper that we would not wake for the engine, which must therefore plan without it."""
        # An engine that awaits a boot ends the job if none comes. The others let it wait through a pause.
        is_paused = self.stops.wakes and isinstance(node.state, Asleep) and self.protocol.awaits_boot(node)
        return self.protocol.has_standby and bool(node.wake_blocked_by or node.intent.maintenance or is_paused)

    def must_exclude(self, node: Node) -> bool:
        return self.keeps_from_jobs(node) and not node.ours.is_excluded and bool(node.observed.usable_queues)

    # Deciding

    def move(self, node: Node, state: AnyState, reason: str = "", *, event: str = "") -> None:
        """The daemon's only way from one state to another."""
        old = node.state
        if (move := MOVES[type(old)].get(type(state))) is None:
            raise RuntimeError(f"{node.name}: no move from {type(old).__name__} to {type(state).__name__}")
        if isinstance(old, OutOfService) and isinstance(state, OutOfService):
            state.sleep = old.sleep
        is_news = isinstance(old, OutOfService) or isinstance(state, OutOfService)  # a mere look is none
        state.since, state.entered_at = self.now if is_news else old.since, self.now
        state.reason = "" if isinstance(state, Up) else reason or old.reason
        self.index.note_move(node, state)
        node.state, node.in_flight, node.held_back = state, None, ""
        if event or move.event:
            self.log(node.name, event or move.event, reason or old.reason)

    def log(self, node: str, event: str, reason: str) -> None:
        self.events.append(Event(self.epoch_s, self.name, node, event, reason))

    def look_again_by(self, moment: float) -> None:
        self.quiet_until = min(self.quiet_until, moment)

    def do(
        self, node: Node, kind: Callable[Concatenate[str, str, P], Action], *more: P.args, **fields: P.kwargs
    ) -> None:
        action, state = kind(self.name, node.name, *more, **fields), node.state
        if kind is SwitchOff or kind is CutOutlets:
            if not (isinstance(state, (PoweringOff, PowerCycling, Asleep)) and state.proof):
                raise RuntimeError(f"{node.name}: its power would be cut with no proof that it is empty")
            if kind is SwitchOff:
                self.switching_off.add(node.name)
        node.in_flight = action
        self.actions.append(action)

    def drain(self, node: Node, queues: frozenset[str], *, beside_admins: bool = False) -> None:
        """With no sleep to follow."""
        node.ours.closed_queues |= queues
        self.do(node, Drain, queues=queues, for_sleep=False, beside_admins=beside_admins)

    def probe(
        self,
        node: Node,
        every_s: float,
        *,
        power: bool = False,
        vetoes: bool = False,
        health: bool = False,
        login: bool = False,
        is_routine: bool = False,
    ) -> None:
        probes = node.state.probes
        if node.in_flight is None and (probes.sent_at is None or self.now - probes.sent_at >= every_s):
            probes.sent_at = self.now
            node.in_flight = Probe(
                self.name, node.name, power and node.group.reads_power, vetoes, health, login, is_routine
            )
            self.actions.append(node.in_flight)
