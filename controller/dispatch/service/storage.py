"""Keeps the work queue in the state file."""

import base64
import secrets
import zlib
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from controller.dispatch.core import records
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.core.work_queue import WorkQueue
from controller.errors import GridnapError
from controller.garbage import uncollected
from controller.model.launching import Launcher
from controller.settings.schema import Settings
from controller.state.store import Key, StateStore

WORK_QUEUE_KEY = Key("board", "", "")
_SPEC = TypeAdapter(GraphSpec)
_FORMATS: dict[str, TypeAdapter[Any]] = {
    "board": TypeAdapter(records.WorkQueueRecord),
    "graph": TypeAdapter(records.GraphRecord),
    "command": TypeAdapter(records.CommandRecord),
    "run": TypeAdapter(records.RunRecord),
    "data": TypeAdapter(records.DataRecord),
    "priority": TypeAdapter(records.PriorityRecord),
    "raised": TypeAdapter(records.RaisedRecord),
}


def packed(spec: GraphSpec) -> str:
    """Small, so that storing it holds up no write of the journal."""
    return base64.b64encode(zlib.compress(_SPEC.dump_json(spec, exclude_defaults=True), level=1)).decode()


def spec_key(graph_id: int) -> Key:
    return Key("spec", "", str(graph_id))


class WorkStore:
    def __init__(self, store: StateStore) -> None:
        self._store = store

    def load(self, settings: Settings, launchers: Mapping[str, Launcher], now: float, epoch_s: float) -> WorkQueue:
        own = next(iter(self._all("board")), None) or records.WorkQueueRecord(secrets.token_hex(3))
        work = WorkQueue(settings, own, launchers, now, epoch_s)
        for record in sorted(self._all("graph"), key=lambda record: record.id):
            work.records[record.id] = record
            if record.archived is None:
                work.add_graph(self.graph(record))
            else:
                work.archives_grown.add(record.owner)
        timeouts_s = {cluster.name: cluster.engine_timeout_s for cluster in settings.clusters}
        for record in self._all("run"):
            run = work.add_run(work.graphs[record.graph], record)
            if record.stage in ("new", "sent"):  # the last daemon's helper may be at it still
                run.may_be_submitted, run.settled_at = True, now + timeouts_s.get(record.cluster, 0)
        for run in (run for run in work.runs.values() if run.record.in_pilot):
            if pilot := work.runs.get(run.record.in_pilot):
                pilot.working_on = run
            else:
                run.missed = now, now
        work.data = {record.key: record for record in self._all("data")}
        work.priorities = {record.subject: record for record in self._all("priority")}
        work.raised = {(record.cluster, record.job_id): record for record in self._all("raised")}
        return work

    def graph(self, record: records.GraphRecord) -> Graph:
        try:
            spec = _SPEC.validate_json(zlib.decompress(base64.b64decode(self._store.record(spec_key(record.id)) or "")))
        except (ValueError, zlib.error):
            raise GridnapError(f"the state file's record of graph {record.id} is damaged, or too new") from None
        stored = self._store.records_of("command", str(record.id))
        with uncollected:
            return Graph(record, spec, {int(key.name): _parse(key, text) for key, text in stored.items()})

    def _all(self, kind: str) -> list[Any]:
        return [_parse(key, text) for key, text in self._store.records(kind).items()]

    def write(self, changed: Mapping[Key, object | None], specs: Mapping[Key, str] = {}) -> None:
        """All or nothing."""
        if changed or specs:
            texts = {
                key: None if record is None else _FORMATS[key.kind].dump_json(record).decode()
                for key, record in changed.items()
            }
            self._store.write({**texts, **specs}, ())


def _parse(key: Key, text: str) -> Any:
    try:
        return _FORMATS[key.kind].validate_json(text)
    except ValidationError:
        raise GridnapError(f"the state file's record of {key.kind} {key.name} is damaged, or too new") from None
