"""The table `report_sums`: sums of each past day, and of today's past hours. It may be emptied at any time."""

import base64
import functools
import itertools
import json
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.database import Ledger
from controller.ledger.sums import (
    FIGURES,
    Curves,
    Floats,
    Interval,
    IntervalSums,
    NodeKey,
    NodeSums,
    RawReader,
    SpanKind,
    Sums,
    days_of,
    survey,
)
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates

FORMAT = 1
DAYS_AT_ONCE = 16
SETTLED_AFTER_S = 120.0  # by then, a checkpoint has covered it
HOUR_S = 3600.0

_cached = tables.report_sums.c


def sum_days(
    connection: sa.Connection, days: dict[str, Interval], curves: Curves, *, with_nodes: bool
) -> Iterator[tuple[str, IntervalSums]]:
    """The parts of each day, with its date: cached sums where they hold, and raw rows for the rest."""
    raw, dates = RawReader(connection), list(days)
    has_cache = sa.inspect(connection).has_table(tables.report_sums.name)
    columns = _cached.by_cluster, _cached.by_node if with_nodes else sa.null()
    for at in range(0, len(dates), DAYS_AT_ONCE):
        some = dates[at : at + DAYS_AT_ONCE]
        period = Interval(days[some[0]].start_s, days[some[-1]].end_s)
        cached = _valid_rows(connection, period, curves, *columns) if has_cache else {}
        for date in some:
            start_s, end_s = days[date]
            # One that crosses midnight is a day of another time zone.
            parts = [part for part in cached if start_s <= part.start_s and part.end_s <= end_s]
            for by_cluster, by_node in map(cached.__getitem__, parts):
                yield date, IntervalSums(_decode_clusters(by_cluster), _decode_nodes(by_node) if by_node else None)
            edges_s = [start_s, *itertools.chain(*parts), end_s]
            for gap in map(Interval, edges_s[::2], edges_s[1::2]):
                if gap.start_s < gap.end_s:
                    yield date, raw.sum(gap, curves.within(*gap))


def _valid_rows(connection: sa.Connection, period: Interval, curves: Curves, *columns: Any) -> dict[Interval, Any]:
    """In order: those columns of what lies within the period, and was priced with these rates."""
    query = sa.select(_cached.start_s, _cached.end_s, _cached.stamp, *columns).order_by(_cached.start_s)
    rows = connection.execute(query.where(_cached.start_s.between(*period), _cached.end_s <= period.end_s)).all()
    return {Interval(*row[:2]): row[3:] for row in rows if row.stamp == _stamp_of(curves, Interval(*row[:2]))}


def _stamp_of(curves: Curves, interval: Interval) -> str:
    """Only the interval's own rates count, so a series that grows leaves the earlier days as they are."""
    return f"{FORMAT}:{curves.within(*interval).digest()}"


def keep_sums(ledger: Ledger, settings: Settings) -> Iterator[Interval]:
    """Sums what is missing or out of date, the newest first. It yields after each, so that the caller may rest."""
    with ledger.reading() as connection:
        extent = survey(connection).extent
    if extent is None:
        return
    settled = Interval(extent.start_s, extent.end_s - SETTLED_AFTER_S)
    if not (days := list(days_of(settled, settings.energy.timezone).values())):
        return
    today = days.pop()
    edges_s = itertools.takewhile(lambda edge_s: edge_s <= today.end_s, itertools.count(today.start_s, HOUR_S))
    wanted = [*days, *itertools.starmap(Interval, itertools.pairwise(edges_s))]
    curves = Curves.of(load_rates(settings.energy), *settled)
    with ledger.reading() as connection:
        present = _valid_rows(connection, settled, curves)
    for interval in reversed(wanted):
        if interval not in present:
            keep(ledger, interval, curves)
            yield interval


def keep(ledger: Ledger, interval: Interval, curves: Curves) -> None:
    """Claims the row first. A late row that comes while we sum drops the claim, and so our stale sums are not kept."""
    claim, table = uuid.uuid4().hex, tables.report_sums
    with ledger.between_writes() as connection:
        connection.execute(table.delete().where(_cached.end_s > interval.start_s, _cached.start_s < interval.end_s))
        connection.execute(table.insert().values(**interval._asdict(), stamp=claim, by_cluster=b"", by_node=b""))
    with ledger.reading() as connection:
        clusters, nodes = RawReader(connection).sum(interval, curves.within(*interval))
    values = {"by_cluster": _encode_clusters(clusters), "by_node": _encode_nodes(nodes) if nodes else b""}
    with ledger.between_writes() as connection:
        is_ours = sa.and_(_cached.start_s == interval.start_s, _cached.stamp == claim)
        connection.execute(table.update().where(is_ours).values(stamp=_stamp_of(curves, interval), **values))


def _encode_clusters(clusters: dict[str, Sums]) -> bytes:
    def plain(sums: Sums) -> list[object]:
        delays = base64.b64encode(b"".join(map(_bytes, sums.delays_s))).decode()
        return [sums.figures.tolist(), list(sums.kinds.items()), delays, sums.users]

    return json.dumps({name: plain(sums) for name, sums in clusters.items()}).encode()


def _decode_clusters(stored: bytes) -> dict[str, Sums]:
    return {
        name: Sums(
            np.array(figures), {SpanKind(*k): own for k, own in kinds}, [_floats(base64.b64decode(delays))], users
        )
        for name, (figures, kinds, delays, users) in json.loads(stored).items()
    }


def _encode_nodes(nodes: NodeSums) -> bytes:
    return json.dumps(nodes.keys).encode() + b"\n" + _bytes(nodes.figures)


def _decode_nodes(stored: bytes) -> NodeSums:
    keys, _, figures = stored.partition(b"\n")
    return NodeSums(_decode_keys(keys), _floats(figures).reshape(-1, len(FIGURES)))


@functools.lru_cache(maxsize=1)  # most days have the nodes of the day before
def _decode_keys(stored: bytes) -> tuple[NodeKey, ...]:
    return tuple((cluster, node) for cluster, node in json.loads(stored))


def _bytes(array: Floats) -> bytes:
    return array.astype("<f8").tobytes()


def _floats(stored: bytes) -> Floats:
    return np.frombuffer(stored, "<f8")
