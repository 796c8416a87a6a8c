"""A ledger row as it waits in the state file. This is a stored format."""

import dataclasses
import json
from typing import Any, NamedTuple

from controller.model.history import (
    BootDelay,
    Checkpoint,
    Event,
    GaugeBatch,
    Row,
    Sample,
    SeenNode,
    SeenTasks,
    Session,
    Span,
)

GAUGE_BATCH = "gauge_batch"  # stands for the three tables of samples
# In a long outage new batches take the place of the oldest, so samples never crowd the account out.
MAX_WAITING_BATCHES = 8192
_TABLES = {
    Session: "sessions",
    Span: "node_spans",
    Checkpoint: "checkpoints",
    Event: "actions",
    BootDelay: "boot_delays",
    Sample: "samples",
    GaugeBatch: GAUGE_BATCH,
    SeenTasks: "seen_jobs",
    SeenNode: "seen_nodes",
}


class Waiting(NamedTuple):
    run_key: str
    table: str
    values: dict[str, Any]


def decode(text: str) -> Waiting | None:
    """None if it is damaged."""
    try:
        stored = json.loads(text)
    except ValueError:
        return None
    match stored:
        case {"run": str(run_key), "table": str(table), "values": dict(values)}:
            return Waiting(run_key, table, values)
    return None


def encode(run_key: str, row: Row) -> tuple[str | None, str]:
    """The key of an earlier row that this one replaces, if any, and the row."""
    values = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    replaces = run_key if isinstance(row, Session) else None
    if isinstance(row, Span):
        replaces = f"{run_key} {row.cluster} {row.number}"
    elif isinstance(row, Checkpoint):
        replaces = f"{run_key} {row.cluster} checkpoint"
    elif isinstance(row, GaugeBatch):
        replaces = f"{run_key} {row.number % MAX_WAITING_BATCHES}"
    return replaces, json.dumps({"run": run_key, "table": _TABLES[type(row)], "values": values})
