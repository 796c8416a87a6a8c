"""What viewers ask of the ledger, asked so that a slow or dead database holds up nothing else."""

import datetime
import threading
from collections.abc import Callable, Hashable
from typing import Any

from controller.daemon.published import Published
from controller.dispatch.service.turns import turn
from controller.ledger import history
from controller.ledger.database import Ledger
from controller.model.api import MAX_WAITING_FOR_LEDGER, RANGES_S, Document
from controller.reports.builder import build_report
from controller.reports.request import Request
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import per_kwh_at

QUERIES_AT_ONCE = 3
PATIENCE_S = 70.0
REPORTS_AT_ONCE = 2
REPORT_PATIENCE_S = 15.0  # for a turn; with the wait for a dry run's replay, within PATIENCE_S
MAX_WAITING_REPORTS = 32  # of MAX_WAITING_FOR_LEDGER
_TOO_MANY = "too many requests wait for the ledger"

_report_turns = threading.Semaphore(REPORTS_AT_ONCE)


def report_in_turn(ledger: Ledger, settings: Settings, request: Request, now_s: float) -> Document:
    """However they are asked for, the daemon makes only a few reports at a time."""
    with turn(_report_turns, REPORT_PATIENCE_S, f"{REPORTS_AT_ONCE} other reports are being made"):
        return build_report(ledger, settings, request, now_s)


def rates_now(settings: Settings, now_s: float) -> Document:
    rates = load_rates(settings.energy)
    price, grams = per_kwh_at(rates.price, now_s), per_kwh_at(rates.carbon, now_s)
    return {"currency": rates.currency, "price_per_kwh": price, "co2_grams_per_kwh": grams}


class LedgerQueries:
    def __init__(self, ledger: Ledger, settings: Settings, epoch_s: Callable[[], float], *, simulated: bool) -> None:
        self._ledger, self._settings, self._epoch_s = ledger, settings, epoch_s
        self._places = threading.Semaphore(MAX_WAITING_FOR_LEDGER)
        self._report_places = threading.Semaphore(MAX_WAITING_REPORTS)
        self._turns = threading.Semaphore(QUERIES_AT_ONCE)  # reports have their own, since they may wait long
        self._savings = Published(self._sum_savings, PATIENCE_S, fresh_s=3.0 if simulated else 60.0, usable_s=900.0)
        # One by node is megabytes, so it is kept only while it is fresh.
        self._reports = Published(
            lambda request: report_in_turn(ledger, settings, request, epoch_s()),
            PATIENCE_S,
            most_kept=8,
            drops_stale=True,
        )
        self._events = Published(self._list_events, PATIENCE_S)
        # A point of a year's chart takes a day to fill, and the database's work for it is no CPU time of ours.
        self._charts = {
            range_s: Published(self._read_chart, PATIENCE_S, fresh_s=max(range_s / 86400, 0.5), most_kept=32)
            for range_s in RANGES_S.values()
        }

    def savings(self) -> Document:
        return self._ask(self._savings)

    def report(self, request: Request) -> Document:
        with turn(self._report_places, 0, _TOO_MANY):
            return self._ask(self._reports, request)

    def events(self, **filters: Hashable) -> Document:
        return self._ask(self._events, *filters.items())

    def chart(self, query: Callable[[Ledger, history.Grid, str], Document], range_name: str, subject: str) -> Document:
        return self._ask(self._charts[RANGES_S[range_name]], query, RANGES_S[range_name], subject)

    def _ask(self, published: Published[Document], *arguments: Hashable) -> Document:
        with turn(self._places, 0, _TOO_MANY):
            return published.get(*arguments)

    def _list_events(self, *filters: tuple[str, Any]) -> Document:
        with turn(self._turns, PATIENCE_S, "the ledger is too slow to answer"):
            return {"events": history.list_events(self._ledger, **dict(filters))}

    def _read_chart(self, query: Callable[..., Document], range_s: float, subject: str) -> Document:
        with turn(self._turns, PATIENCE_S, "the ledger is too slow to answer"):
            now_s = self._epoch_s()
            return query(self._ledger, history.Grid.over(now_s - range_s, now_s), subject)

    def _sum_savings(self) -> Document:
        now_s = self._epoch_s()
        local = datetime.datetime.fromtimestamp(now_s, self._settings.energy.timezone)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0)
        starts_s = {"today": midnight.timestamp(), "last_30_days": (midnight - datetime.timedelta(29)).timestamp()}

        def since(start_s: float | None) -> Document:
            return build_report(self._ledger, self._settings, Request(start_s), now_s, with_dry_run=False)

        whole = since(None)
        # A period that holds all there is must not differ from it by the moments between two queries.
        reports = {name: since(s) if s > whole["start_epoch_s"] else whole for name, s in starts_s.items()}
        return {"epoch_s": now_s, **rates_now(self._settings, now_s), **reports, "all_time": whole}
