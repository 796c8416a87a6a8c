"""Submitted work as plain data. It has no command line and no environment, but a sweep's commands are named by
their parameters.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from controller.dispatch.core import reasons
from controller.dispatch.core.graph import PENDING, Graph, Node
from controller.dispatch.core.records import CommandState, DataRecord, GraphRecord
from controller.dispatch.core.spec import Status
from controller.dispatch.core.work_queue import Run, WorkQueue
from controller.model.api import Document

SWEEP_STATES = {
    **dict.fromkeys([PENDING, CommandState.CANCELED], "to do"),
    **dict.fromkeys([CommandState.QUEUED, CommandState.RUNNING], "running"),
    **dict.fromkeys([CommandState.ERROR, CommandState.TIMEOUT], "failed"),
    CommandState.DONE: "done",
    CommandState.SKIPPED: "skipped",
}
COMMAND_STATES = tuple(dict.fromkeys([*map(str, CommandState), *SWEEP_STATES.values()]))
_FAILURES = {Status.ERROR, Status.CANCELED}


class _Live:
    """A graph's running commands, as the descriptions need them."""

    def __init__(self, work: WorkQueue, graph: Graph) -> None:
        self.by_command = {run.record.command: run for run in work.runs_of(graph) if run.record.command}
        self.by_node: dict[Node, Run] = {}
        self.progress = dict.fromkeys((run.task for run in self.by_command.values()), 0.0)
        for number, run in sorted(self.by_command.items(), key=lambda item: _telling_first(item[1])):
            for node in run.task.lineage():
                self.by_node.setdefault(node, run)
            self.progress[run.task] += _completion(graph, number, run)


def _telling_first(run: Run) -> tuple[bool, bool, bool]:
    """A task that has commands left has not "just ended"."""
    return not (run.is_silent or run.revoked_at), bool(run.trace.ending), run.record.stage != "running"


def _completion(graph: Graph, number: int, run: Run) -> float:
    return min(run.trace.frames_done / graph.command(number).frames, 1.0)


def summary(work: WorkQueue, graph: Graph) -> Document:
    return _summary(work, graph, _Live(work, graph))


def _summary(work: WorkQueue, graph: Graph, live: _Live) -> Document:
    record, spec, progress = graph.record, graph.spec, work.active.get(graph)
    combinations = Counter(dict.fromkeys(SWEEP_STATES.values(), 0))
    for state, count in graph.root.counts.items():
        combinations[SWEEP_STATES[state]] += count
    return {
        **_node(work, graph, graph.root, live),
        "name": spec.name,
        "kind": spec.kind,
        "user": record.owner,
        "pools": list(spec.pools),
        "outcome": _outcome(graph),
        "combinations": dict(combinations) if spec.kind == "sweep" else None,
        "share_slots": sum(pool.shares.get(graph.id, 0) for pool in work.pools.values()) if progress else 0,
        "pilots": sum(run.record.command is None for run in work.runs_of(graph)),
        "submitted_epoch_s": record.submitted_epoch_s,
        "ended_epoch_s": record.over_epoch_s,
        "priority_until_epoch_s": work.priority_until(graph),
        "deadline_epoch_s": spec.deadline_epoch_s,
        "deadline_missed": has_missed_deadline(work, graph),
        "window_epoch_s": record.start_epoch_s,
        "window_saving_share": record.saving_share,
        "window_note": (progress and progress.window_note) or None,
        "archived": record.archived is not None,
    }


def has_missed_deadline(work: WorkQueue, graph: Graph) -> bool:
    deadline_s = graph.spec.deadline_epoch_s
    return deadline_s is not None and (graph.record.over_epoch_s or work.epoch_s) > deadline_s


def _archived(listed: Mapping[str, Any]) -> Document:
    """An earlier release did not note this."""
    return {"deadline_missed": listed["ended_epoch_s"] > (listed["deadline_epoch_s"] or math.inf), **listed}


def _outcome(graph: Graph) -> str | None:
    """Puli's statuses do not tell it: a branch for errors stays blocked after a success."""
    counts = graph.root.counts
    if graph.record.over_epoch_s is None:
        return None
    if graph.root.has_failures:
        return "failed"
    if counts[CommandState.CANCELED]:
        return "canceled"
    if counts[PENDING]:
        unneeded = _unneeded(graph)
        if any(task.counts[PENDING] and task not in unneeded for task in graph.root.tasks()):
            return "stuck"
    return "succeeded"


def _unneeded(graph: Graph) -> set[Node]:
    """What waits for the failure of something that is done, and all that follows from it."""
    found: set[Node] = set()
    done = (node for node in graph.nodes if node.status is Status.DONE)
    stack = [dependant for node in done for dependant, statuses in node.dependants if set(statuses) <= _FAILURES]
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += [*node.children, *(dependant for dependant, _ in node.dependants)]
    return found


def _node(work: WorkQueue, graph: Graph, node: Node, live: _Live) -> Document:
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
        "reason": reasons.of_node(work, graph, node, live.by_node),
        **_job(run),
    }


def _job(run: Run | None) -> Document:
    return {"cluster": run and run.record.cluster, "job": (run and run.record.job_id) or None}


def detail(work: WorkQueue, graph: Graph, node: Node, *, state: str, offset: int, limit: int) -> Document:
    """One page of a group's tree, or of a task's commands."""
    live, page = _Live(work, graph), (offset, offset + limit)
    nodes, commands = [], []
    if node.spec.is_group and not state:
        listed = itertools.islice(node.beneath(), 1, None)
        depth = sum(1 for _ in node.lineage())
        nodes = [
            _node(work, graph, own, live) | {"depth": sum(1 for _ in own.lineage()) - depth}
            for own in itertools.islice(listed, *page)
        ]
        total = node.size - 1
    else:
        numbers = list(_numbers(graph, node, state))
        commands = [_command(work, graph, number, live) for number in itertools.islice(numbers, *page)]
        total = len(numbers)
    path = [{"id": graph.id + own.index, "name": own.spec.name} for own in reversed(list(node.lineage()))]
    own = _node(work, graph, node, live)
    return {
        "graph": _summary(work, graph, live),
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


def command(work: WorkQueue, graph: Graph, number: int) -> Document:
    return _command(work, graph, number, _Live(work, graph))


def _command(work: WorkQueue, graph: Graph, number: int, live: _Live) -> Document:
    task, record, run = graph.task_of(number), graph.commands.get(number), live.by_command.get(number)
    state, note = graph.state_of(task, number), record.note if record else ""
    why = reasons.of_run(work, run) if run else reasons.of_pending(work, graph, task) if state is PENDING else ""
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


def overview(work: WorkQueue, records: list[GraphRecord], *, with_archived: bool, offset: int, limit: int) -> Document:
    """Graphs at work come first, then the newest."""
    listed = [record for record in records if with_archived or record.archived is None]
    listed.sort(key=lambda record: (record.over_epoch_s is not None, -record.id))
    page = listed[offset:][:limit]
    graphs = [_archived(own.archived) if own.archived else summary(work, work.graphs[own.id]) for own in page]
    users: dict[str, Counter[str]] = {}
    for graph in (work.graphs[record.id] for record in records if record.id in work.graphs):
        counts = users.setdefault(graph.record.owner, Counter(dict.fromkeys(["graphs", *CommandState], 0)))
        counts.update({"graphs": 1, **{state.value: count for state, count in graph.root.counts.items()}})
    used = Counter[str]()
    for run in work.runs.values():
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
            for name, pool in work.pools.items()
        ],
        "licences": [
            {"name": name, "count": own.count, "held": work.licences_held[name]}
            | {"used_elsewhere": found if isinstance(found, int) else None}
            for name, own in work.licences.items()
            for found in [work.licences_elsewhere.get(name)]
        ],
        "priorities": [
            {"subject": own.subject, "until_epoch_s": own.until_epoch_s, "given_by": own.given_by}
            for own in work.priorities.values()
        ],
    }


def data_set(work: WorkQueue, data: DataRecord) -> Document:
    failures = (work.backoffs.get(("stage", data.key, cluster)) for cluster in data.staged)
    return {
        "name": data.name,
        "user": data.owner,
        "copies": [{"host": c.host, "path": c.path, "site": c.site, "machine": c.machine} for c in data.copies],
        "staged": {cluster: path or None for cluster, path in data.staged.items()},
        "is_removed": data.is_removed,
        "problem": next((failure.reason for failure in failures if failure), None),
    }
