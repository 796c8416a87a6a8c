"""Divides each pool among the graphs, and chooses the commands and pilots that go to the engines now."""

import functools
import heapq
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from controller.dispatch.core import pilot_jobs, walltime
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.placement import Place, place
from controller.dispatch.core.pools import Pool
from controller.dispatch.core.records import RunRecord
from controller.dispatch.core.strategies import turns
from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.jobs import JobState

YIELDS_AFTER_S = 60.0  # a job that the engine has not started by then gives way to a graph that lacks its share


class ShareRequest(NamedTuple):
    key: int
    wants: int  # slots, within its own cap
    has_priority: bool = False


def divide(slots: int, requests: Mapping[int, ShareRequest]) -> dict[int, int]:
    """By id. The shares sum to the pool, or to all that is wanted if that is less."""
    first = _by_keys(slots, {id_: own for id_, own in requests.items() if own.has_priority})
    return first | _by_keys(slots - sum(first.values()), {i: own for i, own in requests.items() if i not in first})


def _by_keys(slots: int, requests: Mapping[int, ShareRequest]) -> dict[int, int]:
    lowest = min((own.key for own in requests.values()), default=0)
    weights = {id_: own.key - lowest + 1 for id_, own in requests.items()}
    shares, total = {}, sum(weights.values())
    # Whoever wants less than their part leaves the rest to the others.
    for id_ in sorted(weights, key=lambda id_: requests[id_].wants / weights[id_]):
        if requests[id_].wants * total <= slots * weights[id_]:
            shares[id_] = requests[id_].wants
            slots, total = slots - shares[id_], total - weights.pop(id_)
    parts = {id_: divmod(slots * weight, total) for id_, weight in weights.items()}
    spare = slots - sum(whole for whole, _ in parts.values())
    by_remainder = sorted(parts, key=lambda id_: (-parts[id_][1], -weights[id_], id_))
    return shares | {id_: parts[id_][0] + (place < spare) for place, id_ in enumerate(by_remainder)}


class Usage:
    """Of the runs that are engine jobs."""

    def __init__(self, work: WorkQueue) -> None:
        self.slots = Counter[str]()  # by pool
        self.graph_slots = Counter[tuple[str, int]]()
        self.unstarted_slots = Counter[str]()  # by cluster
        self.live, self.queued = Counter[str](), Counter[str]()
        self.missing_pilots = functools.cache(functools.partial(pilot_jobs.missing, work))  # by graph, then needs
        for run in work.runs.values():
            if not run.record.in_pilot:
                self.add(run.record)

    def add(self, run: RunRecord) -> None:
        self.slots[run.pool] += run.slots
        self.graph_slots[run.pool, run.graph] += run.slots
        self.live[run.cluster] += 1
        if run.stage != "running":
            self.queued[run.cluster] += 1
            self.unstarted_slots[run.cluster] += run.slots

    def over_share(self, pool: Pool, graph_id: int) -> int:
        """In slots; negative if the graph is owed some."""
        return self.graph_slots[pool.name, graph_id] - pool.shares.get(graph_id, 0)

    def limit_reached(self, pool: Pool) -> str:
        name, limits = pool.cluster.name, pool.cluster.dispatch
        if self.slots[pool.name] >= pool.slots:
            return f"the {pool.slots} slots of pool {pool.name} are all given out"
        if self.live[name] >= limits.max_live_jobs:
            return f"{name} has the {limits.max_live_jobs} live jobs that max_live_jobs allows"
        if self.queued[name] >= limits.max_queued_jobs:
            return f"{name} has the {limits.max_queued_jobs} queued jobs that max_queued_jobs allows"
        return ""


def release(work: WorkQueue) -> Usage:
    walltime.fail_refused(work)
    usage = Usage(work)
    offering = [graph for graph in work.active if graph.record.has_begun]
    users = {name: [graph for graph in offering if name in graph.spec.pools] for name in work.pools}
    work.licence_takers = {}
    for pool in work.pools.values():
        requests = {graph.id: _share_request(work, graph, pool, usage) for graph in users[pool.name]}
        pool.shares = divide(pool.slots, {id_: own for id_, own in requests.items() if own.wants})
    pools = [pool for pool in work.pools.values() if not pool.engine_error]
    pools.sort(key=lambda pool: -pool.awake_free_slots)
    # First what fits on nodes that are awake, wherever they are.
    for only_awake in (True, False):
        for pool in pools:
            graphs = [graph for graph in users[pool.name] if graph.id in pool.shares]
            _fill(work, pool, graphs, usage, only_awake=only_awake)
    for pool in pools:
        pool.held_back = usage.limit_reached(pool)
        if pool.held_back and any(usage.over_share(pool, id_) < 0 for id_ in pool.shares):
            _make_way(work, pool, usage)
    _take_back_stranded(work)
    return usage


def _share_request(work: WorkQueue, graph: Graph, pool: Pool, usage: Usage) -> ShareRequest:
    wants, counted = usage.graph_slots[pool.name, graph.id], set()
    left = graph.spec.max_running - graph.root.live if graph.spec.max_running else math.inf
    for task in graph.due_tasks(work.epoch_s):
        if wants >= pool.slots or left <= 0:
            break
        if not isinstance(found := place(work, graph, task, pool, may_stage=not pool.engine_error), Place):
            continue
        may_get = work.free_licences(task)[0] or all(work.licences_held[name] for name in task.spec.licences)
        for name in task.spec.licences if may_get and graph.headroom(task) else ():
            work.licence_takers.setdefault(name, set()).add(graph)
        if not task.spec.pilot:
            count = int(min(work.startable(graph, task), left))
            wants, left = wants + count * found.shape.slots, left - count
        elif (needs := task.spec.needs) not in counted:
            counted.add(needs)
            wants += usage.missing_pilots(graph)[needs] * found.shape.slots
    key = graph.root.spec.dispatch_key
    if (most := pool.settings.max_dispatch_key) is not None:
        key = min(max(key, 0), most)
    return ShareRequest(key, wants, work.priority_until(graph) is not None)


def _fill(work: WorkQueue, pool: Pool, graphs: list[Graph], usage: Usage, *, only_awake: bool) -> None:
    def rank(graph: Graph) -> tuple[bool, float, int, int]:
        """Whoever has the least of their share goes next. That goes on past the shares, so none lies unused."""
        share, used = pool.shares[graph.id], usage.graph_slots[pool.name, graph.id]
        is_owed_first = used < share and work.priority_until(graph) is not None
        return not is_owed_first, used / share if share else math.inf, -graph.root.spec.dispatch_key, graph.id

    def admits(graph: Graph, task: Node) -> bool:
        if not only_awake and _would_strand(work, graph, task, pool):
            return False
        is_wanted = usage.missing_pilots(graph)[task.spec.needs] if task.spec.pilot else work.free_licences(task)[0]
        if not is_wanted or not isinstance(found := place(work, graph, task, pool), Place):
            return False
        return not only_awake or pool.has_awake_node_for(found.shape)

    line = sorted(map(rank, graphs))
    next_tasks = {graph.id: turns(graph, work.epoch_s, functools.partial(admits, graph)) for graph in graphs}
    while line and not usage.limit_reached(pool):
        graph = work.graphs[heapq.heappop(line)[-1]]
        task = next(next_tasks[graph.id], None)
        if task is None or not isinstance(found := place(work, graph, task, pool), Place):
            continue
        if only_awake and usage.unstarted_slots[pool.cluster.name] + found.shape.slots > pool.awake_free_slots:
            return
        run = _begin(work, graph, task, pool, found)
        usage.add(run.record)
        if task.spec.pilot:
            usage.missing_pilots(graph)[task.spec.needs] -= 1
        # After a refusal, one job at a time finds out whether the engine takes them again.
        if backoff := work.backoffs.get(run.backoff_key):
            work.back_off(run.backoff_key, backoff.reason)
        heapq.heappush(line, rank(graph))


def _would_strand(work: WorkQueue, graph: Graph, task: Node, pool: Pool) -> bool:
    """Whether no node would be woken for it here, though one would be in another of its pools."""
    if not task.spec.best_effort or pool.cluster.best_effort_wakes_nodes:
        return False
    waking = (own for own in work.pools_of(graph) if own.cluster.best_effort_wakes_nodes and not own.engine_error)
    return any(isinstance(place(work, graph, task, own), Place) for own in waking)


def _may_take_back(work: WorkQueue, run: Run) -> bool:
    """Not a job that a person has held: its command would come again without the hold."""
    is_overdue = run.record.stage == "queued" and work.now - run.changed_at > YIELDS_AFTER_S
    return is_overdue and not run.cancel_reason and not (run.job and run.job.count(JobState.HELD))


def _take_back_stranded(work: WorkQueue) -> None:
    """Its node may have gone to other work, or to sleep, since it was released."""
    for run in work.runs.values():
        pool = work.pools.get(run.record.pool)
        if _may_take_back(work, run) and pool and _would_strand(work, run.graph, run.task, pool):
            work.set_cancel_reason(run, "withdraw")


def _begin(work: WorkQueue, graph: Graph, task: Node, pool: Pool, found: Place) -> Run:
    if task.spec.pilot:
        graph.record.pilots_made += 1
        command, number = None, graph.record.pilots_made
        work.save_graph(graph)
    else:
        command = graph.take(task)
        number = graph.commands[command].tries
        work.save_command(graph, command)
    where = pool.name, pool.cluster.name, found.shape.slots
    record = RunRecord(graph.id, task.index, command, number, *where, directory=found.directory)
    record.licences = task.spec.licences if command else ()
    run = work.add_run(graph, record)
    work.save_run(run)
    return run


def _make_way(work: WorkQueue, pool: Pool, usage: Usage) -> None:
    """Nothing that runs is ended. But jobs that may never start must not fill the pool or the queue for everyone."""
    cluster = pool.cluster
    pilots = [run for run in work.runs.values() if run.record.pool == pool.name and run.record.command is None]
    for pilot in sorted(pilots, key=lambda pilot: not pilot.record.is_dismissed):
        record = pilot.record
        if record.stage == "running" and usage.over_share(pool, record.graph) >= record.slots:
            record.is_dismissed = True
            usage.graph_slots[pool.name, record.graph] -= record.slots
    waiting = [run for run in work.runs.values() if (run.record.cluster, run.record.stage) == (cluster.name, "queued")]
    if any(run.cancel_reason for run in waiting):
        return
    queued = Counter(run.graph.id for run in waiting)
    lacking = {id_ for id_ in pool.shares if usage.over_share(pool, id_) < 0}
    fair_count = max(cluster.dispatch.max_queued_jobs // len(queued.keys() | lacking), 1)
    is_queue_full = usage.queued[cluster.name] >= cluster.dispatch.max_queued_jobs
    is_queue_unfair = is_queue_full and any(queued[id_] < fair_count for id_ in lacking)
    for run in reversed(waiting):
        record = run.record
        is_over_share = record.pool == pool.name and usage.over_share(pool, record.graph) >= record.slots
        is_in_the_way = is_over_share or (is_queue_unfair and queued[record.graph] > fair_count)
        if is_in_the_way and _may_take_back(work, run):
            work.set_cancel_reason(run, "withdraw")
            queued[record.graph] -= 1
            usage.graph_slots[record.pool, record.graph] -= record.slots
