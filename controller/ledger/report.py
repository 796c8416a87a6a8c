"""What a report reads: kept sums where they hold, and raw rows for the rest."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from controller.ledger import kept_sums, tables
from controller.ledger.curves import Curves
from controller.ledger.sums import NodeKey, RawReader, Stretch, Summed


class Records(NamedTuple):
    nodes: dict[NodeKey, Stretch]  # from each one's first record to its last
    extent: Stretch | None  # of all that a report counts; None while there is nothing
    is_simulated: bool


def survey(connection: sa.Connection) -> Records:
    spans, nodes = tables.node_spans.c, []
    if sa.inspect(connection).has_table(tables.known_nodes.name):
        nodes = list(connection.execute(sa.select(tables.known_nodes)))
    if not nodes:
        ends = sa.func.min(spans.start_s), sa.func.max(spans.end_s)
        nodes = list(
            connection.execute(sa.select(spans.cluster, spans.node, *ends).group_by(spans.cluster, spans.node))
        )
    times_s = [time_s for row in nodes for time_s in row[2:]]
    times_s += connection.scalars(sa.select(spans.start_s).order_by(spans.end_s).limit(1))
    for column in (tables.actions.c.time_s, tables.boot_delays.c.time_s):
        if (first_s := connection.scalar(sa.select(sa.func.min(column)))) is not None:
            last_s = connection.execute(sa.select(sa.func.max(column))).scalar_one()
            times_s += first_s, math.nextafter(last_s, math.inf)
    return Records(
        nodes={(cluster, node): Stretch(first_s, last_s) for cluster, node, first_s, last_s in nodes},
        extent=Stretch(min(times_s), max(times_s)) if times_s else None,
        is_simulated=bool(connection.scalar(sa.select(sa.func.count()).where(tables.sessions.c.simulated))),
    )


def sum_days(
    connection: sa.Connection, days: Sequence[Stretch], curves: Curves, *, with_nodes: bool
) -> Iterator[tuple[int, Summed]]:
    """The parts of each day, with its place in `days`. Those are in order and adjoin; the outer two may be short."""
    if not days:
        return
    place_of: dict[Stretch, int] = {}
    place = 0
    for stretch in kept_sums.usable(connection, Stretch(days[0].start_s, days[-1].end_s), curves):
        while days[place].end_s <= stretch.start_s:
            place += 1
        if stretch.end_s <= days[place].end_s:  # else it is a day of another time zone
            place_of[stretch] = place
    done: list[list[Stretch]] = [[] for _ in days]
    for stretch, summed in kept_sums.read(connection, list(place_of), curves, with_nodes=with_nodes):
        done[place_of[stretch]].append(stretch)
        yield place_of[stretch], summed
    raw = RawReader(connection)
    for place, day in enumerate(days):
        for gap in _gaps(day, sorted(done[place])):
            yield place, raw.sum(gap, curves.within(*gap))


def _gaps(day: Stretch, done: Sequence[Stretch]) -> Iterator[Stretch]:
    starts_s, ends_s = [day.start_s, *(part.end_s for part in done)], [*(part.start_s for part in done), day.end_s]
    return (Stretch(start_s, end_s) for start_s, end_s in zip(starts_s, ends_s, strict=True) if start_s < end_s)
