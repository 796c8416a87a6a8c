"""Writes the samples of meters and sensors, and rolls old ones up into hours and days."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger.tables import Values, fitted, gauge_tables, upsert
from controller.model.history import GaugeSample

RAW_S, HOUR_S, DAY_S = 0, 3600, 86400
BATCH_ROWS = 2000


def add(connection: sa.Connection, samples: Iterable[GaugeSample]) -> None:
    by_unit: dict[str, list[Values]] = defaultdict(list)
    for sample in samples:
        unit = sample.quantity
        row = fitted(
            gauge_tables[unit],
            {"period_s": RAW_S, "time_s": sample.time_s, "cluster": sample.cluster, "node": sample.node}
            | {"sensor": sample.sensor, "status": sample.status, "detail": sample.detail}
            | {"readings": 1, **dict.fromkeys([unit, f"min_{unit}", f"max_{unit}"], sample.value)},
        )
        # In MySQL's keys, trailing spaces do not count.
        by_unit[unit].append(row | {"sensor": row["sensor"].strip(), "detail": row["detail"].strip()})
    for name, rows in by_unit.items():
        _merge(connection, name, rows)


def roll_up(connection: sa.Connection, raw_before_s: float, hourly_before_s: float) -> bool:
    """Moves one batch, if any is due."""
    stages = (RAW_S, HOUR_S, raw_before_s), (HOUR_S, DAY_S, hourly_before_s)
    return any(_move_batch(connection, unit, *stage) for stage in stages for unit in gauge_tables)


def _move_batch(connection: sa.Connection, unit: str, from_s: int, to_s: int, before_s: float) -> bool:
    table = gauge_tables[unit]
    key = list(table.primary_key)
    is_due = sa.and_(table.c.period_s == from_s, table.c.time_s < before_s // to_s * to_s)
    rows = connection.execute(sa.select(table).where(is_due).order_by(*key).limit(BATCH_ROWS)).mappings().all()
    if not rows:
        return False
    # By key, not by time: a whole hour's rows have one time. The first two terms let the index bound the search.
    last = rows[-1]
    is_taken = sa.and_(is_due, table.c.time_s <= last["time_s"], sa.tuple_(*key) <= tuple(last[c.name] for c in key))
    if connection.execute(table.delete().where(is_taken)).rowcount != len(rows):
        raise GridnapError("old samples arrived during their roll-up, which is tried again later")
    _merge(connection, unit, [{**row, "period_s": to_s, "time_s": row["time_s"] // to_s * to_s} for row in rows])
    return True


def _merge(connection: sa.Connection, unit: str, rows: Sequence[Values]) -> None:
    """A row whose key is taken joins the row that has it."""
    old, low, high = gauge_tables[unit].c, f"min_{unit}", f"max_{unit}"

    def joined(new: Any, least: Any, greatest: Any) -> Values:
        readings = old.readings + new.readings
        return {
            unit: (old[unit] * old.readings + new[unit] * new.readings) / readings,
            low: least(old[low], new[low]),
            high: greatest(old[high], new[high]),
            "readings": readings,  # last, since the mean needs the old count
        }

    upsert(connection, gauge_tables[unit], rows, joined)
