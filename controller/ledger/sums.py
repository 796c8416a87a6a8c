"""Sums the raw rows of an interval, and prices them. A span that crosses an end of it counts in part."""

import datetime
import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from controller.ledger import steady_spans, tables
from controller.model.history import JOULES_PER_KWH, NodeState
from controller.tariffs.rates import Rate, Rates

# The columns of every array of figures. A change needs a new `sum_cache.FORMAT`.
FIGURES = (
    *("watched_node_s", "used_kwh", "saved_kwh", "measured_kwh", "idle_kwh"),
    *("used_money", "saved_money", "unpriced_used_kwh", "unpriced_saved_kwh"),
    *("used_co2_kg", "saved_co2_kg", "no_carbon_used_kwh", "no_carbon_saved_kwh"),
    "sleeps",
)
CHUNK_ROWS = 20_000
_WORKLESS = {NodeState.IDLE, NodeState.DRAINING, NodeState.HALTING, NodeState.ASLEEP, NodeState.WAKING}

Floats = NDArray[np.float64]
NodeKey = tuple[str, str]  # cluster and node
K = TypeVar("K", bound=Hashable)


class Interval(NamedTuple):
    """It includes its start but not its end."""

    start_s: float
    end_s: float


def days_of(period: Interval, zone: datetime.tzinfo | None) -> dict[str, Interval]:
    """By date and in order. The outer two are cut to the period. Without a zone, the days are the host's."""
    days, start_s = {}, period.start_s
    date = datetime.datetime.fromtimestamp(start_s // 1, zone).date()
    while start_s < period.end_s:
        following = date + datetime.timedelta(days=1)
        end_s = min(datetime.datetime.combine(following, datetime.time(), zone).timestamp(), period.end_s)
        if end_s > start_s:
            days[date.isoformat()], start_s = Interval(start_s, end_s), end_s
        date = following
    return days


class Curve(NamedTuple):
    """A rate as arrays, so that a day's spans are priced at once."""

    edges_s: Floats  # one more than there are steps
    per_kwh: Floats  # NaN where nothing is known

    @classmethod
    def of(cls, rate: Rate | None, start_s: float, end_s: float) -> Self:
        steps = rate.steps(start_s, end_s) if rate and start_s < end_s else []
        starts_s = np.array([step.start_s for step in steps] or [start_s], float)
        values = np.array([np.nan if step.per_kwh is None else step.per_kwh for step in steps] or [np.nan], float)
        # Like steps are joined, so that the digest does not depend on how a rate cuts them.
        is_new = np.append(True, values[1:].view(np.int64) != values[:-1].view(np.int64))
        return cls(np.append(starts_s[is_new], end_s), values[is_new])

    def within(self, start_s: float, end_s: float) -> "Curve":
        first, last = np.searchsorted(self.edges_s, start_s, "right"), np.searchsorted(self.edges_s, end_s, "left")
        return Curve(np.concatenate([[start_s], self.edges_s[first:last], [end_s]]), self.per_kwh[first - 1 : last])

    def integrals(self, starts_s: Floats, ends_s: Floats) -> tuple[Floats, Floats]:
        """For each span, the rate times the seconds, and the seconds that have no rate."""

        def integral(heights: Floats) -> Floats:
            so_far = np.append(0.0, np.cumsum(heights * np.diff(self.edges_s)))
            return np.asarray(np.interp(ends_s, self.edges_s, so_far) - np.interp(starts_s, self.edges_s, so_far))

        return integral(np.nan_to_num(self.per_kwh)), integral(np.isnan(self.per_kwh).astype(float))


class Curves(NamedTuple):
    price: Curve
    carbon: Curve

    @classmethod
    def of(cls, rates: Rates, start_s: float, end_s: float) -> Self:
        return cls(Curve.of(rates.price, start_s, end_s), Curve.of(rates.carbon, start_s, end_s))

    def within(self, start_s: float, end_s: float) -> "Curves":
        return Curves(self.price.within(start_s, end_s), self.carbon.within(start_s, end_s))

    def digest(self) -> str:
        return hashlib.sha256(b"|".join(array.tobytes() for curve in self for array in curve)).hexdigest()[:32]


class SpanKind(NamedTuple):
    state: str
    unconfirmed: bool
    default_watts: bool
    source: str
    baseline: str


@dataclass
class Sums:
    """Of one cluster, or of several that have been added up."""

    figures: Floats = field(default_factory=lambda: np.zeros(len(FIGURES)))
    kinds: dict[SpanKind, list[float]] = field(default_factory=dict)  # seconds, kWh used and kWh saved
    delays_s: list[Floats] = field(default_factory=list)  # only those above zero
    users: dict[str, list[float]] = field(default_factory=dict)  # jobs, delayed jobs and the longest delay

    def add_kind(self, kind: SpanKind, amounts: Sequence[float]) -> None:
        self.kinds[kind] = [a + b for a, b in zip(self.kinds.get(kind, (0, 0, 0)), amounts, strict=True)]

    def add_jobs(self, user: str, jobs: float, delayed_jobs: float, longest_s: float) -> None:
        own = self.users.get(user, (0, 0, 0.0))
        self.users[user] = [own[0] + jobs, own[1] + delayed_jobs, max(own[2], longest_s)]

    @classmethod
    def of(cls, parts: Iterable["Sums"]) -> "Sums":
        whole = cls()
        for part in parts:
            whole.figures += part.figures
            whole.delays_s += part.delays_s
            for kind, amounts in part.kinds.items():
                whole.add_kind(kind, amounts)
            for user, counts in part.users.items():
                whole.add_jobs(user, *counts)
        return whole


class NodeSums(NamedTuple):
    keys: tuple[NodeKey, ...]
    figures: Floats  # a row for each key


class IntervalSums(NamedTuple):
    clusters: dict[str, Sums]
    nodes: NodeSums | None  # None unless asked for


class Contents(NamedTuple):
    nodes: dict[NodeKey, Interval]  # from each one's first record to its last
    extent: Interval | None  # of all that a report counts; None while there is nothing
    is_simulated: bool


def survey(connection: sa.Connection) -> Contents:
    spans, nodes = tables.node_spans.c, []
    if sa.inspect(connection).has_table(tables.known_nodes.name):
        nodes = list(connection.execute(sa.select(tables.known_nodes)))
    if not nodes:
        ends = sa.func.min(spans.start_s), sa.func.max(spans.end_s)
        nodes = list(
            connection.execute(sa.select(spans.cluster, spans.node, *ends).group_by(spans.cluster, spans.node))
        )
    ends_s = steady_spans.ends_s(connection)
    known = {(c, node): Interval(first_s, max(last_s, ends_s.get((c, node), 0))) for c, node, first_s, last_s in nodes}
    times_s = [time_s for interval in known.values() for time_s in interval]
    times_s += connection.scalars(sa.select(spans.start_s).order_by(spans.end_s).limit(1))
    for column in (tables.actions.c.time_s, tables.boot_delays.c.time_s):
        if (first_s := connection.scalar(sa.select(sa.func.min(column)))) is not None:
            last_s = connection.execute(sa.select(sa.func.max(column))).scalar_one()
            times_s += first_s, math.nextafter(last_s, math.inf)
    return Contents(
        nodes=known,
        extent=Interval(min(times_s), max(times_s)) if times_s else None,
        is_simulated=bool(connection.scalar(sa.select(sa.func.count()).where(tables.sessions.c.simulated))),
    )


class RawReader:
    """A report changes nothing, so this also reads a ledger that no daemon has migrated yet."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._columns = {column["name"] for column in sa.inspect(connection).get_columns(tables.node_spans.name)}
        self._has_tails = steady_spans.are_kept(connection)
        self._last_s = connection.scalar(sa.select(sa.func.max(tables.node_spans.c.end_s))) or 0.0

    def sum(self, interval: Interval, curves: Curves) -> IntervalSums:
        clusters: dict[str, Sums] = defaultdict(Sums)
        nodes: dict[NodeKey, Floats] = defaultdict(lambda: np.zeros(len(FIGURES)))
        # As one statement, or a tail that is written meanwhile would count twice, or not at all.
        query = sa.union_all(*self._span_queries(interval)).execution_options(yield_per=CHUNK_ROWS)
        for rows in self._connection.execute(query).partitions():
            _add_spans(rows, interval, curves, clusters, nodes)
        actions, delays = tables.actions.c, tables.boot_delays.c
        sleeps = sa.select(actions.cluster, actions.node).where(actions.action == "asleep", _in(actions, interval))
        for cluster, node in self._connection.execute(sleeps).all():
            nodes[cluster, node][FIGURES.index("sleeps")] += 1
        waits_s = defaultdict(list)
        jobs = sa.select(delays.cluster, delays.user_name, delays.job_id, delays.delay_s).where(_in(delays, interval))
        longest_s: dict[tuple[str, str, str], float] = {}  # an array has a row for each time that it waited
        for cluster, user, job_id, delay_s in self._connection.execute(jobs).all():
            longest_s[cluster, user, job_id] = max(delay_s, longest_s.get((cluster, user, job_id), 0.0))
        for (cluster, user, _), delay_s in longest_s.items():
            clusters[cluster].add_jobs(user, 1, delay_s > 0, delay_s)
            if delay_s > 0:
                waits_s[cluster].append(delay_s)
        for cluster, listed in waits_s.items():
            clusters[cluster].delays_s.append(np.array(listed, float))
        for (cluster, _), figures in nodes.items():
            clusters[cluster].figures += figures
        keys = tuple(sorted(nodes))
        return IntervalSums(
            dict(clusters), NodeSums(keys, np.array([nodes[key] for key in keys]).reshape(-1, len(FIGURES)))
        )

    def _span_queries(self, interval: Interval) -> Iterator[sa.Select[*tuple[Any, ...]]]:
        spans, tails = tables.node_spans.c, steady_spans.TAILS.c
        if self._has_tails:
            yield self._select(tails).where(tails.end_s > interval.start_s, tails.start_s < interval.end_s)
        query = self._select(spans)
        overlapping = query.where(spans.end_s > interval.start_s, spans.start_s < interval.end_s)
        if "long_start_s" not in self._columns:
            yield overlapping
            return
        # Both ends of the index's range are bounded, or an old day would cost a scan of all that came after it.
        horizon_s = interval.end_s + tables.LONG_SPAN_S + 1
        yield overlapping.where(spans.end_s <= horizon_s)
        if self._last_s > horizon_s:
            yield query.where(spans.long_start_s < interval.end_s, spans.end_s + 0 > horizon_s)  # +0: not by that index

    def _select(self, spans: Any) -> sa.Select[*tuple[Any, ...]]:
        basis = sa.case((spans.default_watts, "default"), else_="configured")
        sources = (spans.source, spans.baseline) if "baseline" in self._columns else (basis, basis)
        # As one text, since PyMySQL's time goes by the number of fields.
        kind: sa.ColumnElement[str] = spans.state
        for part in (spans.unconfirmed, spans.default_watts, *sources, spans.cluster):
            kind = kind.concat(",").concat(sa.type_coerce(part, sa.String))
        return sa.select(kind, spans.node, spans.start_s, spans.end_s, spans.watts, spans.saved_watts)


def _in(columns: Any, interval: Interval) -> sa.ColumnElement[bool]:
    return sa.and_(columns.time_s >= interval.start_s, columns.time_s < interval.end_s)


def _add_spans(
    rows: Sequence[Sequence[Any]],
    interval: Interval,
    curves: Curves,
    clusters: dict[str, Sums],
    nodes: dict[NodeKey, Floats],
) -> None:
    kind_texts, node_names, starts, ends, watts, saved_watts = zip(*rows, strict=True)
    starts_s, ends_s = np.maximum(starts, interval.start_s), np.minimum(ends, interval.end_s)
    used, saved = np.array(watts) / JOULES_PER_KWH, np.array(saved_watts) / JOULES_PER_KWH  # kWh a second
    seconds = ends_s - starts_s
    texts, kind_of = _numbered(kind_texts)
    owners, kinds = zip(*map(_cluster_and_kind, texts), strict=True)
    amounts = _totals(kind_of, [seconds, used * seconds, saved * seconds]).tolist()
    for cluster, kind, own in zip(owners, kinds, amounts, strict=True):
        clusters[cluster].add_kind(kind, own)
    traits = [(kind.state != NodeState.UNKNOWN, kind.source == "measured", kind.state in _WORKLESS) for kind in kinds]
    watched_s, measured_s, workless_s = np.array(traits)[kind_of].T * seconds
    workless_s = np.where(saved != 0, seconds, workless_s)  # a held sleeper too
    money, unpriced_s = curves.price.integrals(starts_s, ends_s)
    grams, no_carbon_s = curves.carbon.integrals(starts_s, ends_s)
    columns = [watched_s, used * seconds, saved * seconds, used * measured_s, used * workless_s]
    columns += [rate * factor for factor in (money, unpriced_s, grams / 1000, no_carbon_s) for rate in (used, saved)]
    node_keys, node_of = _numbered(zip(map(owners.__getitem__, kind_of.tolist()), node_names, strict=True))
    for node_key, figures in zip(node_keys, _totals(node_of, [*columns, np.zeros(len(rows))]), strict=True):
        nodes[node_key] += figures


def _cluster_and_kind(text: str) -> tuple[str, SpanKind]:
    state, unconfirmed, default_watts, source, baseline, cluster = text.split(",", 5)
    return cluster, SpanKind(state, unconfirmed == "1", default_watts == "1", source, baseline)


def _numbered(keys: Iterable[K]) -> tuple[list[K], Any]:
    """The distinct keys, and each key's place among them."""
    places: dict[K, int] = {}
    numbers = [places.setdefault(key, len(places)) for key in keys]
    return list(places), np.array(numbers)


def _totals(places: Any, columns: Sequence[Floats]) -> Floats:
    return np.column_stack([np.bincount(places, column) for column in columns]).astype(float)
