"""What people ask of a graph, a part of it, or one command."""

from collections.abc import Callable
from typing import NamedTuple

from controller.dispatch.core import lifecycle
from controller.dispatch.core.board import Board, Progress
from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.records import CommandState, Doom
from controller.errors import UsageError

RETRIED_STATES = *FAILED_STATES, CommandState.CANCELED


class Target(NamedTuple):
    graph: Graph
    node: Node
    command: int | None = None

    @property
    def unfinished_tasks(self) -> list[Node]:
        return [task for task in self.node.tasks() if task.counts[PENDING] or task.live]


def steer(board: Board, verb: str, target: Target) -> int:
    """Returns how many commands that has reached."""
    graph = target.graph
    if graph.record.archived is not None:
        raise UsageError(f"graph {graph.id} is archived; submit it again")
    if target.command and verb in ("pause", "resume", "archive"):
        raise UsageError(f"one command cannot be {verb}d; name its task or its graph")
    count = VERBS[verb](board, target)
    board.save_graph(graph)
    reopen(board, graph)
    return count


def reopen(board: Board, graph: Graph) -> None:
    if graph.open_tasks and graph not in board.active and graph.record.archived is None:
        graph.record.over_epoch_s, board.active[graph] = None, Progress(moved_at=board.now)


def _pause(_: Board, target: Target) -> int:
    tasks = target.unfinished_tasks
    target.graph.set_paused(tasks, is_paused=True)
    return sum(task.counts[PENDING] + task.counts[CommandState.QUEUED] for task in tasks)


def resume(_: Board, target: Target) -> int:
    tasks = [task for task in target.node.tasks() if task.index in target.graph.record.paused]
    target.graph.set_paused(tasks, is_paused=False)
    return sum(task.counts[PENDING] for task in tasks)


def _cancel(board: Board, target: Target) -> int:
    graph = target.graph
    if target.command:
        return _end_command(board, graph, target.command, CommandState.CANCELED, "cancel")
    tasks = target.unfinished_tasks
    count = sum(task.counts[PENDING] + task.live for task in tasks)
    graph.set_paused(tasks, is_paused=False)
    graph.set_canceled(tasks, is_canceled=True)
    for run in board.runs_of(graph):
        # A pilot may serve other tasks too, and leaves by itself when they have no more.
        if target.node in run.task.lineage() and (run.record.command or target.node is graph.root):
            run.record.doom = "skip" if run.record.doom == "skip" else "cancel"
            board.save_run(run)
    return count


def _skip(board: Board, target: Target) -> int:
    if not target.command:
        raise UsageError(f"skip takes one command, such as {target.graph.id}.1")
    return _end_command(board, target.graph, target.command, CommandState.SKIPPED, "skip")


def _end_command(board: Board, graph: Graph, number: int, state: CommandState, doom: Doom) -> int:
    if run := next((run for run in board.runs_of(graph) if run.record.command == number), None):
        run.record.doom = doom
        board.save_run(run)
    elif graph.state_of(graph.task_of(number), number) in (PENDING, *(RETRIED_STATES if doom == "skip" else ())):
        board.set_state(graph, number, state)
    else:
        return 0
    return 1


def retry(board: Board, target: Target, states: tuple[CommandState, ...] = RETRIED_STATES) -> int:
    graph, tasks = target.graph, list(target.node.tasks())
    for run in board.runs_of(graph):
        is_meant = run.record.command == target.command if target.command else target.node in run.task.lineage()
        if is_meant and run.record.doom == "cancel" and run.record.command:
            run.record.doom = "redo"
            board.save_run(run)
    before = target.node.counts[PENDING]
    if target.command:
        states = (*states, CommandState.SKIPPED)
        for number in target.node.numbers if target.node.index in graph.record.canceled else ():
            if number != target.command and graph.state_of(target.node, number) is CommandState.CANCELED:
                board.set_state(graph, number, CommandState.CANCELED)  # they stay so without the task's mark
    graph.set_canceled(tasks, is_canceled=False)
    for number in [target.command] if target.command else (number for task in tasks for number in task.numbers):
        if (record := graph.commands.get(number)) and record.state in states:
            record.failures = record.kills = 0
            board.set_state(graph, number, PENDING)
    return target.node.counts[PENDING] - before


def _archive(board: Board, target: Target) -> int:
    graph = target.graph
    if target.node is not graph.root:
        raise UsageError(f"only a whole graph can be archived; this is a part of {graph.id}")
    if graph in board.active:
        raise UsageError(f"graph {graph.id} has work left; cancel it first")
    lifecycle.archive(board, graph)
    return graph.root.total


VERBS: dict[str, Callable[[Board, Target], int]] = {
    "pause": _pause,
    "resume": resume,
    "cancel": _cancel,
    "retry": retry,
    "skip": _skip,
    "archive": _archive,
}
