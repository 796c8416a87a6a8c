"""Why a task or a command is where it is."""

import itertools
from collections.abc import Callable

from controller.clock import format_time
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.placing import place, pools_of
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Status
from controller.dispatch.core.strategies import is_capped, timer_of

_DOOMS = {"withdraw": "taken back", "cancel": "canceled", "redo": "canceled", "skip": "skipped", "fail": "given up"}


def of_pending(board: Board, graph: Graph, task: Node) -> str:
    if task.index in graph.record.paused:
        return "it is paused"
    if task.is_gated:
        return _awaited(graph, task)
    if (timer_s := timer_of(graph, task)) > board.epoch_s:
        if timer_s != graph.record.start_epoch_s:
            return f"it may not start before {format_time(timer_s)}"
        saving = f", {graph.record.saving_share:.0%} below now" if graph.record.saving_share else ""
        return f"it waits for the {graph.spec.prefer}est window, from {format_time(timer_s)}{saving}"
    if not task.queue:
        return "it is to be tried again"
    if not (pools := pools_of(board, graph)):
        return f"the settings no longer have the pool {', '.join(graph.spec.pools)}"
    places = {pool: pool.engine_error or place(board, graph, task, pool) for pool in pools}
    if all(isinstance(found, str) for found in places.values()):
        return "; ".join(f"pool {pool.name}: {why}" for pool, why in places.items())
    free, licence_note = board.free_licences(task)
    if not free:
        return licence_note
    if 0 < graph.spec.max_running <= graph.root.live or any(map(is_capped, task.lineage())):
        return "as many run at once as its cap allows"
    if task.spec.pilot and (progress := board.active.get(graph)):
        pilots = [run for run in progress.runs.values() if run.record.command is None]
        if pilots and not any(pilot.record.stage == "running" for pilot in pilots):
            return f"it waits for a pilot: {of_run(board, pilots[0])}"
        if pilots:
            return "it waits for its turn in a pilot"
    held_back = (pool.held_back for pool, found in places.items() if not isinstance(found, str))
    return next((f"it waits its turn, as {why}" for why in held_back if why), "it is about to be submitted")


def _awaited(graph: Graph, task: Node) -> str:
    for node in task.lineage():
        for index, statuses in node.spec.dependencies:
            if (target := graph.nodes[index]).status not in statuses:
                wanted = " or ".join(statuses) or "in two statuses at once"
                return f"it runs once {target.spec.name} is {wanted} (now: {target.status})"
    return ""


def of_run(board: Board, run: Run) -> str:

    record = run.record
    job = f"job {record.cluster}:{record.job_id}" if len(board.queues) > 1 else f"job {record.job_id}"
    if record.cluster not in board.queues:
        return f"the settings no longer have the cluster {record.cluster}, so nothing is known of it"
    if record.doom:
        return f"it is being {_DOOMS[record.doom]}"
    if run.look_error:
        return f"the spool cannot be read: {run.look_error}"
    if run.trace.ending:
        return "it has just ended"
    if run.missed and record.job_id:
        return f"{job} has left the engine; its outcome is awaited in the spool"
    if record.stage == "running":
        host = run.trace.host or next(
            (node for tasks in (run.job.tasks if run.job else ()) for node in tasks.nodes), ""
        )
        return f"it runs {'in a pilot' if record.in_pilot else f'as {job}'}" + (host and f" on {host}")
    if record.stage == "queued":
        return f"it is queued as {job}"
    return record.error or "it is being submitted"


def of_node(board: Board, graph: Graph, node: Node, runs: dict[Node, Run]) -> str:
    """`runs` has one for each node above a live command."""
    if node.spec.is_group:
        if _has_failed(node) and (task := _descend(node, _has_failed)):
            return f"{task.spec.name}: {_first_note(graph, task)}"
        waiting = _descend(node, graph.offers) if graph.offers(node) else None
        task = runs[node].task if node in runs and not (waiting and is_stalled(board, graph, waiting)) else waiting
        task = task or _descend(node, lambda own: own.status not in (Status.DONE, Status.BLOCKED))
        task = task or _descend(node, lambda own: own.finished < own.total)
        return f"{task.spec.name}: {why}" if task and (why := of_node(board, graph, task, runs)) else ""
    if node in runs and not (node.counts[PENDING] and is_stalled(board, graph, node)):
        return of_run(board, runs[node])
    if node.counts[PENDING]:
        return of_pending(board, graph, node)
    return _first_note(graph, node) if node.finished < node.total else ""


def _first_note(graph: Graph, task: Node) -> str:
    records = filter(None, map(graph.commands.get, task.numbers))
    return next((own.note for own in records if own.note and own.state in (*FAILED_STATES, CommandState.CANCELED)), "")


def is_stalled(board: Board, graph: Graph, task: Node) -> bool:
    """That no pool takes it says more than what its other commands are doing."""
    return graph.offers(task) and all(isinstance(place(board, graph, task, p), str) for p in pools_of(board, graph))


def _has_failed(node: Node) -> bool:
    return any(node.counts[state] for state in FAILED_STATES)


def _descend(group: Node, suits: Callable[[Node], bool]) -> Node | None:
    node: Node | None = group
    while node and node.spec.is_group:
        node = next(filter(suits, itertools.chain(itertools.islice(node.offering, 1), node.children)), None)
    return node
