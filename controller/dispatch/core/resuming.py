"""A sweep that is submitted again under its name."""

from controller.dispatch.core import steering
from controller.dispatch.core.board import Board
from controller.dispatch.core.graph import PENDING, Graph
from controller.dispatch.core.pools import want_of
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.core.steering import RETRIED_STATES, Target

_DROPPED = "it is no longer in the sweep"


def merged_sweep(old: GraphSpec, new: GraphSpec) -> tuple[GraphSpec, list[int]]:
    """The new one, with each known combination under its old number; and the numbers of those that it lacks."""
    wanted = {command.description: command for command in new.nodes[-1].commands}
    known = old.nodes[-1].commands
    dropped = [number for number, command in enumerate(known, 1) if command.description not in wanted]
    new.nodes[-1].commands = [*(wanted.pop(command.description, command) for command in known), *wanted.values()]
    return new, dropped


def resume_sweep(board: Board, old: Graph, spec: GraphSpec, dropped: list[int], *, retries: bool) -> Graph:
    graph = Graph(old.record, spec, old.commands)
    board.graphs[graph.id] = graph
    board.drop_setbacks(old)
    if progress := board.active.pop(old, None):
        board.active[graph] = progress
        for run in progress.runs.values():
            run.graph, run.task = graph, graph.nodes[run.record.task]
            if (want_of(old.root.spec), old.spec.pools) != (want_of(graph.root.spec), spec.pools):
                run.record.is_dismissed = True
                run.record.doom = run.record.doom or ("" if run.record.stage == "running" else "withdraw")
                board.save_run(run)
    gone, target = set(dropped), Target(graph, graph.root)
    for number, record in list(graph.commands.items()):
        if record.note == _DROPPED and number not in gone:
            board.set_state(graph, number, PENDING)
    steering.resume(board, target)
    steering.retry(board, target, RETRIED_STATES if retries else (CommandState.CANCELED,))
    for number in dropped:
        if graph.state_of(graph.nodes[-1], number) in (PENDING, *RETRIED_STATES):
            board.set_state(graph, number, CommandState.SKIPPED, _DROPPED)
    board.save_graph(graph)
    steering.reopen(board, graph)
    return graph
