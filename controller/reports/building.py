"""Builds a report as plain data. docs/reports.md lists its fields."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from controller.errors import UsageError
from controller.ledger.curves import Curves, Floats
from controller.ledger.database import Ledger
from controller.ledger.report import sum_days, survey
from controller.ledger.sums import FIGURES, NodeKey, NodeSums, Stretch, Summed, Sums
from controller.reports import figures, notes
from controller.reports.coverage import Coverage
from controller.reports.days import days_of, local_time
from controller.reports.figures import Document
from controller.reports.request import Request
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import Rates

MAX_DAY_ROWS = 3700
MAX_TREND_DAYS = 92  # a longer trend goes by month
FORMER_NODES = "(no longer in the settings)"
_LABEL_LENGTHS = {"day": len("2026-03-01"), "month": len("2026-03")}


def build_report(
    ledger: Ledger, settings: Settings, request: Request, now_s: float, *, with_dry_run: bool = True
) -> Document:
    rates, zone = load_rates(settings.energy), settings.energy.timezone
    with ledger.reading() as connection:
        records = survey(connection)
        extent = records.extent or Stretch(now_s, now_s)
        now_s = max(now_s, extent.end_s)
        end_s = max(now_s, request.since_s or 0) if request.until_s is None else request.until_s
        period = Stretch(min(extent.start_s, end_s) if request.since_s is None else request.since_s, end_s)
        days = days_of(Stretch(period.start_s, min(end_s, now_s)), zone)
        if request.by == "day" and len(days) > MAX_DAY_ROWS:
            raise UsageError(f"a report by day has at most {MAX_DAY_ROWS:,} days, not {len(days):,}; go by month")
        coverage = Coverage(records.nodes, settings, request.cluster, now_s)
        account = _Account(settings, request, rates, coverage, period, days)
        recorded = Stretch(max(period.start_s, extent.start_s), min(end_s, extent.end_s))
        read = days_of(recorded, zone)
        dates, curves = list(read), Curves.of(rates, *recorded)
        for place, summed in sum_days(connection, list(read.values()), curves, with_nodes=account.needs_nodes):
            account.add(dates[place], summed)
    whole = Sums.of(itertools.chain.from_iterable(account.by_cluster.values()))
    document = {
        "start_epoch_s": period.start_s,
        "end_epoch_s": end_s,
        "start": local_time(period.start_s, zone),
        "end": local_time(end_s, zone),
        "timezone": zone and str(zone),
        "cluster": request.cluster,
        "clusters": sorted({cluster for cluster, _ in coverage.keys}),
        "simulated": records.is_simulated,
        "currency": rates.currency,
        "has_price": settings.energy.price is not None,
        "has_carbon": settings.energy.carbon is not None,
        "pue": settings.energy.pue,
        **account.figures_of(whole.figures, coverage.of_all(period), whole),
        **figures.origins(whole),
        "users": figures.users(whole),
        "by": request.by,
        "rows": list(account.rows()),
        "trend": list(account.trend()),
        "dry_run": _dry_run(ledger, settings, request, period) if with_dry_run else None,
    }
    caveats = notes.caveats(document, rates, is_unfinished=end_s > now_s)
    return document | {"method": list(notes.method(document, rates)), "caveats": list(caveats)}


def _dry_run(ledger: Ledger, settings: Settings, request: Request, period: Stretch) -> Document | None:
    from controller.reports.dry_run import would_have_saved

    own = tuple(cluster for cluster in settings.clusters if request.cluster in (None, cluster.name))
    return would_have_saved(ledger, settings.model_copy(update={"clusters": own}), *period)


@dataclass
class _Account:
    """Gathers the parts of a period, and cuts them into rows."""

    settings: Settings
    request: Request
    rates: Rates
    coverage: Coverage
    period: Stretch
    days: dict[str, Stretch]
    by_date: dict[str, list[Sums]] = field(default_factory=lambda: defaultdict(list))
    by_cluster: dict[str, list[Sums]] = field(default_factory=lambda: defaultdict(list))
    by_roster: list[NodeSums] = field(default_factory=list)  # one for each run of days with the same nodes

    @property
    def needs_nodes(self) -> bool:
        return self.request.by in ("group", "node")

    def add(self, date: str, summed: Summed) -> None:
        for cluster, sums in summed.clusters.items():
            if self.request.cluster in (None, cluster):
                self.by_date[date].append(sums)
                self.by_cluster[cluster].append(sums)
        if self.needs_nodes and (nodes := summed.nodes):
            if self.by_roster and self.by_roster[-1].keys == nodes.keys:
                nodes = NodeSums(nodes.keys, nodes.figures + self.by_roster.pop().figures)
            self.by_roster.append(nodes)

    def figures_of(self, amounts: Floats, covered: tuple[int, float], jobs: Sums | None) -> Document:
        return figures.energy(amounts, *covered, self.rates, self.settings.energy.pue) | figures.delays(jobs)

    def rows(self) -> Iterator[Document]:
        match self.request.by:
            case "day" | "month" as unit:
                for label, stretch, parts in self._calendar(unit):
                    sums = Sums.of(parts)
                    yield {"label": label} | self.figures_of(sums.figures, self.coverage.of_all(stretch), sums)
            case "cluster":
                clusters = {name: Sums.of(parts) for name, parts in self.by_cluster.items()}
                amounts = {name: sums.figures for name, sums in clusters.items()}
                yield from self._rows_of_nodes(lambda key: key[0], amounts, lambda name: clusters.get(name, Sums()))
            case "group":
                groups = {node: group.label for own in self.settings.clusters for node, group in own.groups.items()}
                yield from self._rows_by_label(lambda key: groups.get(key[1], FORMER_NODES))
            case "node":
                yield from self._rows_by_label(lambda key: key[1])

    def trend(self) -> Iterator[Document]:
        for label, _, parts in self._calendar("day" if len(self.days) <= MAX_TREND_DAYS else "month"):
            amounts = sum((part.figures for part in parts), np.zeros(len(FIGURES)))
            yield {"label": label} | {key: float(amounts[FIGURES.index(key)]) for key in ("used_kwh", "saved_kwh")}

    def _calendar(self, unit: str) -> Iterator[tuple[str, Stretch, list[Sums]]]:
        for label, grouped in itertools.groupby(self.days, lambda date: date[: _LABEL_LENGTHS[unit]]):
            dates = list(grouped)
            stretch = Stretch(self.days[dates[0]].start_s, self.days[dates[-1]].end_s)
            yield label, stretch, [part for date in dates for part in self.by_date[date]]

    def _rows_by_label(self, label_of: Callable[[NodeKey], str]) -> Iterator[Document]:
        amounts: dict[str, Floats] = defaultdict(lambda: np.zeros(len(FIGURES)))
        for roster in self.by_roster:
            for key, own in zip(*roster, strict=True):
                if self.request.cluster in (None, key[0]):
                    amounts[label_of(key)] += own
        return self._rows_of_nodes(label_of, amounts, lambda _: None)

    def _rows_of_nodes(
        self, label_of: Callable[[NodeKey], str], amounts: dict[str, Floats], jobs_of: Callable[[str], Sums | None]
    ) -> Iterator[Document]:
        seconds, places = self.coverage.seconds(self.period), defaultdict(list)
        for place, key in enumerate(self.coverage.keys):
            if seconds[place] > 0:
                places[label_of(key)].append(place)
        for label in sorted({*places, *amounts}, key=_natural_order):
            own, covered = amounts.get(label, np.zeros(len(FIGURES))), self.coverage.of_some(seconds, places[label])
            yield {"label": label} | self.figures_of(own, covered, jobs_of(label))


def _natural_order(label: str) -> tuple[bool, str, str]:
    return label == FORMER_NODES, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label), label
