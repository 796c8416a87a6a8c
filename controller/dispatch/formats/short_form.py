"""The TOML form for people: a table with `run` is a task, and a table of tables is a group."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status
from controller.dispatch.formats import limits, values
from controller.dispatch.formats.submission import GRAPH_KEYS, TASK_OPTIONS, Fields, Given, Submission, add_dependency
from controller.dispatch.formats.values import shown, unknown
from controller.errors import UsageError

_SPELLINGS = {"licenses": "licences", "pool": "pools", "best-effort": "best_effort"}
_OTHERS_WORDS = {"cmd": "run", "command": "run", "depends": "after", "dependencies": "after", "env": "environment"}
_TABLE_KEYS = ("after", "environment", "requirements", "tags")
_TASK_KEYS = ("run", "after", "frames", "packet")
_FRAME_WORD = re.compile(r"(?<!\$)\{(frame|start|end)\}")


class TaskKeys:
    """The keys that describe a task or a group, here and in a sweep."""

    def __init__(self, submission: Submission) -> None:
        self._faults = submission.faults
        self._own: Fields = {
            "environment": ("environment", values.environment),
            "tags": ("tags", values.tags),
            "priority": ("priority", values.whole),
            "dispatch_key": ("dispatch_key", values.whole),
            "max_running": ("max_running", values.count),
            "timer": ("timer_epoch_s", submission.moment),
            "paused": ("starts_paused", values.flag),
            "strategy": ("strategy", values.strategy),
        }
        self._handed_down: Fields = TASK_OPTIONS | {
            "most_cores": ("most_cores", values.count),
            "memory": ("memory_mb", values.memory_mb),
            "walltime": ("walltime_s", lambda value: values.duration_s(value) or None),
            "estimate": ("estimate_s", lambda value: values.duration_s(value) or None),
            "timeout": ("timeout_s", values.duration_s),
            "licences": ("licences", submission.licences),
            "requirements": ("requirements", values.requirements),
        }

    def read(
        self, table: dict[str, Any], prefix: str, others: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The node's own fields, and those that a group hands down to its tasks. `others` are the caller's keys."""
        own: dict[str, Any] = {}
        handed_down: dict[str, Any] = {}
        for key, value in table.items():
            if key in others:
                continue
            fields, into = (self._own, own) if key in self._own else (self._handed_down, handed_down)
            if key not in fields:
                known = [*others, *self._own, *self._handed_down]
                self._faults.add(prefix + key[:60], unknown("key", key, known, _OTHERS_WORDS.get(key, "")))
            elif (read := self._faults.read(prefix + key, fields[key][1], value, self)) is not self:
                into[fields[key][0]] = read
        return own, handed_down


def respell(table: dict[str, Any]) -> dict[str, Any]:
    """A key that is given in both spellings stays so, and is then refused."""
    respelled = {}
    for key, value in table.items():
        usual = _SPELLINGS.get(key, key)
        if value is not None:
            respelled[key if usual in table or isinstance(value, dict) else usual] = value
    return respelled


def given_in(table: dict[str, Any], keys: Collection[str]) -> Given:
    return {key: (key, table[key]) for key in keys if key in table}


class ShortFormReader:
    def __init__(self, document: dict[str, Any], submission: Submission) -> None:
        self._document, self._submission, self._faults = respell(document), submission, submission.faults
        self._keys = TaskKeys(submission)
        self._nodes: list[NodeSpec] = []
        self._paths: list[str] = []
        self._members: dict[tuple[int | None, str], int] = {}
        self._by_name: dict[str, list[int]] = {}

    def read(self) -> GraphSpec:
        top = self._document
        if isinstance(top.get("parameters"), dict) and "run" in top:
            raise UsageError("parameters: this is a sweep; hand it to `gridnap sweep`")
        # Beside `run`, an estimate is always that of each command.
        keys = [key for key in (*GRAPH_KEYS, "max_running") if key != "estimate" or "run" not in top]
        keys = [key for key in keys if not isinstance(top.get(key), dict)]
        given = given_in(top, keys)
        queue: list[tuple[str, dict[str, Any], int | None, dict[str, Any], int]] = [("graph", top, None, {}, 1)]
        for position, (name, table, parent, inherited, depth) in enumerate(queue):
            self._paths.append(f"{self._paths[parent]}.{name[:200]}" if parent else name[:200])
            members, handed_down = self._add(name, table, parent, inherited, () if position else keys)
            queue += [(key, respell(table[key]), position, handed_down, depth + 1) for key in members]
            if len(queue) > limits.NODES:
                self._faults.add(self._place(position), limits.TooLargeError(limits.NODES, "tasks and groups"))
            if members and depth >= limits.DEPTH:
                self._faults.add(self._place(position), limits.TooLargeError(limits.DEPTH, "levels"))
        for position, (_, table, *_) in enumerate(queue):
            try:
                self._nodes[position].dependencies = self._after(position, table.get("after", []))
            except (ValueError, limits.TooLargeError) as error:
                self._faults.add(f"{self._prefix(position)}after", error)
        spec = self._submission.finish(self._nodes, given, self._place, "graph")
        root = spec.nodes[0]
        root.name = spec.name  # known only now, so a lone task's commands have the stand-in
        root.commands = [c._replace(description=spec.name + c.description.removeprefix("graph")) for c in root.commands]
        return spec

    def _place(self, position: int) -> str:
        return f"[{self._paths[position]}]" if position else "the top of the file"

    def _prefix(self, position: int) -> str:
        return f"[{self._paths[position]}] " if position else ""

    def _add(
        self,
        name: str,
        table: dict[str, Any],
        parent: int | None,
        inherited: dict[str, Any],
        graph_keys: Collection[str],
    ) -> tuple[list[str], dict[str, Any]]:
        position = len(self._nodes)
        place, prefix = self._place(position), self._prefix(position)
        is_group = isinstance(table.get("run", {}), dict)
        members = [
            key for key, value in table.items() if is_group and isinstance(value, dict) and key not in _TABLE_KEYS
        ]
        keyed = {key: table[key] for key in table.keys() - members} if members else table
        for key, value in keyed.items():
            if isinstance(value, list) and value and isinstance(value[0], dict) and key != "after":
                self._faults.add(prefix + key[:60], "give each task a table of its own name, such as [render]")
        own, handed_down = self._keys.read(dict(sorted(keyed.items())), prefix, (*_TASK_KEYS, *graph_keys))
        if "requirements" in handed_down and "requirements" in inherited:
            handed_down["requirements"] = inherited["requirements"] | handed_down["requirements"]
            self._submission.budget.spend(characters=len(repr(handed_down["requirements"])))
        fields = inherited | handed_down
        node = NodeSpec(self._faults.read(place, values.name, name, ""), parent, is_group, position, **own)
        if not is_group:
            node.commands = self._commands(node.name, table, prefix, fields.pop("timeout_s", 0.0))
            for field, value in fields.items():
                setattr(node, field, value)
        elif not members:
            close = difflib.get_close_matches(name[:200], _TABLE_KEYS, n=1, cutoff=0.8)
            mend = f"did you mean {close[0]}?" if close else 'add run = "...", or a table for each task'
            self._faults.add(place, f"nothing to run; {mend}")
        elif "frames" in keyed or "packet" in keyed:
            self._faults.add(place, "frames and packet belong in a task, beside run")
        self._nodes.append(node)
        if position:
            self._members[parent, name] = position
            self._by_name.setdefault(name, []).append(position)
        return members, fields

    def _commands(self, name: str, table: dict[str, Any], prefix: str, timeout_s: float) -> list[CommandSpec]:
        key, spans = "run", None
        try:
            line = values.line(table["run"])
            key = "packet"
            packet = values.positive(table.get("packet", 1))
            key = "frames"
            if "frames" in table:
                spans = values.frame_spans(table["frames"])
                line = _FRAME_WORD.sub(lambda found: f"%%MI_{found[1].upper()}%%", line)
            elif "packet" in table or re.search(r"(?<!\$)\{frame\}", line):
                raise ValueError('missing, though packet or {frame} is used; add frames = "1-100"')
            return self._submission.split(name, line, spans, packet, timeout_s)
        except (ValueError, limits.TooLargeError) as error:
            self._faults.add(prefix + key, error)
            return []

    def _after(self, position: int, value: object) -> tuple[tuple[int, tuple[Status, ...]], ...]:
        held: dict[int, tuple[Status, ...]] = {}
        for item in values.listed(value):
            for name, words in _flatten(item) if isinstance(item, dict) else [(values.text(item), "done")]:
                self._submission.budget.spend(dependencies=1)
                target = self._find(position, name)
                statuses = set(map(values.status, values.listed(words)))
                if statuses and target != position:
                    add_dependency(held, target, tuple(status for status in Status if status in statuses))
        return tuple(held.items())

    def _find(self, position: int, name: str) -> int:
        """From the node's own group outward; failing that, the only one of that name."""
        scope = self._nodes[position].parent
        while scope is not None:
            found = self._members.get((scope, name))
            if found is None and "." in name:
                found = scope
                for part in name.split(".", limits.DEPTH):
                    found = self._members.get((found, part))
            if found is not None and found != position:
                return found
            scope = self._nodes[scope].parent
        anywhere = self._by_name.get(name, [])
        if len(anywhere) > 1:
            raise ValueError(f"{shown(name)} could be {' or '.join(self._paths[at] for at in anywhere[:5])}; say which")
        if anywhere:
            return anywhere[0]
        if name == self._paths[position]:
            return position
        raise ValueError(unknown("task", name, self._paths[1:2000]))


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads { layers.beauty = "error" } as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
