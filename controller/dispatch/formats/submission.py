"""What every form shares: the settings, the command line's options, and the checks of the whole."""

import graphlib
import posixpath
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, cast

from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status, predecessors
from controller.dispatch.formats import limits, values
from controller.dispatch.formats.values import shown, unknown
from controller.errors import UsageError
from controller.settings.schema import Settings

Reader = Callable[[Any], Any]
Fields = dict[str, tuple[str, Reader]]  # for each key, the field that it sets and how it is read
Given = dict[str, tuple[str, Any]]  # for each key, its place and its value

GRAPH_KEYS = ("name", "pools", "deadline", "estimate", "prefer", "directory")
TASK_OPTIONS: Fields = {
    "pilot": ("pilot", values.flag),
    "best_effort": ("best_effort", values.flag),
    "attempts": ("max_attempts", values.positive),
    "cores": ("cores", values.positive),
    "nodes": ("nodes", values.positive),
    "data": ("data", lambda value: "" if value == "" else values.name(value)),
    "memory": ("memory_mb", values.memory_mb),
    "walltime": ("walltime_s", lambda value: values.duration_s(value) or None),
    "gpus": ("gpus", values.count),
    "project": ("project", values.project),
}
_MOST_FAULTS = 10
_MOST_NAMED_IN_CYCLE = 12
_T = TypeVar("_T")


class Faults:
    """Gathers what is wrong with a submission, so that one reply tells of several faults."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, place: str, fault: str | Exception) -> None:
        place += "".join(reversed(getattr(fault, "__notes__", [])))  # see `values.within`
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in f"{place[-400:]}: {fault}")
        if line not in self._lines:
            self._lines.append(line)
        if len(self._lines) >= _MOST_FAULTS or isinstance(fault, limits.TooLargeError):
            self.raise_any()

    def read(self, place: str, reader: Callable[[Any], _T], value: object, otherwise: Any) -> _T:
        try:
            return reader(value)
        except (ValueError, limits.TooLargeError) as error:
            self.add(place, error)
            return cast("_T", otherwise)

    def raise_any(self) -> None:
        if self._lines:
            raise UsageError("\n".join(self._lines))


class Submission:
    def __init__(self, settings: Settings, options: Mapping[str, Any], now_epoch_s: float) -> None:
        self.options = {key: value for key, value in options.items() if value not in (None, "", [], ())}
        self.faults = Faults()
        self.budget = limits.Budget()
        self._settings = settings
        self._now_epoch_s = now_epoch_s

    def moment(self, value: object) -> float:
        return values.epoch_s(value, self._settings.energy.timezone, self._now_epoch_s)

    def licences(self, value: object) -> tuple[str, ...]:
        if isinstance(value, str):
            value = [word.strip() for word in value.split("&") if word.strip()]
        return _among("licence", value, [licence.name for licence in self._settings.licences])

    def split(
        self, name: str, line: str, frames: list[values.Span] | None, packet: int, timeout_s: float
    ) -> list[CommandSpec]:
        """Into commands, as Puli's client does."""
        if not frames:
            self.budget.spend(1, len(name) + len(line))
            return [CommandSpec(name, line, 1, 1, timeout_s)]
        values.check_packet(min(packet, max(end - start + 1 for start, end in frames)))
        count = sum((end - start) // packet + 1 for start, end in frames)
        if count > limits.COMMANDS:
            total = sum(end - start + 1 for start, end in frames)
            raise ValueError(
                f"the range of {total:,} frames makes {count:,} commands, over the limit of {limits.COMMANDS:,} "
                "commands in one submission; put more frames in a packet"
            )
        self.budget.spend(count, count * (len(name) + len(line)))
        packets = (
            (first, min(first + packet - 1, end)) for start, end in frames for first in range(start, end + 1, packet)
        )
        return [CommandSpec(f"{name}_{first}_{last}", line, first, last, timeout_s) for first, last in packets]

    def finish(
        self, nodes: list[NodeSpec], given: Given, place_of: Callable[[int], str], kind: Literal["graph", "sweep"]
    ) -> GraphSpec:
        spec = self._graph(nodes, given)
        spec.kind = kind
        self._check_tasks(nodes, place_of)
        if cycle := _find_cycle(nodes):
            named = [place_of(index) for index in cycle[:_MOST_NAMED_IN_CYCLE]]
            named += [f"{len(cycle) - len(named):,} more"] if len(cycle) > len(named) else []
            has_group = any(nodes[index].is_group for index in cycle)
            why = " (a group's members wait for what it waits for, and it ends after them)" if has_group else ""
            self.faults.add(
                named[0], f"a cycle, in which each waits for the next: {' -> '.join(named + named[:1])}{why}"
            )
        self.faults.raise_any()
        return spec

    def _graph(self, nodes: list[NodeSpec], in_file: Given) -> GraphSpec:
        given = in_file | {key: (f"--{key}", self.options[key]) for key in GRAPH_KEYS if key in self.options}

        def read(key: str, reader: Reader, otherwise: Any, source: Given = given) -> Any:
            place, value = source.get(key, ("", None))
            return otherwise if value is None else self.faults.read(place, reader, value, otherwise)

        base = self.faults.read("--directory", _absolute, self.options.get("directory", ""), "/")
        pools_place, pools = given.get("pools", ("pools", None))
        return GraphSpec(
            name=read("name", values.name, nodes[0].name),
            nodes=nodes,
            pools=self.faults.read(pools_place, self._pools, pools, ()),
            max_running=read("max_running", values.cap, 0),
            directory=read("directory", lambda value: _absolute(posixpath.join(base, _path(value))), base, in_file),
            deadline_epoch_s=read("deadline", self._deadline, None),
            estimate_s=read("estimate", values.seconds, None) or None,
            prefer=read("prefer", _preference, "cheap"),
            carried_environment=self.faults.read(
                "-V", values.shell_environment, self.options.get("environment", {}), {}
            ),
        )

    def _pools(self, value: object) -> tuple[str, ...]:
        known = [pool.name for pool in self._settings.pools]
        if not known:
            raise ValueError("the settings name no pool, so no work is taken")
        if value not in (None, "", []):
            return _among("pool", value, known)
        if "default" not in known and len(known) > 1:
            raise ValueError(f"name a pool; the choices are {', '.join(known)}")
        return ("default" if "default" in known else known[0],)

    def _deadline(self, value: object) -> float:
        if (deadline_epoch_s := self.moment(value)) <= self._now_epoch_s:
            raise ValueError(f"{shown(value if isinstance(value, int | float) else str(value))} is in the past")
        return deadline_epoch_s

    def _check_tasks(self, nodes: list[NodeSpec], place_of: Callable[[int], str]) -> None:
        forced = {
            field: self.faults.read(f"--{key.replace('_', '-')}", reader, self.options[key], getattr(nodes[0], field))
            for key, (field, reader) in TASK_OPTIONS.items()
            if key in self.options
        }
        if "cores" in forced:
            forced["most_cores"] = 0
        resources: dict[str, str] = self.faults.read(
            "--resource", values.resources, self.options.get("resources", {}), {}
        )
        for index, node in enumerate(nodes):
            if node.is_group:
                continue
            for field, value in forced.items():
                setattr(node, field, value)
            node.longest_timeout_s = max((command.timeout_s for command in node.commands), default=0.0)
            if resources:
                node.resources = {**node.resources, **resources}
            for table in filter(None, (node.requirements, node.resources)):
                self.budget.spend(characters=len(repr(table)))
            if 0 < node.most_cores < node.cores:
                self.faults.add(place_of(index), f"it needs {node.cores} cores, yet may have only {node.most_cores}")
            if node.pilot and node.nodes > 1:
                self.faults.add(place_of(index), f"a pilot runs commands on one node, not {node.nodes}")
            if node.pilot and not self._settings.dispatch.pilot_listen:
                self.faults.add(place_of(index), "pilots are off, since the settings have no dispatch.pilot_listen")


def add_dependency(held: dict[int, tuple[Status, ...]], target: int, statuses: tuple[Status, ...]) -> None:
    """Two entries for one target must both hold."""
    if target in held:
        statuses = tuple(status for status in held[target] if status in statuses)
        if not statuses:
            raise ValueError("it shares no status with an earlier entry for that target, so both can never hold")
    held[target] = statuses


def _find_cycle(nodes: list[NodeSpec]) -> list[int]:
    """Nodes of which each waits for the next, and the last for the first; or none."""
    waits = ((index, node, target) for index, node in enumerate(nodes) for target, _ in node.dependencies)
    if all(target < index and nodes[target].parent == node.parent for index, node, target in waits):
        return []  # each waits only for elder siblings: the usual case, and much quicker to tell
    try:
        graphlib.TopologicalSorter(predecessors(nodes)).prepare()
    except graphlib.CycleError as error:
        points = error.args[1][:0:-1]  # it lists the awaited one first, and that one again at the end
        first = points.index(min(points))
        cycle = [point % len(nodes) for point in points[first:] + points[:first]]
        return [index for at, index in enumerate(cycle) if index != cycle[at - 1]] or cycle[:1]
    return []


def _among(what: str, value: object, known: list[str]) -> tuple[str, ...]:
    for name in (names := values.names(value)):
        if name not in known:
            raise ValueError(unknown(what, name, known))
    return names


def _preference(value: object) -> str:
    return _among("preference", values.text(value).lower(), ["cheap", "clean"])[0]


def _path(value: object) -> str:
    path = values.text(value)
    if len(path) > 4096 or values.CONTROL.search(path) or path.startswith("~"):
        raise ValueError(f"{shown(path)} is not a path of up to 4,096 characters, with no ~ first and no control code")
    return path


def _absolute(value: object) -> str:
    if (path := _path(value)) and not path.startswith("/"):
        raise ValueError(f"{shown(path)} is relative, and there is no working folder to start from; begin it with /")
    return path and posixpath.normpath(path)
