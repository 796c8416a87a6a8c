"""Keeps the state file in step with the records in memory."""

import contextlib
import json
import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from controller.allocator.node.node import NodeRecord
from controller.allocator.node.states import InService
from controller.allocator.records import ClusterRecord, JobRecord, PolicyRecord, Records, node_from_version_1
from controller.cycle import State
from controller.errors import GridnapError
from controller.ledger import outbox
from controller.model.history import Row, Sample, Span
from controller.state.store import Key, StateStore

MAX_UNWRITTEN_ROWS = 200_000
# Other kinds have their own keepers.
_FORMATS: dict[str, TypeAdapter[Any]] = {
    "cluster": TypeAdapter(ClusterRecord),
    "node": TypeAdapter(NodeRecord),
    "job": TypeAdapter(JobRecord),
    "policy": TypeAdapter(PolicyRecord),
}

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, store: StateStore, run_key: str) -> None:
        self._store = store
        self._run_key = run_key
        self._unwritten: deque[tuple[str | None, str]] = deque(maxlen=MAX_UNWRITTEN_ROWS)
        self._has_rows_due = False
        self._written = {key: _read(key, text) for key, text in store.records(*_FORMATS).items()}

    def records(self) -> dict[str, Records]:
        return _records_in(self._store)

    def owned_nodes(self) -> list[Key]:
        return [
            key
            for key, record in self._written.items()
            if key.kind == "node" and not isinstance(record.state, InService)
        ]

    def node_records(self) -> dict[Key, NodeRecord]:
        return {key: record for key, record in self._written.items() if key.kind == "node"}

    def replace_node(self, key: Key, record: NodeRecord | None) -> None:
        """Of a node that no running loop has. None deletes it."""
        self._store.write({key: _text(key, record) if record else None}, ())
        if record:
            self._written[key] = record
        else:
            self._written.pop(key, None)

    def replace_policy(self, cluster: str, record: PolicyRecord) -> None:
        key = Key("policy", cluster, cluster)
        self._store.write({key: _text(key, record)}, ())
        self._written[key] = record

    def write(self, state: State, rows: Sequence[Row]) -> None:
        """What cannot be written is kept for the next call. Samples and spans wait for the next checkpoint at most."""
        self._has_rows_due |= not all(isinstance(row, Sample | Span) for row in rows)
        encoded = [outbox.encode(self._run_key, row) for row in rows]
        if len(self._unwritten) < MAX_UNWRITTEN_ROWS <= len(self._unwritten) + len(encoded):
            log.error("%d ledger rows wait for the journal, so from now on the oldest are lost", MAX_UNWRITTEN_ROWS)
        self._unwritten.extend(encoded)
        present = dict(_records_of(state))
        changed = {key: record for key, record in present.items() if self._written.get(key) != record}
        gone = [key for key, record in self._written.items() if key not in present and _is_done_with(key, record)]
        if not (changed or gone or self._has_rows_due):
            return
        texts = {key: _text(key, record) for key, record in changed.items()}
        self._store.write({**texts, **dict.fromkeys(gone)}, self._unwritten)
        self._unwritten.clear()
        self._has_rows_due = False
        self._written.update((key, _read(key, text)) for key, text in texts.items())  # as copies
        for key in gone:
            del self._written[key]


def _is_done_with(key: Key, record: Any) -> bool:
    """A node that was let go and has left the settings must not pass its hold on to a new one of its name."""
    if key.kind == "node":
        return bool(record.intent.held_after) and isinstance(record.state, InService) and not record.ours.loan
    return key.kind == "job"


def stored_records(state_dir: Path) -> dict[str, Records]:
    """Makes no file where there is none."""
    if not StateStore.exists(state_dir):
        return {}
    with contextlib.closing(StateStore(state_dir)) as store:
        return dict(_records_in(store))


def _records_in(store: StateStore) -> dict[str, Records]:
    by_cluster: dict[str, Records] = defaultdict(Records)
    for key, text in store.records(*_FORMATS).items():
        records, record = by_cluster[key.cluster], _read(key, text)
        if key.kind in ("cluster", "policy"):
            setattr(records, key.kind, record)
        else:
            (records.nodes if key.kind == "node" else records.jobs)[key.name] = record
    return by_cluster


def _text(key: Key, record: object) -> str:
    return _FORMATS[key.kind].dump_json(record).decode()


def _read(key: Key, text: str) -> Any:
    try:
        if key.kind == "node" and not text.startswith('{"state":'):  # which spares today's records a second parser
            return _FORMATS["node"].validate_python(node_from_version_1(json.loads(text)))
        return _FORMATS[key.kind].validate_json(text)
    except (ValueError, TypeError, AttributeError):
        raise GridnapError(f"the journal's record of {key.kind} {key.name} is damaged, or too new") from None


def _records_of(state: State) -> Iterator[tuple[Key, object]]:
    for name, run in state.items():
        yield Key("cluster", name, name), run.cluster.record
        if run.learning:
            yield Key("policy", name, name), run.learning.record
        yield from ((Key("node", name, node.name), node.record) for node in run.cluster.nodes.values())
        watches = run.allocation.watch.watches
        yield from ((Key("job", name, job), watch.record) for job, watch in watches.items() if watch.is_worth_keeping)
