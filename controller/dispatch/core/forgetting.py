"""Keeps the archive within bounds. It never touches the spool, where the logs and outputs are."""

from controller.dispatch.core.board import Board, RecordKey
from controller.dispatch.core.records import GraphRecord

MOST_GRAPHS_PER_USER, MOST_COMMANDS_PER_USER = 10_000, 5_000_000  # in the archive
COMMANDS_AT_ONCE = 2000  # the journal waits while they are deleted


def forget_oldest(board: Board) -> None:
    """A graph's own record goes last, so a daemon that stops midway begins on it again."""
    while board.archives_grown:
        _trim(board, board.archives_grown.pop())
    left = COMMANDS_AT_ONCE
    while board.forgetting and left > 0:
        graph_id, count = next(iter(board.forgetting.items()))
        rest = max(count - left, 0)
        board.changed |= {RecordKey("command", str(graph_id), str(n)): None for n in range(rest + 1, count + 1)}
        board.forgetting[graph_id], left = rest, left - count - 1
        if not rest:
            board.changed |= {RecordKey(kind, "", str(graph_id)): None for kind in ("graph", "spec")}
            del board.forgetting[graph_id]


def _trim(board: Board, owner: str) -> None:
    newest_first = [own for own in reversed(board.records.values()) if own.owner == owner and own.archived]
    commands = 0
    for graphs, record in enumerate(newest_first, start=1):
        commands += _commands(record)
        if graphs > MOST_GRAPHS_PER_USER or commands > MOST_COMMANDS_PER_USER:
            board.forgetting[record.id] = _commands(board.records.pop(record.id))


def _commands(record: GraphRecord) -> int:
    return int(record.archived["total"]) if record.archived else 0
