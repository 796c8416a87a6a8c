"""What makes a report quick: kept sums, each node's first and last record, and a way to the long spans.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "4"
down_revision = "3"

_OPTIONS: dict[str, Any] = {"if_not_exists": True, "mysql_charset": "utf8mb4", "mysql_engine": "InnoDB"}
_LONG_START = "CASE WHEN end_s - start_s > 21600 THEN start_s END"


def upgrade() -> None:
    blob = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
    op.create_table(
        "report_sums",
        sa.Column("start_s", sa.Double, primary_key=True, autoincrement=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sa.Column("stamp", sa.String(64), nullable=False),
        *(sa.Column(name, blob, nullable=False) for name in ("by_cluster", "by_node")),
        **_OPTIONS,
    )
    op.create_table(
        "known_nodes",
        sa.Column("cluster", sa.String(64), primary_key=True),
        sa.Column("node", sa.String(255), primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("first_s", "last_s")),
        mysql_collate="utf8mb4_bin",
        **_OPTIONS,
    )
    present = sa.inspect(op.get_bind())
    if all(column["name"] != "long_start_s" for column in present.get_columns("node_spans")):
        op.execute(f"ALTER TABLE node_spans ADD COLUMN long_start_s DOUBLE GENERATED ALWAYS AS ({_LONG_START}) VIRTUAL")
    if all(index["name"] != "ix_node_spans_long" for index in present.get_indexes("node_spans")):
        op.create_index("ix_node_spans_long", "node_spans", ["long_start_s", "end_s"])
    if all(index["name"] != "ix_report_sums_end_s" for index in present.get_indexes("report_sums")):
        op.create_index("ix_report_sums_end_s", "report_sums", ["end_s"])
    op.execute("DELETE FROM known_nodes")
    op.execute(
        "INSERT INTO known_nodes SELECT cluster, node, MIN(start_s), MAX(end_s) FROM node_spans GROUP BY cluster, node"
    )
