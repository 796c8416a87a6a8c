"""Why a task or a command is where it is."""

import itertools
from collections.abc import Callable

from controller.clock import format_time
from controller.dispatch.core import leases
from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.placement import place
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Status
from controller.dispatch.core.work_queue import Run, WorkQueue

_ENDINGS = {"withdraw": "taken back", "cancel": "canceled", "redo": "canceled", "skip": "skipped", "fail": "given up"}


def of_pending(work: WorkQueue, graph: Graph, task: Node) -> str:
    if task.index in graph.record.paused:
        return "it is paused"
    if task.is_blocked:
        return _awaited(graph, task)
    if (timer_s := graph.timer_of(task)) > work.epoch_s:
        if timer_s != graph.record.start_epoch_s:
            return f"it may not start before {format_time(timer_s)}"
        saving = f", {graph.record.saving_share:.0%} below now" if graph.record.saving_share else ""
        return f"it waits for the {graph.spec.prefer}est window, from {format_time(timer_s)}{saving}"
    if not task.queue:
        return "it is to be tried again"
    if not (pools := work.pools_of(graph)):
        return f"the settings no longer have the pool {', '.join(graph.spec.pools)}"
    places = {pool: pool.engine_error or place(work, graph, task, pool) for pool in pools}
    if all(isinstance(found, str) for found in places.values()):
        return "; ".join(f"pool {pool.name}: {why}" for pool, why in places.items())
    free, licence_note = work.free_licences(task)
    if not free:
        return licence_note
    if graph.is_capped or any(node.is_capped for node in task.lineage()):
        return "as many run at once as its cap allows"
    if task.spec.pilot and (pilots := [run for run in work.runs_of(graph) if run.record.command is None]):
        pilots.sort(key=lambda pilot: pilot.is_silent)
        if any(pilot.record.stage == "running" and not pilot.is_silent for pilot in pilots):
            return "it waits for its turn in a pilot"
        return f"it waits for a pilot: {of_run(work, pilots[0])}"
    held_back = (pool.held_back for pool, found in places.items() if not isinstance(found, str))
    return next((f"it waits its turn, as {why}" for why in held_back if why), "it is about to be submitted")


def _awaited(graph: Graph, task: Node) -> str:
    for node in task.lineage():
        for index, statuses in node.spec.dependencies:
            if (target := graph.nodes[index]).status not in statuses:
                wanted = " or ".join(statuses) or "in two statuses at once"
                return f"it runs once {target.spec.name} is {wanted} (now: {target.status})"
    return ""


def of_run(work: WorkQueue, run: Run) -> str:
    record = run.record
    job = f"job {record.cluster}:{record.job_id}" if len(work.launchers) > 1 else f"job {record.job_id}"
    if record.cluster not in work.launchers:
        return f"the settings no longer have the cluster {record.cluster}, so nothing is known of it"
    if lost := leases.reason(work, run):
        return lost
    if run.cancel_reason:
        return f"it is being {_ENDINGS[run.cancel_reason]}"
    if run.spool_error:
        return f"the spool cannot be read: {run.spool_error}"
    if run.trace.ending:
        return "it has just ended"
    if run.missed and record.job_id:
        return f"{job} has left the engine; its outcome is awaited in the spool"
    if record.stage == "running":
        host = run.trace.host or next(iter(run.nodes), "")
        return f"it runs {'in a pilot' if record.in_pilot else f'as {job}'}" + (host and f" on {host}")
    if record.stage == "queued":
        return f"it is queued as {job}"
    return record.error or "it is being submitted"


def of_node(work: WorkQueue, graph: Graph, node: Node, runs: dict[Node, Run]) -> str:
    """`runs` has one for each node above a live command."""
    if node.spec.is_group:
        if node.has_failures and (task := _descend(node, lambda own: own.has_failures)):
            return f"{task.spec.name}: {_first_note(graph, task)}"
        waiting = _descend(node, graph.offers) if graph.offers(node) else None
        task = runs[node].task if node in runs and not (waiting and _is_stalled(work, graph, waiting)) else waiting
        task = task or _descend(node, lambda own: own.status not in (Status.DONE, Status.BLOCKED))
        task = task or _descend(node, lambda own: own.finished < own.total)
        return f"{task.spec.name}: {why}" if task and (why := of_node(work, graph, task, runs)) else ""
    if node in runs and not (node.counts[PENDING] and _is_stalled(work, graph, node)):
        return of_run(work, runs[node])
    if node.counts[PENDING]:
        return of_pending(work, graph, node)
    return _first_note(graph, node) if node.finished < node.total else ""


def _first_note(graph: Graph, task: Node) -> str:
    records = filter(None, map(graph.commands.get, task.numbers))
    return next((own.note for own in records if own.note and own.state in (*FAILED_STATES, CommandState.CANCELED)), "")


def _is_stalled(work: WorkQueue, graph: Graph, task: Node) -> bool:
    """That no pool takes it says more than what its other commands are doing."""
    return graph.offers(task) and all(isinstance(place(work, graph, task, p), str) for p in work.pools_of(graph))


def _descend(group: Node, suits: Callable[[Node], bool]) -> Node | None:
    node: Node | None = group
    while node and node.spec.is_group:
        node = next(filter(suits, itertools.chain(itertools.islice(node.offering, 1), node.children)), None)
    return node
