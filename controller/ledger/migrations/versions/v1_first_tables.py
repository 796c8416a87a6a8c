"""The first tables, and cocluto's two as views.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_VIEWS = {
    "sessions_desc": """
        SELECT id AS session_id, start_time, end_time, program_version, machine_name, pid, num_controlled_machines
        FROM sessions""",
    "session_to_energy_savings": """
        SELECT sessions.id AS session_id, COALESCE(SUM(node_spans.saved_kwh), 0) AS energy_savings_kwh
        FROM sessions LEFT JOIN node_spans ON node_spans.session_id = sessions.id
        GROUP BY sessions.id""",
}


def upgrade() -> None:
    _refuse_foreign_tables()
    _create(
        "sessions",
        {"id": sa.Integer, "run_key": sa.String(32), "last_row": sa.BigInteger}
        | dict.fromkeys(["start_time", "end_time"], sa.DateTime)
        | dict.fromkeys(["program_version", "machine_name"], sa.String(255))
        | dict.fromkeys(["pid", "num_controlled_machines"], sa.Integer)
        | dict.fromkeys(["dry_run", "simulated"], sa.Boolean),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("run_key"),
    )
    _create(
        "node_spans",
        {"session_id": sa.Integer, "cluster": sa.String(64), "number": sa.BigInteger}
        | {"node": sa.String(255), "state": sa.String(16)}
        | dict.fromkeys(["start_s", "end_s", "watts", "saved_watts", "used_kwh", "saved_kwh"], sa.Double)
        | dict.fromkeys(["unconfirmed", "default_watts"], sa.Boolean),
        sa.PrimaryKeyConstraint("session_id", "cluster", "number"),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"]),
    )
    _index("node_spans", "end_s")
    _create_log("actions", {"node": sa.String(255), "action": sa.String(32), "reason": sa.Text})
    _create_log("boot_delays", {"job_id": sa.String(255), "user_name": sa.String(255), "delay_s": sa.Double})
    counts = ["machines_on", "machines_asleep", "slots_used", "slots_wasted", "slots_asleep"]
    _create_log(
        "samples", {**dict.fromkeys(counts, sa.Integer), **dict.fromkeys(["watts", "used_kwh", "saved_kwh"], sa.Double)}
    )
    for name in _VIEWS.keys() - sa.inspect(op.get_bind()).get_view_names():
        op.execute(f"CREATE VIEW {name} AS {_VIEWS[name]}")


def _refuse_foreign_tables() -> None:
    for name in sorted(_VIEWS.keys() & sa.inspect(op.get_bind()).get_table_names()):
        raise RuntimeError(f"the database has cocluto's table {name}; rename it, or give gridnap its own database")


def _create(name: str, columns: dict[str, Any], *constraints: sa.Constraint) -> None:
    required = [sa.Column(column, kind, nullable=False) for column, kind in columns.items()]
    op.create_table(name, *required, *constraints, if_not_exists=True, mysql_charset="utf8mb4", mysql_engine="InnoDB")


def _create_log(name: str, columns: dict[str, Any]) -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    origin = {"id": row_id, "session_id": sa.Integer, "time_s": sa.Double, "cluster": sa.String(64)}
    _create(
        name, origin | columns, sa.PrimaryKeyConstraint("id"), sa.ForeignKeyConstraint(["session_id"], ["sessions.id"])
    )
    _index(name, "time_s")


def _index(table: str, column: str) -> None:
    name = f"ix_{table}_{column}"
    if name not in {index["name"] for index in sa.inspect(op.get_bind()).get_indexes(table)}:
        op.create_index(name, table, [column])
