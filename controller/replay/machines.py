"""The replay's nodes: their power, their room for jobs, and the energy that they use."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from controller.model.snapshot import EngineNode
from controller.replay.site import Site

QUEUES = frozenset({"all"})
_NO_QUEUES = frozenset[str]()


class Level(IntEnum):
    UP = 0
    BOOTING = 1
    HALTING = 2
    OFF = 3


@dataclass(eq=False, slots=True)
class Machine:
    name: str
    slots: int
    boot_s: float
    watts: tuple[float, float, float, float]  # with no job, by level
    busy_watts: float
    since: float
    level: Level = Level.UP
    is_closed: bool = False
    granted_slots: int = 0
    running_jobs: int = 0
    shelf: "Shelf | None" = None
    views: dict[object, EngineNode] = field(default_factory=dict)

    @property
    def is_ready(self) -> bool:
        return self.level is Level.UP and not self.is_closed

    def view(self) -> EngineNode:
        key = is_closed, is_heard, has_jobs, used = (
            self.is_closed,
            self.level is Level.UP,
            self.running_jobs > 0,
            self.granted_slots,
        )
        if key not in self.views:
            queues = (_NO_QUEUES, QUEUES) if is_closed else (QUEUES, _NO_QUEUES)
            mark = QUEUES if is_closed else None
            view = EngineNode(self.name, *queues, is_heard, has_jobs, self.slots, used, mark=mark, load_per_core=0.0)
            self.views[key] = view
        return self.views[key]


Shelf = dict[Machine, None]  # an ordered set
Shares = list[tuple[Machine, int]]


class Machines:
    def __init__(self, site: Site, now: float) -> None:
        self.by_name = {
            name: Machine(name, site.slots[name], site.boots_s[name], (w.idle, w.boot, w.halt, w.off), w.busy, now)
            for name, group in site.cluster.groups.items()
            for w in [group.watts]
        }
        self.changed: dict[str, Machine] = {}
        self.free_slots = sum(site.slots.values())
        self.joules = self.wasted_joules = 0.0  # the second is what nodes without a job draw above sleep
        self.saved_joules = 0.0  # against idling, as the ledger counts it
        self._whole_nodes = site.whole_nodes
        self._ready: Shelf = {}
        self._booting: Shelf = {}
        self._asleep: Shelf = {}
        # Partly granted nodes, by their free slots
        self._ready_rest: dict[int, Shelf] = defaultdict(dict)
        self._coming_rest: dict[int, Shelf] = defaultdict(dict)
        for machine in reversed(self.by_name.values()):
            self.file(machine)

    @property
    def has_partly_granted(self) -> bool:
        return any(self._ready_rest.values()) or any(self._coming_rest.values())

    def count_energy(self, machine: Machine, now: float) -> None:
        """Before any change of its draw."""
        seconds, machine.since = now - machine.since, now
        if machine.running_jobs:
            self.joules += seconds * machine.busy_watts
        else:
            watts = machine.watts[machine.level]
            self.joules += seconds * watts
            self.wasted_joules += seconds * (watts - machine.watts[Level.OFF])
            self.saved_joules += seconds * (machine.watts[Level.UP] - watts)

    def file(self, machine: Machine) -> None:
        """After any change."""
        self.changed[machine.name] = machine
        level, free = machine.level, machine.slots - machine.granted_slots
        is_ready = level is Level.UP and not machine.is_closed
        shelf: Shelf | None = None
        if not machine.granted_slots:
            shelf = self._ready if is_ready else self._booting if level <= Level.BOOTING else self._asleep
        elif free:
            shelf = (self._ready_rest if is_ready else self._coming_rest)[free]
        if shelf is not machine.shelf:
            if machine.shelf is not None:
                del machine.shelf[machine]
            if shelf is not None:
                shelf[machine] = None
            machine.shelf = shelf

    def grant(self, slots: int) -> Shares:
        """The caller has made sure that so many are free."""
        shares = []
        while slots > 0:
            machine = self._next_for(slots)
            share = machine.slots if self._whole_nodes else min(machine.slots - machine.granted_slots, slots)
            machine.granted_slots += share
            self.free_slots -= share
            self.file(machine)
            shares.append((machine, share))
            slots -= share
        return shares

    def take_back(self, machine: Machine, share: int) -> None:
        machine.granted_slots -= share
        self.free_slots += share
        self.file(machine)

    def _next_for(self, slots: int) -> Machine:
        """A job is scattered over the rests of nodes only when no empty one is left."""
        if self._ready_rest and (machine := _tightest(self._ready_rest, slots)):
            return machine
        if self._ready:
            return next(reversed(self._ready))
        if self._coming_rest and (machine := _tightest(self._coming_rest, slots)):
            return machine
        if empty := self._booting or self._asleep:
            return next(iter(empty))
        rests = self._ready_rest if any(self._ready_rest.values()) else self._coming_rest
        return next(iter(rests[max(free for free, shelf in rests.items() if shelf)]))


def _tightest(rests: dict[int, Shelf], slots: int) -> Machine | None:
    free = min((free for free, shelf in rests.items() if shelf and free >= slots), default=0)
    return next(iter(rests[free])) if free else None
