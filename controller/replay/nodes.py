"""The replay's nodes: their power, their room for jobs, and the energy that they use."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from controller.model.snapshot import EngineNode
from controller.replay.site import Site
from controller.settings.groups import WattSettings

# A node's power states, each named like the watts that it draws there without a job
UP, BOOTING, HALTING, OFF = "idle", "boot", "halt", "off"
QUEUE = "all"
_QUEUES, _NO_QUEUES = frozenset({QUEUE}), frozenset[str]()


@dataclass(eq=False, slots=True)
class Node:
    name: str
    slots: int
    boot_s: float
    watts: WattSettings
    energy_counted_at: float
    is_spread_over: bool
    power: str = UP
    is_drained: bool = False
    has_queue_error: bool = False
    granted_slots: int = 0
    running_slots: int = 0
    free_list: "FreeList | None" = None

    @property
    def is_ready(self) -> bool:
        return self.power == UP and not self.is_drained

    def as_listed(self) -> EngineNode:
        state = self.power == UP, self.running_slots > 0, self.slots, self.granted_slots
        room = self.slots - self.granted_slots if self.is_spread_over else None
        return _engine_node(self.name, self.is_drained, self.has_queue_error, state, room)


@functools.lru_cache(maxsize=1 << 16)
def _engine_node(
    name: str, is_drained: bool, has_error: bool, state: tuple[bool, bool, int, int], packing_room: int | None
) -> EngineNode:
    """Cached, since each node goes through the same few states again and again."""
    return EngineNode(
        name,
        _NO_QUEUES if is_drained else _QUEUES,
        _QUEUES if is_drained else _NO_QUEUES,
        *state,
        mark=_QUEUES if is_drained else None,
        load_per_core=0.0,
        errors=dict.fromkeys(_QUEUES if has_error else (), ""),
        trouble="a queue is in the error state" if has_error else "",
        packing_room=packing_room,
    )


FreeList = dict[Node, None]  # an ordered set


class Nodes:
    def __init__(self, site: Site, now: float) -> None:
        self.by_name = {
            name: Node(name, site.slots[name], site.boots_s[name], group.watts, now, site.spreads_jobs)
            for name, group in site.cluster.groups.items()
        }
        self.changed: dict[str, Node] = {}
        self.free_slots = sum(site.slots.values())
        self.joules = self.wasted_joules = 0.0  # the second is what nodes without a job draw above sleep
        self.saved_joules = 0.0  # against idling, as the ledger counts it
        self.opening_rank: Callable[[str], tuple[float, float]] = lambda name: (0.0, 0.0)  # the daemon's
        self._whole_nodes, self._spreads_jobs = site.whole_nodes, site.spreads_jobs
        self._closed: FreeList = {}  # by packing, and with room
        self._ready: FreeList = {}
        self._booting: FreeList = {}
        self._asleep: FreeList = {}
        # Partly granted nodes, by their free slots
        self._partial_ready: dict[int, FreeList] = defaultdict(dict)
        self._partial_unready: dict[int, FreeList] = defaultdict(dict)
        for node in reversed(self.by_name.values()):
            self.note_change(node)

    @property
    def has_partly_granted(self) -> bool:
        is_partial = (node.granted_slots for node in self._closed)
        return any(self._partial_ready.values()) or any(self._partial_unready.values()) or any(is_partial)

    def count_energy(self, node: Node, now: float) -> None:
        """Before any change of its draw."""
        seconds, node.energy_counted_at = now - node.energy_counted_at, now
        if node.running_slots:
            unused_share = 1 - node.running_slots / node.slots
            self.joules += seconds * (node.watts.busy - unused_share * (node.watts.busy - node.watts.idle))
        else:
            watts = getattr(node.watts, node.power)
            self.joules += seconds * watts
            self.wasted_joules += seconds * (watts - node.watts.off)
            self.saved_joules += seconds * (node.watts.idle - watts)

    def note_change(self, node: Node) -> None:
        self.changed[node.name] = node
        free_list: FreeList | None = None
        if self._spreads_jobs and node.is_drained and node.power == UP:
            free_list = self._closed if node.granted_slots < node.slots else None
        elif not node.granted_slots:
            free_list = self._ready if node.is_ready else self._booting if node.power in (UP, BOOTING) else self._asleep
        elif free := node.slots - node.granted_slots:
            free_list = (self._partial_ready if node.is_ready else self._partial_unready)[free]
        if free_list is not node.free_list:
            if node.free_list is not None:
                del node.free_list[node]
            if free_list is not None:
                free_list[node] = None
            node.free_list = free_list

    def grant(self, slots: int) -> dict[Node, int]:
        """The caller has made sure that so many are free."""
        shares = {}
        while slots > 0:
            node = self._next_for(slots)
            shares[node] = node.slots if self._whole_nodes else min(node.slots - node.granted_slots, slots)
            self.add_granted(node, shares[node])
            slots -= shares[node]
        return shares

    def add_granted(self, node: Node, slots: int) -> None:
        node.granted_slots += slots
        self.free_slots -= slots
        self.note_change(node)

    def _next_for(self, slots: int) -> Node:
        """A job is scattered over partly granted nodes only when no empty one is left."""
        if self._spreads_jobs:
            if node := self._least_loaded(slots) or self._to_open(slots):
                return node
        elif self._partial_ready and (node := _tightest(self._partial_ready, slots)):
            return node
        elif self._ready:
            return next(reversed(self._ready))
        if self._partial_unready and (node := _tightest(self._partial_unready, slots)):
            return node
        if empty := self._booting or self._asleep:
            return next(iter(empty))
        return cast(Node, _loosest(self._partial_ready) or self._to_open(1) or _loosest(self._partial_unready))

    def _least_loaded(self, slots: int) -> Node | None:
        """A load average falls slowly, so the node that has been empty longest comes first."""
        return next(iter(self._ready)) if self._ready else _loosest(self._partial_ready, slots)

    def _to_open(self, slots: int) -> Node | None:
        """As the daemon's plan would choose. One that it is about to open for another job comes first."""
        fitting = (node for node in self._closed if node.slots - node.granted_slots >= min(slots, node.slots))
        return min(fitting, key=lambda n: (n.granted_slots == n.running_slots, self.opening_rank(n.name)), default=None)


def _loosest(partial: dict[int, FreeList], slots: int = 1) -> Node | None:
    free = max((free for free, nodes in partial.items() if nodes), default=0)
    return next(iter(partial[free])) if free >= slots else None


def _tightest(partial: dict[int, FreeList], slots: int) -> Node | None:
    free = min((free for free, nodes in partial.items() if nodes and free >= slots), default=0)
    return next(iter(partial[free])) if free else None
