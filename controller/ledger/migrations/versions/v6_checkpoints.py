"""A span at steady watts goes on to its run's last checkpoint, so that it need not be written every minute.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

_COLLATION = """
    SELECT table_collation FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'node_spans'
"""
_VIEWS = {
    "current_spans": """
        SELECT s.session_id, s.cluster, s.number, s.node, s.state, s.start_s, COALESCE(c.end_s, s.end_s) AS end_s,
            s.watts, s.saved_watts,
            COALESCE(s.watts * (c.end_s - s.start_s) / 3.6e6, s.used_kwh) AS used_kwh,
            COALESCE(s.saved_watts * (c.end_s - s.start_s) / 3.6e6, s.saved_kwh) AS saved_kwh,
            s.unconfirmed, s.default_watts, s.source, s.baseline
        FROM node_spans s
        LEFT JOIN steady_spans o
            ON o.cluster = s.cluster AND o.node = s.node AND o.session_id = s.session_id AND o.number = s.number
        LEFT JOIN checkpoints c ON c.session_id = o.session_id AND c.cluster = o.cluster AND c.end_s > s.end_s""",
    "session_energy": """
        SELECT session_id, source, baseline, SUM(used_kwh) AS used_kwh, SUM(saved_kwh) AS saved_kwh
        FROM current_spans GROUP BY session_id, source, baseline""",
    "session_to_energy_savings": """
        SELECT id AS session_id,
            (SELECT COALESCE(SUM(saved_kwh), 0) FROM current_spans WHERE current_spans.session_id = sessions.id)
            AS energy_savings_kwh
        FROM sessions""",
}


def upgrade() -> None:
    options: dict[str, Any] = {"if_not_exists": True, "mysql_charset": "utf8mb4", "mysql_engine": "InnoDB"}
    if op.get_bind().dialect.name != "sqlite":
        # The server's default may have changed since, and it joins no texts of two collations.
        options["mysql_collate"] = op.get_bind().scalar(sa.text(_COLLATION))
    op.create_table(
        "steady_spans",
        sa.Column("cluster", sa.String(64), primary_key=True),
        sa.Column("node", sa.String(255), primary_key=True),
        sa.Column("session_id", sa.Integer, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        **options,
    )
    op.create_table(
        "checkpoints",
        sa.Column("session_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cluster", sa.String(64), primary_key=True),
        sa.Column("end_s", sa.Double, nullable=False),
        **options,
    )
    for name, query in _VIEWS.items():
        op.execute(f"DROP VIEW IF EXISTS {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
