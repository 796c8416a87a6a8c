"""Sums the raw rows of a stretch of time. A span that crosses an end of it counts in part."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sqlalchemy as sa

from controller.ledger import tables
from controller.ledger.curves import Curves, Floats
from controller.model.history import JOULES_PER_KWH, NodeState

# The columns of every array of figures. A change needs a new `kept_sums.FORMAT`.
FIGURES = (
    *("watched_node_s", "used_kwh", "saved_kwh", "measured_kwh", "idle_kwh"),
    *("used_money", "saved_money", "unpriced_used_kwh", "unpriced_saved_kwh"),
    *("used_co2_kg", "saved_co2_kg", "no_carbon_used_kwh", "no_carbon_saved_kwh"),
    "sleeps",
)
CHUNK_ROWS = 20_000
_WORKLESS = {NodeState.IDLE, NodeState.DRAINING, NodeState.HALTING, NodeState.ASLEEP, NodeState.WAKING}

NodeKey = tuple[str, str]  # cluster and node
K = TypeVar("K", bound=Hashable)


class Stretch(NamedTuple):
    """It includes its start but not its end."""

    start_s: float
    end_s: float


class Kind(NamedTuple):
    state: str
    unconfirmed: bool
    default_watts: bool
    source: str
    baseline: str


@dataclass
class Sums:
    """Of one cluster, or of several that have been added up."""

    figures: Floats = field(default_factory=lambda: np.zeros(len(FIGURES)))
    kinds: dict[Kind, list[float]] = field(default_factory=dict)  # seconds, kWh used and kWh saved
    delays_s: list[Floats] = field(default_factory=list)  # only those above zero
    users: dict[str, list[float]] = field(default_factory=dict)  # jobs, delayed jobs and the longest delay

    def add_kind(self, kind: Kind, amounts: Sequence[float]) -> None:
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


class Summed(NamedTuple):
    clusters: dict[str, Sums]
    nodes: NodeSums | None  # None unless asked for


class RawReader:
    """A report changes nothing, so this also reads a ledger that no daemon has migrated yet."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._columns = {column["name"] for column in sa.inspect(connection).get_columns(tables.node_spans.name)}
        self._last_s = connection.scalar(sa.select(sa.func.max(tables.node_spans.c.end_s))) or 0.0

    def sum(self, stretch: Stretch, curves: Curves) -> Summed:
        clusters: dict[str, Sums] = defaultdict(Sums)
        nodes: dict[NodeKey, Floats] = defaultdict(lambda: np.zeros(len(FIGURES)))
        for query in self._span_queries(stretch):
            for rows in self._connection.execute(query.execution_options(yield_per=CHUNK_ROWS)).partitions():
                _add_spans(rows, stretch, curves, clusters, nodes)
        actions, delays = tables.actions.c, tables.boot_delays.c
        sleeps = sa.select(actions.cluster, actions.node).where(actions.action == "asleep", _in(actions, stretch))
        for cluster, node in self._connection.execute(sleeps).all():
            nodes[cluster, node][FIGURES.index("sleeps")] += 1
        waits_s = defaultdict(list)
        jobs = sa.select(delays.cluster, delays.user_name, delays.delay_s).where(_in(delays, stretch))
        for cluster, user, delay_s in self._connection.execute(jobs).all():
            clusters[cluster].add_jobs(user, 1, delay_s > 0, delay_s)
            if delay_s > 0:
                waits_s[cluster].append(delay_s)
        for cluster, listed in waits_s.items():
            clusters[cluster].delays_s.append(np.array(listed, float))
        for (cluster, _), figures in nodes.items():
            clusters[cluster].figures += figures
        keys = tuple(sorted(nodes))
        return Summed(dict(clusters), NodeSums(keys, np.array([nodes[key] for key in keys]).reshape(-1, len(FIGURES))))

    def _span_queries(self, stretch: Stretch) -> Iterator[sa.Select[*tuple[Any, ...]]]:
        spans = tables.node_spans.c
        basis = sa.case((spans.default_watts, "default"), else_="configured")
        sources = (spans.source, spans.baseline) if "baseline" in self._columns else (basis, basis)
        amounts = spans.start_s, spans.end_s, spans.watts, spans.saved_watts
        # As one text, since PyMySQL's time goes by the number of fields.
        kind: sa.ColumnElement[str] = spans.state
        for part in (spans.unconfirmed, spans.default_watts, *sources, spans.cluster):
            kind = kind.concat(",").concat(sa.type_coerce(part, sa.String))
        query = sa.select(kind, spans.node, *amounts)
        overlapping = query.where(spans.end_s > stretch.start_s, spans.start_s < stretch.end_s)
        if "long_start_s" not in self._columns:
            yield overlapping
            return
        # Both ends of the index's range are bounded, or an old day would cost a scan of all that came after it.
        horizon_s = stretch.end_s + tables.LONG_SPAN_S + 1
        yield overlapping.where(spans.end_s <= horizon_s)
        if self._last_s > horizon_s:
            yield query.where(spans.long_start_s < stretch.end_s, spans.end_s + 0 > horizon_s)  # +0: not by that index


def _in(columns: Any, stretch: Stretch) -> sa.ColumnElement[bool]:
    return sa.and_(columns.time_s >= stretch.start_s, columns.time_s < stretch.end_s)


def _add_spans(
    rows: Sequence[Sequence[Any]],
    stretch: Stretch,
    curves: Curves,
    clusters: dict[str, Sums],
    nodes: dict[NodeKey, Floats],
) -> None:
    kind_texts, node_names, starts, ends, watts, saved_watts = zip(*rows, strict=True)
    starts_s, ends_s = np.maximum(starts, stretch.start_s), np.minimum(ends, stretch.end_s)
    used, saved = np.array(watts) / JOULES_PER_KWH, np.array(saved_watts) / JOULES_PER_KWH  # kWh a second
    seconds = ends_s - starts_s
    texts, kind_of = _numbered(kind_texts)
    owners, kinds = zip(*map(_cluster_and_kind, texts), strict=True)
    amounts = _totals(kind_of, [seconds, used * seconds, saved * seconds]).tolist()
    for cluster, kind, own in zip(owners, kinds, amounts, strict=True):
        clusters[cluster].add_kind(kind, own)
    traits = [(kind.state != NodeState.UNKNOWN, kind.source == "measured", kind.state in _WORKLESS) for kind in kinds]
    watched_s, measured_s, workless_s = np.array(traits)[kind_of].T * seconds
    money, unpriced_s = curves.price.integrals(starts_s, ends_s)
    grams, no_carbon_s = curves.carbon.integrals(starts_s, ends_s)
    columns = [watched_s, used * seconds, saved * seconds, used * measured_s, used * workless_s]
    columns += [rate * factor for factor in (money, unpriced_s, grams / 1000, no_carbon_s) for rate in (used, saved)]
    node_keys, node_of = _numbered(zip(map(owners.__getitem__, kind_of.tolist()), node_names, strict=True))
    for node_key, figures in zip(node_keys, _totals(node_of, [*columns, np.zeros(len(rows))]), strict=True):
        nodes[node_key] += figures


def _cluster_and_kind(text: str) -> tuple[str, Kind]:
    state, unconfirmed, default_watts, source, baseline, cluster = text.split(",", 5)
    return cluster, Kind(state, unconfirmed == "1", default_watts == "1", source, baseline)


def _numbered(keys: Iterable[K]) -> tuple[list[K], Any]:
    """The distinct keys, and each key's place among them."""
    places: dict[K, int] = {}
    numbers = [places.setdefault(key, len(places)) for key in keys]
    return list(places), np.array(numbers)


def _totals(places: Any, columns: Sequence[Floats]) -> Floats:
    return np.column_stack([np.bincount(places, column) for column in columns]).astype(float)
