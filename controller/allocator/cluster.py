"""One cluster's nodes and latest reading, and the means by which a step acts on them."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from controller.allocator.node import UNMEASURED_BOOT_S, Attempt, Node
from controller.allocator.phases import MOVES, Move, Phase
from controller.allocator.placement.planning import Allotment
from controller.allocator.policy.targets import Target
from controller.allocator.records import ClusterRecord
from controller.allocator.roster import Roster
from controller.clock import format_duration
from controller.model.actions import Action, Drain, Probe, SwitchOff
from controller.model.expectation import Expectation
from controller.model.history import Event
from controller.model.snapshot import EngineNode, Reading, Snapshot, Standby
from controller.names import fold
from controller.settings.schema import ClusterSettings

COMMON_CAUSE_FAILURES = 3
_UNDATED_MOVES = frozenset({Move.VET, Move.KEEP, Move.REPAIR, Move.END_REPAIR})  # a mere look is no news
_UNLOGGED_MOVES = _UNDATED_MOVES | {Move.CHECK, Move.PARK, Move.SIGNAL, Move.OPEN}


class NodeDemand(NamedTuple):
    """Why a node is needed."""

    by: str  # "job 12", "reservation 3"
    due_in_s: float = 0.0


class Limits(Protocol):
    """What a cluster asks of `limits.room.Room`."""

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


@dataclass(eq=False)
class Cluster:
    settings: ClusterSettings
    record: ClusterRecord
    nodes: dict[str, Node]
    dry_run: bool = False
    now: float = 0.0
    calendar_offset_s: float = 0.0
    outside_brake: str = ""
    wakes_all_reserved: bool = False  # now, since no daemon may be there when the reservations begin
    reading: Reading | None = None  # the latest, good or bad
    good_reading: Reading | None = None
    snapshot: Snapshot | None = None  # the last good one, however old
    has_standby: bool = False
    engine_error: str = "the engine has not been read yet"  # why there is no good data; empty if there is
    slowest_boot_s: float = UNMEASURED_BOOT_S
    switching_off: set[str] = field(default_factory=set)
    claims: dict[str, NodeDemand] = field(default_factory=dict)
    opens_with: dict[str, Allotment] = field(default_factory=dict)  # of the node's wide or reserving job
    free_slots: dict[str, list[str]] = field(default_factory=dict)  # the interactive queues that each node is on for
    lacks_free_slot: bool = False  # in a replay, whose nodes are all one queue: no busy node has room
    expected: Sequence[Expectation] = ()
    wakes_begun: int = 0
    failed_trials: int = 0  # of single nodes, during a common fault
    last_good_wake_began_at: float = 0.0
    room: Limits = field(init=False)
    wanted_sleepers: list[tuple[str, ...]] = field(default_factory=list)  # by jobs, were none barred; each all or none
    has_unbooked_jobs: bool = False
    has_unplanned_jobs: bool = False  # that are due, in an engine that plans on sleepers
    in_transit_at: float = 0.0  # when such jobs last had to do without a node in mid-change
    restore_switch_at: float = 0.0  # on a reading begun no earlier
    switch_error: str = ""
    # Faults
    first_sighted_at: float = 0.0
    has_heard_a_node: bool = False
    sighted_at: float = 0.0  # last, or else when this run began
    sighted_since: float = 0.0  # without a break
    failing: dict[str, Node] = field(default_factory=dict)
    dark_onsets: dict[str, float] = field(default_factory=dict)  # of each node's last fault in which it was off
    failed_together: dict[str, None] = field(default_factory=dict)
    breaks: dict[str, tuple[frozenset[str], float]] = field(default_factory=dict)  # by job: queues, and when last
    blamed_in: Snapshot | None = None
    culprits: dict[str, str] = field(default_factory=dict)  # by job, in words
    # What the present step has decided
    actions: list[Action] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    wants_reading: bool = False
    sleep_limit: str = ""  # one that has held a sleep back
    unwoken: list[Node] = field(default_factory=list)  # wanted awake, but held back
    quiet_until: float = math.inf  # with no news, no sleep or wake begins before

    def __post_init__(self) -> None:
        self.sighted_at = self.now
        self.wake_rate = RateLimit(self.settings.wakes_per_minute)
        self.sleep_rate = RateLimit(self.settings.sleeps_per_minute)
        self.roster = Roster(self.nodes)
        self.target = Target(self.settings.idle_s, self.settings.spare or 0)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def epoch_s(self) -> float:
        return self.now + self.calendar_offset_s

    def take_reading(self, reading: Reading | None) -> None:
        """At every step, since even the old reading ages."""
        self.reading = reading or self.reading
        if reading and reading.snapshot:
            self.good_reading, self.snapshot, self.has_standby = reading, reading.snapshot, reading.snapshot.has_standby
        was_blind, self.engine_error = self.engine_error, self._why_blind()
        if not self.engine_error:
            self.sighted_at = self.now
        if was_blind and not self.engine_error:
            self.sighted_since, self.first_sighted_at = self.now, self.first_sighted_at or self.now

    def wake_lead_s(self, boot_s: float) -> float:
        """How long before it is needed a node is woken."""
        return 1.25 * boot_s + 2 * self.settings.poll_s + 10

    @property
    def horizon_s(self) -> float:
        """Work that is due this soon keeps its nodes awake: there would be no time to save anything."""
        return 2 * self.wake_lead_s(self.slowest_boot_s)

    def look_again_by(self, moment: float) -> None:
        self.quiet_until = min(self.quiet_until, moment)

    def awaits_boot(self, node: Node) -> bool:
        """The engine will use the node again only after it has been off."""
        return bool(self.snapshot and self.snapshot.needs_boot and node.seen and node.seen.standby is not Standby.NO)

    @property
    def reading_takes_s(self) -> float:
        return self.reading.finished_at - self.reading.started_at if self.reading else 0.0

    def _why_blind(self) -> str:
        reading = self.reading
        if reading is None:
            return "the engine has not been read yet"
        if reading.snapshot is None:
            return f"the engine cannot be read: {reading.error}"
        age_s = self.now - reading.finished_at
        if age_s > 2 * (self.settings.poll_s + self.reading_takes_s) + 5:
            return f"the engine has not answered for {format_duration(age_s)}"
        return ""

    @property
    def has_common_wake_fault(self) -> bool:
        return len(self.record.failed_wakes) >= COMMON_CAUSE_FAILURES

    @property
    def sleep_brake(self) -> str:
        """What forbids every sleep, even one that an admin orders."""
        if self.has_common_wake_fault:
            failed = fold(self.record.failed_wakes)
            return f"{failed} all failed to wake, so nothing sleeps until a wake works; if they are dead, hold them"
        return self.outside_brake or self.engine_error or (self.snapshot.brake if self.snapshot else "")

    @property
    def pause_note(self) -> str:
        return f"paused by {self.record.paused_by}" if self.record.pause else ""

    def forget_failed_wake(self, node: Node) -> None:
        self.record.failed_wakes = tuple(name for name in self.record.failed_wakes if name != node.name)

    def current_view(self, node: Node, since: float = 0.0) -> EngineNode | None:
        """The node in a good reading that began after our last change to it."""
        if self.engine_error or node.is_acting or self.reading is None:
            return None
        return node.seen if self.reading.started_at >= max(node.engine_changed_at, since) else None

    def move(self, node: Node, move: Move, reason: str = "") -> None:
        record = node.record
        phase = MOVES.get((record.phase, move))
        if phase is None:
            raise RuntimeError(f"{node.name}: no move {move} from {record.phase}")
        self.roster.note_move(node, phase)
        # That it was seen off holds for one sleep, until a signal goes out.
        record.confirmed_off &= phase in (Phase.ASLEEP, Phase.GUARDING) and record.phase is not Phase.UP
        record.phase = phase
        record.reason = reason or record.reason
        if move not in _UNDATED_MOVES:
            record.since = self.now
        # A wake does not begin the wait for the engine's sight of a boot anew.
        answering_since = node.attempt.answering_since if move in (Move.WAKE, Move.SIGNAL) else None
        node.attempt, node.in_flight, node.held_back = Attempt(self.now, answering_since=answering_since), None, ""
        if move not in _UNLOGGED_MOVES:
            self.log(node.name, move, record.reason)
        if record.phase is Phase.UP:
            record.reason = ""

    def log(self, node: str, action: str, reason: str) -> None:
        self.events.append(Event(self.epoch_s, self.name, node, str(action), reason))

    def do(self, node: Node, action: Action) -> None:
        node.in_flight = action
        self.actions.append(action)
        if isinstance(action, SwitchOff):
            self.switching_off.add(node.name)

    def keep_jobs_off(self, node: Node, queues: frozenset[str]) -> None:
        """Closes these gates too, with no sleep to follow."""
        record = node.record
        record.closed |= queues
        self.do(node, Drain(cluster=self.name, node=node.name, queues=queues, for_sleep=False))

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
        probed_at = node.attempt.probed_at
        if node.in_flight is None and (probed_at is None or self.now - probed_at >= every_s):
            node.attempt.probed_at = self.now
            asks = {"ask_power": power and node.group.reads_power, "ask_vetoes": vetoes, "ask_health": health}
            self.do(node, Probe(cluster=self.name, node=node.name, ask_login=login, is_routine=is_routine, **asks))
