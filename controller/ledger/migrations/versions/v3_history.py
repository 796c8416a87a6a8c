"""For the charts, each minute's saving and a quick way to one node's history. Also what a dry run sees.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_SECOND_KEYS = {"node_spans": "end_s", "actions": "id"}
_SECOND_KEYS |= dict.fromkeys(["watt_samples", "temperature_samples", "fan_samples"], "time_s")


def upgrade() -> None:
    present = sa.inspect(op.get_bind())
    if all(column["name"] != "saved_watts" for column in present.get_columns("samples")):
        op.add_column("samples", sa.Column("saved_watts", sa.Double))
    for table, second in _SECOND_KEYS.items():
        if all(index["name"] != f"ix_{table}_node" for index in present.get_indexes(table)):
            op.create_index(f"ix_{table}_node", table, ["node", second])
    _add_seen(
        "seen_jobs",
        sa.Column("batch", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.String(255), nullable=False) for name in ("job_id", "user_name")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("tasks", "slots")),
        *(sa.Column(name, sa.Double) for name in ("submitted_s", "limit_s")),
        sa.Column("start_s", sa.Double, nullable=False),
        sa.Column("end_s", sa.Double),
    )
    _add_seen(
        "seen_nodes",
        sa.Column("node", sa.String(255), nullable=False),
        sa.Column("slots", sa.Integer, nullable=False),
        sa.Column("boot_s", sa.Double),
    )


def _add_seen(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("session_id", sa.Integer, sa.ForeignKey("sessions.id"), nullable=False),
        sa.Column("time_s", sa.Double, nullable=False),
        sa.Column("cluster", sa.String(64), nullable=False),
        *columns,
        mysql_charset="utf8mb4",
        mysql_engine="InnoDB",
        if_not_exists=True,
    )
    if all(index["name"] != f"ix_{table}_time_s" for index in sa.inspect(op.get_bind()).get_indexes(table)):
        op.create_index(f"ix_{table}_time_s", table, ["time_s"])
