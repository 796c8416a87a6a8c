"""Chooses the commands and pilots that go to the engines now."""

import functools
import heapq
import math
from collections import Counter

from controller.dispatch.core import piloting, shares
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.placing import Place, place, pools_of
from controller.dispatch.core.pools import Pool, want_of
from controller.dispatch.core.records import RunRecord
from controller.dispatch.core.strategies import headroom, is_due, turns
from controller.model.jobs import JobState

YIELDS_AFTER_S = 60.0  # a job that the engine has not started by then gives way to a graph that lacks its share


class Usage:
    """Of the runs that are engine jobs."""

    def __init__(self, board: Board) -> None:
        self.slots = Counter[str]()  # by pool
        self.graph_slots = Counter[tuple[str, int]]()
        self.unstarted_slots = Counter[str]()  # by cluster
        self.live, self.queued = Counter[str](), Counter[str]()
        for run in board.runs.values():
            if not run.record.in_pilot:
                self.add(run.record)

    def add(self, run: RunRecord) -> None:
        self.slots[run.pool] += run.slots
        self.graph_slots[run.pool, run.graph] += run.slots
        self.live[run.cluster] += 1
        if run.stage != "running":
            self.queued[run.cluster] += 1
            self.unstarted_slots[run.cluster] += run.slots

    def limit_reached(self, pool: Pool) -> str:
        name, limits = pool.cluster.name, pool.cluster.dispatch
        if self.slots[pool.name] >= pool.slots:
            return f"the {pool.slots} slots of pool {pool.name} are all given out"
        if self.live[name] >= limits.max_live_jobs:
            return f"{name} has the {limits.max_live_jobs} live jobs that max_live_jobs allows"
        if self.queued[name] >= limits.max_queued_jobs:
            return f"{name} has the {limits.max_queued_jobs} queued jobs that max_queued_jobs allows"
        return ""


def release(board: Board) -> Usage:
    usage, pilots = Usage(board), piloting.Needs(board)
    offering = [graph for graph in board.active if graph.record.has_begun]
    users = {name: [graph for graph in offering if name in graph.spec.pools] for name in board.pools}
    wants, board.licence_takers = {}, {}
    for pool in board.pools.values():
        claimants = {graph.id: _claimant(board, graph, pool, usage, pilots) for graph in users[pool.name]}
        wants[pool] = claimants = {id_: own for id_, own in claimants.items() if own.wants}
        pool.shares = shares.divide(pool.slots, claimants)
    pools = sorted((pool for pool in wants if not pool.engine_error), key=lambda pool: -pool.awake_free_slots)
    # First what fits on nodes that are awake, wherever they are.
    for only_awake in (True, False):
        for pool in pools:
            graphs = [graph for graph in users[pool.name] if graph.id in pool.shares]
            _fill(board, pool, graphs, usage, pilots, only_awake=only_awake)
    for pool in pools:
        pool.held_back = usage.limit_reached(pool)
        if pool.held_back and any(usage.graph_slots[pool.name, id_] < share for id_, share in pool.shares.items()):
            _make_way(board, pool, usage)
    _take_back_stranded(board)
    return usage


def _claimant(board: Board, graph: Graph, pool: Pool, usage: Usage, pilots: piloting.Needs) -> shares.Claimant:
    wants, counted = usage.graph_slots[pool.name, graph.id], set()
    left = graph.spec.max_running - graph.root.live if graph.spec.max_running else math.inf
    for task in (task for task in graph.open_tasks if is_due(graph, task, board.epoch_s)):
        if wants >= pool.slots or left <= 0:
            break
        if not isinstance(found := place(board, graph, task, pool, may_stage=not pool.engine_error), Place):
            continue
        may_get = board.free_licences(task)[0] or all(board.licences_held[name] for name in task.spec.licences)
        for name in task.spec.licences if may_get and headroom(graph, task) else ():
            board.licence_takers.setdefault(name, set()).add(graph)
        if not task.spec.pilot:
            count = int(min(headroom(graph, task), board.free_licences(task)[0], left))
            wants, left = wants + count * found.shape.slots, left - count
        elif (want := want_of(task.spec)) not in counted:
            counted.add(want)
            wants += pilots.missing(graph, task) * found.shape.slots
    key, most = graph.root.spec.dispatch_key, pool.settings.max_dispatch_key
    return shares.Claimant(
        key if most is None else min(max(key, 0), most), wants, board.priority_until(graph) is not None
    )


def _fill(
    board: Board, pool: Pool, graphs: list[Graph], usage: Usage, pilots: piloting.Needs, *, only_awake: bool
) -> None:
    def rank(graph: Graph) -> tuple[bool, float, int, int]:
        """Whoever has the least of their share goes next. That goes on past the shares, so none lies unused."""
        share, used = pool.shares[graph.id], usage.graph_slots[pool.name, graph.id]
        is_owed_first = used < share and board.priority_until(graph) is not None
        return not is_owed_first, used / share if share else math.inf, -graph.root.spec.dispatch_key, graph.id

    def admits(graph: Graph, task: Node) -> bool:
        if not only_awake and _would_strand(board, graph, task, pool):
            return False
        is_wanted = pilots.missing(graph, task) if task.spec.pilot else board.free_licences(task)[0]
        return bool(is_wanted) and isinstance(place(board, graph, task, pool), Place)

    line = sorted(map(rank, graphs))
    next_tasks = {graph.id: turns(graph, board.epoch_s, functools.partial(admits, graph)) for graph in graphs}
    while line and not usage.limit_reached(pool):
        graph = board.graphs[heapq.heappop(line)[-1]]
        task = next(next_tasks[graph.id], None)
        if task is None or not isinstance(found := place(board, graph, task, pool), Place):
            continue
        if only_awake and usage.unstarted_slots[pool.cluster.name] + found.shape.slots > pool.awake_free_slots:
            return
        usage.add(_begin(board, graph, task, pool, found, pilots).record)
        # After a refusal, one job at a time finds out whether the engine takes them again.
        if setback := board.setbacks.get(key := (graph, pool.name, want_of(task.spec))):
            board.set_back(key, setback.reason)
        heapq.heappush(line, rank(graph))


def _would_strand(board: Board, graph: Graph, task: Node, pool: Pool) -> bool:
    """Whether no node would be woken for it here, though one would be in another of its pools."""
    if not task.spec.best_effort or pool.cluster.best_effort_wakes_nodes:
        return False
    waking = (own for own in pools_of(board, graph) if own.cluster.best_effort_wakes_nodes and not own.engine_error)
    return any(isinstance(place(board, graph, task, own), Place) for own in waking)


def _may_take_back(board: Board, run: Run) -> bool:
    """Not a job that a person has held: its command would come again without the hold."""
    is_overdue = run.record.stage == "queued" and board.now - run.changed_at > YIELDS_AFTER_S
    return is_overdue and not run.record.doom and not (run.job and run.job.count(JobState.HELD))


def _take_back_stranded(board: Board) -> None:
    """Its node may have gone to other work, or to sleep, since it was released."""
    for run in board.runs.values():
        record, pool = run.record, board.pools.get(run.record.pool)
        if _may_take_back(board, run) and pool and _would_strand(board, run.graph, run.task, pool):
            record.doom = "withdraw"
            board.save_run(run)


def _begin(board: Board, graph: Graph, task: Node, pool: Pool, found: Place, pilots: piloting.Needs) -> Run:
    if task.spec.pilot:
        graph.record.pilots_made += 1
        command, number = None, graph.record.pilots_made
        pilots.count_one(graph, task)
        board.save_graph(graph)
    else:
        command = graph.take(task)
        number = graph.commands[command].tries
        board.save_command(graph, command)
    where = pool.name, pool.cluster.name, found.shape.slots
    record = RunRecord(graph.id, task.index, command, number, *where, directory=found.directory)
    record.licences = task.spec.licences if command else ()
    run = board.add_run(graph, record)
    board.save_run(run)
    return run


def _make_way(board: Board, pool: Pool, usage: Usage) -> None:
    """Nothing that runs is ended. But jobs that may never start must not fill the pool or the queue for everyone."""
    cluster = pool.cluster
    pilots = [run for run in board.runs.values() if run.record.pool == pool.name and run.record.command is None]
    for pilot in sorted(pilots, key=lambda pilot: not pilot.record.is_dismissed):
        record = pilot.record
        excess = usage.graph_slots[pool.name, record.graph] - pool.shares.get(record.graph, 0)
        if record.stage == "running" and excess >= record.slots:
            record.is_dismissed = True
            usage.graph_slots[pool.name, record.graph] -= record.slots
    waiting = [run for run in board.runs.values() if (run.record.cluster, run.record.stage) == (cluster.name, "queued")]
    if any(run.record.doom for run in waiting):
        return
    queued = Counter(run.graph.id for run in waiting)
    lacking = {id_ for id_, share in pool.shares.items() if usage.graph_slots[pool.name, id_] < share}
    fair_count = max(cluster.dispatch.max_queued_jobs // len(queued.keys() | lacking), 1)
    is_queue_full = usage.queued[cluster.name] >= cluster.dispatch.max_queued_jobs
    is_queue_unfair = is_queue_full and any(queued[id_] < fair_count for id_ in lacking)
    for run in reversed(waiting):
        record = run.record
        excess = usage.graph_slots[pool.name, record.graph] - pool.shares.get(record.graph, 0)
        is_over_share = record.pool == pool.name and excess >= record.slots
        is_in_the_way = is_over_share or (is_queue_unfair and queued[record.graph] > fair_count)
        if is_in_the_way and _may_take_back(board, run):
            record.doom = "withdraw"
            queued[record.graph] -= 1
            usage.graph_slots[record.pool, record.graph] -= record.slots
            board.save_run(run)
