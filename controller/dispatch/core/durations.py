"""How long commands take, as far as can be told."""

from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import Graph, Node

LEAST_OVERRUN_S = 120.0
MOST_REMEMBERED = 10_000


def typical_s(board: Board, graph: Graph, task: Node) -> float | None:
    count, seconds = task.timed
    return seconds / count if count else task.spec.estimate_s or board.remembered_s.get(_likeness(graph, task))


def remember(board: Board, graph: Graph) -> None:
    """The same task of the same user is likely to come again."""
    for task in graph.nodes[:MOST_REMEMBERED]:
        if task.timed[0]:
            board.remembered_s[_likeness(graph, task)] = task.timed[1] / task.timed[0]
    for old in list(board.remembered_s)[:-MOST_REMEMBERED]:
        del board.remembered_s[old]


def _likeness(graph: Graph, task: Node) -> tuple[str, str, str]:
    return graph.record.owner, graph.spec.name, task.spec.name


def elapsed_s(board: Board, run: Run) -> float:
    return max(board.epoch_s - (run.record.started_epoch_s or board.epoch_s), 0.0)


def remaining_s(board: Board, run: Run) -> float | None:
    """None if nothing is known, or if it has so far outrun its estimate that this tells nothing."""
    if run.trace.ending:
        return 0.0
    spent_s, whole_s = elapsed_s(board, run), typical_s(board, run.graph, run.task)
    if run.framed_s and run.trace.frames_done and run.record.command:
        command = run.graph.command(run.record.command)
        frames, frame_s = command.end - command.start + 1, run.framed_s / run.trace.frames_done
        if spent_s - run.framed_s > frame_s + max(frame_s / 2, LEAST_OVERRUN_S):
            return None
        whole_s = frames * frame_s
    if whole_s is None or spent_s > whole_s + max(whole_s / 2, LEAST_OVERRUN_S):
        return None
    return max(whole_s - spent_s, 0.0)
