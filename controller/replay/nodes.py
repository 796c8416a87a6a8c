"""The replay's nodes: their power, their room for jobs, and the energy that they use.

Like nodes in one state form a block, so a job costs the same however many nodes it takes.
"""

import heapq
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from controller.replay.site import Site
from controller.settings.groups import WattSettings

# A node's power states, each named like the watts that it draws there without a job
UP, BOOTING, HALTING, OFF = "idle", "boot", "halt", "off"
QUEUE = "all"
_OPENING_RANK = attrgetter("opening_rank")


@dataclass(eq=False, slots=True)
class Hardware:
    """What the nodes of a block have in common for good."""

    slots: int
    boot_s: float
    watts: WattSettings
    may_sleep: bool
    asleep: "FreeList"  # halting or off, the longest first; shared with nodes of the same slots, and idle and off watts
    busy_s: float = 0.0  # of all such nodes together, and so is the next
    empty_s: dict[str, float] = field(default_factory=lambda: dict.fromkeys((UP, BOOTING, HALTING, OFF), 0.0))
    slot_s: float = 0.0  # of the jobs that have ended


class Past(NamedTuple):
    """What of a node's past bears on its next sleep."""

    is_proven: bool = True
    halts_at: tuple[float, ...] = ()  # kept only under `max_cycles_per_day`


_NO_PAST = Past()
FreeList = dict["Block", None]  # an ordered set
ByRoom = dict[int, FreeList]  # by the free slots; none is empty


@dataclass(eq=False, slots=True)
class Block:
    """Slots are those of each node. A node that jobs share is a block by itself."""

    positions: list[int]  # of its nodes in the settings, in order; none once it has joined another block
    hardware: Hardware
    counted_at: float  # its energy
    power: str = UP
    switched_at: float = -math.inf  # when its last boot or halt ends
    is_drained: bool = False
    granted_slots: int = 0
    running_slots: int = 0
    # As the daemon has noted them
    past: Past = _NO_PAST
    idle_since: float | None = None
    stays_on_until: float = -math.inf
    opened_at: float = -math.inf
    is_packed: bool = False  # drained by packing
    opening_rank: float = 0.0  # of the part-full nodes that packing has closed, the highest opens first
    # Where it is filed
    free_list: FreeList | None = None
    by_room: ByRoom | None = None
    filed_room: int = 0


def first_position(block: Block) -> int:
    return block.positions[0]


class Energy(NamedTuple):
    joules: float
    wasted_joules: float  # what nodes without a job draw above sleep
    saved_joules: float  # against idling, as the ledger counts it


class Nodes:
    def __init__(self, site: Site, now: float, *, in_blocks: bool) -> None:
        self.names = list(site.cluster.groups)
        self.blocks: dict[Block, None] = {}
        self.changed: dict[Block, None] = {}
        self.switches: list[tuple[float, int, Block]] = []  # a heap of the boots and halts under way
        self.free_slots = sum(site.slots.values())
        self.in_blocks = in_blocks
        self._whole_nodes, self._spreads_jobs = site.whole_nodes, site.spreads_jobs
        self._largest_slots = max(site.slots.values())
        self._numbers = itertools.count()
        self._ready: FreeList = {}
        self._closed: FreeList = {}  # by packing
        self._booting: FreeList = {}
        # Partly granted nodes
        self._partial_ready: ByRoom = {}
        self._partial_closed: ByRoom = {}
        self._partial_unready: ByRoom = {}
        self._hardware: dict[object, Hardware] = {}
        self._asleep: dict[tuple[float, float, int], FreeList] = {}
        for hardware, like in itertools.groupby(range(len(self.names)), lambda at: self._hardware_of(site, at)):
            for own in [list(like)] if in_blocks else [[at] for at in like]:
                self.blocks[Block(own, hardware, now)] = None
        self.asleep = [self._asleep[key] for key in sorted(self._asleep)]  # the fewest watts for each slot first
        for block in self.in_order_of_filing(self.blocks):
            self.note_change(block)

    def _hardware_of(self, site: Site, position: int) -> Hardware:
        name = self.names[position]
        watts, facts = site.cluster.groups[name].watts, (site.slots[name], site.boots_s[name])
        may_sleep = name not in site.never_asleep
        key = *facts, watts.idle, watts.busy, watts.off, watts.boot, watts.halt, may_sleep
        if key not in self._hardware:
            asleep = self._asleep.setdefault((watts.idle / facts[0], watts.off, facts[0]), {})
            self._hardware[key] = Hardware(*facts, watts, may_sleep, asleep)
        return self._hardware[key]

    @property
    def has_partly_granted(self) -> bool:
        return bool(self._partial_ready or self._partial_closed or self._partial_unready)

    # Energy

    def count_energy(self, block: Block, now: float) -> None:
        """Before its power changes, and before it fills or empties."""
        seconds, block.counted_at = (now - block.counted_at) * len(block.positions), now
        if block.running_slots:
            block.hardware.busy_s += seconds
        else:
            block.hardware.empty_s[block.power] += seconds

    def energy(self, now: float) -> Energy:
        for block in self.blocks:
            self.count_energy(block, now)
        joules = wasted_joules = saved_joules = 0.0
        for own in self._hardware.values():
            joules += own.busy_s * own.watts.idle + own.slot_s / own.slots * (own.watts.busy - own.watts.idle)
            for power, seconds in own.empty_s.items():
                watts = getattr(own.watts, power)
                joules += seconds * watts
                wasted_joules += seconds * (watts - own.watts.off)
                saved_joules += seconds * (own.watts.idle - watts)
        return Energy(joules, wasted_joules, saved_joules)

    def switch(self, block: Block, power: str, now: float, takes_s: float = 0.0) -> None:
        self.count_energy(block, now)
        block.power, block.switched_at = power, now + takes_s
        if takes_s:
            heapq.heappush(self.switches, (block.switched_at, next(self._numbers), block))
        self.note_change(block)

    # Blocks

    def split(self, block: Block, count: int, *, takes_last: bool = False) -> Block:
        """Returns its first or last nodes, as a block that is yet to be filed. The others keep their places."""
        positions = block.positions
        if count >= len(positions):
            return block
        taken = slice(-count, None) if takes_last else slice(count)
        # fmt: off
        part = Block(
            positions[taken], block.hardware, block.counted_at, block.power, block.switched_at, block.is_drained,
            block.granted_slots, block.running_slots, block.past, block.idle_since, block.stays_on_until,
            block.opened_at, block.is_packed,
        )
        # fmt: on
        del positions[taken]
        self.blocks[part] = self.changed[block] = None
        if part.power in (BOOTING, HALTING):
            heapq.heappush(self.switches, (part.switched_at, next(self._numbers), part))
        return part

    def join(self, blocks: Iterable[Block], now: float) -> None:
        """Of those that one job has just left, all that nothing tells apart any more."""
        firsts: dict[object, Block] = {}
        for block in blocks:
            if block.granted_slots or block.idle_since is not None:
                continue
            first = firsts.setdefault((block.hardware, block.past, max(block.stays_on_until, now)), block)
            if first is not block and block.free_list is self._ready is first.free_list:
                first.positions += block.positions
                block.positions = []
                del self.blocks[block], self._ready[block]
        for first in firsts.values():
            first.positions.sort()

    def in_order_of_filing(self, blocks: Iterable[Block]) -> list[Block]:
        """Of nodes that come free together, the engine then takes the first in the settings."""
        return sorted(blocks, key=first_position, reverse=not self._spreads_jobs)

    def note_change(self, block: Block) -> None:
        self.changed[block] = None
        granted, power = block.granted_slots, block.power
        room = block.hardware.slots - granted
        free_list = by_room = None
        if not room:
            pass
        elif power is UP and not block.is_drained:
            free_list, by_room = self._ready, self._partial_ready
        elif power is UP and self._spreads_jobs:
            free_list, by_room = self._closed, self._partial_closed
        else:
            free_list = self._booting if power in (UP, BOOTING) else block.hardware.asleep
            by_room = self._partial_unready
        if granted and by_room is not None:
            free_list = by_room.get(room) or by_room.setdefault(room, {})
        else:
            by_room = None
        if free_list is not (old := block.free_list):
            if old is not None:
                del old[block]
                if not old and block.by_room:
                    del block.by_room[block.filed_room]
            if free_list is not None:
                free_list[block] = None
            block.free_list, block.by_room, block.filed_room = free_list, by_room, room

    # The engine's choice of nodes

    def grant(self, slots: int) -> tuple[dict[Block, int], int]:
        """The slots that a job gets on each node of some blocks, and in all. So many must be free."""
        shares, left = {}, slots
        while left > 0:
            block = self._next_for(left)
            room = block.hardware.slots - block.granted_slots
            if len(block.positions) > 1:
                # What is left over may then fit on a partly granted node.
                count = (left - 1 if self._whole_nodes else max(left - self._largest_slots, 0)) // room + 1
                block = self.split(block, count)
            share = shares[block] = room if self._whole_nodes or room < left else left
            block.granted_slots += share
            block.opening_rank = math.inf  # the daemon is about to open it in any case
            left -= share * len(block.positions)
            self.note_change(block)
        self.free_slots -= slots - left
        return shares, slots - left

    def _next_for(self, slots: int) -> Block:
        """A job is scattered over partly granted nodes only when no empty one is left."""
        if self._spreads_jobs:
            if self._ready:  # a load average falls slowly, so the node that has been empty longest comes first
                return next(iter(self._ready))
            if block := _loosest(self._partial_ready, slots) or self._to_open(slots):
                return block
        elif self._partial_ready and (block := _tightest(self._partial_ready, slots)):
            return block
        elif self._ready:
            return next(reversed(self._ready))
        if self._partial_unready and (block := _tightest(self._partial_unready, slots)):
            return block
        if self._booting:
            return next(iter(self._booting))
        if firsts := [next(iter(own)) for own in self.asleep if own]:
            return next((block for block in firsts if block.power is OFF), firsts[0])
        if block := _loosest(self._partial_ready) or self._to_open(1) or _loosest(self._partial_unready):
            return block
        raise RuntimeError("a job was granted more slots than are free")

    def _to_open(self, slots: int) -> Block | None:
        """As the daemon's plan would choose: the node that is furthest from its sleep."""
        if fitting := [blocks for room, blocks in self._partial_closed.items() if room >= slots]:
            return max(itertools.chain(*fitting), key=_OPENING_RANK)
        return next(reversed(self._closed), None)


def _loosest(partial: ByRoom, slots: int = 1) -> Block | None:
    return next(iter(partial[room])) if partial and (room := max(partial)) >= slots else None


def _tightest(partial: ByRoom, slots: int) -> Block | None:
    if slots in partial:
        return next(iter(partial[slots]))
    for room in sorted(partial):
        if room > slots:
            return next(iter(partial[room]))
    return None
