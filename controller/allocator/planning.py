"""Places the runnable work on nodes, and so finds which are needed and which sleepers to wake."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from controller.allocator.choice import Offer, cheapest_first
from controller.allocator.trial import Placement, Trial
from controller.model.demand import UNLIMITED_SLOTS, Demand, Option
from controller.model.jobs import Work

MAX_NODES_TO_PRUNE = 12  # each try plans all the work again


class Tier(IntEnum):
    """How soon a node can take a job."""

    OPEN = auto()
    REOPENING = auto()
    WAKING = auto()
    ASLEEP = auto()
    HALTING = auto()
    DOUBTFUL = auto()


_SLEEPER_TIERS = (Tier.ASLEEP, Tier.HALTING, Tier.DOUBTFUL)


class Candidate(NamedTuple):
    node: str
    tier: Tier
    gates: frozenset[str]
    watts: float = 0.0
    free_slots: int = UNLIMITED_SLOTS  # at most; it spares each shape of job a look at full nodes


class Need(NamedTuple):
    work: Work
    demand: Demand
    shunned: frozenset[str] = frozenset()  # nodes on which the engine has declined to start it
    avoided: frozenset[str] = frozenset()  # nodes that it takes only if no others will do


@dataclass(slots=True)
class Allotment:
    tasks: int = 0
    nodes: dict[str, None] = field(default_factory=dict)  # an ordered set
    reserved: bool = False  # the nodes are for an engine reservation; the job cannot start yet
    stand_ins: dict[str, str] = field(default_factory=dict)  # for each booked node that we cannot use


@dataclass
class Plan:
    trial: Trial
    allotments: dict[str, Allotment] = field(default_factory=dict)  # by job id
    chosen: list[Candidate] = field(default_factory=list)  # sleepers, in the order in which they fill

    @property
    def served(self) -> dict[str, int]:
        return {job: allotment.tasks for job, allotment in self.allotments.items()}

    @property
    def cost(self) -> tuple[int, float, int]:
        return (
            sum(c.tier for c in self.chosen if c.tier > Tier.ASLEEP),
            sum(c.watts for c in self.chosen),
            len(self.chosen),
        )


def make_plan(needs: Sequence[Need], candidates: Sequence[Candidate]) -> Plan:
    """Candidates of one tier come in order of preference."""
    awake = sorted((c for c in candidates if c.tier not in _SLEEPER_TIERS), key=lambda candidate: candidate.tier)
    sleepers = [c for c in candidates if c.tier in _SLEEPER_TIERS]
    plan = _Planner(needs, awake, sleepers).run()
    if plan.chosen or any(candidate.tier is not Tier.OPEN for candidate in awake):
        needs, plan = _leave_rare_nodes(needs, awake, sleepers, plan)
    if len(plan.chosen) < 2 or len({need.demand for need in needs if need.work.job.id in plan.allotments}) < 2:
        return plan
    # Each shape of job chose for itself. Together they may fill larger nodes, or leave a chosen node needless.
    if len({(sleeper.watts, sleeper.free_slots) for sleeper in sleepers}) > 1:
        pooled = _Planner(needs, awake, sleepers, pooled=True).run()
        if pooled.served == plan.served and pooled.cost < plan.cost:
            plan = pooled
    if len(plan.chosen) <= MAX_NODES_TO_PRUNE:
        for spared in sorted(plan.chosen, key=lambda candidate: -candidate.watts):
            fewer = [candidate for candidate in plan.chosen if candidate is not spared]
            pruned = _Planner(needs, [*awake, *fewer], []).run()
            if pruned.served == plan.served:
                pruned.chosen, plan = fewer, pruned
    return plan


def _leave_rare_nodes(
    needs: Sequence[Need], awake: Sequence[Candidate], sleepers: Sequence[Candidate], plan: Plan
) -> tuple[Sequence[Need], Plan]:
    """A job that could run anywhere may have been given the only nodes that suit a later one."""
    served = plan.served
    starved = [need for need in needs if served.get(need.work.job.id, 0) < need.work.count]
    if not served or not starved or len(plan.chosen) == len(sleepers):
        return needs, plan
    alone = _Planner(starved, awake, sleepers).run()
    rare = frozenset(node for allotment in alone.allotments.values() for node in allotment.nodes)
    rare -= {candidate.node for candidate in awake if candidate.tier is Tier.OPEN}  # the engine gives those away
    if not rare:
        return needs, plan
    choosy = {need.demand for need in starved}
    polite = [need if need.demand in choosy else need._replace(avoided=rare) for need in needs]
    second = _Planner(polite, awake, sleepers).run()
    more = second.served
    serves_more = more != served and all(more.get(job, 0) >= tasks for job, tasks in served.items())
    return (polite, second) if serves_more else (needs, plan)


class _Planner:
    def __init__(
        self, needs: Sequence[Need], awake: Sequence[Candidate], sleepers: Sequence[Candidate], *, pooled: bool = False
    ) -> None:
        self._needs = needs
        self._awake = [candidate.node for candidate in awake]  # grows by each sleeper chosen
        self._free_slots = {candidate.node: candidate.free_slots for candidate in (*awake, *sleepers)}
        self._sleepers = {candidate.node: candidate for candidate in sleepers}
        self._gates = {candidate.node: candidate.gates for candidate in (*awake, *sleepers)}
        self._plan = Plan(Trial(self._gates))
        self._pooled = pooled
        self._wanted_slots = collections.Counter[Demand | None]()
        for need in needs:
            self._wanted_slots[self._pool_of(need)] += _slots(need) * need.work.count
        # For each shape: how far the awake nodes are known to be full, the sleepers' order, and whether anything fits.
        self._full_up_to = collections.Counter[tuple[Option, frozenset[str]]]()
        self._sleeper_order: dict[tuple[Option, frozenset[str]], collections.deque[str]] = {}
        self._exhausted: set[tuple[Demand, frozenset[str]]] = set()

    def run(self) -> Plan:
        reserving: set[Demand] = set()
        for need in self._needs:
            allotment = Allotment()
            while allotment.tasks < need.work.count and (need.demand, need.shunned) not in self._exhausted:
                if placement := self._place(need):
                    tasks = self._plan.trial.take(placement, need.work.count - allotment.tasks)
                    allotment.tasks += tasks
                    for node, slots in placement.slots.items():
                        self._free_slots[node] -= slots * tasks
                    self._wanted_slots[self._pool_of(need)] -= _slots(need) * tasks
                    self._allot(allotment, placement)
                else:
                    self._exhausted.add((need.demand, need.shunned))
            self._wanted_slots[self._pool_of(need)] -= _slots(need) * (need.work.count - allotment.tasks)
            if not allotment.tasks and need.demand.reserves and need.demand not in reserving:
                reserving.add(need.demand)
                allotment.reserved = self._reserve(need, allotment)
            if allotment.nodes:
                self._plan.allotments[need.work.job.id] = allotment
        return self._plan

    def _pool_of(self, need: Need) -> Demand | None:
        return None if self._pooled else need.demand

    def _allot(self, allotment: Allotment, placement: Placement) -> None:
        for node in placement.slots:
            allotment.nodes[node] = None
            if node in self._sleepers:
                self._plan.chosen.append(self._sleepers.pop(node))
                self._awake.append(node)

    def _place(self, need: Need) -> Placement | None:
        trial, options = self._plan.trial, need.demand.options
        if need.avoided and (placement := self._place(Need(need.work, need.demand, need.shunned | need.avoided))):
            return placement
        for option in options:
            if placement := trial.place(option, self._awake_with_room(option, need.shunned)):
                return trial.grown(option, placement)
        placements = []
        for option in options:
            nodes = itertools.chain(self._awake_with_room(option, need.shunned), self._in_order(option, need))
            if placement := trial.place(option, nodes):
                placements.append(trial.grown(option, placement))
        return min(placements, key=self._watts_to_wake, default=None)

    def _watts_to_wake(self, placement: Placement) -> float:
        return sum(self._sleepers[node].watts for node in placement.slots if node in self._sleepers)

    def _awake_with_room(self, option: Option, shunned: frozenset[str]) -> Iterator[str]:
        key = option, shunned
        for index in range(self._full_up_to[key], len(self._awake)):
            node = self._awake[index]
            if self._free_slots[node] > 0 and node not in shunned and self._plan.trial.room(option, node):
                yield node
            elif index == self._full_up_to[key]:
                self._full_up_to[key] += 1

    def _in_order(self, option: Option, need: Need) -> Iterator[str]:
        key, trial = (option, need.shunned), self._plan.trial
        if key not in self._sleeper_order:
            wanted = self._wanted_slots[self._pool_of(need)]
            if option.slots_per_node != option.slots:  # the awake nodes' last slots go to this task too
                wanted -= sum(trial.room(option, node) for node in self._awake_with_room(option, need.shunned))
            offers = collections.defaultdict(list)
            for node, candidate in self._sleepers.items():
                if node not in need.shunned and (slots := trial.room(option, node)):
                    offers[candidate.tier].append(Offer(node, candidate.watts, slots))
            ordered = (node for tier in _SLEEPER_TIERS for node in cheapest_first(offers[tier], max(wanted, 1)))
            self._sleeper_order[key] = collections.deque(ordered)
        order = self._sleeper_order[key]
        while order and order[0] not in self._sleepers:
            order.popleft()
        yield from (node for node in order if node in self._sleepers)

    def _reserve(self, need: Need, allotment: Allotment) -> bool:
        """Keeps awake the idle nodes that the engine is gathering for a wide job. It reserves no sleepers."""
        emptied = Trial(self._gates, counts_use=lambda counter: counter.shared)
        for option in need.demand.options:
            if placement := emptied.place(option, reversed(self._awake)):  # the idle ones stand last
                self._allot(allotment, placement)
                return True
        return False


def _slots(need: Need) -> int:
    return min((option.slots for option in need.demand.options), default=0)
