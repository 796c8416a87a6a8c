"""Indexes of a cluster's nodes, so that a step costs what has changed and not what there is.

Whatever changes a node puts it into `touched`, and `census.take` files it anew. A reading of a real engine touches
every node, so no mistake here outlasts a poll.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.allocator.policy.adaptive.facts import Advice

NO_ADVICE = Advice(wake_to=0, keep=0, idle_s=0.0, holds_until=math.inf)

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
    resting: Nodes = field(default_factory=dict)
    leftover_slots: int = 0  # on nodes that have jobs
    advice: Advice = NO_ADVICE
    explain: Callable[[], str] = str


@dataclass(slots=True)
class Filing:
    """Where a node is filed."""

    own: NodeClass | None = None
    is_class_sure: bool = False
    shelf: Nodes | None = None
    idle_since: float | None = None
    leftover_slots: int = 0
    alarm_at: float = math.inf


class Roster:
    def __init__(self, nodes: Nodes) -> None:
        self.touched = dict(nodes)
        self.filings = {name: Filing() for name in nodes}
        self.restless: Nodes = {}  # any step may move them on
        self.alarms: list[tuple[float, str]] = []  # a heap: when settled nodes must be looked at again
        self.in_phase = {phase: {n.name: n for n in nodes.values() if n.phase is phase} for phase in Phase}
        self.classes: dict[Hashable, NodeClass] = {}
        # What the next reading, plan and account have yet to take in
        self.unseen: Nodes = {}
        self.unplanned: Nodes = {}
        self.unmetered: Nodes = {}

    def note_move(self, node: Node, to: Phase) -> None:
        name = node.name
        del self.in_phase[node.record.phase][name]
        self.in_phase[to][name] = self.touched[name] = node

    def count(self, phases: Iterable[Phase]) -> int:
        return sum(len(self.in_phase[phase]) for phase in phases)

    def forget_classes(self) -> None:
        for filing in self.filings.values():
            filing.is_class_sure = False

    def class_of(self, name: str) -> NodeClass | None:
        filing = self.filings.get(name)
        return filing.own if filing else None


_POSITION = attrgetter("position")


def in_order(nodes: Mapping[str, Node]) -> list[Node]:
    return sorted(nodes.values(), key=_POSITION)
