"""A ledger row as it waits in the state file. This is a stored format."""

import dataclasses
import json

from controller.model.history import BootDelay, Event, Row, Sample, Session, Span

_TABLES = {Session: "sessions", Span: "node_spans", Event: "actions", BootDelay: "boot_delays", Sample: "samples"}


def encode(run_key: str, row: Row) -> tuple[str | None, str]:
    """The key of an earlier row that this one replaces, if any, and the row."""
    values = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    replaces = run_key if isinstance(row, Session) else None
    if isinstance(row, Span):
        replaces = f"{run_key} {row.cluster} {row.number}"
    return replaces, json.dumps({"run": run_key, "table": _TABLES[type(row)], "values": values})
