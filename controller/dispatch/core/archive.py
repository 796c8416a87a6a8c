"""A graph's end, its move to the archive, and the archive's bounds. The spool, with its logs, is never touched."""

import math

from controller.dispatch.core import descriptions
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.work_queue import WorkQueue
from controller.state.store import Key

MOST_GRAPHS_PER_USER, MOST_COMMANDS_PER_USER = 10_000, 5_000_000  # in the archive
COMMANDS_AT_ONCE = 2000  # the journal waits while they are deleted
MOST_PAST_DURATIONS = 10_000


def update(work: WorkQueue) -> None:
    for graph in [graph for graph, progress in work.active.items() if not (graph.open_tasks or progress.runs)]:
        _end(work, graph)
    oldest_s = work.epoch_s - work.settings.dispatch.archive_after_s
    for graph in [graph for graph in work.graphs.values() if (graph.record.over_epoch_s or math.inf) < oldest_s]:
        add(work, graph)
    while work.archives_grown:
        _trim(work, work.archives_grown.pop())
    _purge_some(work)


def _end(work: WorkQueue, graph: Graph) -> None:
    del work.active[graph]
    graph.record.over_epoch_s = work.epoch_s
    work.save_graph(graph)
    work.drop_backoffs(graph)
    for task in graph.nodes[:MOST_PAST_DURATIONS]:
        if task.timed[0]:
            work.past_durations_s[graph.likeness(task)] = task.timed[1] / task.timed[0]
    for old in list(work.past_durations_s)[:-MOST_PAST_DURATIONS]:
        del work.past_durations_s[old]


def add(work: WorkQueue, graph: Graph) -> None:
    graph.record.archived = descriptions.summary(work, graph) | {"archived": True}
    work.save_graph(graph)
    del work.graphs[graph.id]
    work.archives_grown.add(graph.record.owner)


def _trim(work: WorkQueue, owner: str) -> None:
    totals = {own.id: own.archived["total"] for own in work.records.values() if own.owner == owner and own.archived}
    commands = 0
    for graphs, graph_id in enumerate(reversed(totals), start=1):
        commands += totals[graph_id]
        if graphs > MOST_GRAPHS_PER_USER or commands > MOST_COMMANDS_PER_USER:
            work.purge_backlog[graph_id] = totals[graph_id]
            del work.records[graph_id]


def _purge_some(work: WorkQueue) -> None:
    """A graph's own record goes last, so a daemon that stops midway begins on it again."""
    left = COMMANDS_AT_ONCE
    while work.purge_backlog and left > 0:
        graph_id, count = next(iter(work.purge_backlog.items()))
        rest = max(count - left, 0)
        work.changed |= {Key("command", str(graph_id), str(n)): None for n in range(rest + 1, count + 1)}
        work.purge_backlog[graph_id], left = rest, left - count - 1
        if not rest:
            work.changed |= {Key(kind, "", str(graph_id)): None for kind in ("graph", "spec")}
            del work.purge_backlog[graph_id]
