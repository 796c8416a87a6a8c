"""Tells the allocator of work that the engines have not heard of yet."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from controller.dispatch.core.graph import PENDING, RUNNING, Graph, Node
from controller.dispatch.core.job_submission import Usage
from controller.dispatch.core.placement import Place, place
from controller.dispatch.core.pools import Pool
from controller.dispatch.core.spec import Status
from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.expectation import Expectation
from controller.model.launching import Shape

MOST_TASKS = 2000  # of each graph, which bounds the cost of a pass
LEAST_OVERRUN_S = 120.0


class _JobKind(NamedTuple):
    pool: Pool
    shape: Shape
    due_in_s: float | None
    follows_on: bool = False  # so it may use the slots of the graph's running jobs
    only_held: bool = False


def expectations(work: WorkQueue, usage: Usage) -> dict[str, list[Expectation]]:
    """By cluster."""
    found = defaultdict(list)
    unpromised = {pool: pool.slots for pool in work.pools.values()}
    for graph in work.active:
        for pool, expectation in _Forecast(work, graph, usage, unpromised).expectations():
            found[pool.cluster.name].append(expectation)
    return found


class _Forecast:
    def __init__(self, work: WorkQueue, graph: Graph, usage: Usage, unpromised: dict[Pool, int]) -> None:
        self._work, self._graph, self._usage, self._unpromised = work, graph, usage, unpromised
        self._runs = list(work.active[graph].runs.values())
        self._pools = sorted(work.pools_of(graph), key=lambda pool: -pool.awake_free_slots)
        self._horizon_s = max((view.horizon_s for view in work.views.values()), default=0.0)
        # A graph whose jobs the engine does not start must not keep nodes awake for ever.
        self._is_moving = work.now - work.active[graph].moved_at < self._horizon_s
        self._left = graph.spec.max_running or graph.root.total  # commands
        self._running = sum(run.record.stage == "running" for run in self._runs)
        self._licensed = sum(bool(run.task.spec.licences) for run in self._runs)
        self._owed_jobs = 0
        self._wanted = Counter[_JobKind]()

    def expectations(self) -> Iterator[tuple[Pool, Expectation]]:
        self._add_unplaced()
        self._add_ready()
        self._add_next_stages()
        held = {pool: self._held(pool) for pool in self._pools} if self._wanted else {}
        for (pool, shape, due_in_s, follows_on, only_held), count in self._wanted.items():
            nodes, own = shape.only_on or pool.nodes.keys(), held[pool] if follows_on else {}
            places = shape.cores, count * shape.nodes
            most = pool.jobs_per_node(shape)
            yield pool, Expectation(f"graph {self._graph.id}", nodes, *places, due_in_s, own, only_held, most)

    def _add_unplaced(self) -> None:
        """The engine will choose their nodes in a moment, so none is woken for them. It may list them before."""
        pools = {pool.name: pool for pool in self._pools}
        unplaced = (run for run in self._runs if run.job is None or (run.job.waiting_tasks and self._is_moving))
        for run in (run for run in unplaced if run.record.pool in pools):
            record, pool = run.record, pools[run.record.pool]
            shape = pool.shape_for(run.task.spec.needs)
            if isinstance(shape, Shape) and not (record.in_pilot or run.cancel_reason or record.error):
                self._wanted[_JobKind(pool, shape, None)] += 1

    def _add_ready(self) -> None:
        work, graph, usage = self._work, self._graph, self._usage
        owed = {pool: -usage.over_share(pool, graph.id) for pool in self._pools}
        for task in islice(graph.open_tasks, MOST_TASKS):
            if not graph.offers(task):
                continue
            count, due_in_s = task.offered, graph.timer_of(task) - work.epoch_s
            if 0 < due_in_s <= self._horizon_s:
                self._add(task, count, due_in_s)
            elif due_in_s <= 0 and graph.record.has_begun:
                if self._is_moving and not task.spec.pilot:
                    count -= self._add_owed(task, owed)
                self._add(task, min(count, self._running), None, only_held=True)

    def _add_owed(self, task: Node, owed_slots: dict[Pool, int]) -> int:
        """What only the limit on queued jobs holds back will go as soon as its nodes are up."""
        usage = self._usage
        wanted = left = self._work.startable(self._graph, task)
        for pool, shape in self._shapes(task):
            limits, name = pool.cluster.dispatch, pool.cluster.name
            room = min(owed_slots[pool], pool.slots - usage.slots[pool.name]) // shape.slots
            count = min(left, room, limits.max_live_jobs - usage.live[name] - self._owed_jobs)
            if count > 0 and usage.queued[name] >= limits.max_queued_jobs and _may_wake(pool, shape):
                self._wanted[_JobKind(pool, shape, 0.0)] += count
                owed_slots[pool] -= count * shape.slots
                left, self._owed_jobs = left - count, self._owed_jobs + count
        return wanted - left

    def _add_next_stages(self) -> None:
        graph, ends_in_s = self._graph, self._last_commands()
        dependants = {dependant: None for target in ends_in_s for dependant, _ in target.dependants}

        @functools.cache
        def waits_s(node: Node) -> frozenset[float | None] | None:
            """None unless all that it and its groups await is about to be done."""
            found = waits_s(node.parent) if node.parent else frozenset()
            if found is None or node.unmet > len(ends_in_s):
                return None
            own = ((graph.nodes[target], statuses) for target, statuses in node.spec.dependencies if node.unmet)
            awaited = [(target, statuses) for target, statuses in own if target.status not in statuses]
            is_near = all(target in ends_in_s and Status.DONE in statuses for target, statuses in awaited)
            return found.union(ends_in_s[target] for target, _ in awaited) if is_near else None

        near = (node for node in islice(dependants, MOST_TASKS) if waits_s(node))
        for task in dict.fromkeys(islice((task for node in near for task in node.tasks()), MOST_TASKS)):
            if (own_s := waits_s(task)) and task.counts[PENDING] and task.index not in graph.record.paused:
                timer_in_s = graph.timer_of(task) - self._work.epoch_s
                known_s = max(timer_in_s, 0.0, *filter(None, own_s))
                if None not in own_s and known_s <= self._horizon_s:
                    self._add(task, task.counts[PENDING], known_s)
                elif timer_in_s <= self._horizon_s:
                    # Its own nodes are busy anyway. Others stay only while it may well be about to go.
                    stays = self._is_moving and known_s <= self._horizon_s
                    self._add(task, task.counts[PENDING], None, only_held=not stays)

    def _last_commands(self) -> dict[Node, float | None]:
        """The nodes that only wait for running commands, and how long for."""
        remaining_s = defaultdict[Node, list[float | None]](list)
        for run in (run for run in self._runs if run.record.command and run.record.stage == "running"):
            left_s = _remaining_s(self._work, run)
            for node in run.task.lineage():
                if node.dependants and node.counts[RUNNING] + node.finished == node.total:
                    remaining_s[node].append(left_s)
        return {node: None if None in own else max(filter(None, own), default=0.0) for node, own in remaining_s.items()}

    def _shapes(self, task: Node) -> Iterable[tuple[Pool, Shape]]:
        places = ((pool, place(self._work, self._graph, task, pool)) for pool in self._pools)
        return [(pool, found.shape) for pool, found in places if isinstance(found, Place)]

    def _add(self, task: Node, count: int, due_in_s: float | None, *, only_held: bool = False) -> None:
        caps = [node.spec.max_running for node in task.lineage() if node.spec.max_running]
        caps += [self._work.free_licences(task)[0] + self._licensed]
        count = min(count, 1 if task.spec.pilot else count, self._left, *caps)
        for pool, shape in self._shapes(task) if count > 0 else ():
            if own := min(count, self._unpromised[pool] // shape.slots):
                self._wanted[_JobKind(pool, shape, due_in_s if _may_wake(pool, shape) else None, True, only_held)] += (
                    own
                )
                self._unpromised[pool] -= 0 if only_held else own * shape.slots
                count, self._left = count - own, self._left - own

    def _held(self, pool: Pool) -> dict[str, int]:
        """The slots that this graph's jobs will leave."""
        held = Counter[str]()
        for run in (run for run in self._runs if run.record.cluster == pool.cluster.name):
            held.update(dict.fromkeys(run.nodes, run.task.spec.cores))
        return held


def _may_wake(pool: Pool, shape: Shape) -> bool:
    return pool.cluster.best_effort_wakes_nodes or not shape.best_effort


def _remaining_s(work: WorkQueue, run: Run) -> float | None:
    """None if nothing is known, or if it has so far outrun its estimate that this tells nothing."""
    if run.trace.ending:
        return 0.0
    spent_s, whole_s = work.elapsed_s(run), work.typical_s(run.graph, run.task)
    if run.last_frame_done_s and run.trace.frames_done and run.record.command:
        frame_s = run.last_frame_done_s / run.trace.frames_done
        if _has_overrun(spent_s - run.last_frame_done_s, frame_s):
            return None
        whole_s = run.graph.command(run.record.command).frames * frame_s
    return None if whole_s is None or _has_overrun(spent_s, whole_s) else max(whole_s - spent_s, 0.0)


def _has_overrun(spent_s: float, expected_s: float) -> bool:
    return spent_s > expected_s + max(expected_s / 2, LEAST_OVERRUN_S)
