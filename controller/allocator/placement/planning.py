"""Places the runnable work on nodes, and so finds which are needed and which sleepers to wake."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from controller.allocator.placement.awake import AwakeNodes
from controller.allocator.placement.simulator import Placement, PlacementSimulator
from controller.allocator.placement.sleepers import SLEEPER_TIERS, Candidate, Line, Sleepers, Tier
from controller.model.demand import Demand, Option
from controller.model.jobs import Work

MAX_NODES_TO_PRUNE = 12  # each try plans all the work again
MAX_NODES_TO_POOL = 500  # pooling changes about one node for each shape of job, and a later plan may still do that


class Need(Struct, frozen=True, gc=False):  # as cheap as Work
    work: Work
    demand: Demand
    shunned: frozenset[str] = frozenset()  # nodes on which the engine has declined to start it
    avoided: frozenset[str] = frozenset()  # nodes that it takes only if no others will do


@dataclass(slots=True)
class Allotment:
    tasks: int = 0
    nodes: dict[str, None] = field(default_factory=dict)  # an ordered set
    reserved: bool = False  # the nodes are for an engine reservation; the job cannot start yet
    is_wide: bool = False  # a task takes several nodes
    stand_ins: dict[str, str] = field(default_factory=dict)  # for each booked node that we cannot use


@dataclass
class Plan:
    simulator: PlacementSimulator
    allotments: dict[str, Allotment] = field(default_factory=dict)  # by job id
    chosen: list[Candidate] = field(default_factory=list)  # sleepers, in the order in which they fill
    free_slots: dict[str, int] = field(default_factory=dict)  # at most, once all is placed
    shapes: set[Demand] = field(default_factory=set)  # of the jobs that got nodes
    reserved_nodes: set[str] = field(default_factory=set)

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
    awake = sorted((c for c in candidates if c.tier not in SLEEPER_TIERS), key=lambda candidate: candidate.tier)
    sleepers = [c for c in candidates if c.tier in SLEEPER_TIERS]
    plan = _Planner(needs, awake, sleepers).run()
    if plan.chosen or any(candidate.tier is not Tier.OPEN for candidate in awake):
        needs, plan = _leave_rare_nodes(needs, awake, sleepers, plan)
    if len(plan.chosen) < 2 or len(plan.shapes) < 2:
        return plan
    # Each shape of job chose for itself. Together they may fill larger nodes, or leave a chosen node needless.
    if len(plan.chosen) <= MAX_NODES_TO_POOL and len({(sleeper.watts, sleeper.free_slots) for sleeper in sleepers}) > 1:
        pooled = _Planner(needs, awake, sleepers, pooled=True).run()
        if pooled.served == plan.served and pooled.cost < plan.cost:
            plan = pooled
    if len(plan.chosen) <= MAX_NODES_TO_PRUNE:
        reserved = plan.reserved_nodes
        for spared in sorted((c for c in plan.chosen if c.node not in reserved), key=lambda c: -c.watts):
            fewer = [candidate for candidate in plan.chosen if candidate is not spared]
            pruned = _Planner(needs, [*awake, *fewer], []).run()
            if pruned.served == plan.served:
                pruned.chosen, plan = fewer, pruned
    return plan


def _leave_rare_nodes(
    needs: Sequence[Need], awake: Sequence[Candidate], sleepers: Sequence[Candidate], plan: Plan
) -> tuple[Sequence[Need], Plan]:
    """A job that could run anywhere may have been given the only nodes that suit a later one."""
    if not plan.allotments or len(plan.chosen) == len(sleepers):
        return needs, plan
    given = plan.allotments.get
    starved = [need for need in needs if (own := given(need.work.job.id)) is None or own.tasks < need.work.count]
    if not starved:
        return needs, plan
    alone = _Planner(starved, awake, sleepers).run()
    rare = frozenset(node for allotment in alone.allotments.values() for node in allotment.nodes)
    rare -= {candidate.node for candidate in awake if candidate.tier is Tier.OPEN}  # the engine gives those away
    if not rare:
        return needs, plan
    choosy = {need.demand for need in starved}
    polite = [need if need.demand in choosy else Need(need.work, need.demand, need.shunned, rare) for need in needs]
    second = _Planner(polite, awake, sleepers).run()
    served, more = plan.served, second.served
    serves_more = more != served and all(more.get(job, 0) >= tasks for job, tasks in served.items())
    return (polite, second) if serves_more else (needs, plan)


def _options(needs: Sequence[Need]) -> list[Option]:
    return [option for demand in {need.demand for need in needs} for option in demand.options]


class _Planner:
    def __init__(
        self, needs: Sequence[Need], awake: Sequence[Candidate], sleepers: Sequence[Candidate], *, pooled: bool = False
    ) -> None:
        self._needs = needs
        self._free_slots = {candidate.node: candidate.free_slots for candidate in (*awake, *sleepers)}
        self._queues = {candidate.node: candidate.queues for candidate in (*awake, *sleepers)}
        self._plan = Plan(PlacementSimulator(self._queues), free_slots=self._free_slots)
        self._awake = AwakeNodes(awake, self._free_slots, self._plan.simulator, functools.partial(_options, needs))
        self._sleepers = Sleepers(sleepers, self._plan.simulator)
        self._pooled = pooled
        self._turn = self._tasks_placed = 0  # which need is being served, and how far
        self._lines: dict[tuple[Option, frozenset[str]], list[Line]] = {}  # the sleepers' order for each shape
        self._exhausted: set[tuple[Demand, frozenset[str]]] = set()
        self._busy = {candidate.node for candidate in awake if candidate.has_jobs}
        self._reservations: dict[Demand, Placement | None] = {}  # like jobs get the same nodes, one after the other
        self._reservations_made = 0
        self._one_task_on = functools.cache(lambda node: Allotment(1, {node: None}))  # jobs share these
        self._union = functools.cache(frozenset[str].union)  # one set for all, and so one hash

    def run(self) -> Plan:
        awake, sleepers, exhausted = self._awake, self._sleepers.left, self._exhausted
        for turn, need in enumerate(self._needs):
            may_reserve = need.demand.max_reservations > self._reservations_made
            if may_reserve or ((sleepers or awake.unfilled) and (need.demand, need.shunned) not in exhausted):
                self._turn = turn
                if not self._serve_plainly(need):
                    self._serve(need)
        return self._plan

    def _serve_plainly(self, need: Need) -> bool:
        """A short way to the same end for the usual job: one task, which fits on the first node in line."""
        plan, option = self._plan, need.demand.plain_option
        if option is None or need.work.count != 1 or need.avoided:
            return False
        node = self._awake.first_for(option, need.shunned)
        if node is None or node in need.shunned or not plan.simulator.take_if_plain(option, node):
            return False
        self._free_slots[node] -= option.slots
        self._awake.note_use(node)
        plan.allotments[need.work.job.id] = self._one_task_on(node)
        plan.shapes.add(need.demand)
        return True

    def _serve(self, need: Need) -> None:
        demand, count, allotment = need.demand, need.work.count, Allotment(0, {}, stand_ins={})
        while allotment.tasks < count and (demand, need.shunned) not in self._exhausted:
            self._tasks_placed = allotment.tasks
            if placement := self._place(need):
                tasks = self._plan.simulator.take(placement, count - allotment.tasks)
                allotment.tasks += tasks
                self._allot(allotment, placement, tasks)
            else:
                self._exhausted.add((demand, need.shunned))
        if not allotment.tasks and demand.max_reservations > self._reservations_made:
            self._reserve(demand, allotment)
        if allotment.nodes:
            self._plan.allotments[need.work.job.id] = allotment
            self._plan.shapes.add(demand)

    def _allot(self, allotment: Allotment, placement: Placement, tasks: int) -> None:
        allotment.is_wide |= len(placement.slots) > 1
        for node, slots in placement.slots.items():
            allotment.nodes[node] = None
            self._free_slots[node] -= slots * tasks
            self._awake.note_use(node)
            if sleeper := self._sleepers.left.pop(node, None):
                self._plan.chosen.append(sleeper)

    def _place(self, need: Need) -> Placement | None:
        simulator, options = self._plan.simulator, need.demand.options
        if need.avoided:
            polite = Need(need.work, need.demand, self._union(need.shunned, need.avoided))
            if placement := self._place(polite):
                return placement
        if len(options) == 1:
            return self._place_anywhere(options[0], need)
        for option in options:
            if placement := simulator.place(option, self._awake.with_room(option, need.shunned)):
                return simulator.grown(option, placement)
        placements = filter(None, (self._place_anywhere(option, need) for option in options))
        return min(placements, key=self._watts_to_wake, default=None)

    def _place_anywhere(self, option: Option, need: Need) -> Placement | None:
        nodes = itertools.chain(self._awake.with_room(option, need.shunned), self._sleepers_for(option, need))
        placement = self._plan.simulator.place(option, nodes)
        return placement and self._plan.simulator.grown(option, placement)

    def _watts_to_wake(self, placement: Placement) -> float:
        sleepers = self._sleepers.left
        return sum(sleepers[node].watts for node in placement.slots if node in sleepers)

    def _sleepers_for(self, option: Option, need: Need) -> Iterator[str]:
        key = option, need.shunned
        if key not in self._lines:
            self._lines[key] = self._sleepers.line_up(option, need.shunned, lambda: self._wanted_slots(option, need))
        nodes = itertools.chain.from_iterable(self._lines[key])
        if option.slots_per_node == option.slots:
            yield from itertools.islice(nodes, 1)
            if not self._sleepers.have_room(option, need.shunned):  # such as when a quota has run out since
                return
        yield from nodes

    def _wanted_slots(self, option: Option, need: Need) -> int:
        wanted = self._slots_from_turn[self._turn] - need.demand.fewest_slots * self._tasks_placed
        if option.slots_per_node != option.slots:  # the awake nodes' last slots go to this task too
            wanted -= self._plan.simulator.total_room(option, self._awake.with_room(option, need.shunned))
        return max(wanted, 1)

    @functools.cached_property
    def _slots_from_turn(self) -> list[int]:
        """For each need, what it and those behind it want: the like ones, or all if they are pooled."""
        totals, slots = collections.defaultdict[tuple[Option, ...], int](int), []
        for need in reversed(self._needs):
            pool = () if self._pooled else need.demand.options
            totals[pool] += need.demand.fewest_slots * need.work.count
            slots.append(totals[pool])
        return slots[::-1]

    def _reserve(self, demand: Demand, allotment: Allotment) -> None:
        if demand not in self._reservations:
            self._reservations[demand] = next(filter(None, self._places_to_reserve(demand)), None)
        if placement := self._reservations[demand]:
            self._allot(allotment, placement, tasks=0)
            allotment.reserved = True
            self._plan.reserved_nodes.update(placement.slots)
            self._reservations_made += 1

    def _places_to_reserve(self, demand: Demand) -> Iterator[Placement | None]:
        """The engine reserves no sleeper, so the nodes that it would gather on a cluster left on must be awake."""
        busy, left = self._busy | self._plan.simulator.used_nodes, self._sleepers.left.values()
        idle = [node for node in self._awake.nodes if node not in busy]
        in_use = sorted((node for node in self._awake.nodes if node in busy), key=lambda node: -self._free_slots[node])
        asleep = [c.node for c in sorted(left, key=lambda c: (c.tier, c.watts)) if c.tier is not Tier.DOUBTFUL]
        doubtful = [c.node for c in left if c.tier is Tier.DOUBTFUL]
        emptied = PlacementSimulator(self._queues, counts_use=lambda counter: counter.shared)
        yield from (emptied.place(option, [*idle, *asleep, *in_use, *doubtful]) for option in demand.options)
        # It waits for something like a licence, which the engine holds for it on whatever nodes are awake.
        emptied = PlacementSimulator(self._queues, counts_use=lambda _: False)
        yield from (emptied.place(option, [*in_use, *idle, *asleep, *doubtful]) for option in demand.options)
