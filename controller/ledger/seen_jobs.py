"""What a dry run has seen of the jobs and the nodes, for its replay. Rows are only ever added."""

import sqlalchemy as sa

from controller.ledger.tables import origin, required, table

seen_jobs = table(
    "seen_jobs",
    *origin(),
    *required(sa.BigInteger, "batch"),
    *required(sa.String(255), "job_id", "user_name"),
    *required(sa.Integer, "tasks", "slots"),
    *(sa.Column(name, sa.Double) for name in ("submitted_s", "limit_s")),
    *required(sa.Double, "start_s"),
    sa.Column("end_s", sa.Double),
)
seen_nodes = table(
    "seen_nodes",
    *origin(),
    *required(sa.String(255), "node"),
    *required(sa.Integer, "slots"),
    sa.Column("boot_s", sa.Double),
)
