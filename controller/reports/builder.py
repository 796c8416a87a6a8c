"""Builds a report as plain data. docs/reports.md lists its fields."""

import datetime
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from controller.errors import UsageError
from controller.ledger.database import Ledger
from controller.ledger.failed_jobs import read_failed_jobs
from controller.ledger.sum_cache import sum_days
from controller.ledger.sums import FIGURES, Curves, Interval, IntervalSums, NodeSums, Sums, days_of, survey
from controller.model.api import Document
from controller.model.history import JOB_FAILURES
from controller.reports import dry_run, figures, wording
from controller.reports.figures import Coverage
from controller.reports.request import Request
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import Rates

MAX_DAY_ROWS = 3700
MAX_TREND_DAYS = 92  # a longer trend goes by month
FORMER_NODES = "(no longer in the settings)"
_BY_NODE = "group", "node"  # these rows need the sums of each node
_LABEL_LENGTHS = {"day": len("2026-03-01"), "month": len("2026-03")}


def build_report(
    ledger: Ledger, settings: Settings, request: Request, now_s: float, *, with_dry_run: bool = True
) -> Document:
    rates, zone = load_rates(settings.energy), settings.energy.timezone
    with ledger.reading() as connection:
        contents = survey(connection)
        extent = contents.extent or Interval(now_s, now_s)
        now_s = max(now_s, extent.end_s)
        end_s = max(now_s, request.since_s or 0) if request.until_s is None else request.until_s
        period = Interval(min(extent.start_s, end_s) if request.since_s is None else request.since_s, end_s)
        days = days_of(Interval(period.start_s, min(end_s, now_s)), zone)
        if request.by == "day" and len(days) > MAX_DAY_ROWS:
            raise UsageError(f"a report by day has at most {MAX_DAY_ROWS:,} days, not {len(days):,}; go by month")
        coverage = Coverage(contents.nodes, settings, request.cluster, now_s)
        totals = _Totals(settings, request, rates, coverage, period, days)
        recorded = Interval(max(period.start_s, extent.start_s), min(end_s, extent.end_s))
        curves = Curves.of(rates, *recorded)
        for date, summed in sum_days(connection, days_of(recorded, zone), curves, with_nodes=request.by in _BY_NODE):
            totals.add(date, summed)
        failed_job_count, failed_jobs = read_failed_jobs(connection, period, request.cluster)
    whole = Sums.of(itertools.chain.from_iterable(totals.by_cluster.values()))
    clusters = tuple(cluster for cluster in settings.clusters if request.cluster in (None, cluster.name))
    of_clusters = settings.model_copy(update={"clusters": clusters})
    document = {
        "start_epoch_s": period.start_s,
        "end_epoch_s": end_s,
        "start": _local_time(period.start_s, zone),
        "end": _local_time(end_s, zone),
        "timezone": zone and str(zone),
        "cluster": request.cluster,
        "clusters": sorted({cluster for cluster, _ in coverage.keys}),
        "simulated": contents.is_simulated,
        "currency": rates.currency,
        "has_price": settings.energy.price is not None,
        "has_carbon": settings.energy.carbon is not None,
        "pue": settings.energy.pue,
        **totals.figures_of(whole, coverage.of_all(period)),
        **figures.origins(whole),
        "users": figures.users(whole),
        "failed_job_count": failed_job_count,
        "failed_jobs": [_failed_job(row, zone) for row in failed_jobs],
        "by": request.by,
        "rows": list(totals.rows()),
        "trend": list(totals.trend()),
        "dry_run": dry_run.would_have_saved(ledger, of_clusters, *period) if with_dry_run else None,
    }
    caveats = wording.caveats(document, rates, is_unfinished=end_s > now_s)
    return document | {"method": list(wording.method(document, rates)), "caveats": list(caveats)}


def _local_time(epoch_s: float, zone: datetime.tzinfo | None) -> str:
    return datetime.datetime.fromtimestamp(epoch_s, datetime.UTC).astimezone(zone).isoformat(timespec="seconds")


def _failed_job(row: Any, zone: datetime.tzinfo | None) -> Document:
    job = {"cluster": row.cluster, "id": row.job_id, "user": row.user_name, "boot_delay_s": row.delay_s}
    when = {"epoch_s": row.time_s, "time": _local_time(row.time_s, zone)}
    return job | when | {"failure": row.failure, "reason": JOB_FAILURES[row.failure]}


@dataclass
class _Totals:
    """Gathers the parts of a period, and cuts them into rows."""

    settings: Settings
    request: Request
    rates: Rates
    coverage: Coverage
    period: Interval
    days: dict[str, Interval]
    by_date: dict[str, list[Sums]] = field(default_factory=lambda: defaultdict(list))
    by_cluster: dict[str, list[Sums]] = field(default_factory=lambda: defaultdict(list))
    by_node: list[NodeSums] = field(default_factory=list)  # one for each run of days with the same nodes

    def add(self, date: str, summed: IntervalSums) -> None:
        for cluster, sums in summed.clusters.items():
            if self.request.cluster in (None, cluster):
                self.by_date[date].append(sums)
                self.by_cluster[cluster].append(sums)
        if self.request.by in _BY_NODE and (nodes := summed.nodes):
            if self.by_node and self.by_node[-1].keys == nodes.keys:
                nodes = NodeSums(nodes.keys, nodes.figures + self.by_node.pop().figures)
            self.by_node.append(nodes)

    def figures_of(self, sums: Sums, covered: tuple[int, float], *, with_jobs: bool = True) -> Document:
        energy = figures.energy(sums.figures, *covered, self.rates, self.settings.energy.pue)
        return energy | figures.delays(sums if with_jobs else None)

    def rows(self) -> Iterator[Document]:
        if self.request.by in _LABEL_LENGTHS:
            for label, interval, parts in self._calendar(self.request.by):
                yield {"label": label} | self.figures_of(Sums.of(parts), self.coverage.of_all(interval))
        elif self.request.by:
            yield from self._rows_of_nodes(self.request.by)

    def trend(self) -> Iterator[Document]:
        for label, _, parts in self._calendar("day" if len(self.days) <= MAX_TREND_DAYS else "month"):
            amounts = sum((part.figures for part in parts), np.zeros(len(FIGURES)))
            yield {"label": label} | {key: float(amounts[FIGURES.index(key)]) for key in ("used_kwh", "saved_kwh")}

    def _calendar(self, unit: str) -> Iterator[tuple[str, Interval, list[Sums]]]:
        for label, grouped in itertools.groupby(self.days, lambda date: date[: _LABEL_LENGTHS[unit]]):
            dates = list(grouped)
            interval = Interval(self.days[dates[0]].start_s, self.days[dates[-1]].end_s)
            yield label, interval, [part for date in dates for part in self.by_date[date]]

    def _rows_of_nodes(self, by: str) -> Iterator[Document]:
        groups = {node: group for cluster in self.settings.clusters for node, group in cluster.groups.items()}

        def label_of(cluster: str, node: str) -> str:
            if by == "group":
                return groups[node].label if node in groups else FORMER_NODES
            return cluster if by == "cluster" else node

        sums: dict[str, Sums] = defaultdict(Sums)
        if by == "cluster":
            sums |= {name: Sums.of(parts) for name, parts in self.by_cluster.items()}
        for nodes in self.by_node:
            for (cluster, node), amounts in zip(*nodes, strict=True):
                if self.request.cluster in (None, cluster):
                    sums[label_of(cluster, node)].figures += amounts
        seconds, places = self.coverage.seconds(self.period), defaultdict(list)
        for place, key in enumerate(self.coverage.keys):
            if seconds[place] > 0:
                places[label_of(*key)].append(place)
        for label in sorted({*places, *sums}, key=_natural_order):
            covered = self.coverage.of_some(seconds, places[label])
            yield {"label": label} | self.figures_of(sums[label], covered, with_jobs=by == "cluster")


def _natural_order(label: str) -> tuple[bool, str, str]:
    return label == FORMER_NODES, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label), label
