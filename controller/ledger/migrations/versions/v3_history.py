"""What the charts need: the saving of each minute, and a quick way to one node's history.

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
