"""Reads the past for the status page: the event log, the site's curves, and one node's."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from controller.ledger import steady_spans, tables
from controller.ledger.database import Ledger
from controller.model import events
from controller.model.api import Document
from controller.model.history import NodeState

POINTS = 360
LEAST_STEP_S = 60
MAX_SPANS = 20_000
_COUNTS = (
    *("machines_on", "machines_asleep", "machines_other"),
    *("slots_used", "slots_wasted", "slots_asleep", "slots_other"),
)
CURVES = "watts", "always_on_watts", *_COUNTS


_action = tables.actions.c.action
EVENT_KINDS = {
    "trouble": sa.or_(_action.in_(events.TROUBLES), *map(_action.endswith, events.TROUBLE_ENDINGS)),
    "order": sa.or_(*map(_action.startswith, events.ORDER_BEGINNINGS)),
    "power": _action.in_(events.SWITCHINGS),
    "repair": _action.in_(events.REPAIRS),
}


class Grid(NamedTuple):
    """Equal steps that begin at round times, so a chart's points stay put as time goes on."""

    start_s: float
    end_s: float
    step_s: int

    @classmethod
    def over(cls, start_s: float, end_s: float) -> "Grid":
        step_s = LEAST_STEP_S * max(math.ceil((end_s - start_s) / POINTS / LEAST_STEP_S), 1)
        return cls(start_s // step_s * step_s, end_s, step_s)

    @property
    def times_s(self) -> list[float]:
        return [self.start_s + index * self.step_s for index in range(self.index_of(self.end_s) + 1)]

    def index_of(self, time_s: float) -> int:
        return int((time_s - self.start_s) // self.step_s)

    def index_in_sql(self, connection: sa.Connection, time_s: sa.ColumnElement[float]) -> sa.Label[Any]:
        steps = (time_s - self.start_s) / float(self.step_s)
        # MySQL's cast rounds, and SQLite's floor is a call into Python.
        whole = sa.cast(steps, sa.Integer) if connection.dialect.name == "sqlite" else sa.func.floor(steps)
        return whole.label("step")


def list_events(
    ledger: Ledger,
    *,
    cluster: str,
    node: str,
    kind: str,
    search: str,
    before: int | None,
    limit: int,
    listed_clusters: Sequence[str] | None = None,
    searched_clusters: Sequence[str] | None = None,
) -> list[Document]:
    """The newest first. A search matches reasons only in `searched_clusters`; None is all."""
    own = tables.actions.c
    query = sa.select(own.id, own.time_s, own.cluster, own.node, own.action, own.reason)
    query = query.where(*(column == value for column, value in ((own.cluster, cluster), (own.node, node)) if value))
    if kind:
        query = query.where(EVENT_KINDS[kind])
    if listed_clusters is not None:
        query = query.where(own.cluster.in_(listed_clusters))
    if search:
        *others, in_reason = (text.icontains(search, autoescape=True) for text in (own.node, _action, own.reason))
        is_searched = sa.true() if searched_clusters is None else own.cluster.in_(searched_clusters)
        query = query.where(sa.or_(*others, sa.and_(in_reason, is_searched)))
    if before is not None:
        query = query.where(own.id < before)
    with ledger.reading() as connection:
        rows = connection.execute(query.order_by(own.id.desc()).limit(limit)).mappings()
        return [{**row, "is_trouble": events.is_trouble(row["action"])} for row in rows]


def site_curves(ledger: Ledger, grid: Grid, cluster: str) -> Document:
    """The mean of each step, summed over the clusters; None where nobody was watching."""
    own = tables.samples.c
    figures = own.watts, own.watts + own.saved_watts, *(own[name] for name in _COUNTS)
    with ledger.reading() as connection:
        index = grid.index_in_sql(connection, own.time_s)
        query = sa.select(own.cluster, index, *(sa.func.avg(figure, type_=sa.Double) for figure in figures))
        query = query.where(own.time_s.between(grid.start_s, grid.end_s))
        if cluster:
            query = query.where(own.cluster == cluster)
        rows = connection.execute(query.group_by(own.cluster, index)).all()
    by_cluster: dict[str, dict[int, list[float | None]]] = defaultdict(dict)
    for name, at, *means in rows:
        by_cluster[name][int(at)] = means
    curves: Document = {name: [] for name in CURVES}
    for at in range(len(grid.times_s)):
        # A sample that is a second late leaves its step empty, and the present step may not have one yet.
        watched = list(filter(None, (steps.get(at) or steps.get(at - 1) for steps in by_cluster.values())))
        for position, name in enumerate(CURVES):
            parts = [float(part) for means in watched if (part := means[position]) is not None]
            curves[name].append(sum(parts) if parts and len(parts) == len(watched) else None)
    return {"step_s": grid.step_s, "time_s": grid.times_s, **curves}


def node_history(ledger: Ledger, grid: Grid, node: str) -> Document:
    def spans_in(own: Any) -> sa.Select[*tuple[Any, ...]]:
        query = sa.select(*(own[name].label(name) for name in ("state", "start_s", "end_s", "watts", "unconfirmed")))
        return query.where(own.node == node, own.end_s > grid.start_s, own.start_s < grid.end_s)

    with ledger.reading() as connection:
        tails = [spans_in(steady_spans.TAILS.c)] if steady_spans.are_kept(connection) else []
        query = sa.union_all(spans_in(tables.node_spans.c), *tails).order_by(sa.desc("end_s"), sa.desc("start_s"))
        spans = connection.execute(query.limit(MAX_SPANS)).all()[::-1]
        sensors = {unit: _sensor_curves(connection, grid, node, unit) for unit in tables.gauge_tables}
    stays: list[Document] = []
    for span in (span for span in spans if span.end_s > span.start_s):
        if stays and (stays[-1]["state"], stays[-1]["end_s"]) == (span.state, span.start_s):
            stays[-1].update(end_s=span.end_s, unconfirmed=span.unconfirmed)
        else:
            stays.append({key: getattr(span, key) for key in ("state", "start_s", "end_s", "unconfirmed")})
    boots = [
        {"start_s": stay["start_s"], "seconds": stay["end_s"] - stay["start_s"], "then": later["state"]}
        for stay, later in itertools.pairwise(stays)
        if stay["state"] == NodeState.WAKING
    ]
    return {
        "start_s": grid.start_s,
        "end_s": grid.end_s,
        "step_s": grid.step_s,
        "time_s": grid.times_s,
        "watts": _mean_watts(grid, spans),
        "timeline": stays,
        "is_cut": len(spans) == MAX_SPANS,
        "boots": boots,
        "sensors": sensors,
    }


def _mean_watts(grid: Grid, spans: Any) -> list[float | None]:
    times_s = grid.times_s
    joules, seconds = [0.0] * len(times_s), [0.0] * len(times_s)
    for span in (span for span in spans if span.watts or span.state != NodeState.UNKNOWN):
        for at in range(max(grid.index_of(span.start_s), 0), min(grid.index_of(span.end_s) + 1, len(times_s))):
            part_s = min(span.end_s, times_s[at] + grid.step_s) - max(span.start_s, times_s[at])
            joules[at], seconds[at] = joules[at] + part_s * span.watts, seconds[at] + part_s
    return [total / watched_s if watched_s > 0 else None for total, watched_s in zip(joules, seconds, strict=True)]


def _sensor_curves(connection: sa.Connection, grid: Grid, node: str, unit: str) -> list[Document]:
    own = tables.gauge_tables[unit].c
    index = grid.index_in_sql(connection, own.time_s)
    mean = sa.func.sum(own[unit] * own.readings) / sa.func.sum(own.readings)
    query = sa.select(own.sensor, index, mean).where(
        own.node == node, own.status == "measured", own.time_s.between(grid.start_s, grid.end_s)
    )
    curves: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(grid.times_s))
    for sensor, at, value in connection.execute(query.group_by(own.sensor, index)):
        curves[sensor][int(at)] = float(value)
    return [{"sensor": sensor, "values": values} for sensor, values in sorted(curves.items())]
