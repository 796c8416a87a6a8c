"""Makes a state file with every kind of record. In one of each kind, no field has its default."""

import dataclasses
import datetime
import enum
import hashlib
import itertools
import types
import typing
from collections.abc import Mapping

from pydantic import TypeAdapter

from controller.allocator.node.moves import MOVES
from controller.allocator.node.node import NodeRecord
from controller.allocator.records import ClusterRecord, JobRecord, PolicyRecord
from controller.daemon import tokens
from controller.daemon.notify import alerts, report_mail
from controller.dispatch.core import records
from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status
from controller.dispatch.service import storage
from controller.replay.player import play
from controller.replay.site import Policy
from controller.state.store import FILE_NAME, Key, StateStore
from tests.formats import START_S, TOKEN_SECRET, dump_sqlite, rows
from tests.replay.sites import bursts, site

_numbers = itertools.count(2)


def _filled(kind, name="", **fixed):
    """A value of that type, with its field's name in each text and no number twice."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return parts[-1]
    if origin in (types.UnionType, typing.Union):
        return _filled(parts[0], name)
    if origin in (Mapping, dict):
        return {f"{name} key": _filled(parts[1], name)}
    if origin:
        return origin(_filled(part, name) for part in parts if part is not ...)
    if issubclass(kind, enum.Enum):
        return list(kind)[-1]
    if kind in (int, float):
        return next(_numbers) + (0.25 if kind is float else 0)
    if plain := {bool: True, str: f"{name} é", datetime.date: datetime.date(2027, 1, 4)}.get(kind):
        return plain
    unsaved = (
        {own.name for own in dataclasses.fields(kind) if not own.compare} if dataclasses.is_dataclass(kind) else ()
    )
    hints = typing.get_type_hints(kind).items()
    return kind(**{own: _filled(hint, own) for own, hint in hints if own not in {*fixed, *unsaved}}, **fixed)


def _policy():
    return play(site(4, cores=2), bursts(4, 60), Policy("adaptive", None, 20.0)).learned


def learned(_):
    return TypeAdapter(PolicyRecord).dump_json(_policy()).decode() + "\n"


def _spec():
    commands = [_filled(CommandSpec), CommandSpec("second", "true")]
    needs = {"gpu": True, "cores": 4, "ghz": 2.5, "os": "linux", "arch": ("x86", "arm"), "ram": (1.5, 8.0)}
    task = {"parent": 0, "is_group": False, "commands": commands, "requirements": needs}
    nodes = [
        NodeSpec("root", is_group=True),
        NodeSpec("first", 0, commands=[CommandSpec("only", "true")]),
        _filled(NodeSpec, dependencies=((1, (Status.DONE, Status.ERROR)),), **task),
    ]
    return _filled(GraphSpec, nodes=nodes)


def _records():
    yield Key("cluster", "main", "main"), _filled(ClusterRecord)
    for number, kind in enumerate(MOVES):
        yield Key("node", "main", f"n{number}"), _filled(NodeRecord, state=_filled(kind))
    yield Key("job", "main", "7"), _filled(JobRecord)
    yield Key("policy", "main", "main"), _policy()
    yield (
        Key(tokens.KIND, "", hashlib.sha256(TOKEN_SECRET.encode()).hexdigest()),
        _filled(tokens.Token, expires_epoch_s=1e11),
    )
    yield alerts.KEY, _filled(alerts.AlertRecord)
    yield report_mail.KEY, _filled(report_mail.MailRecord)
    yield storage.WORK_QUEUE_KEY, records.WorkQueueRecord("a1b2c3", 20)
    places = {"paused": frozenset({2}), "canceled": frozenset({1})}
    graph = _filled(records.GraphRecord, id=1, over_epoch_s=None, archived=None, **places)
    yield Key("graph", "", "1"), graph
    yield Key("graph", "", "10"), dataclasses.replace(graph, id=10, over_epoch_s=START_S, archived={"name": "old"})
    yield Key("command", "1", "0"), _filled(records.CommandRecord)
    yield Key("command", "1", "1"), records.CommandRecord(records.CommandState.RUNNING, tries=1)
    yield (
        Key("run", "", "a1b2c3-1-1-1"),
        _filled(records.RunRecord, graph=1, task=2, command=1, number=1, cluster="main"),
    )
    yield Key("data", "", "set"), _filled(records.DataRecord)
    yield Key("priority", "", "user zoë"), _filled(records.PriorityRecord, subject="user zoë")
    yield Key("raised", "main", "8"), _filled(records.RaisedRecord, cluster="main", job_id="8")


def dump(folder):
    texts = {key: TypeAdapter(type(record)).dump_json(record).decode() for key, record in _records()}
    store = StateStore(folder)
    store.write({**texts, storage.spec_key(1): storage.packed(_spec())}, rows.encoded())
    store.close()
    return dump_sqlite(folder / FILE_NAME)
