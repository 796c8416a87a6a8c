"""The TOML form for people: a table with `run` is a task, and a table of tables is a group."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status
from controller.dispatch.formats import limits, rows, values
from controller.dispatch.formats.submission import GRAPH_KEYS, TASK_OPTIONS, Fields, Given, Submission, add_dependency
from controller.dispatch.formats.values import shown, unknown
from controller.errors import UsageError

_SPELLINGS = {"licenses": "licences", "pool": "pools", "best-effort": "best_effort", "account": "project"}
_OTHERS_WORDS = {"cmd": "run", "command": "run", "depends": "after", "dependencies": "after", "env": "environment"}
_OTHERS_WORDS |= {"gres": "resources", "csv": "rows", "foreach": "names", "each": "names", "samples": "names"}
_TABLE_KEYS = ("after", "environment", "requirements", "tags")
_TASK_KEYS = ("run", "after", "frames", "packet", "names", "rows")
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
            "estimate": ("estimate_s", lambda value: values.duration_s(value) or None),
            "timeout": ("timeout_s", values.duration_s),
            "licences": ("licences", submission.licences),
            "requirements": ("requirements", values.requirements),
            "resources": ("resources", values.resources),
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


def _is_member(key: str, value: object) -> bool:
    if key == "resources" and isinstance(value, dict):  # a task or a group may have this name too
        return "run" in value or any(isinstance(inner, dict) for inner in value.values())
    return isinstance(value, dict) and key not in _TABLE_KEYS


class _Entry(NamedTuple):
    """A table that is still to be read; or with `commands`, one row's task."""

    name: str
    table: dict[str, Any]
    parent: int | None
    inherited: dict[str, Any]
    depth: int
    commands: list[CommandSpec] | None = None


class ShortFormReader:
    def __init__(self, document: dict[str, Any], submission: Submission) -> None:
        self._document, self._submission, self._faults = respell(document), submission, submission.faults
        self._keys = TaskKeys(submission)
        self._nodes: list[NodeSpec] = []
        self._paths: list[str] = []
        self._members: dict[tuple[int | None, str], int] = {}
        self._by_name: dict[str, list[int]] = {}
        self._fanned: dict[int, rows.Rows] = {}  # the tasks that have become groups, with a task for each row
        self._files: dict[str, rows.Rows] = {}

    def read(self) -> GraphSpec:
        top = self._document
        if isinstance(top.get("parameters"), dict) and "run" in top:
            raise UsageError("parameters: this is a sweep; hand it to `gridnap sweep`")
        # Beside `run`, an estimate is always that of each command.
        keys = [key for key in (*GRAPH_KEYS, "max_running") if key != "estimate" or "run" not in top]
        keys = [key for key in keys if not isinstance(top.get(key), dict)]
        given = given_in(top, keys)
        queue = [_Entry("graph", top, None, {}, 1)]
        for position, entry in enumerate(queue):
            name, parent, depth = entry.name, entry.parent, entry.depth
            self._paths.append(f"{self._paths[parent]}.{name[:200]}" if parent else name[:200])
            members = self._add_row(entry) if entry.commands else self._add(entry, () if position else keys)
            queue += members
            if len(queue) > limits.NODES:
                self._faults.add(self._place(position), limits.TooLargeError(limits.NODES, "tasks and groups"))
            if members and depth >= limits.DEPTH:
                self._faults.add(self._place(position), limits.TooLargeError(limits.DEPTH, "levels"))
        for position, entry in ((at, entry) for at, entry in enumerate(queue) if "after" in entry.table):
            try:
                self._depend(position, self._after(position, entry.table["after"]))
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

    def _add(self, entry: _Entry, graph_keys: Collection[str]) -> list[_Entry]:
        """Returns its members."""
        (name, table, parent, inherited, depth, _), position = entry, len(self._nodes)
        place, prefix = self._place(position), self._prefix(position)
        is_group = isinstance(table.get("run", {}), dict)
        members = [key for key, value in table.items() if is_group and _is_member(key, value)]
        keyed = {key: table[key] for key in table.keys() - members} if members else table
        for key, value in keyed.items():
            if isinstance(value, list) and value and isinstance(value[0], dict) and key not in ("after", "rows"):
                self._faults.add(prefix + key[:60], "give each task a table of its own name, such as [render]")
        own, handed_down = self._keys.read(dict(sorted(keyed.items())), prefix, (*_TASK_KEYS, *graph_keys))
        for key in {"requirements", "resources"} & handed_down.keys() & inherited.keys():
            handed_down[key] = inherited[key] | handed_down[key]
            self._submission.budget.spend(characters=len(repr(handed_down[key])))
        fields: dict[str, Any] = inherited | handed_down | self._own_rows(keyed, prefix)
        entries = [_Entry(key, respell(table[key]), position, fields, depth + 1) for key in members]
        node = NodeSpec(self._faults.read(place, values.name, name, ""), parent, is_group, position, **own)
        if not is_group:
            over = fields.pop("rows", None)
            by_row = self._commands(node.name if position else "", table, prefix, fields.pop("timeout_s", 0.0), over)
            if over:
                node.is_group, self._fanned[position] = True, over
                entries = [_Entry(row, {}, position, fields, depth + 1, own) for row, own in by_row.items()]
            else:
                node.commands = by_row.get("", [])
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
        return entries

    def _add_row(self, entry: _Entry) -> list[_Entry]:
        position, parent = len(self._nodes), entry.parent
        name = _row_task_name(self._nodes[parent].name if parent else "", entry.name)
        self._nodes.append(NodeSpec(name, parent, False, position, commands=entry.commands or [], **entry.inherited))
        self._members[parent, entry.name] = position
        return []

    def _own_rows(self, table: dict[str, Any], prefix: str) -> dict[str, rows.Rows | None]:
        """Nothing if it has those of its group."""
        if "names" in table and "rows" in table:
            self._faults.add(prefix + "names", "give either names or rows")
        for key, reader in (("rows", self._read_rows), ("names", rows.from_names)):
            if key in table:
                return {"rows": self._faults.read(prefix + key, reader, table[key], None)}
        return {}

    def _read_rows(self, value: object) -> rows.Rows:
        if isinstance(value, list):
            return rows.from_tables(value)
        path, sent = values.text(value), values.table(self._submission.options.get("files", {}))
        if not isinstance(sent.get(path), str):
            raise ValueError('only `gridnap submit` sends a file along; write rows = [{ sample = "a" }, ...] instead')
        if path not in self._files:
            self._files[path] = values.within(f" ({path[-200:]})", rows.from_csv, sent[path])
        return self._files[path]

    def _commands(
        self, name: str, table: dict[str, Any], prefix: str, timeout_s: float, over: rows.Rows | None
    ) -> dict[str, list[CommandSpec]]:
        """By row; without rows, under an empty name."""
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
            if not over:
                return {"": self._submission.split(name or "graph", line, spans, packet, timeout_s)}
            key, by_row = "run", {}
            for row, filled, variables in over.lines(line):
                commands = self._submission.split(_row_task_name(name, row), filled, spans, packet, timeout_s)
                self._submission.budget.spend(characters=len(commands) * len(repr(variables)))
                by_row[row] = [command._replace(environment=variables) for command in commands]
            return by_row
        except (ValueError, limits.TooLargeError) as error:
            self._faults.add(prefix + key, error)
            return {}

    def _depend(self, position: int, awaited: tuple[tuple[int, tuple[Status, ...]], ...]) -> None:
        """Between tasks over the same rows, each row waits only for its own."""
        for target, statuses in (own for own in awaited if self._is_by_row(position, own[0])):
            self._submission.budget.spend(dependencies=len(self._fanned[position].cells))
            for row in self._fanned[position].cells:
                if (position, row) in self._members and (target, row) in self._members:  # else a fault is noted
                    self._nodes[self._members[position, row]].dependencies += ((self._members[target, row], statuses),)
        self._nodes[position].dependencies = tuple(own for own in awaited if not self._is_by_row(position, own[0]))

    def _is_by_row(self, position: int, target: int) -> bool:
        fanned = self._fanned
        return position in fanned and target in fanned and fanned[position].kind == fanned[target].kind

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


def _row_task_name(task: str, row: str) -> str:
    return f"{task}.{row}" if task else row


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads { layers.beauty = "error" } as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
