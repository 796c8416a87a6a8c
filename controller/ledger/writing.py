"""Writes the rows of one run into their tables. Its last row's number is stored with them, so none is taken twice."""

import datetime
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger import gauge_samples, outbox, tables, upkeep
from controller.ledger.inserting import fitted, upsert
from controller.model.history import JOULES_PER_KWH, GaugeSample

_GROWING = "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"
_FAILED_CHECK_CODES = 3819, 4025  # MySQL's and MariaDB's, which PyMySQL files with the faults that pass

Values = dict[str, Any]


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
    upkeep.before_writing(connection, session_id, by_table)
    if spans := [_with_energy(span) for span in by_table.pop(tables.node_spans.name, [])]:
        upsert(connection, tables.node_spans, spans, lambda clash: {name: clash.new[name] for name in _GROWING})
    for name, rows in by_table.items():
        connection.execute(tables.metadata.tables[name].insert(), rows)


def _with_energy(span: Values) -> Values:
    kwh_per_watt = (span["end_s"] - span["start_s"]) / JOULES_PER_KWH
    if "source" not in span:  # it has waited since before there were meters
        basis = "default" if span["default_watts"] else "configured"
        span = {**span, "source": basis if span["watts"] else "", "baseline": basis if span["saved_watts"] else ""}
    return {**span, "used_kwh": span["watts"] * kwh_per_watt, "saved_kwh": span["saved_watts"] * kwh_per_watt}


def _utc(epoch_s: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(int(epoch_s), datetime.UTC).replace(tzinfo=None)
