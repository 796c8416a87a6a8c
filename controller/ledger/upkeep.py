"""What each write does for the reports: it drops the kept sums that it outdates, and notes when nodes were seen."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.inserting import Clash, upsert

KEYS_AT_ONCE = 500

Rows = Sequence[Mapping[str, Any]]


def before_writing(connection: sa.Connection, session_id: int, by_table: Mapping[str, Rows]) -> None:
    spans = by_table.get(tables.node_spans.name, ())
    times_s = list(_changed_times_s(connection, session_id, spans))
    times_s += [row["time_s"] for row in by_table.get(tables.boot_delays.name, ())]
    times_s += [row["time_s"] for row in by_table.get(tables.actions.name, ()) if row["action"] == "asleep"]
    if times_s:
        kept = tables.report_sums
        connection.execute(kept.delete().where(kept.c.end_s > min(times_s), kept.c.start_s <= max(times_s)))
    if spans:
        _note_nodes(connection, spans)


def _changed_times_s(connection: sa.Connection, session_id: int, spans: Rows) -> Iterator[float]:
    """A span that only grows changes nothing before its old end, or one long sleep would undo weeks of sums."""
    columns, stored = tables.node_spans.c, {}
    numbers = defaultdict(list)
    for span in spans:
        numbers[span["cluster"]].append(span["number"])
    query = sa.select(columns.number, columns.end_s, columns.watts, columns.saved_watts)
    for cluster, listed in numbers.items():
        own = query.where(columns.session_id == session_id, columns.cluster == cluster)
        for at in range(0, len(listed), KEYS_AT_ONCE):
            for row in connection.execute(own.where(columns.number.in_(listed[at : at + KEYS_AT_ONCE]))).all():
                stored[cluster, row.number] = row
    for span in spans:
        old = stored.get((span["cluster"], span["number"]))
        yield span["end_s"]
        if old is not None:
            yield old.end_s
        if old is None or (old.watts, old.saved_watts) != (span["watts"], span["saved_watts"]):
            yield span["start_s"]


def _note_nodes(connection: sa.Connection, spans: Rows) -> None:
    seen: dict[tuple[str, str], dict[str, Any]] = {}
    for span in spans:
        first = {"cluster": span["cluster"], "node": span["node"], "first_s": span["start_s"], "last_s": span["end_s"]}
        own = seen.setdefault((span["cluster"], span["node"]), first)
        own.update(first_s=min(own["first_s"], span["start_s"]), last_s=max(own["last_s"], span["end_s"]))
    upsert(connection, tables.known_nodes, list(seen.values()), _widened)


def _widened(clash: Clash) -> dict[str, Any]:
    old, new = tables.known_nodes.c, clash.new
    return {"first_s": clash.least(old.first_s, new.first_s), "last_s": clash.greatest(old.last_s, new.last_s)}
