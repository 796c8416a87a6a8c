"""Takes a graph or a sweep in. Nothing changes until all of it is valid, and it is stored before it is acknowledged."""

import dataclasses
import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from controller.dispatch.core import descriptions, job_control, resubmission
from controller.dispatch.core.graph import FAILED_STATES, Graph
from controller.dispatch.core.records import CommandRecord, GraphRecord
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
MOST_FROM_ARCHIVE = 50  # graphs of one name that are read to find the last from a folder

_one_at_a_time = threading.Lock()  # a large one takes hundreds of megabytes while it is read


def accept(
    dispatcher: Dispatcher, owner: Caller, content: bytes, options: Mapping[str, Any], epoch_s: float, *, is_sweep: bool
) -> dict[str, Any]:
    with turn(_one_at_a_time, PATIENCE_S, "other graphs are being read"):
        own_options = {key: value for key, value in options.items() if key not in ("retry", "changed")}
        spec = (read_sweep if is_sweep else read_graph)(content, dispatcher.settings, own_options, epoch_s)
        require_feasible(dispatcher, owner.name, spec)
        retries, only_changed = bool(options.get("retry")), bool(options.get("changed"))
        if is_sweep and (resumed := _resume(dispatcher, owner, spec, retries=retries, redoes_changed=only_changed)):
            return resumed
        return _add(dispatcher, owner, spec, epoch_s, only_changed=only_changed)


def _commands(count: int) -> str:
    return f"{count:,} command{'s' * (count != 1)}"


def _earlier(
    dispatcher: Dispatcher, owner: Caller, spec: GraphSpec, *, with_archived: bool
) -> Iterator[tuple[Graph, bool]]:
    """Its owner's graphs of this name and folder, the newest first, and whether each is at work."""
    like = list[tuple[GraphRecord, Graph | None, bool]]()
    with dispatcher.locked() as work:
        for record in (own for own in reversed(work.records.values()) if own.owner == owner.name):
            if graph := work.graphs.get(record.id):
                if (graph.spec.kind, graph.spec.name) == (spec.kind, spec.name):
                    like.append((record, graph, graph in work.active))
            elif with_archived and (own := record.archived) and (own["kind"], own["name"]) == (spec.kind, spec.name):
                like.append((record, None, False))
    reads = itertools.count()
    for record, graph, is_at_work in like:
        if graph is None and next(reads) >= MOST_FROM_ARCHIVE:
            return
        old = graph or dispatcher.storage.graph(record)
        if old.spec.directory == spec.directory and (is_at_work or resubmission.has_left_anything(old)):
            yield old, is_at_work


def _compare(
    dispatcher: Dispatcher, owner: Caller, graph: Graph, *, only_changed: bool
) -> tuple[dict[int, CommandRecord], str]:
    """With its owner's last graph of this name and folder: what is taken over from that, and what to say of it."""
    spec = graph.spec
    with_archived = only_changed and spec.kind == "graph"  # a sweep is archived to begin anew
    old, is_at_work = next(_earlier(dispatcher, owner, spec, with_archived=with_archived), (None, False))
    if old is None:
        lacking = "graph of this name that has run in" if with_archived else "unarchived sweep of this name from"
        return {}, f"All of it runs, as you have no {lacking} this folder." * only_changed
    if is_at_work and only_changed:
        raise UsageError(f"your graph {old.id} of this name is still at work; wait for its end, or cancel it first")
    if is_at_work:
        return {}, f"Your graph {old.id} of this name is still at work, and both will run."
    with uncollected:  # not locked, as it may take seconds, and a finished command stays so
        kept = resubmission.reusable(old, graph)
    if not only_changed:
        offer = (
            f"All of it runs again; --changed would have left out the {_commands(len(kept))} done in graph {old.id}."
        )
        return {}, offer if kept else ""
    if not kept:
        return {}, f"All of it runs, as all has failed or changed since graph {old.id}, or depends on what has."
    though = ", though your shell's variables differ" * resubmission.has_other_variables(old.spec, spec)
    return kept, f"It keeps the {_commands(len(kept))} done in graph {old.id}{though}."


def _add(
    dispatcher: Dispatcher, owner: Caller, spec: GraphSpec, epoch_s: float, *, only_changed: bool
) -> dict[str, Any]:
    record = GraphRecord(0, owner.name, owner.uid, epoch_s)
    with uncollected:
        graph, text = Graph(record, spec, {}), packed(spec)
    kept, note = _compare(dispatcher, owner, graph, only_changed=only_changed)
    if kept:
        with uncollected:
            graph = Graph(record, spec, kept)
        note += "" if graph.open_tasks else " Nothing has failed or changed, so nothing runs."
    paused = (node for node in graph.nodes if node.spec.starts_paused)
    graph.set_paused(list({task: None for node in paused for task in node.tasks()}), is_paused=True)
    with dispatcher.locked() as work:
        _require_room(work, owner, graph.root.total, more_graphs=1)
        record.id = work.record.next_id
        following = dataclasses.replace(work.record, next_id=record.id + len(spec.nodes))
        records = {WORK_QUEUE_KEY: following, Key("graph", "", str(record.id)): record} | _keyed(graph, kept)
        dispatcher.storage.write(records, {spec_key(record.id): text})
        work.record = following
        work.add_graph(graph)
        dispatcher.poke.set()
        told = {"nodes": len(spec.nodes), "resumed": False, "queued": graph.root.total - len(kept), "note": note}
        return descriptions.summary(work, graph) | told


def _keyed(graph: Graph, commands: Mapping[int, CommandRecord]) -> dict[Key, object]:
    return {Key("command", str(graph.id), str(number)): record for number, record in commands.items()}


def _resume(
    dispatcher: Dispatcher, owner: Caller, spec: GraphSpec, *, retries: bool, redoes_changed: bool
) -> dict[str, Any] | None:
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
        retries |= resubmission.has_other_variables(old.spec, spec)  # as when -V mends a missing command
        spec, dropped = job_control.merged_sweep(old.spec, spec)
        _require_room(work, owner, len(spec.nodes[-1].commands) - old.root.total, more_graphs=0)
        changes = job_control.note_changes(old, spec)
        dispatcher.storage.write(_keyed(old, changes), {spec_key(old.id): packed(spec)})
        old.commands |= changes
        work.changed |= {key: own for key, own in _keyed(old, changes).items() if key in work.changed}
        resumed = job_control.resume_sweep(work, old, spec, dropped, retries=retries, redoes_changed=redoes_changed)
        dispatcher.store()
        told = {"nodes": len(spec.nodes), "resumed": True, "queued": resumed.queued, "note": _left_out(resumed)}
        return descriptions.summary(work, resumed.graph) | told


def _left_out(resumed: job_control.Resumed) -> str:
    failed, outdated = sum(resumed.graph.root.counts[state] for state in FAILED_STATES), resumed.outdated
    notes = [f"--retry runs the {_commands(failed)} that failed."] if failed else []
    notes += [f"--changed runs the {_commands(outdated)} that began before the sweep was changed."] if outdated else []
    return " ".join(notes)


def _require_room(work: WorkQueue, owner: Caller, more_commands: int, more_graphs: int) -> None:
    own = [
        graph.root.total + len(graph.nodes) // 2 for graph in work.graphs.values() if graph.record.owner == owner.name
    ]
    if len(own) + more_graphs > MOST_GRAPHS_PER_USER or sum(own) + more_commands > MOST_COMMANDS_PER_USER:
        limits = f"{MOST_GRAPHS_PER_USER:,} graphs and {MOST_COMMANDS_PER_USER:,} commands"
        raise UsageError(f"a user may have {limits} that are not archived; `gridnap jobs archive ID` makes room")
