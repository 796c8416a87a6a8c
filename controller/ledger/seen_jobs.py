"""What a dry run has seen of the jobs and the nodes, for its replay. Rows are only ever added."""

import sqlalchemy as sa

from controller.ledger.tables import _origin, _required, _table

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
