"""The nodes and slots that are neither on nor asleep, and the jobs that failed for a sleeper.

MySQL does not roll DDL back, so every statement can be run again after a failure.
"""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    present = sa.inspect(op.get_bind())
    for name in ("machines_other", "slots_other"):
        if all(column["name"] != name for column in present.get_columns("samples")):
            op.add_column("samples", sa.Column(name, sa.Integer))
    if all(column["name"] != "failure" for column in present.get_columns("boot_delays")):
        op.add_column("boot_delays", sa.Column("failure", sa.String(16), nullable=False, server_default=""))
    if all(index["name"] != "ix_boot_delays_failure" for index in present.get_indexes("boot_delays")):
        op.create_index("ix_boot_delays_failure", "boot_delays", ["failure", "time_s"])
