"""The counts that the policy needs of each class of like nodes, kept up from the blocks that have changed."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from controller.allocator.index import NO_ADVICE
from controller.allocator.policy.adaptive.facts import Advice
from controller.replay.nodes import BOOTING, HALTING, OFF, UP, Block, FreeList, Hardware, Nodes
from controller.settings.groups import WattSettings

IdleEntry = tuple[float, int, int, Block]  # since when it is idle, its first position then, and a number
_LEFTOVER = "leftover"


@dataclass(eq=False, slots=True)
class NodeClass:
    slots: int
    watts: WattSettings
    asleep: FreeList
    names: list[str] = field(default_factory=list)
    advice: Advice = NO_ADVICE
    # The nodes that no job has been granted, by their power; and the free slots of the nodes that run jobs
    free: dict[str, int] = field(default_factory=lambda: dict.fromkeys((UP, BOOTING, HALTING, OFF, _LEFTOVER), 0))
    # Those that are up and can sleep, the longest idle first
    idle: list[IdleEntry] = field(default_factory=list)
    idle_unproven: list[IdleEntry] = field(default_factory=list)

    @property
    def leftover_slots(self) -> int:
        return self.free[_LEFTOVER]


class Index:
    def __init__(self, nodes: Nodes) -> None:
        self.class_of: dict[Hardware, NodeClass] = {}
        by_key: dict[object, NodeClass] = {}
        for block in nodes.blocks:
            slots, watts = block.hardware.slots, block.hardware.watts
            own = by_key.setdefault((slots, watts.idle, watts.off), NodeClass(slots, watts, block.hardware.asleep))
            self.class_of[block.hardware] = own
            own.names += [nodes.names[at] for at in block.positions]
        self.classes = list(by_key.values())
        self._counted: dict[Block, tuple[str, int]] = {}
        self._idle: dict[Block, tuple[list[IdleEntry], IdleEntry]] = {}
        self._numbers = itertools.count()

    def refresh(self, changed: Iterable[Block], now: float) -> None:
        counted, idle = self._counted, self._idle
        for block in changed:
            own = self.class_of[block.hardware]
            if old := counted.pop(block, None):
                own.free[old[0]] -= old[1]
            is_idle = False
            if block.running_slots:
                block.idle_since = None
                if room := own.slots - block.granted_slots:
                    counted[block] = _LEFTOVER, room
                    own.free[_LEFTOVER] += room
            elif count := len(block.positions):
                power = BOOTING if block.power is UP and block.is_drained and not block.is_packed else block.power
                if power is UP and block.idle_since is None:
                    block.idle_since = now
                if not block.granted_slots:
                    counted[block] = power, count
                    own.free[power] += count
                    is_idle = power is UP and block.hardware.may_sleep
            if is_idle == (block in idle):
                continue
            if is_idle:
                entries = own.idle if block.past.is_proven else own.idle_unproven
                entry = block.idle_since or now, block.positions[0], next(self._numbers), block
                bisect.insort(entries, entry)
                idle[block] = entries, entry
            else:
                entries, entry = idle.pop(block)
                del entries[bisect.bisect_left(entries, entry)]
