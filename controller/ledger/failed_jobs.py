"""Reads the jobs that failed since a sleeper was not up in time. They are few, so no sums of them are kept."""

from typing import Any

import sqlalchemy as sa

from controller.ledger.sums import Interval
from controller.ledger.tables import boot_delays
from controller.model.history import JOB_FAILURES

MOST_LISTED = 100


def read_failed_jobs(connection: sa.Connection, period: Interval, cluster: str | None) -> tuple[int, list[Any]]:
    """How many, and the latest of them in order. A ledger that no daemon has migrated yet has none."""
    own = boot_delays.c
    if all(column["name"] != own.failure.name for column in sa.inspect(connection).get_columns(boot_delays.name)):
        return 0, []
    wanted = [own.failure.in_(JOB_FAILURES), own.time_s >= period.start_s, own.time_s < period.end_s]
    wanted += [own.cluster == cluster] if cluster else []
    count = connection.execute(sa.select(sa.func.count()).where(*wanted)).scalar_one()
    latest = sa.select(boot_delays).where(*wanted).order_by(own.time_s.desc(), own.id.desc()).limit(MOST_LISTED)
    return count, list(reversed(connection.execute(latest).all()))
