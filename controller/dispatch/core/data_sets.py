"""Registers data sets, and has them staged and cleared away."""

import re
from collections.abc import Iterator, Sequence

from controller.dispatch.core.board import Board
from controller.dispatch.core.errands import Errand, Stage, Unstage
from controller.dispatch.core.graph import PENDING, Graph
from controller.dispatch.core.placing import data_set, save_data, source_for
from controller.dispatch.core.records import DataRecord
from controller.errors import NotFoundError, UsageError
from controller.model.launching import Copy

MOST_SETS_PER_USER, MOST_COPIES = 1000, 100
_PLACE = re.compile(r"(?:((?:\w[\w.-]*@)?\w[\w.-]*(?::\d{1,5})?):)?(/[^\x00-\x1f]{0,4000})", re.ASCII)


def parse_copy(place: str, site: str, machine: str) -> Copy:
    if not (place + site + machine).isprintable():
        raise UsageError("a place and its labels must be printable text in UTF-8")
    if not (found := _PLACE.fullmatch(place)):
        raise UsageError(f"{place[:200]!r} is not a place; write /absolute/folder or host:/absolute/folder")
    if not (found[1] or site or machine):
        raise UsageError("nothing could use a copy with no host, --site or --machine")
    if max(len(site), len(machine)) > 200:
        raise UsageError("a label has at most 200 characters")
    return Copy(found[2], found[1] or "", site, machine)


def register(board: Board, owner: str, name: str, copies: Sequence[Copy], new_key: str) -> DataRecord:
    """For a name that is known, it adds the copies."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise UsageError(f"{name[:80]!r} cannot name a data set; use up to 64 letters, digits, dots and dashes")
    data = data_set(board, owner, name) or DataRecord(owner, name, f"{name}-{new_key}", ())
    every = tuple(dict.fromkeys([*data.copies, *copies]))
    others = sum(own.owner == owner and own is not data for own in board.data.values())
    if len(every) > MOST_COPIES or others >= MOST_SETS_PER_USER:
        raise UsageError(f"a user has at most {MOST_SETS_PER_USER} data sets, of {MOST_COPIES} copies each")
    data.copies, board.data[data.key] = every, data
    for cluster in data.staged:
        board.setbacks.pop(("stage", data.key, cluster), None)
    save_data(board, data)
    return data


def remove(board: Board, owner: str, name: str) -> DataRecord:
    if (data := data_set(board, owner, name)) is None:
        raise NotFoundError(f"{owner} has no data set {name}")
    if graph := _user_of(board, data):
        raise UsageError(f"graph {graph.id} still needs {name}; let it end, or cancel it")
    data.is_removed = True
    for cluster in data.staged:
        board.setbacks.pop(("stage", data.key, cluster), None)
    save_data(board, data)
    return data


def _user_of(board: Board, data: DataRecord) -> Graph | None:
    own = (graph for graph in board.active if graph.record.owner == data.owner)
    return next(
        (g for g in own if any(t.live or t.counts[PENDING] for t in g.tasks_with_data.get(data.name, ()))), None
    )


def errands(board: Board) -> Iterator[Errand]:
    for data in list(board.data.values()):
        if data.is_removed and not data.staged:
            del board.data[data.key]
            save_data(board, data)
        for cluster, folder in data.staged.items():
            pool = next((pool for pool in board.pools.values() if pool.cluster.name == cluster), None)
            if not pool or (Stage, cluster, data.owner) in board.lanes or board.setback(("stage", data.key, cluster)):
                continue
            failure = board.setbacks.get(("stage", data.key, cluster))
            if data.is_removed:
                yield Unstage(cluster, data.owner, data.key)
            elif not folder and _user_of(board, data):
                source = source_for(data, pool.settings.site, failure.failures if failure else 0)
                yield from [Stage(cluster, data.owner, data.key, source)] if source else []


def take_staging(board: Board, errand: Stage | Unstage, folder: str) -> None:
    data = board.data[errand.key]
    others = {cluster: path for cluster, path in data.staged.items() if cluster != errand.cluster}
    data.staged = others | {errand.cluster: folder} if isinstance(errand, Stage) else others
    board.setbacks.pop(("stage", data.key, errand.cluster), None)
    save_data(board, data)
