"""Submitted work as plain data. It has no command line and no environment, but a sweep's commands are named by
their parameters.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from controller.dispatch.core import reasons
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.outcomes import outcome
from controller.dispatch.core.records import CommandState, DataRecord, GraphRecord

Document = dict[str, Any]

SWEEP_STATES = {
    **dict.fromkeys([PENDING, CommandState.CANCELED], "to do"),
    **dict.fromkeys([CommandState.QUEUED, CommandState.RUNNING], "running"),
    **dict.fromkeys([CommandState.ERROR, CommandState.TIMEOUT], "failed"),
    CommandState.DONE: "done",
    CommandState.SKIPPED: "skipped",
}


class _Live:
    """A graph's running commands, as the descriptions need them."""

    def __init__(self, board: Board, graph: Graph) -> None:
        self.by_command = {run.record.command: run for run in board.runs_of(graph) if run.record.command}
        self.by_node: dict[Node, Run] = {}
        self.progress = dict.fromkeys((run.task for run in self.by_command.values()), 0.0)
        for number, run in sorted(self.by_command.items(), key=lambda item: _telling_first(item[1])):
            for node in run.task.lineage():
                self.by_node.setdefault(node, run)
            self.progress[run.task] += _completion(graph, number, run)


def _telling_first(run: Run) -> tuple[bool, bool]:
    """A task that has commands left has not "just ended"."""
    return bool(run.trace.ending), run.record.stage != "running"


def _completion(graph: Graph, number: int, run: Run) -> float:
    command = graph.command(number)
    return min(run.trace.frames_done / (command.end - command.start + 1), 1.0)


def summary(board: Board, graph: Graph) -> Document:
    return _summary(board, graph, _Live(board, graph))


def _summary(board: Board, graph: Graph, live: _Live) -> Document:
    record, spec, progress = graph.record, graph.spec, board.active.get(graph)
    combinations = Counter(dict.fromkeys(SWEEP_STATES.values(), 0))
    for state, count in graph.root.counts.items():
        combinations[SWEEP_STATES[state]] += count
    return {
        **_node(board, graph, graph.root, live),
        "name": spec.name,
        "kind": spec.kind,
        "user": record.owner,
        "pools": list(spec.pools),
        "outcome": outcome(graph),
        "combinations": dict(combinations) if spec.kind == "sweep" else None,
        "share_slots": sum(pool.shares.get(graph.id, 0) for pool in board.pools.values()) if progress else 0,
        "pilots": sum(run.record.command is None for run in board.runs_of(graph)),
        "submitted_epoch_s": record.submitted_epoch_s,
        "ended_epoch_s": record.over_epoch_s,
        "priority_until_epoch_s": board.priority_until(graph),
        "deadline_epoch_s": spec.deadline_epoch_s,
        "window_epoch_s": record.start_epoch_s,
        "window_saving_share": record.saving_share,
        "window_note": (progress and progress.window_note) or None,
        "archived": record.archived is not None,
    }


def _node(board: Board, graph: Graph, node: Node, live: _Live) -> Document:
    run = live.by_node.get(node)
    return {
        "id": graph.id + node.index,
        "name": node.spec.name,
        "type": "group" if node.spec.is_group else "task",
        "status": str(node.status),
        "completion": (node.finished + live.progress.get(node, 0.0)) / node.total if node.total else 1.0,
        "total": node.total,
        "counts": {state.value: node.counts[state] for state in CommandState},
        "tags": dict(node.spec.tags),
        "reason": reasons.of_node(board, graph, node, live.by_node),
        **_job(run),
    }


def _job(run: Run | None) -> Document:
    return {"cluster": run and run.record.cluster, "job": (run and run.record.job_id) or None}


def detail(board: Board, graph: Graph, node: Node, *, state: str, offset: int, limit: int) -> Document:
    """One page of a group's tree, or of a task's commands."""
    live, page = _Live(board, graph), (offset, offset + limit)
    nodes, commands = [], []
    if node.spec.is_group and not state:
        listed = itertools.islice(node.beneath(), 1, None)
        depth = sum(1 for _ in node.lineage())
        nodes = [
            _node(board, graph, own, live) | {"depth": sum(1 for _ in own.lineage()) - depth}
            for own in itertools.islice(listed, *page)
        ]
        total = node.size - 1
    else:
        numbers = list(_numbers(graph, node, state))
        commands = [_command(board, graph, number, live) for number in itertools.islice(numbers, *page)]
        total = len(numbers)
    path = [{"id": graph.id + own.index, "name": own.spec.name} for own in reversed(list(node.lineage()))]
    own = _node(board, graph, node, live)
    return {
        "graph": _summary(board, graph, live),
        "node": own,
        "path": path,
        "nodes": nodes,
        "commands": commands,
        "total": total,
    }


def _numbers(graph: Graph, node: Node, wanted: str) -> Iterator[int]:
    states = {state for state in CommandState if wanted in (state, SWEEP_STATES[state])}
    if wanted == CommandState.RUNNING and graph.spec.kind != "sweep":
        states.discard(CommandState.QUEUED)
    for task in node.tasks():
        yield from (n for n in task.numbers if graph.state_of(task, n) in states) if wanted else task.numbers


def command(board: Board, graph: Graph, number: int) -> Document:
    return _command(board, graph, number, _Live(board, graph))


def _command(board: Board, graph: Graph, number: int, live: _Live) -> Document:
    task, record, run = graph.task_of(number), graph.commands.get(number), live.by_command.get(number)
    state, note = graph.state_of(task, number), record.note if record else ""
    why = reasons.of_run(board, run) if run else reasons.of_pending(board, graph, task) if state is PENDING else ""
    is_finished = state in (CommandState.DONE, CommandState.SKIPPED)
    return {
        "id": f"{graph.id}.{number}",
        "name": graph.command(number).description,
        "state": state.value,
        "combination_state": SWEEP_STATES[state] if graph.spec.kind == "sweep" else None,
        "completion": _completion(graph, number, run) if run else float(is_finished),
        "failures": record.failures if record else 0,
        "kills": record.kills if record else 0,
        "logs": len(record.logs) if record else 0,
        "host": (run.trace.host if run else record and record.host) or None,
        "exit_status": record.exit_status if record and not run else None,
        "seconds": record.seconds if record and not run else None,
        "reason": "; ".join(filter(None, [note, why])),
        **_job(run),
    }


def overview(board: Board, records: list[GraphRecord], *, with_archived: bool, offset: int, limit: int) -> Document:
    """Graphs at work come first, then the newest."""
    listed = [record for record in records if with_archived or record.archived is None]
    listed.sort(key=lambda record: (record.over_epoch_s is not None, -record.id))
    graphs = [dict(own.archived or summary(board, board.graphs[own.id])) for own in listed[offset:][:limit]]
    users: dict[str, Counter[str]] = {}
    for graph in (board.graphs[record.id] for record in records if record.id in board.graphs):
        counts = users.setdefault(graph.record.owner, Counter(dict.fromkeys(["graphs", *CommandState], 0)))
        counts.update({"graphs": 1, **{state.value: count for state, count in graph.root.counts.items()}})
    used = Counter[str]()
    for run in board.runs.values():
        used[run.record.pool] += run.record.slots
    return {
        "graphs": graphs,
        "total": len(listed),
        "users": [
            {"user": name, "graphs": counts.pop("graphs"), "counts": dict(counts)}
            for name, counts in sorted(users.items())
        ],
        "pools": [
            {"name": name, "cluster": pool.cluster.name, "queue": pool.settings.queue, "slots": pool.slots}
            | {"slots_given": used[name], "problem": pool.engine_error or pool.fault or None}
            for name, pool in board.pools.items()
        ],
        "licences": [
            {"name": name, "count": own.count, "held": board.licences_held[name]}
            | {"used_elsewhere": found if isinstance(found, int) else None}
            for name, own in board.licences.items()
            for found in [board.licences_elsewhere.get(name)]
        ],
        "priorities": [
            {"subject": own.subject, "until_epoch_s": own.until_epoch_s, "given_by": own.given_by}
            for own in board.priorities.values()
        ],
    }


def data_set(board: Board, data: DataRecord) -> Document:
    failures = (board.setbacks.get(("stage", data.key, cluster)) for cluster in data.staged)
    return {
        "name": data.name,
        "user": data.owner,
        "copies": [{"host": c.host, "path": c.path, "site": c.site, "machine": c.machine} for c in data.copies],
        "staged": {cluster: path or None for cluster, path in data.staged.items()},
        "is_removed": data.is_removed,
        "problem": next((failure.reason for failure in failures if failure), None),
    }
