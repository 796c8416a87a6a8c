"""What people ask of a graph, a part of it, or one command; and a sweep that is submitted again under its name."""

from collections.abc import Callable
from typing import NamedTuple

from controller.dispatch.core import archive
from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.records import CancelReason, CommandState
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.core.work_queue import Progress, WorkQueue
from controller.errors import UsageError

_DROPPED = "it is no longer in the sweep"
RETRIED_STATES = *FAILED_STATES, CommandState.CANCELED


class Target(NamedTuple):
    graph: Graph
    node: Node
    command: int | None = None

    @property
    def unfinished_tasks(self) -> list[Node]:
        return [task for task in self.node.tasks() if task.counts[PENDING] or task.live]


def steer(work: WorkQueue, verb: str, target: Target) -> int:
    """Returns how many commands that has reached."""
    graph = target.graph
    if graph.record.archived is not None:
        raise UsageError(f"graph {graph.id} is archived; submit it again")
    if target.command and verb in ("pause", "resume", "archive"):
        raise UsageError(f"one command cannot be {verb}d; name its task or its graph")
    count = VERBS[verb](work, target)
    work.save_graph(graph)
    _reopen(work, graph)
    return count


def _reopen(work: WorkQueue, graph: Graph) -> None:
    if graph.open_tasks and graph not in work.active and graph.record.archived is None:
        graph.record.over_epoch_s, work.active[graph] = None, Progress(moved_at=work.now)


def _pause(_: WorkQueue, target: Target) -> int:
    tasks = target.unfinished_tasks
    target.graph.set_paused(tasks, is_paused=True)
    return sum(task.counts[PENDING] + task.counts[CommandState.QUEUED] for task in tasks)


def _resume(_: WorkQueue, target: Target) -> int:
    tasks = [task for task in target.node.tasks() if task.index in target.graph.record.paused]
    target.graph.set_paused(tasks, is_paused=False)
    return sum(task.counts[PENDING] for task in tasks)


def _cancel(work: WorkQueue, target: Target) -> int:
    graph = target.graph
    if target.command:
        return _end_command(work, graph, target.command, CommandState.CANCELED, "cancel")
    tasks = target.unfinished_tasks
    count = sum(task.counts[PENDING] + task.live for task in tasks)
    graph.set_paused(tasks, is_paused=False)
    graph.set_canceled(tasks, is_canceled=True)
    for run in work.runs_of(graph):
        # A pilot may serve other tasks too, and leaves by itself when they have no more.
        if target.node in run.task.lineage() and (run.record.command or target.node is graph.root):
            work.set_cancel_reason(run, "skip" if run.cancel_reason == "skip" else "cancel")
    return count


def _skip(work: WorkQueue, target: Target) -> int:
    if not target.command:
        raise UsageError(f"skip takes one command, such as {target.graph.id}.1")
    return _end_command(work, target.graph, target.command, CommandState.SKIPPED, "skip")


def _end_command(work: WorkQueue, graph: Graph, number: int, state: CommandState, reason: CancelReason) -> int:
    if run := next((run for run in work.runs_of(graph) if run.record.command == number), None):
        work.set_cancel_reason(run, reason)
    elif graph.state_of(graph.task_of(number), number) in (PENDING, *(RETRIED_STATES if reason == "skip" else ())):
        work.set_state(graph, number, state)
    else:
        return 0
    return 1


def _retry(work: WorkQueue, target: Target, states: tuple[CommandState, ...] = RETRIED_STATES) -> int:
    graph, tasks = target.graph, list(target.node.tasks())
    for run in work.runs_of(graph):
        is_meant = run.record.command == target.command if target.command else target.node in run.task.lineage()
        if is_meant and run.cancel_reason == "cancel" and run.record.command:
            work.set_cancel_reason(run, "redo")
    before = target.node.counts[PENDING]
    if target.command:
        states = (*states, CommandState.SKIPPED)
        for number in target.node.numbers if target.node.index in graph.record.canceled else ():
            if number != target.command and graph.state_of(target.node, number) is CommandState.CANCELED:
                work.set_state(graph, number, CommandState.CANCELED)  # they stay so without the task's mark
    graph.set_canceled(tasks, is_canceled=False)
    for number in [target.command] if target.command else (number for task in tasks for number in task.numbers):
        if (record := graph.commands.get(number)) and record.state in states:
            record.failures = record.kills = 0
            work.set_state(graph, number, PENDING)
    return target.node.counts[PENDING] - before


def _archive(work: WorkQueue, target: Target) -> int:
    graph = target.graph
    if target.node is not graph.root:
        raise UsageError(f"only a whole graph can be archived; this is a part of {graph.id}")
    if graph in work.active:
        raise UsageError(f"graph {graph.id} has work left; cancel it first")
    archive.add(work, graph)
    return graph.root.total


VERBS: dict[str, Callable[[WorkQueue, Target], int]] = {
    "pause": _pause,
    "resume": _resume,
    "cancel": _cancel,
    "retry": _retry,
    "skip": _skip,
    "archive": _archive,
}


def merged_sweep(old: GraphSpec, new: GraphSpec) -> tuple[GraphSpec, list[int]]:
    """The new one, with each known combination under its old number; and the numbers of those that it lacks."""
    wanted = {command.description: command for command in new.nodes[-1].commands}
    known = old.nodes[-1].commands
    dropped = [number for number, command in enumerate(known, 1) if command.description not in wanted]
    new.nodes[-1].commands = [*(wanted.pop(command.description, command) for command in known), *wanted.values()]
    return new, dropped


def resume_sweep(work: WorkQueue, old: Graph, spec: GraphSpec, dropped: list[int], *, retries: bool) -> Graph:
    graph = Graph(old.record, spec, old.commands)
    work.graphs[graph.id] = graph
    work.drop_backoffs(old)
    if progress := work.active.pop(old, None):
        work.active[graph] = progress
        for run in progress.runs.values():
            run.graph, run.task = graph, graph.nodes[run.record.task]
            if (old.root.spec.needs, old.spec.pools) != (graph.root.spec.needs, spec.pools):
                run.record.is_dismissed = True
                work.set_cancel_reason(run, run.cancel_reason or ("" if run.record.stage == "running" else "withdraw"))
    gone, target = set(dropped), Target(graph, graph.root)
    for number, record in list(graph.commands.items()):
        if record.note == _DROPPED and number not in gone:
            work.set_state(graph, number, PENDING)
    _resume(work, target)
    _retry(work, target, RETRIED_STATES if retries else (CommandState.CANCELED,))
    for number in dropped:
        if graph.state_of(graph.nodes[-1], number) in (PENDING, *RETRIED_STATES):
            work.set_state(graph, number, CommandState.SKIPPED, _DROPPED)
    work.save_graph(graph)
    _reopen(work, graph)
    return graph
