"""Indexes of a cluster's nodes, so that a step costs what has changed and not what there is.

Whatever changes a node puts it into `touched`, and `refresh` files it anew. A reading of a real engine touches every
node, so no mistake here outlasts a poll.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from controller.allocator.node.moves import MOVES
from controller.allocator.node.node import Node
from controller.allocator.node.states import COMING, KEPT_CLOSED, Asleep, CheckingVetoes, State, WakeFailed
from controller.allocator.policy.adaptive.facts import Advice
from controller.model.actions import Power
from controller.model.snapshot import EngineNode

NO_ADVICE = Advice(wake_to=0, keep=0, idle_s=0.0, holds_until=math.inf)
_POSITION = attrgetter("position")

Nodes = dict[str, Node]


@dataclass(eq=False)
class NodeClass:
    """Like nodes: the same slots, queues and watts."""

    slots: int
    members: Nodes = field(default_factory=dict)
    former_members: set[str] = field(default_factory=set)
    idle: Nodes = field(default_factory=dict)  # longest idle first
    # An empty node that jobs may have is in one of these
    up: Nodes = field(default_factory=dict)
    coming: Nodes = field(default_factory=dict)
    leaving: Nodes = field(default_factory=dict)
    asleep: Nodes = field(default_factory=dict)
    part_full: Nodes = field(default_factory=dict)  # they have jobs, and room for more
    leftover_slots: int = 0  # on those
    advice: Advice = NO_ADVICE
    explain: Callable[[], str] = str

    def list_for(self, node: Node, now: float) -> Nodes | None:
        state, seen = node.state, node.observed.engine
        if seen is None or seen.trouble or not node.observed.usable_queues or node.must_take_no_jobs:
            return None
        kind = type(state)
        if node.is_at_work and kind is not CheckingVetoes:
            if seen.has_jobs:
                return None
            return self.up if seen.responding else self.coming if node.is_settling(now) else None
        if kind is WakeFailed or kind in KEPT_CLOSED or node.is_held:
            return None
        if kind is Asleep:
            is_doubtful = node.history.quarantine or node.wake_blocked_by or state.probes.power is Power.ON
            return None if is_doubtful else self.asleep
        if kind in COMING:
            return None if node.is_late(now) else self.coming
        return self.leaving


@dataclass(slots=True)
class _Entry:
    """Where a node is filed."""

    own: NodeClass | None = None
    is_class_sure: bool = False
    listed_in: Nodes | None = None
    idle_since: float | None = None
    leftover_slots: int = 0
    due_at: float = math.inf


class NodeIndex:
    def __init__(self, nodes: Nodes) -> None:
        self.touched = dict(nodes)
        self.needs_step: Nodes = {}
        self.in_state = {kind: {n.name: n for n in nodes.values() if type(n.state) is kind} for kind in MOVES}
        self.classes: dict[Hashable, NodeClass] = {}
        # What the next reading, plan and account have yet to take in
        self.unseen: Nodes = {}
        self.unplanned: Nodes = {}
        self.unmetered: Nodes = {}
        self._nodes = nodes
        self._entries = {name: _Entry() for name in nodes}
        self._timers: list[tuple[float, str]] = []  # a heap: when the other nodes need a step again

    def note_move(self, node: Node, to: State) -> None:
        del self.in_state[type(node.state)][node.name]
        self.in_state[type(to)][node.name] = self.touched[node.name] = node

    def count(self, kinds: Iterable[type[State]]) -> int:
        return sum(len(self.in_state[kind]) for kind in kinds)

    def forget_classes(self) -> None:
        for entry in self._entries.values():
            entry.is_class_sure = False

    def class_of(self, name: str) -> NodeClass | None:
        entry = self._entries.get(name)
        return entry.own if entry else None

    def refresh(self, now: float, due_at: Callable[[Node], float], *, is_readable: bool) -> None:
        while self._timers and self._timers[0][0] <= now:
            moment, name = heapq.heappop(self._timers)
            if self._entries[name].due_at == moment:
                self.touched[name], self._entries[name].due_at = self._nodes[name], math.inf
        if not (touched := self.touched):
            return
        for node in in_order(touched):
            name, observed, entry = node.name, node.observed, self._entries[node.name]
            if is_at_work := node.is_at_work:
                is_idle = is_readable and node.is_free
                observed.idle_since = (
                    None if not is_idle else now if observed.idle_since is None else observed.idle_since
                )
            if not entry.is_class_sure and observed.engine:
                self._classify(node, observed.engine, entry)
            if entry.own:
                _file(node, entry, entry.own, now, is_at_work)
            if (moment := due_at(node)) <= now:
                self.needs_step[name] = node
            else:
                self.needs_step.pop(name, None)
                if moment < entry.due_at:
                    entry.due_at = moment
                    heapq.heappush(self._timers, (moment, name))
        self.unseen |= touched
        self.unplanned |= touched
        self.unmetered |= touched
        self.touched = {}

    def _classify(self, node: Node, seen: EngineNode, entry: _Entry) -> None:
        """A node that shows no queue, as a disabled one may, stays in the class that it had."""
        if not (queues := seen.open_queues | seen.closed_queues):
            return
        watts, name, entry.is_class_sure = node.group.watts, node.name, True
        key = seen.slots, queues, seen.kind, watts.idle, watts.off
        own = self.classes.get(key) or self.classes.setdefault(key, NodeClass(max(seen.slots, 1)))
        if own is entry.own:
            return
        if former := entry.own:
            for nodes in (former.members, former.idle, former.part_full, entry.listed_in or {}):
                nodes.pop(name, None)
            former.former_members.add(name)
            former.leftover_slots -= entry.leftover_slots
            self.classes = {key: kept for key, kept in self.classes.items() if kept.members or kept is own}
        own.members[name] = node
        entry.own, entry.listed_in, entry.idle_since, entry.leftover_slots = own, None, None, 0


def _file(node: Node, entry: _Entry, own: NodeClass, now: float, is_at_work: bool) -> None:
    name, seen = node.name, node.observed.engine
    if (listed_in := own.list_for(node, now)) is not entry.listed_in:
        if entry.listed_in is not None:
            del entry.listed_in[name]
        if listed_in is not None:
            listed_in[name] = node
        entry.listed_in = listed_in
    if (idle_since := node.observed.idle_since if is_at_work else None) != entry.idle_since:
        entry.idle_since = idle_since
        own.idle.pop(name, None)
        if idle_since is not None:
            own.idle[name] = node
            if idle_since < now:  # it has come from another class
                own.idle = dict(sorted(own.idle.items(), key=lambda item: item[1].observed.idle_since or 0.0))
    has_room = is_at_work and seen and seen.has_jobs and seen.responding and node.observed.usable_queues
    leftover_slots = max(seen.slots - seen.slots_used, 0) if seen and has_room else 0
    if leftover_slots != entry.leftover_slots:
        own.leftover_slots += leftover_slots - entry.leftover_slots
        entry.leftover_slots = leftover_slots
        if leftover_slots:
            own.part_full[name] = node
        else:
            del own.part_full[name]


def in_order(nodes: Mapping[str, Node]) -> list[Node]:
    return sorted(nodes.values(), key=_POSITION)
