"""Samples of meters and sensors, cocluto's two tables of them as views, and the source of each energy figure.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_SENSOR_VIEW = """
    SELECT CASE WHEN node = '' THEN sensor ELSE {joined} END AS {id}, {unit} AS {value}, {date} AS date
    FROM {table} WHERE status = 'measured'"""
_ENERGY_VIEW = """
    SELECT session_id, source, baseline, SUM(used_kwh) AS used_kwh, SUM(saved_kwh) AS saved_kwh
    FROM node_spans GROUP BY session_id, source, baseline"""


def upgrade() -> None:
    _add_columns("node_spans", sa.String(16), "", "source", "baseline")
    _add_columns("samples", sa.Double(), "0", "measured_watts", "measured_kwh")
    basis = "CASE WHEN default_watts THEN 'default' ELSE 'configured' END"
    op.execute(f"UPDATE node_spans SET source = {basis} WHERE source = '' AND watts <> 0")
    op.execute(f"UPDATE node_spans SET baseline = {basis} WHERE baseline = '' AND saved_watts <> 0")
    for name, unit in {"watt_samples": "watts", "temperature_samples": "celsius", "fan_samples": "rpm"}.items():
        _create_samples(name, unit)
    _create_views()


def _add_columns(table: str, kind: sa.types.TypeEngine[Any], default: str, *names: str) -> None:
    present = {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}
    for name in names:
        if name not in present:
            op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))


def _create_samples(name: str, unit: str) -> None:
    key: dict[str, sa.types.TypeEngine[Any]] = {"period_s": sa.Integer(), "time_s": sa.Double()}
    key |= {"cluster": sa.String(64), "node": sa.String(255), "sensor": sa.String(128), "status": sa.String(16)}
    op.create_table(
        name,
        *(sa.Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        sa.Column("readings", sa.Integer, nullable=False),
        *(sa.Column(column, sa.Double) for column in (unit, f"min_{unit}", f"max_{unit}")),
        sa.Column("detail", sa.String(255), nullable=False),
        if_not_exists=True,
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",  # "Temp" and "TEMP" are two sensors
        mysql_engine="InnoDB",
        sqlite_with_rowid=False,
    )


def _create_views() -> None:
    if op.get_bind().dialect.name == "sqlite":
        sql = {"joined": "node || '_' || sensor", "date": "datetime(CAST(time_s AS INTEGER), 'unixepoch')"}
    else:
        # FROM_UNIXTIME would follow the reader's time zone.
        date = "CAST('1970-01-01' AS DATETIME) + INTERVAL CAST(FLOOR(time_s) AS SIGNED) SECOND"
        sql = {"joined": "CONCAT(node, '_', sensor)", "date": date}
    views = {
        "fan_rpm_logs": _SENSOR_VIEW.format(id="fan_id", value="rpm", unit="rpm", table="fan_samples", **sql),
        "temperature_logs": _SENSOR_VIEW.format(
            id="temp_sensor_id", value="temperature", unit="celsius", table="temperature_samples", **sql
        ),
        "session_energy": _ENERGY_VIEW,
    }
    # A table of cocluto's own keeps its name: to refuse now would stop a ledger that is in use.
    inspector = sa.inspect(op.get_bind())
    for name in views.keys() - {*inspector.get_view_names(), *inspector.get_table_names()}:
        op.execute(f"CREATE VIEW {name} AS {views[name]}")
