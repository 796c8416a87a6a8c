"""Puli's JSON: a flat list of tasks and groups that refer to each other by index."""

from typing import Any

from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status
from controller.dispatch.formats import limits, values
from controller.dispatch.formats.submission import TASK_OPTIONS, Fields, Given, Reader, Submission, add_dependency
from controller.dispatch.formats.values import shown, unknown, within

_RUNNER = "puliclient.jobs.DefaultCommandRunner"
_STATUSES = tuple(Status)
_ONLY_DONE = (Status.DONE,)
_ARGUMENTS: dict[str, Reader] = {
    "cmd": values.line,
    "start": values.frame,
    "end": values.frame,
    "timeout": values.seconds,
}
_TAGS: Fields = {key: TASK_OPTIONS[key] for key in ("pilot", "best_effort", "data", "nodes", "gpus")} | {
    # Not "project", which is a common label.
    "engine_project": TASK_OPTIONS["project"],
    "engine_resources": ("resources", lambda value: values.resources(value.split(","))),
    "walltime": ("walltime_s", lambda value: values.seconds(value) or None),
    "estimate": ("estimate_s", lambda value: values.seconds(value) or None),
}
_Field = tuple[str, Any, str, Reader]  # Puli's key and its default, our field, and how it is read
_Inherited = tuple[dict[str, Any], dict[str, Any]]  # arguments, and the fields that tags set


class PuliReader:
    def __init__(self, document: dict[str, Any], submission: Submission) -> None:
        self._document, self._submission, self._faults = document, submission, submission.faults
        self._entries: list[Any] = self._faults.read("tasks", _entries, document.get("tasks"), [])
        self._faults.raise_any()
        self._positions = [-1] * len(self._entries)  # in the graph, of each entry
        # The client sends every key, nearly always at its default, which then needs no reading.
        both: list[_Field] = [
            ("environment", {}, "environment", values.environment),
            ("tags", {}, "tags", values.tags),
            ("priority", 0, "priority", values.whole),
            ("dispatchKey", 0, "dispatch_key", values.whole),
            ("maxRN", 0, "max_running", values.cap),
            ("timer", None, "timer_epoch_s", submission.moment),
        ]
        self._group_fields = [*both, ("strategy", None, "strategy", values.strategy)]
        self._task_fields: list[_Field] = [
            *both,
            ("requirements", {}, "requirements", values.requirements),
            ("minNbCores", 1, "cores", lambda value: values.count(value) or 1),
            ("maxNbCores", 0, "most_cores", values.count),
            ("ramUse", 0, "memory_mb", values.count),
            ("maxAttempt", 1, "max_attempts", lambda value: values.count(value) or 1),
            ("lic", "", "licences", submission.licences),
        ]

    def read(self) -> GraphSpec:
        nodes = self._tree()
        inherited: dict[int | None, _Inherited] = {None: ({}, {})}
        for position, node in enumerate(nodes):
            handed_down = self._fill(node, inherited[node.parent])
            if node.is_group:
                inherited[position] = handed_down
        return self._submission.finish(nodes, self._given(), lambda at: self._place(nodes[at].listed_at), "graph")

    def _given(self) -> Given:
        document = self._document
        meta = self._faults.read("meta", values.table, _or(document.get("meta"), {}), {})
        keys = {"name": "name", "pools": "poolName", "max_running": "maxRN"}
        given = {ours: (theirs, document.get(theirs)) for ours, theirs in keys.items()}
        for key in ("deadline", "estimate", "prefer", "directory", "pools"):
            if meta.get(key) is not None:
                given[key] = f"meta.{key}", meta[key]
        return given

    def _place(self, index: int) -> str:
        name = self._entries[index].get("name") if isinstance(self._entries[index], dict) else None
        return f"tasks[{index}]" + (f" ({name[:60]})" if isinstance(name, str) else "")

    def _fault(self, index: int, key: str, fault: str | Exception) -> None:
        self._faults.add(self._place(index) + key, fault)

    def _index(self, value: object) -> int:
        if type(value) is not int or not 0 <= value < len(self._entries):
            raise ValueError(f"{shown(value)} is not an index into tasks, which run from 0 to {len(self._entries) - 1}")
        return value

    def _tree(self) -> list[NodeSpec]:
        root = self._faults.read("root", self._index, self._document.get("root", 0), 0)
        self._faults.raise_any()
        nodes, depths = [NodeSpec("", listed_at=root)], [1]
        self._positions[root] = 0
        for position, node in enumerate(nodes):
            for at, child in enumerate(self._children(node)):
                try:
                    if (earlier := self._positions[self._index(child)]) >= 0:
                        parent = nodes[earlier].parent
                        home = "the root" if parent is None else f"in {self._place(nodes[parent].listed_at)}"
                        raise ValueError(f"{self._place(child)} is already {home}; a node has one parent at most")
                    if depths[position] >= limits.DEPTH:
                        raise limits.TooLargeError(limits.DEPTH, "levels")
                except (ValueError, limits.TooLargeError) as error:
                    self._fault(node.listed_at, f".tasks[{at}]", error)
                    continue
                self._positions[child] = len(nodes)
                nodes.append(NodeSpec("", position, False, child))
                depths.append(depths[position] + 1)
        self._faults.raise_any()
        for index, position in enumerate(self._positions):
            if position < 0:
                self._fault(index, "", "the root does not reach it; list it in a group's tasks")
        self._faults.raise_any()
        return nodes

    def _children(self, node: NodeSpec) -> list[Any]:
        entry, key = self._entries[node.listed_at], ""
        try:
            kind = values.table(entry).get("type", "TaskGroup" if "tasks" in entry else "Task")
            key = ".type"
            if kind not in ("Task", "TaskGroup"):
                raise ValueError(unknown("type", kind, ("Task", "TaskGroup")))
            node.is_group = kind == "TaskGroup"
            if entry.get(stray := "commands" if node.is_group else "tasks"):
                raise ValueError(f"a {kind} cannot have {stray}")
            key = ".tasks"
            return values.array(entry.get("tasks", [])) if node.is_group else []
        except ValueError as error:
            self._fault(node.listed_at, key, error)
            return []

    def _fill(self, node: NodeSpec, inherited: _Inherited) -> _Inherited:
        index, (arguments, tagged) = node.listed_at, inherited
        entry = self._entries[index]
        for key, default, field, reader in self._group_fields if node.is_group else self._task_fields:
            value = entry.get(key)
            if value is not default and value is not None and (type(value) is not type(default) or value != default):
                try:
                    setattr(node, field, reader(value))
                except ValueError as error:
                    self._fault(index, f".{key}", error)
        if node.tags:
            tagged = tagged | self._tagged(node)
        key = ".name"
        try:
            node.name = values.name(entry["name"]) if "name" in entry else f"task{index}"
            key = ".dependencies"
            if (pairs := entry.get("dependencies")) is not None:
                node.dependencies = self._dependencies(index, values.array(pairs))
            key = ".arguments"
            arguments = _resolve(own := entry.get("arguments"), arguments)
            if not node.is_group:
                for field, value in tagged.items():
                    setattr(node, field, value)
                if entry.get("licence") and "lic" not in entry:
                    key = ".licence"
                    node.licences = self._submission.licences(entry["licence"])
                key = ".runner"
                _check_runner(entry.get("runner", _RUNNER))
                key = ".commands"
                if commands := values.array(_or(entry.get("commands"), [])):
                    node.commands = self._commands(node, commands, arguments)
                elif own and own.get("cmd") is not None:
                    key = ".arguments"
                    node.commands = self._split(node.name, arguments)
        except (ValueError, limits.TooLargeError) as error:
            self._fault(index, key, error)
        return arguments, tagged

    def _tagged(self, node: NodeSpec) -> dict[str, Any]:
        place = f"{self._place(node.listed_at)}.tags"
        node.starts_paused = self._faults.read(f"{place}.paused", values.flag, node.tags.get("paused", False), False)
        return {
            field: self._faults.read(f"{place}.{key}", reader, node.tags[key], getattr(node, field))
            for key, (field, reader) in _TAGS.items()
            if key in node.tags
        }

    def _dependencies(self, index: int, pairs: list[Any]) -> tuple[tuple[int, tuple[Status, ...]], ...]:
        self._submission.budget.spend(0, 0, len(pairs))
        held: dict[int, tuple[Status, ...]] = {}
        for at, pair in enumerate(pairs):
            try:
                if type(pair) is not list or len(pair) != 2 or type(pair[1]) is not list:
                    raise ValueError(f"should be [index, [status, ...]], not {shown(pair)}")
                target, statuses = self._index(pair[0]), _statuses(pair[1])
                if statuses and target != index:
                    add_dependency(held, self._positions[target], statuses)
            except ValueError as error:
                self._fault(index, f".dependencies[{at}]", error)
        return tuple(held.items())

    def _commands(self, node: NodeSpec, entries: list[Any], inherited: dict[str, Any]) -> list[CommandSpec]:
        budget, commands, characters = self._submission.budget, [], 0
        budget.spend(len(entries))
        for at, entry in enumerate(entries):
            key = ""
            try:
                description = values.table(entry).get("description")
                key = ".description"
                description = node.name if description in (None, "", node.name) else _description(description)
                key = ".arguments"
                arguments = _resolve(entry.get("arguments"), inherited)
                if "cmd" not in arguments:
                    raise ValueError("no cmd, here or in the task or a group above it")
                start, end = arguments.get("start", 1), arguments.get("end", 1)
                if start != end:
                    values.frame_span(start, end)
                    values.check_packet(end - start + 1)
                commands.append(CommandSpec(description, arguments["cmd"], start, end, arguments.get("timeout", 0.0)))
                characters += len(description) + len(arguments["cmd"])
            except ValueError as error:
                self._fault(node.listed_at, f".commands[{at}]{key}", error)
        budget.spend(0, characters)
        return commands

    def _split(self, name: str, arguments: dict[str, Any]) -> list[CommandSpec]:
        packet, spans = within(".packetSize", values.positive, arguments.get("packetSize", 1)), None
        if arguments.get("framesList", "") != "":
            spans = within(".framesList", values.frame_spans, arguments["framesList"])
        elif "start" in arguments or "end" in arguments:
            spans = [values.frame_span(arguments.get("start", 1), arguments.get("end", 1))]
        return self._submission.split(name, arguments["cmd"], spans, packet, arguments.get("timeout", 0.0))


def _or(value: Any, otherwise: Any) -> Any:
    return otherwise if value is None else value


def _entries(value: object) -> list[Any]:
    if not value:
        raise ValueError("missing or empty; a graph in JSON has a list of tasks")
    if len(entries := values.array(value)) > limits.NODES:
        raise limits.TooLargeError(limits.NODES, "tasks and groups")
    return entries


def _description(value: object) -> str:
    """Not held to a name's length, since the client adds the frames to one."""
    if values.CONTROL.search(description := values.text(value)):
        raise ValueError(f"{shown(value)} holds a control character")
    return description


def _check_runner(runner: object) -> None:
    if runner in (_RUNNER, "DefaultCommandRunner"):
        return
    if isinstance(runner, str) and runner.endswith("CallableRunner"):
        raise ValueError(
            "CallableRunner calls Python through Puli's worker, which the nodes do not have; "
            f"""use {_RUNNER} with a cmd such as "python3 -c 'import module; module.function()'\""""
        )
    raise ValueError(f"unknown runner {shown(runner)}; the only one is {_RUNNER}")


def _statuses(numbers: list[Any]) -> tuple[Status, ...]:
    if numbers == [3]:
        return _ONLY_DONE
    for number in numbers:
        if type(number) is not int or not 0 <= number < len(_STATUSES):
            choices = ", ".join(f"{at} {status}" for at, status in enumerate(_STATUSES))
            raise ValueError(f"unknown status {shown(number)}; the choices are {choices}")
    return tuple(_STATUSES[number] for number in sorted(set(numbers)))


def _resolve(own: object, inherited: dict[str, Any]) -> dict[str, Any]:
    """Only the arguments that the runner and the splitter read, the nearest winning."""
    if own is None:
        return inherited
    resolved = inherited.copy()
    for key, value in values.table(own).items():
        if value is None:
            continue
        if reader := _ARGUMENTS.get(key):
            try:
                resolved[key] = reader(value)
            except ValueError as error:
                error.add_note(f".{key}")
                raise
        elif key in ("framesList", "packetSize"):
            resolved[key] = value
    return resolved
