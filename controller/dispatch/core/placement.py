"""Whether a task may go to a pool now, and in which folder it would work there."""

from typing import NamedTuple

from controller.dispatch.core import data_sets, walltime
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.pools import Pool
from controller.dispatch.core.records import DataRecord
from controller.dispatch.core.spec import Needs
from controller.dispatch.core.work_queue import WorkQueue
from controller.model.launching import Shape


class Place(NamedTuple):
    shape: Shape
    directory: str


def place(work: WorkQueue, graph: Graph, task: Node, pool: Pool, *, may_stage: bool = False) -> Place | str:
    """Or why not."""
    needs = task.spec.needs
    if isinstance(shape := pool.shape_for(needs), str):
        return shape
    if needs.is_for_pilot and not work.settings.dispatch.pilot_listen:
        return "it is for pilots, and the settings no longer have dispatch.pilot_listen"
    if reason := walltime.refusal(work, graph, pool, needs) or work.backoff_reason((graph, pool.name, needs)):
        return reason
    if not needs.data:
        return Place(shape, graph.spec.directory)
    if (data := data_sets.find(work, graph.record.owner, needs.data)) is None:
        return f"{graph.record.owner} has no data set {needs.data}; `gridnap data add` registers one"
    if directory := _folder(data, pool):
        return Place(shape, directory)
    return _await_data(work, data, needs, pool, work.pools_of(graph), may_stage=may_stage)


def _folder(data: DataRecord, pool: Pool) -> str:
    site, machine = pool.settings.site, pool.settings.machine or pool.cluster.name
    near = (c for c in data.copies if (c.site or c.machine) and c.site in ("", site) and c.machine in ("", machine))
    return next((copy.path for copy in near), data.staged.get(pool.cluster.name, ""))


def _await_data(
    work: WorkQueue, data: DataRecord, needs: Needs, pool: Pool, pools: list[Pool], *, may_stage: bool
) -> str:
    able = [own for own in pools if not own.has_been_read or not isinstance(own.shape_for(needs), str)]
    if home := next((own for own in able if _folder(data, own)), None):
        return f"its data is in pool {home.name}"
    if coming := next((own for own in able if own.cluster.name in data.staged), None):
        failure = work.backoffs.get(("stage", data.key, coming.cluster.name))
        return f"the data set {data.name} " + (
            "could not be staged; `gridnap data` tells why" if failure else "is being staged"
        )
    if data_sets.source_for(data, pool.settings.site) is None:
        return f"no copy of {data.name} has this pool's labels, and none names a host to fetch it from"
    if may_stage:
        data.staged = {**data.staged, pool.cluster.name: ""}
        data_sets.save(work, data)
    return f"the data set {data.name} is being staged"
