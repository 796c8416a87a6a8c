"""What people ask of a graph, a part of it, or one command; and a sweep that is submitted again under its name."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from controller.dispatch.core import archive, resubmission
from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.records import CancelReason, CommandRecord, CommandState
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.core.work_queue import Progress, Run, WorkQueue
from controller.errors import UsageError

_DROPPED = "it is no longer in the sweep"
MOST_LISTED = 20
RETRIED_STATES = *FAILED_STATES, CommandState.CANCELED


class Target(NamedTuple):
    graph: Graph
    node: Node
    command: int | None = None

    @property
    def numbers(self) -> list[int]:
        return [self.command] if self.command else [number for task in self.node.tasks() for number in task.numbers]

    def has(self, run: Run) -> bool:
        return run.record.command == self.command if self.command else self.node in run.task.lineage()

    @property
    def unfinished_tasks(self) -> list[Node]:
        return [task for task in self.node.tasks() if task.counts[PENDING] or task.live]


def steer(work: WorkQueue, verb: str, target: Target) -> int:
    """Returns how many commands that has reached."""
    graph = target.graph
    if graph.record.archived is not None:
        raise UsageError(f"graph {graph.id} is archived; submit it again")
    if target.command and verb in ("pause", "resume", "archive"):
        whole = f"its graph, {graph.id}"
        if verb != "archive" and target.node is not graph.root:
            whole = f"its task, {graph.id + target.node.index}, or {whole}"
        raise UsageError(f"one command cannot be {verb}d; name {whole}")
    count = VERBS[verb](work, target)
    work.save_graph(graph)
    _reopen(work, graph)
    return count


def _reopen(work: WorkQueue, graph: Graph) -> None:
    if graph.open_tasks and graph not in work.active and graph.record.archived is None:
        graph.record.over_epoch_s, work.active[graph] = None, Progress(moved_at=work.now)


def _pause(_: WorkQueue, target: Target) -> int:
    tasks = target.unfinished_tasks
    target.graph.set_paused(tasks, is_paused=True)
    return sum(task.counts[PENDING] + task.counts[CommandState.QUEUED] for task in tasks)


def _resume(_: WorkQueue, target: Target) -> int:
    tasks = [task for task in target.node.tasks() if task.index in target.graph.record.paused]
    target.graph.set_paused(tasks, is_paused=False)
    return sum(task.counts[PENDING] for task in tasks)


def _cancel(work: WorkQueue, target: Target) -> int:
    graph = target.graph
    if target.command:
        return _end_command(work, graph, target.command, CommandState.CANCELED, "cancel")
    tasks = target.unfinished_tasks
    count = sum(task.counts[PENDING] + task.live for task in tasks)
    graph.set_paused(tasks, is_paused=False)
    graph.set_canceled(tasks, is_canceled=True)
    for run in work.runs_of(graph):
        # A pilot may serve other tasks too, and leaves by itself when they have no more.
        if target.node in run.task.lineage() and (run.record.command or target.node is graph.root):
            work.set_cancel_reason(run, "skip" if run.cancel_reason == "skip" else "cancel")
    return count


def _skip(work: WorkQueue, target: Target) -> int:
    graph, numbers = target.graph, target.numbers
    if len(numbers) > 1:
        numbers = [n for n in numbers if graph.state_of(graph.task_of(n), n) not in resubmission.FINISHED_STATES]
        if numbers:
            raise UsageError(f"skip takes one command; name one of these:\n{listing(graph, numbers)}")
    return sum(_end_command(work, graph, number, CommandState.SKIPPED, "skip") for number in numbers)


def listing(graph: Graph, numbers: Sequence[int], *, with_names: bool = True) -> str:
    """For someone who has to name one. Failed ones come first."""
    states = {number: graph.state_of(graph.task_of(number), number) for number in numbers}
    first = sorted(numbers, key=lambda number: states[number] not in FAILED_STATES)[:MOST_LISTED]
    lines = [f"  {graph.id}.{n}  {states[n]:8}  {graph.command(n).description * with_names}".rstrip() for n in first]
    if more := len(numbers) - len(first):
        lines.append(f"  and {more:,} more; `gridnap jobs {graph.id} --state STATE` lists them")
    return "\n".join(lines)


def _end_command(work: WorkQueue, graph: Graph, number: int, state: CommandState, reason: CancelReason) -> int:
    if run := next((run for run in work.runs_of(graph) if run.record.command == number), None):
        work.set_cancel_reason(run, reason)
    elif graph.state_of(graph.task_of(number), number) in (PENDING, *(RETRIED_STATES if reason == "skip" else ())):
        work.set_state(graph, number, state)
    else:
        return 0
    return 1


def _retry(work: WorkQueue, target: Target, states: tuple[CommandState, ...] = RETRIED_STATES) -> int:
    graph, tasks = target.graph, list(target.node.tasks())
    before = target.node.counts[PENDING]
    for run in filter(target.has, work.runs_of(graph)):
        is_lost = run.is_silent and not run.cancel_reason and CommandState.ERROR in states
        if (run.cancel_reason == "cancel" or is_lost) and run.record.command:
            work.set_cancel_reason(run, "redo")
            before -= 1
    if target.command:
        states = (*states, CommandState.SKIPPED)
        for number in target.node.numbers if target.node.index in graph.record.canceled else ():
            if number != target.command and graph.state_of(target.node, number) is CommandState.CANCELED:
                work.set_state(graph, number, CommandState.CANCELED)  # they stay so without the task's mark
    graph.set_canceled(tasks, is_canceled=False)
    for number in target.numbers:
        if (record := graph.commands.get(number)) and record.state in states:
            record.failures = record.kills = 0
            work.set_state(graph, number, PENDING)
    return target.node.counts[PENDING] - before


def _archive(work: WorkQueue, target: Target) -> int:
    graph = target.graph
    if target.node is not graph.root:
        raise UsageError(f"only a whole graph can be archived; this is a part of {graph.id}")
    if graph in work.active:
        raise UsageError(f"graph {graph.id} has work left; cancel it first")
    archive.add(work, graph)
    return graph.root.total


VERBS: dict[str, Callable[[WorkQueue, Target], int]] = {
    "pause": _pause,
    "resume": _resume,
    "cancel": _cancel,
    "retry": _retry,
    "skip": _skip,
    "archive": _archive,
}


def merged_sweep(old: GraphSpec, new: GraphSpec) -> tuple[GraphSpec, list[int]]:
    """The new one, with each known combination under its old number; and the numbers of those that it lacks."""
    wanted = {command.description: command for command in new.nodes[-1].commands}
    known = old.nodes[-1].commands
    dropped = [number for number, command in enumerate(known, 1) if command.description not in wanted]
    new.nodes[-1].commands = [*(wanted.pop(command.description, command) for command in known), *wanted.values()]
    return new, dropped


def note_changes(old: Graph, spec: GraphSpec) -> dict[int, CommandRecord]:
    """New records for the combinations that have been tried, where they now differ from that try or no longer do."""
    before, now = (resubmission.node_digests(own)[-1] for own in (old.spec, spec))
    found = {}
    for number, record in old.commands.items():
        command = spec.nodes[-1].commands[number - 1]
        if record.tries and (before != now or command != old.command(number)):
            ran_as = record.ran_as or resubmission.command_digest(before, old.command(number))
            is_same = ran_as == resubmission.command_digest(now, command)
            found[number] = dataclasses.replace(record, ran_as="" if is_same else ran_as)
    return found


class Resumed(NamedTuple):
    graph: Graph
    queued: int  # combinations that will run, and would not have
    outdated: int  # that are left as they are, though they have changed since they began


def resume_sweep(
    work: WorkQueue, old: Graph, spec: GraphSpec, dropped: list[int], *, retries: bool, redoes_changed: bool
) -> Resumed:
    """The commands' records must have been through `note_changes`."""
    task = old.nodes[-1]
    states = (PENDING, CommandState.QUEUED, CommandState.RUNNING)
    was_to_run = set() if old.record.paused else {n for n in task.numbers if old.state_of(task, n) in states}
    was_to_run -= {run.record.command for run in work.runs_of(old) if run.cancel_reason == "cancel"}
    graph = Graph(old.record, spec, old.commands)
    work.graphs[graph.id] = graph
    work.drop_backoffs(old)
    if progress := work.active.pop(old, None):
        work.active[graph] = progress
        for run in progress.runs.values():
            run.graph, run.task = graph, graph.nodes[run.record.task]
            if (old.root.spec.needs, old.spec.pools) != (graph.root.spec.needs, spec.pools):
                run.record.is_dismissed = True
                work.set_cancel_reason(run, run.cancel_reason or ("" if run.record.stage == "running" else "withdraw"))
    gone, target = set(dropped), Target(graph, graph.root)
    for number, record in list(graph.commands.items()):
        if record.note == _DROPPED and number not in gone:
            work.set_state(graph, number, PENDING)
    _resume(work, target)
    _retry(work, target, RETRIED_STATES if retries or redoes_changed else (CommandState.CANCELED,))
    changed = {number for number, record in graph.commands.items() if record.ran_as and number not in gone}
    redone = _redo_changed(work, graph, changed, finished_too=redoes_changed)
    for number in dropped:
        if graph.state_of(graph.nodes[-1], number) in (PENDING, *RETRIED_STATES):
            work.set_state(graph, number, CommandState.SKIPPED, _DROPPED)
    work.save_graph(graph)
    _reopen(work, graph)
    task = graph.nodes[-1]
    to_run = {number for number in task.numbers if graph.state_of(task, number) in states}
    return Resumed(graph, len(to_run - was_to_run | redone), len(changed - redone))


def _redo_changed(work: WorkQueue, graph: Graph, changed: set[int], *, finished_too: bool) -> set[int]:
    """Returns those that will run as they now stand. A job in the engine has the old line in its script."""
    redone = set()
    for run in work.runs_of(graph):
        is_running = run.record.stage == "running"
        if run.record.command in changed and run.cancel_reason != "skip" and (finished_too or not is_running):
            work.set_cancel_reason(run, "redo" if finished_too else run.cancel_reason or "withdraw")
            redone.add(run.record.command)
    states = PENDING, *FAILED_STATES, *(resubmission.FINISHED_STATES if finished_too else ())
    for number in changed:
        if (record := graph.commands[number]).state in states:
            record.failures = record.kills = 0
            work.set_state(graph, number, PENDING)
            redone.add(number)
    return redone
