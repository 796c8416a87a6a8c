"""Takes a graph or a sweep in. Nothing changes until all of it is valid, and it is stored before it is acknowledged."""

import dataclasses
import threading
from collections.abc import Mapping
from typing import Any

from controller.dispatch.core import descriptions, job_control
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.records import GraphRecord
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.core.work_queue import WorkQueue
from controller.dispatch.formats.reader import read_graph, read_sweep
from controller.dispatch.service.dispatcher import Dispatcher
from controller.dispatch.service.feasibility import require_feasible
from controller.dispatch.service.storage import WORK_QUEUE_KEY, packed, spec_key
from controller.dispatch.service.turns import turn
from controller.errors import UsageError
from controller.garbage import uncollected
from controller.model.callers import Caller
from controller.state.store import Key

MOST_GRAPHS_PER_USER, MOST_COMMANDS_PER_USER = 2000, 1_000_000  # that are not archived
PATIENCE_S = 45.0

_one_at_a_time = threading.Lock()  # a large one takes hundreds of megabytes while it is read


def accept(
    dispatcher: Dispatcher, owner: Caller, content: bytes, options: Mapping[str, Any], epoch_s: float, *, is_sweep: bool
) -> dict[str, Any]:
    with turn(_one_at_a_time, PATIENCE_S, "other graphs are being read"):
        own_options = {key: value for key, value in options.items() if key != "retry"}
        spec = (read_sweep if is_sweep else read_graph)(content, dispatcher.settings, own_options, epoch_s)
        require_feasible(dispatcher, owner.name, spec)
        if is_sweep and (resumed := _resume(dispatcher, owner, spec, retries=bool(options.get("retry")))):
            return resumed
        return _add(dispatcher, owner, spec, epoch_s)


def _add(dispatcher: Dispatcher, owner: Caller, spec: GraphSpec, epoch_s: float) -> dict[str, Any]:
    record = GraphRecord(0, owner.name, owner.uid, epoch_s)
    with uncollected:
        graph, text = Graph(record, spec, {}), packed(spec)
    paused = (node for node in graph.nodes if node.spec.starts_paused)
    graph.set_paused(list({task: None for node in paused for task in node.tasks()}), is_paused=True)
    with dispatcher.locked() as work:
        _require_room(work, owner, graph.root.total, more_graphs=1)
        record.id = work.record.next_id
        following = dataclasses.replace(work.record, next_id=record.id + len(spec.nodes))
        records = {WORK_QUEUE_KEY: following, Key("graph", "", str(record.id)): record}
        dispatcher.storage.write(records, {spec_key(record.id): text})
        work.record = following
        work.add_graph(graph)
        dispatcher.poke.set()
        return descriptions.summary(work, graph) | {"nodes": len(spec.nodes), "resumed": False}


def _resume(dispatcher: Dispatcher, owner: Caller, spec: GraphSpec, *, retries: bool) -> dict[str, Any] | None:
    with dispatcher.locked() as work:
        same = (
            g
            for g in work.graphs.values()
            if (g.record.owner, g.spec.kind, g.spec.name) == (owner.name, "sweep", spec.name)
        )
        if (old := next(same, None)) is None:
            return None
        if old.spec.directory != spec.directory:
            raise UsageError(
                f"your sweep {old.id} of this name ran in another folder; resume it from there, or give --name"
            )
        spec, dropped = job_control.merged_sweep(old.spec, spec)
        _require_room(work, owner, len(spec.nodes[-1].commands) - old.root.total, more_graphs=0)
        dispatcher.storage.write({}, {spec_key(old.id): packed(spec)})
        graph = job_control.resume_sweep(work, old, spec, dropped, retries=retries)
        dispatcher.store()
        return descriptions.summary(work, graph) | {"nodes": len(spec.nodes), "resumed": True}


def _require_room(work: WorkQueue, owner: Caller, more_commands: int, more_graphs: int) -> None:
    own = [
        graph.root.total + len(graph.nodes) // 2 for graph in work.graphs.values() if graph.record.owner == owner.name
    ]
    if len(own) + more_graphs > MOST_GRAPHS_PER_USER or sum(own) + more_commands > MOST_COMMANDS_PER_USER:
        limits = f"{MOST_GRAPHS_PER_USER:,} graphs and {MOST_COMMANDS_PER_USER:,} commands"
        raise UsageError(f"a user may have {limits} that are not archived; `gridnap jobs archive ID` makes room")
