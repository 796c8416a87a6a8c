"""The ledger's tables, and how rows go into them. A changed table needs a migration, and a word in docs/ledger.md."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, sqlite

VERSION_TABLE = "gridnap_version"
REVISION = "6"  # of the last migration
LONG_SPAN_S = 21600
MAX_TEXT_CHARACTERS = 16_000  # MySQL's TEXT holds 65,535 bytes, and a character takes up to four

Values = dict[str, Any]  # of one row

metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, *parts, mysql_charset="utf8mb4", mysql_engine="InnoDB")


def _required(kind: sa.types.TypeEngine[Any] | type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _origin() -> list[sa.schema.SchemaItem]:
    return [
        sa.Column("id", _ID, primary_key=True),
        sa.Column("session_id", sa.Integer, sa.ForeignKey("sessions.id"), nullable=False),
        sa.Column("time_s", sa.Double, nullable=False, index=True),
        sa.Column("cluster", sa.String(64), nullable=False),
    ]


sessions = _table(
    "sessions",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_key", sa.String(32), nullable=False, unique=True),
    *_required(sa.BigInteger, "last_row"),
    *_required(sa.DateTime, "start_time", "end_time"),
    *_required(sa.String(255), "program_version", "machine_name"),
    *_required(sa.Integer, "pid", "num_controlled_machines"),
    *_required(sa.Boolean, "dry_run", "simulated"),
)
node_spans = _table(
    "node_spans",
    sa.Column("session_id", sa.Integer, sa.ForeignKey("sessions.id"), primary_key=True),
    sa.Column("cluster", sa.String(64), primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    *_required(sa.String(255), "node"),
    *_required(sa.String(16), "state"),
    *_required(sa.Double, "start_s", "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"),
    *_required(sa.Boolean, "unconfirmed", "default_watts"),
    *(sa.Column(name, sa.String(16), nullable=False, server_default="") for name in ("source", "baseline")),
    sa.Column("long_start_s", sa.Double, sa.Computed(f"CASE WHEN end_s - start_s > {LONG_SPAN_S} THEN start_s END")),
    sa.Index("ix_node_spans_long", "long_start_s", "end_s"),
    sa.Index("ix_node_spans_end_s", "end_s"),
    sa.Index("ix_node_spans_node", "node", "end_s"),
)
steady_spans = _table(
    "steady_spans",
    sa.Column("cluster", sa.String(64), primary_key=True),
    sa.Column("node", sa.String(255), primary_key=True),
    *_required(sa.Integer, "session_id"),
    *_required(sa.BigInteger, "number"),
)
checkpoints = _table(
    "checkpoints",
    sa.Column("session_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("cluster", sa.String(64), primary_key=True),
    *_required(sa.Double, "end_s"),
)
actions = _table(
    "actions",
    *_origin(),
    *_required(sa.String(255), "node"),
    *_required(sa.String(32), "action"),
    *_required(sa.Text, "reason"),
    sa.Index("ix_actions_node", "node", "id"),
)
boot_delays = _table(
    "boot_delays",
    *_origin(),
    *_required(sa.String(255), "job_id", "user_name"),
    *_required(sa.Double, "delay_s"),
    sa.Column("failure", sa.String(16), nullable=False, server_default=""),
    sa.Index("ix_boot_delays_failure", "failure", "time_s"),
)
samples = _table(
    "samples",
    *_origin(),
    *_required(sa.Integer, "machines_on", "machines_asleep", "slots_used", "slots_wasted", "slots_asleep"),
    *_required(sa.Double, "watts", "used_kwh", "saved_kwh"),
    *(sa.Column(name, sa.Double, nullable=False, server_default="0") for name in ("measured_watts", "measured_kwh")),
    sa.Column("saved_watts", sa.Double),
    *(sa.Column(name, sa.Integer) for name in ("machines_other", "slots_other")),
)
# What a dry run has seen, for its replay. Rows are only ever added.
seen_jobs = _table(
    "seen_jobs",
    *_origin(),
    *_required(sa.BigInteger, "batch"),
    *_required(sa.String(255), "job_id", "user_name"),
    *_required(sa.Integer, "tasks", "slots"),
    *(sa.Column(name, sa.Double) for name in ("submitted_s", "limit_s")),
    *_required(sa.Double, "start_s"),
    sa.Column("end_s", sa.Double),
)
seen_nodes = _table(
    "seen_nodes",
    *_origin(),
    *_required(sa.String(255), "node"),
    *_required(sa.Integer, "slots"),
    sa.Column("boot_s", sa.Double),
)
known_nodes = _table(
    "known_nodes",
    sa.Column("cluster", sa.String(64), primary_key=True),
    sa.Column("node", sa.String(255), primary_key=True),
    *_required(sa.Double, "first_s", "last_s"),
)
report_sums = _table(
    "report_sums",
    sa.Column("start_s", sa.Double, primary_key=True, autoincrement=False),
    sa.Column("end_s", sa.Double, nullable=False, index=True),
    *_required(sa.String(64), "stamp"),
    *_required(sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql"), "by_cluster", "by_node"),
)


def _gauge_table(name: str, unit: str) -> sa.Table:
    """Raw samples have a `period_s` of 0. The key's order keeps the oldest of each period together."""
    key: dict[str, sa.types.TypeEngine[Any]] = {"period_s": sa.Integer(), "time_s": sa.Double()}
    key |= {"cluster": sa.String(64), "node": sa.String(255), "sensor": sa.String(128), "status": sa.String(16)}
    return sa.Table(
        name,
        metadata,
        *(sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *_required(sa.Integer, "readings"),
        *(sa.Column(column, sa.Double) for column in (unit, f"min_{unit}", f"max_{unit}")),
        *_required(sa.String(255), "detail"),
        sa.Index(f"ix_{name}_node", "node", "time_s"),
    )


gauge_tables = {
    unit: _gauge_table(name, unit)
    for unit, name in {"watts": "watt_samples", "celsius": "temperature_samples", "rpm": "fan_samples"}.items()
}


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[Values], changes: Callable[..., Values]) -> None:
    """Where a key is taken, `changes` gets the new row's columns and the dialect's functions for least and greatest.

    MySQL makes the changes in their order, and lets each see those before it.
    """
    if connection.dialect.name == "sqlite":
        insert = sqlite.insert(table)
        changed = changes(insert.excluded, sa.func.min, sa.func.max)
        connection.execute(insert.on_conflict_do_update(list(table.primary_key), set_=changed), rows)
    else:
        added = mysql.insert(table)
        changed = changes(added.inserted, sa.func.least, sa.func.greatest)
        connection.execute(added.on_duplicate_key_update(list(changed.items())), rows)


def fitted(table: sa.Table, values: Values) -> Values:
    """Users, engines and devices choose these values. Both databases get the same, and neither has cause to refuse."""
    lengths, row = _text_lengths(table), dict(values)
    for name, value in values.items():
        if isinstance(value, str) and name in lengths:
            row[name] = value[: lengths[name]].encode(errors="replace").decode().replace("\0", "")
        elif isinstance(value, float) and not math.isfinite(value):
            row[name] = None  # MySQL has no such number, and in SQLite it would spoil every sum
    return row


@functools.cache
def _text_lengths(table: sa.Table) -> dict[str, int]:
    return {own.name: own.type.length or MAX_TEXT_CHARACTERS for own in table.c if isinstance(own.type, sa.String)}
