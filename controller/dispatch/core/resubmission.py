"""Work that is submitted again: what has changed since it last ran, and what need not run again."""

import dataclasses
import hashlib
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from controller.dispatch.asuser.environment import carried
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.records import CommandRecord, CommandState
from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec

# These say when and within what limits work runs, and not what it makes. Any other field counts, a new one too.
_IGNORED_OF_GRAPH = {"name", "nodes", "pools", "max_running", "deadline_epoch_s", "estimate_s", "prefer"}
_IGNORED_OF_GRAPH |= {"carried_environment"}  # which counts by the task
_IGNORED_OF_NODE = {
    *("name", "parent", "listed_at", "dependencies", "commands", "tags", "priority", "dispatch_key", "max_running"),
    *("timer_epoch_s", "starts_paused", "strategy", "estimate_s", "walltime_s", "memory_mb", "max_attempts"),
    *("longest_timeout_s", "licences", "best_effort", "pilot", "project"),
}
# Of the variables that a submission carries along, these differ from one login to the next.
_OF_THE_LOGIN = re.compile(
    r"(SSH|XDG|DBUS|TMUX|TERM|COLORTERM|WINDOW|VSCODE|GPG|LS_COLORS|LC_TERMINAL|MOTD|SUDO|_).*"
    r"|.*_(PID|TTY|SOCK|SESSION_ID)|DISPLAY|XAUTHORITY|STY|KRB5CCNAME|COLUMNS|LINES|PS1"
)
_NAMED_VARIABLE = re.compile(r"\$\{?(\w+)")
FINISHED_STATES = CommandState.DONE, CommandState.SKIPPED


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def _counted(spec: GraphSpec | NodeSpec, ignored: set[str]) -> dict[str, Any]:
    """Without empty fields, so that one which a later release adds changes no stored digest."""
    values = ((field.name, getattr(spec, field.name)) for field in dataclasses.fields(spec))
    return {name: value for name, value in values if value and name not in ignored}


def node_digests(spec: GraphSpec) -> list[str]:
    """Of each node, with all that it inherits. No two logins are alike, so a shell's variable counts only if named."""
    whole, found = _digest(_counted(spec, _IGNORED_OF_GRAPH)), list[str]()
    shell = _shell_variables(spec)
    for node in spec.nodes:
        named = {name for own in node.commands for name in _NAMED_VARIABLE.findall(own.line)} if shell else set()
        own = _counted(node, _IGNORED_OF_NODE), {name: shell[name] for name in named & shell.keys()}
        found.append(_digest(whole if node.parent is None else found[node.parent], *own))
    return found


def _shell_variables(spec: GraphSpec) -> dict[str, str]:
    own = ((name, value) for name, value, gives_way in carried(spec.carried_environment) if not gives_way)
    return {name: value for name, value in own if not _OF_THE_LOGIN.fullmatch(name)}


def has_other_variables(old: GraphSpec, new: GraphSpec) -> bool:
    """Of the shells that submitted them."""
    return _shell_variables(old) != _shell_variables(new)


def _work_of(command: CommandSpec) -> CommandSpec:
    return command._replace(description="", timeout_s=0.0)


def command_digest(task_digest: str, command: CommandSpec) -> str:
    return _digest(task_digest, {name: value for name, value in _work_of(command)._asdict().items() if value})


def _numbered(names: Iterable[Hashable]) -> Iterator[tuple[Hashable, int]]:
    """Names need not be unique."""
    seen = Counter[Hashable]()
    for name in names:
        seen[name] += 1
        yield name, seen[name]


def _command_key(command: CommandSpec) -> Hashable:
    """A row is known by its values, since its name depends on the order of the columns and on the other rows."""
    return (frozenset(command.environment.items()), command.start) if command.environment else command.description


def _node_key(node: Node) -> Hashable:
    row = node.spec.commands[0].environment if node.spec.commands else None
    return frozenset(row.items()) if row else node.spec.name


def _counterparts(old: Graph, new: Graph) -> dict[Node, Node]:
    """By their names and their groups'."""
    found = {new.root: old.root}
    for node in (node for node in new.nodes if node.children and node in found):
        before = found[node].children
        known = dict(zip(_numbered(map(_node_key, before)), before, strict=True))
        keys = _numbered(map(_node_key, node.children))
        found |= {child: known[key] for key, child in zip(keys, node.children, strict=True) if key in known}
    return found


def _unchanged(old: Graph, before: Node, task: Node) -> dict[int, int]:
    """The old number of each of the task's commands that has finished as it now stands."""
    known = dict(zip(_numbered(map(_command_key, before.spec.commands)), before.numbers, strict=True))
    keys = _numbered(map(_command_key, task.spec.commands))
    return {
        number: known[key]
        for number, key, command in zip(task.numbers, keys, task.spec.commands, strict=True)
        if key in known and old.state_of(before, known[key]) in FINISHED_STATES
        if _work_of(old.command(known[key])) == _work_of(command)
    }


def _awaited(graph: Graph, node: Node) -> Mapping[Node, object]:
    return {graph.nodes[target]: statuses for target, statuses in node.spec.dependencies}


def reusable(old: Graph, new: Graph) -> dict[int, CommandRecord]:
    """The new graph's commands that have finished in the old one, and that depend on nothing which runs or differs."""
    counterparts, old_digests, new_digests = _counterparts(old, new), node_digests(old.spec), node_digests(new.spec)
    kept: dict[Node, dict[int, int]] = {}
    anew: list[Node] = []  # all beneath these runs
    differing: list[Node] = []  # what these make is not what they made
    for node in new.nodes:
        before = counterparts.get(node)
        awaited = {counterparts.get(target): statuses for target, statuses in _awaited(new, node).items()}
        if not before or new_digests[node.index] != old_digests[before.index] or awaited != _awaited(old, before):
            anew.append(node)
            continue
        kept[node] = _unchanged(old, before, node)
        if len(kept[node]) < len(node.spec.commands) or node.total != before.total:
            differing.append(node)
    done_anew, done_differing = set[Node](), set[Node]()
    while anew or differing:
        if anew and (node := anew.pop()) not in done_anew:
            done_anew.add(node)
            anew += node.children
            differing.append(node)
        if differing and (node := differing.pop()) not in done_differing:
            done_differing.add(node)
            anew += (dependant for dependant, _ in node.dependants)
            differing += [node.parent] if node.parent else []
    numbers = (pair for task, own in kept.items() if task not in done_anew for pair in own.items())
    return {number: _taken_over(old, old_number) for number, old_number in numbers}


def has_left_anything(graph: Graph) -> bool:
    """One that was canceled before it began leaves the files of the one before it as they were."""
    return any(own.logs or own.state in FINISHED_STATES for own in graph.commands.values())


def _taken_over(old: Graph, number: int) -> CommandRecord:
    record = old.commands[number]
    origin = record.origin or (old.id, number)
    return dataclasses.replace(record, origin=origin, tries=0, note=f"it was {record.state} in graph {origin[0]}")
