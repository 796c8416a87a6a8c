"""Places the runnable work on nodes, and so finds which are needed and which sleepers to wake."""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from controller.allocator.choice import Offer, cheapest_first
from controller.allocator.kinds import Kinds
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
    free_slots: dict[str, int] = field(default_factory=dict)  # at most, once all is placed
    used: set[str] = field(default_factory=set)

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
        self._unfilled = [candidate.node for candidate in awake if candidate.free_slots > 0]  # and so does this
        self._free_slots = {candidate.node: candidate.free_slots for candidate in (*awake, *sleepers)}
        self._sleepers = {candidate.node: candidate for candidate in sleepers}
        self._gates = {candidate.node: candidate.gates for candidate in (*awake, *sleepers)}
        self._plan = Plan(Trial(self._gates), free_slots=self._free_slots)
        self._pooled = pooled
        self._sleeper_kinds = Kinds({c.node: (c.tier, c.gates, c.watts) for c in sleepers})
        self._rank = {candidate.node: rank for rank, candidate in enumerate(sleepers)}
        self._merged: dict[tuple[int, ...], list[str]] = {}
        self._roomless: set[tuple[Option, Hashable, frozenset[str]]] = set()
        self._wanted_slots: dict[Demand | None, int] = collections.defaultdict(int)
        for work, demand, _, _ in needs:
            self._wanted_slots[None if pooled else demand] += demand.fewest_slots * work.count
        # For each shape: how far the awake nodes are known to be full, the sleepers' order, and whether anything fits.
        self._full_up_to = collections.Counter[tuple[Option, frozenset[str]]]()
        self._sleeper_order: dict[tuple[Option, frozenset[str]], collections.deque[str]] = {}
        self._exhausted: set[tuple[Demand, frozenset[str]]] = set()

    def run(self) -> Plan:
        reserving: set[Demand] = set()
        for need in self._needs:
            if (need.demand, need.shunned) in self._exhausted and not need.demand.reserves:
                self._wanted_slots[None if self._pooled else need.demand] -= need.demand.fewest_slots * need.work.count
                continue
            allotment = Allotment()
            while allotment.tasks < need.work.count and (need.demand, need.shunned) not in self._exhausted:
                if placement := self._place(need):
                    tasks = self._plan.trial.take(placement, need.work.count - allotment.tasks)
                    allotment.tasks += tasks
                    for node, slots in placement.slots.items():
                        self._free_slots[node] -= slots * tasks
                    self._wanted_slots[self._pool_of(need)] -= need.demand.fewest_slots * tasks
                    self._allot(allotment, placement)
                else:
                    self._exhausted.add((need.demand, need.shunned))
            self._wanted_slots[self._pool_of(need)] -= need.demand.fewest_slots * (need.work.count - allotment.tasks)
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
            self._plan.used.add(node)
            if node in self._sleepers:
                self._plan.chosen.append(self._sleepers.pop(node))
                self._awake.append(node)
                self._unfilled.append(node)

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
        unfilled, free_slots = self._unfilled, self._free_slots
        index = self._full_up_to[key]
        is_front = True
        while index < len(unfilled):
            node, index = unfilled[index], index + 1
            if free_slots[node] > 0 and node not in shunned and self._has_room(option, node):
                if is_front:
                    self._full_up_to[key], is_front = index - 1, False
                yield node
        if is_front:
            self._full_up_to[key] = index

    def _has_room(self, option: Option, node: str) -> bool:
        """Room only ever shrinks, so an unused node without any speaks for all of its kind."""
        kind = option, option.kind_of(node), self._gates[node]
        if kind in self._roomless:
            return False
        has_room = bool(self._plan.trial.room(option, node))
        if not has_room and node not in self._plan.used and kind[1] != node:
            self._roomless.add(kind)
        return has_room

    def _in_order(self, option: Option, need: Need) -> Iterator[str]:
        key, trial = (option, need.shunned), self._plan.trial
        if key not in self._sleeper_order:
            wanted = self._wanted_slots[self._pool_of(need)]
            if option.slots_per_node != option.slots:  # the awake nodes' last slots go to this task too
                wanted -= sum(trial.room(option, node) for node in self._awake_with_room(option, need.shunned))
            self._sleeper_order[key] = collections.deque(self._cheapest(option, need.shunned, max(wanted, 1)))
        order = self._sleeper_order[key]
        while order and order[0] not in self._sleepers:
            order.popleft()
        yield from (node for node in order if node in self._sleepers)

    def _cheapest(self, option: Option, shunned: frozenset[str], wanted_slots: int) -> Iterator[str]:
        """Every sleeper that has room, and some that have been chosen since."""

        def is_left(node: str) -> bool:
            return node in self._sleepers and node not in shunned

        equals = collections.defaultdict(list)
        for group in self._sleeper_kinds.groups(option):
            if (node := next(filter(is_left, reversed(group)), None)) and (
                slots := self._plan.trial.room(option, node)
            ):
                equals[self._sleepers[node].tier, self._sleepers[node].watts, slots].append(group)
        for tier in _SLEEPER_TIERS:
            ranked = {
                (watts, slots): self._by_rank(groups) for (own, watts, slots), groups in equals.items() if own is tier
            }
            # Of equal sleepers, no more than would cover the want can be among the best.
            offers = [
                Offer(node, watts, slots)
                for (watts, slots), nodes in ranked.items()
                for node in itertools.islice(filter(is_left, nodes), wanted_slots // slots + 1)
            ]
            offers.sort(key=lambda offer: self._rank[offer.node])
            slots_of, best, missing = {offer.node: offer.slots for offer in offers}, set(), wanted_slots
            for node in cheapest_first(offers, wanted_slots):
                if missing > 0:
                    best.add(node)
                    missing -= slots_of[node]
                    yield node
            for kind in sorted(ranked, key=lambda kind: (kind[0] / kind[1], -kind[1])):
                yield from itertools.filterfalse((shunned | best).__contains__, ranked[kind])

    def _by_rank(self, groups: list[list[str]]) -> list[str]:
        key = tuple(map(id, groups))
        if key not in self._merged:
            self._merged[key] = sorted(itertools.chain(*groups), key=self._rank.__getitem__)
        return self._merged[key]

    def _reserve(self, need: Need, allotment: Allotment) -> bool:
        """Keeps awake the idle nodes that the engine is gathering for a wide job. It reserves no sleepers."""
        emptied = Trial(self._gates, counts_use=lambda counter: counter.shared)
        for option in need.demand.options:
            if placement := emptied.place(option, reversed(self._awake)):  # the idle ones stand last
                self._allot(allotment, placement)
                return True
        return False
