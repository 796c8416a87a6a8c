"""Writes the rows of one run into their tables. Its last row's number is stored with them, so none is taken twice."""

import datetime
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger import gauge_samples, outbox, steady_spans, tables
from controller.ledger.tables import Values, fitted, upsert
from controller.model.history import JOULES_PER_KWH, GaugeSample

_GROWING = "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"
_FAILED_CHECK_CODES = 3819, 4025  # MySQL's and MariaDB's, which PyMySQL files with the faults that pass
KEYS_AT_ONCE = 500


class RefusedError(GridnapError):
    """The fault is in a row, so to send the same again is of no use."""


def write_run(connection: sa.Connection, run_key: str, rows: Mapping[int, outbox.Waiting]) -> None:
    # Outside the `try`: a clash with our own earlier try, which the server has yet to finish, does pass.
    session_id, last_row = _find_or_add_session(connection, run_key)
    by_table: dict[str, list[Values]] = defaultdict(list)
    for number, row in rows.items():
        if number > last_row:
            by_table[row.table].append(row.values)
    try:
        _update_session(connection, session_id, max(last_row, *rows), by_table.pop(tables.sessions.name, []))
        _add_rows(connection, session_id, by_table)
    except sa.exc.DBAPIError as error:
        code = error.orig.args[0] if error.orig and error.orig.args else None
        if isinstance(error, sa.exc.DataError | sa.exc.IntegrityError) or code in _FAILED_CHECK_CODES:
            raise RefusedError(str(error.orig)) from None
        raise
    except (sa.exc.StatementError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise RefusedError(repr(getattr(error, "orig", error))) from None


def _find_or_add_session(connection: sa.Connection, run_key: str) -> tuple[int, int]:
    table = tables.sessions
    query = sa.select(table.c.id, table.c.last_row).where(table.c.run_key == run_key)
    if connection.execute(query).first() is None:
        # Blank until the run's own row comes, which after an outage stands behind the others.
        texts, now = dict.fromkeys(["program_version", "machine_name"], ""), _utc(time.time())
        zeros = dict.fromkeys(["last_row", "pid", "num_controlled_machines", "dry_run", "simulated"], 0)
        connection.execute(table.insert().values(run_key=run_key, start_time=now, end_time=now, **texts, **zeros))
    session_id, last_row = connection.execute(query.with_for_update()).one()
    return session_id, last_row


def _update_session(connection: sa.Connection, session_id: int, last_row: int, rows: list[Values]) -> None:
    table, values = tables.sessions, {}
    if rows:
        values = fitted(table, rows[-1])
        values.update(start_time=_utc(values.pop("start_s")), end_time=_utc(values.pop("end_s")))
    known = {name: value for name, value in values.items() if name in table.c}
    connection.execute(table.update().where(table.c.id == session_id).values(last_row=last_row, **known))


def _add_rows(connection: sa.Connection, session_id: int, by_table: dict[str, list[Values]]) -> None:
    batches = by_table.pop(outbox.GAUGE_BATCH, [])
    gauge_samples.add(connection, [GaugeSample(*sample) for batch in batches for sample in batch["samples"]])
    for name, rows in by_table.items():
        by_table[name] = [fitted(tables.metadata.tables[name], row) | {"session_id": session_id} for row in rows]
    _drop_outdated_sums(connection, session_id, by_table)
    if spans := [_with_energy(span) for span in by_table.pop(tables.node_spans.name, [])]:
        upsert(connection, tables.node_spans, spans, lambda new, *_: {name: new[name] for name in _GROWING})
        _note_nodes(connection, spans)
        steady_spans.note(connection, session_id, spans)
    if checkpoints := by_table.pop(tables.checkpoints.name, []):
        upsert(connection, tables.checkpoints, checkpoints, lambda new, *_: {"end_s": new.end_s})
    for name, rows in by_table.items():
        # One statement takes one set of columns, and a row may have waited since before a column was added.
        for _, alike in itertools.groupby(rows, dict.keys):
            connection.execute(tables.metadata.tables[name].insert(), list(alike))


def _note_nodes(connection: sa.Connection, spans: list[Values]) -> None:
    """Widens each node's time from its first record to its last. The checkpoint stands for a steady span's end."""
    old = tables.known_nodes.c

    def widened(new: Any, least: Any, greatest: Any) -> Values:
        return {"first_s": least(old.first_s, new.first_s), "last_s": greatest(old.last_s, new.last_s)}

    seen = [
        {"cluster": span["cluster"], "node": span["node"], "first_s": span["start_s"]}
        | {"last_s": span["start_s" if span.get("is_steady") else "end_s"]}
        for span in spans
    ]
    upsert(connection, tables.known_nodes, seen, widened)


def _with_energy(span: Values) -> Values:
    kwh_per_watt = (span["end_s"] - span["start_s"]) / JOULES_PER_KWH
    if "source" not in span:  # it has waited since before there were meters
        basis = "default" if span["default_watts"] else "configured"
        span = {**span, "source": basis if span["watts"] else "", "baseline": basis if span["saved_watts"] else ""}
    return {**span, "used_kwh": span["watts"] * kwh_per_watt, "saved_kwh": span["saved_watts"] * kwh_per_watt}


def _utc(epoch_s: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(int(epoch_s), datetime.UTC).replace(tzinfo=None)


def _drop_outdated_sums(connection: sa.Connection, session_id: int, by_table: dict[str, list[Values]]) -> None:
    times_s = list(_changed_times_s(connection, session_id, by_table.get(tables.node_spans.name, [])))
    if checkpoints := by_table.get(tables.checkpoints.name):
        own = tables.checkpoints.c
        times_s += [row["end_s"] for row in checkpoints]
        times_s += connection.scalars(sa.select(own.end_s).where(own.session_id == session_id))
    times_s += [row["time_s"] for row in by_table.get(tables.boot_delays.name, [])]
    times_s += [row["time_s"] for row in by_table.get(tables.actions.name, []) if row["action"] == "asleep"]
    if times_s:
        cache = tables.report_sums
        connection.execute(cache.delete().where(cache.c.end_s > min(times_s), cache.c.start_s <= max(times_s)))


def _changed_times_s(connection: sa.Connection, session_id: int, spans: list[Values]) -> Iterator[float]:
    """A span that only grows changes nothing before its old end, or one long sleep would undo weeks of sums."""
    columns, stored = steady_spans.WHOLE_SPANS.c, {}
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
