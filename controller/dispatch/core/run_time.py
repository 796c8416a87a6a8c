"""How long a graph is likely to take, under every limit that we know. It errs long."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.pools import Pool
from controller.dispatch.core.spec import CommandSpec, GraphSpec, Needs, NodeSpec, predecessors
from controller.dispatch.core.work_queue import WorkQueue
from controller.garbage import uncollected
from controller.gridengine.registry import adapter_named
from controller.model.launching import Shape, UserLimit

LOAD_KEPT_S = 60.0
PLANS_PER_PASS = 20  # each looks at every other graph
_JOBS, _SLOTS, _GPUS = " jobs", " slots", " gpus"  # no licence has such a name


class Room(NamedTuple):
    """What a graph may use at once."""

    slots: int
    licences: Mapping[str, int] = {}
    at_once: Callable[[Needs], float] = lambda _: math.inf  # commands, by the nodes that suit them and limits on jobs
    gap_s: float = 0.0  # from the end of one job to the start of the next


def _command_s(task: NodeSpec, command: CommandSpec) -> float:
    return task.estimate_s or task.walltime_s or command.timeout_s


def expected_duration_s(spec: GraphSpec, room: Room) -> float | None:
    """As Graham's bound has it: the longest chain, plus the time for which its other work can keep that waiting.

    An estimate of the whole holds, unless those of its tasks show that the limits do not allow it.
    """
    slots = max(room.slots, 1)
    tasks = {index: node for index, node in enumerate(spec.nodes) if node.commands}
    widest = max((_width(task, slots) for task in tasks.values()), default=1)
    caps: list[float] = []
    for node in spec.nodes:
        above = (spec.max_running or math.inf) if node.parent is None else caps[node.parent]
        caps.append(min(above, node.max_running or math.inf))
    spans_s = {}  # of each task's longest command, less its share of the work, which is counted apart
    work_s = 0.0
    for index, task in tasks.items():
        if spec.estimate_s is not None and not task.estimate_s:
            continue
        if not all(durations_s := [_command_s(task, command) for command in task.commands]):
            return None
        gap_s = 0.0 if task.pilot else room.gap_s
        # While a command waits for room, at least so many slots are busy, or else some limit is reached.
        width = _width(task, slots)
        busy = slots // width * width if len(tasks) == 1 else slots - widest + 1
        at_once = min(caps[index], room.at_once(task.needs), *(room.licences[name] for name in task.licences))
        share = min(max(width / busy, 1 / at_once), 1.0)
        work_s += (sum(durations_s) + gap_s * len(durations_s)) * share
        spans_s[index] = (max(durations_s) + gap_s) * (1 - share)
    if spec.estimate_s is not None:
        return max(spec.estimate_s, work_s)
    with uncollected:
        return work_s + _longest_chain_s(spec.nodes, spans_s)


def _width(task: NodeSpec, slots: int) -> int:
    return min(max(task.cores, task.most_cores) * task.nodes, slots)


def _longest_chain_s(nodes: list[NodeSpec], spans_s: dict[int, float]) -> float:
    awaited, ends_s = predecessors(nodes), dict[int, float]()
    for point in TopologicalSorter(awaited).static_order():
        ends_s[point] = max((ends_s[earlier] for earlier in awaited[point]), default=0.0) + spans_s.get(point, 0.0)
    return max(ends_s.values())


class Planner:
    """For one pass, in which it sums up each graph's remaining work only once."""

    def __init__(self, work: WorkQueue) -> None:
        self._work, self.plans_left = work, PLANS_PER_PASS
        self._load = functools.cache(self._load_of)
        self._user_limit = functools.cache(self._user_limit_in)

    def duration_s(self, graph: Graph) -> float | str:
        """Or why that cannot be told."""
        work, tasks = self._work, [task for task in graph.root.tasks() if task.total]
        licences = {name: self._licence_count(name) for name in {name for t in tasks for name in t.spec.licences}}
        if lacking := sorted(name for name, count in licences.items() if count < 1):
            return f"nothing tells when a {lacking[0]} licence will be free"
        at_once = functools.cache(functools.partial(self._at_once, graph))
        if not all(at_once(task.spec.needs) for task in tasks):
            return "no pool can run some of it just now"
        pool = max(work.pools_of(graph), key=lambda pool: pool.slots)
        limit = self._user_limit(pool, graph.record.owner)
        room = Room(int(min(pool.slots, limit.slots)), licences, at_once, self._gap_s(graph))
        if (alone_s := expected_duration_s(graph.spec, room)) is None:
            return "it has no estimate of its run time"
        rivals = [own for own in work.active if own is not graph and self._may_meet(graph, own)]
        waits_s = {name: sum(self._load(own)[name] for own in rivals) / count for name, count in licences.items()}
        if unknown := sorted(name for name, wait_s in waits_s.items() if math.isinf(wait_s)):
            return f"other work with no estimate needs the {unknown[0]} licence too"
        rivals = [own for own in rivals if pool.name in own.spec.pools]
        # The fewest GPUs that any of its tasks is known to find.
        gpus = min((at_once(t.spec.needs) * t.spec.gpus * t.spec.nodes for t in tasks if t.spec.gpus), default=0)
        waits_s[_GPUS] = sum(self._load(own)[_GPUS] for own in rivals) / gpus if gpus else 0.0
        if math.isinf(waits_s[_GPUS]):
            return "other work with no estimate needs GPUs too"
        shared_s = min(alone_s + self._wait_for_slots_s(graph, rivals, pool), self._in_share_s(graph, rivals, room))
        if math.isinf(shared_s):
            return "other work with no estimate goes before it"
        return shared_s + sum(waits_s.values())

    def _may_meet(self, graph: Graph, other: Graph) -> bool:
        return other.timer_of(other.root) < (graph.spec.deadline_epoch_s or math.inf)

    def _licence_count(self, name: str) -> int:
        own, elsewhere = self._work.licences.get(name), self._work.licences_elsewhere.get(name, 0)
        return own.count - elsewhere if own and isinstance(elsewhere, int) else 0

    def _gap_s(self, graph: Graph) -> float:
        """One reading shows that a job has gone, and the engine's next run starts another."""
        views = ((pool.cluster, self._work.views.get(pool.cluster.name)) for pool in self._work.pools_of(graph))
        return max((own.poll_s + v.snapshot.schedule_interval_s for own, v in views if v and v.snapshot), default=0.0)

    def _user_limit_in(self, pool: Pool, user: str) -> UserLimit:
        view, limit = self._work.views.get(pool.cluster.name), UserLimit()
        if view and view.snapshot:
            limit = adapter_named(pool.cluster.engine).user_limit(view.snapshot, user, pool.settings.queue)
        return limit._replace(jobs=min(limit.jobs, pool.cluster.dispatch.max_live_jobs))

    def _at_once(self, graph: Graph, needs: Needs) -> float:
        """In the best of its pools, since they may have the same nodes."""
        found = [0.0]
        for pool in self._work.pools_of(graph):
            if isinstance(shape := pool.shape_for(needs), Shape):
                limit = self._user_limit(pool, graph.record.owner)
                by_cores = {node: pool.nodes[node] // shape.cores for node in shape.only_on or pool.nodes}
                by_all = pool.jobs_per_node(shape) or by_cores  # such as by GPUs and memory
                seats = sum(min(jobs, by_all.get(node, 0)) for node, jobs in by_cores.items()) // shape.nodes
                by_quota = limit.slots // shape.slots if math.isfinite(limit.slots) else math.inf
                found.append(min(seats, max(pool.slots // shape.slots, 1), limit.jobs, by_quota))
        return max(found)

    def _load_of(self, graph: Graph) -> Mapping[str, float]:
        """The seconds for which it will still hold each licence, a job, a slot and a GPU. Infinite with no estimate."""
        progress = self._work.active[graph]
        if self._work.now - progress.load_at >= LOAD_KEPT_S:
            load, gap_s = dict[str, float](), self._gap_s(graph)
            for task in graph.root.tasks():
                if count := task.counts[PENDING] + task.live:
                    held_s = count * (self._each_s(graph, task) + gap_s)
                    for name in (*task.spec.licences, _JOBS):
                        load[name] = load.get(name, 0.0) + held_s
                    load[_SLOTS] = load.get(_SLOTS, 0.0) + held_s * _width(task.spec, 1 << 30)
                    if task.spec.gpus:
                        load[_GPUS] = load.get(_GPUS, 0.0) + held_s * task.spec.gpus * task.spec.nodes
            progress.load, progress.load_at = load, self._work.now
        return Counter(progress.load)

    def _each_s(self, graph: Graph, task: Node) -> float:
        known_s = self._work.typical_s(graph, task) or _command_s(task.spec, task.spec.commands[0])
        return known_s or graph.spec.estimate_s or math.inf

    def _wait_for_slots_s(self, graph: Graph, rivals: list[Graph], pool: Pool) -> float:
        """If all their work went first. Its owner's other graphs count against the owner's limits too."""
        limit = self._user_limit(pool, graph.record.owner)
        own = [rival for rival in rivals if rival.record.owner == graph.record.owner]
        parts = (rivals, _SLOTS, pool.slots), (own, _SLOTS, limit.slots), (own, _JOBS, limit.jobs)
        return max(
            sum(self._load(rival)[what] for rival in graphs) / max(most, 1)
            for graphs, what, most in parts
            if math.isfinite(most)
        )

    def _in_share_s(self, graph: Graph, rivals: list[Graph], room: Room) -> float:
        """If they never ended, and it had only its share."""
        if not self._work.priority_until(graph) and any(map(self._work.priority_until, rivals)):
            return math.inf
        keys = [own.root.spec.dispatch_key for own in (graph, *rivals)]
        part = (keys[0] - min(keys) + 1) / (sum(keys) - len(keys) * (min(keys) - 1))
        if (slots := int(room.slots * part)) < 1:
            return math.inf
        share = room._replace(slots=slots, at_once=lambda needs: room.at_once(needs) * part)
        # An estimate of the whole tells nothing of how much of the pool it needs.
        whole_s = (graph.spec.estimate_s or 0.0) / part
        return max(expected_duration_s(graph.spec, share) or 0.0, whole_s)
