"""The ledger's tables as they are today. A change here needs a migration; docs/ledger.md describes them."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

VERSION_TABLE = "gridnap_version"
REVISION = "4"  # of the last migration
LONG_SPAN_S = 21600

metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, *parts, mysql_charset="utf8mb4", mysql_engine="InnoDB")


def required(kind: sa.types.TypeEngine[Any] | type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def origin() -> list[sa.schema.SchemaItem]:
    return [
        sa.Column("id", _ID, primary_key=True),
        sa.Column("session_id", sa.Integer, sa.ForeignKey("sessions.id"), nullable=False),
        sa.Column("time_s", sa.Double, nullable=False, index=True),
        sa.Column("cluster", sa.String(64), nullable=False),
    ]


sessions = table(
    "sessions",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_key", sa.String(32), nullable=False, unique=True),
    *required(sa.BigInteger, "last_row"),
    *required(sa.DateTime, "start_time", "end_time"),
    *required(sa.String(255), "program_version", "machine_name"),
    *required(sa.Integer, "pid", "num_controlled_machines"),
    *required(sa.Boolean, "dry_run", "simulated"),
)
node_spans = table(
    "node_spans",
    sa.Column("session_id", sa.Integer, sa.ForeignKey("sessions.id"), primary_key=True),
    sa.Column("cluster", sa.String(64), primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    *required(sa.String(255), "node"),
    *required(sa.String(16), "state"),
    *required(sa.Double, "start_s", "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"),
    *required(sa.Boolean, "unconfirmed", "default_watts"),
    *(sa.Column(name, sa.String(16), nullable=False, server_default="") for name in ("source", "baseline")),
    sa.Column("long_start_s", sa.Double, sa.Computed(f"CASE WHEN end_s - start_s > {LONG_SPAN_S} THEN start_s END")),
    sa.Index("ix_node_spans_long", "long_start_s", "end_s"),
    sa.Index("ix_node_spans_end_s", "end_s"),
    sa.Index("ix_node_spans_node", "node", "end_s"),
)
actions = table(
    "actions",
    *origin(),
    *required(sa.String(255), "node"),
    *required(sa.String(32), "action"),
    *required(sa.Text, "reason"),
    sa.Index("ix_actions_node", "node", "id"),
)
boot_delays = table(
    "boot_delays", *origin(), *required(sa.String(255), "job_id", "user_name"), *required(sa.Double, "delay_s")
)
samples = table(
    "samples",
    *origin(),
    *required(sa.Integer, "machines_on", "machines_asleep", "slots_used", "slots_wasted", "slots_asleep"),
    *required(sa.Double, "watts", "used_kwh", "saved_kwh"),
    *(sa.Column(name, sa.Double, nullable=False, server_default="0") for name in ("measured_watts", "measured_kwh")),
    sa.Column("saved_watts", sa.Double),
)
known_nodes = table(
    "known_nodes",
    sa.Column("cluster", sa.String(64), primary_key=True),
    sa.Column("node", sa.String(255), primary_key=True),
    *required(sa.Double, "first_s", "last_s"),
)
report_sums = table(
    "report_sums",
    sa.Column("start_s", sa.Double, primary_key=True, autoincrement=False),
    sa.Column("end_s", sa.Double, nullable=False, index=True),
    *required(sa.String(64), "stamp"),
    *required(sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql"), "by_cluster", "by_node"),
)


def _gauge_table(name: str, unit: str) -> sa.Table:
    """Raw samples have a `period_s` of 0. The key's order keeps the oldest of each period together."""
    key: dict[str, sa.types.TypeEngine[Any]] = {"period_s": sa.Integer(), "time_s": sa.Double()}
    key |= {"cluster": sa.String(64), "node": sa.String(255), "sensor": sa.String(128), "status": sa.String(16)}
    return sa.Table(
        name,
        metadata,
        *(sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *required(sa.Integer, "readings"),
        *(sa.Column(column, sa.Double) for column in (unit, f"min_{unit}", f"max_{unit}")),
        *required(sa.String(255), "detail"),
        sa.Index(f"ix_{name}_node", "node", "time_s"),
    )


gauge_tables = {
    unit: _gauge_table(name, unit)
    for unit, name in {"watts": "watt_samples", "celsius": "temperature_samples", "rpm": "fan_samples"}.items()
}
