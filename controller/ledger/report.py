"""Sums the ledger over a period."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.database import Ledger
from controller.model.history import BASES, JOULES_PER_KWH, NodeState


def summarise(ledger: Ledger, since_s: float | None, until_s: float | None) -> dict[str, Any]:
    """By default from the first record to now. A span that crosses an end of the period counts in part."""
    spans, delays, actions = tables.node_spans.c, tables.boot_delays.c, tables.actions.c
    with ledger.reading() as connection:
        first_s, last_s = connection.execute(sa.select(sa.func.min(spans.start_s), sa.func.max(spans.end_s))).one()
        end_s = max(time.time(), last_s or 0) if until_s is None else until_s
        start_s = min(first_s or end_s, end_s) if since_s is None else since_s
        seconds = sa.case((spans.end_s < end_s, spans.end_s), else_=end_s) - sa.case(
            (spans.start_s > start_s, spans.start_s), else_=start_s
        )
        overlaps = sa.and_(spans.end_s > start_s, spans.start_s < end_s)
        kinds = spans.state, spans.unconfirmed, spans.default_watts, *_sources(connection)
        sums = connection.execute(
            sa.select(
                *kinds,
                sa.func.sum(seconds).label("seconds"),
                sa.func.sum(seconds * spans.watts / JOULES_PER_KWH).label("used_kwh"),
                sa.func.sum(seconds * spans.saved_watts / JOULES_PER_KWH).label("saved_kwh"),
            )
            .where(overlaps)
            .group_by(*kinds)
        ).all()
        nodes = connection.scalar(sa.select(sa.func.count(spans.node.distinct())).where(overlaps)) or 0
        jobs, delayed_jobs, mean_delay_s, longest_delay_s = connection.execute(
            sa.select(
                sa.func.count(),
                sa.func.count(sa.case((delays.delay_s > 0, 1))),
                sa.func.avg(delays.delay_s),
                sa.func.max(delays.delay_s),
            ).where(delays.time_s.between(start_s, end_s))
        ).one()
        is_sleep = sa.and_(actions.action == "asleep", actions.time_s.between(start_s, end_s))
        sleeps = connection.scalar(sa.select(sa.func.count()).where(is_sleep))
        is_simulated = connection.scalar(sa.select(sa.func.count()).where(tables.sessions.c.simulated))

    def total(rows: Sequence[Any], column: str) -> float:
        return float(sum(getattr(row, column) for row in rows))

    def split(column: str, by: str, kinds: Sequence[str]) -> dict[str, float]:
        return {kind: total([row for row in sums if getattr(row, by) == kind], column) for kind in kinds}

    def measured(rows: Sequence[Any], column: str) -> float:
        return total([row for row in rows if row.source == "measured"], column)

    by_state = {state.value: [row for row in sums if row.state == state] for state in NodeState}
    used_kwh, saved_kwh = total(sums, "used_kwh"), total(sums, "saved_kwh")
    watched_s = total([row for row in sums if row.state != NodeState.UNKNOWN], "seconds")
    return {
        "start_epoch_s": start_s,
        "end_epoch_s": end_s,
        "simulated": bool(is_simulated),
        "nodes": nodes,
        "used_kwh": used_kwh,
        "saved_kwh": saved_kwh,
        "always_on_kwh": used_kwh + saved_kwh,
        "measured_kwh": measured(sums, "used_kwh"),
        "measured_saved_kwh": measured(sums, "saved_kwh"),
        "used_kwh_by_source": split("used_kwh", "source", ("measured", *BASES)),
        "saved_kwh_by_baseline": split("saved_kwh", "baseline", BASES),
        "unconfirmed_saved_kwh": total([row for row in sums if row.unconfirmed], "saved_kwh"),
        "uses_default_watts": any(row.default_watts for row in sums),
        "uncovered_node_s": max(nodes * (end_s - start_s) - watched_s, 0.0),
        "sleeps": sleeps,
        "jobs": jobs,
        "delayed_jobs": delayed_jobs,
        "mean_boot_delay_s": float(mean_delay_s or 0),
        "longest_boot_delay_s": float(longest_delay_s or 0),
        "states": [
            {"state": state, "node_s": total(rows, "seconds")}
            | {c: total(rows, c) for c in ("used_kwh", "saved_kwh")}
            | {"measured_kwh": measured(rows, "used_kwh")}
            for state, rows in by_state.items()
            if rows
        ],
    }


def _sources(connection: sa.Connection) -> list[sa.ColumnElement[str]]:
    """A report changes nothing, so it must also read a ledger that no daemon has migrated yet."""
    spans = tables.node_spans.c
    if any(column["name"] == "baseline" for column in sa.inspect(connection).get_columns(tables.node_spans.name)):
        return [spans.source, spans.baseline]
    basis = "CASE WHEN default_watts THEN 'default' ELSE 'configured' END"
    return [sa.literal_column(basis, sa.String).label(name) for name in ("source", "baseline")]
