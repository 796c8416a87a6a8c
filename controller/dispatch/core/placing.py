"""Whether a task may go to a pool now, and in which folder it would work there."""

from typing import NamedTuple

from controller.dispatch.core.board import Board, RecordKey
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.pools import Pool, Want, want_of
from controller.dispatch.core.records import DataRecord
from controller.model.launching import Copy, Shape


class Place(NamedTuple):
    shape: Shape
    directory: str


def pools_of(board: Board, graph: Graph) -> list[Pool]:
    return [board.pools[name] for name in graph.spec.pools if name in board.pools]


def place(board: Board, graph: Graph, task: Node, pool: Pool, *, may_stage: bool = False) -> Place | str:
    """Or why not."""
    want = want_of(task.spec)
    if isinstance(shape := pool.shape_for(want), str):
        return shape
    if want.is_for_pilot and not board.settings.dispatch.pilot_listen:
        return "it is for pilots, and the settings no longer have dispatch.pilot_listen"
    if setback := board.setback((graph, pool.name, want)):
        return setback
    if not want.data:
        return Place(shape, graph.spec.directory)
    if (data := data_set(board, graph.record.owner, want.data)) is None:
        return f"{graph.record.owner} has no data set {want.data}; `gridnap data add` registers one"
    if directory := _folder(data, pool):
        return Place(shape, directory)
    return _await_data(board, data, want, pool, pools_of(board, graph), may_stage=may_stage)


def data_set(board: Board, owner: str, name: str) -> DataRecord | None:
    return next((d for d in board.data.values() if (d.owner, d.name, d.is_removed) == (owner, name, False)), None)


def source_for(data: DataRecord, site: str, failures: int = 0) -> Copy | None:
    """The nearest copy that a host serves; after each failure, the next."""
    served = sorted((copy for copy in data.copies if copy.host), key=lambda copy: copy.site != site)
    return served[failures % len(served)] if served else None


def save_data(board: Board, data: DataRecord) -> None:
    board.changed[RecordKey("data", "", data.key)] = data if data.key in board.data else None


def _folder(data: DataRecord, pool: Pool) -> str:
    site, machine = pool.settings.site, pool.settings.machine or pool.cluster.name
    near = (c for c in data.copies if (c.site or c.machine) and c.site in ("", site) and c.machine in ("", machine))
    return next((copy.path for copy in near), data.staged.get(pool.cluster.name, ""))


def _await_data(board: Board, data: DataRecord, want: Want, pool: Pool, pools: list[Pool], *, may_stage: bool) -> str:
    able = [own for own in pools if not own.has_been_read or not isinstance(own.shape_for(want), str)]
    if home := next((own for own in able if _folder(data, own)), None):
        return f"its data is in pool {home.name}"
    if coming := next((own for own in able if own.cluster.name in data.staged), None):
        failure = board.setbacks.get(("stage", data.key, coming.cluster.name))
        return f"the data set {data.name} " + (
            "could not be staged; `gridnap data` tells why" if failure else "is being staged"
        )
    if source_for(data, pool.settings.site) is None:
        return f"no copy of {data.name} has this pool's labels, and none names a host to fetch it from"
    if may_stage:
        data.staged = {**data.staged, pool.cluster.name: ""}
        save_data(board, data)
    return f"the data set {data.name} is being staged"
