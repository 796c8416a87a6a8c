"""What the ledger knows, asked for so that a slow or dead database holds up nothing else."""

import contextlib
import datetime
import functools
import threading
from collections.abc import Callable
from typing import Any

from controller.daemon.report_turns import report_in_turn
from controller.daemon.runtime import Daemon
from controller.dispatch.service.turns import turn
from controller.ledger import history
from controller.reports.builder import build_report
from controller.reports.request import Request
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import per_kwh_at
from controller.webstatus.cached import Cached

RANGES_S = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 31 * 86400, "year": 366 * 86400}
QUERIES_AT_ONCE = 3
MAX_WAITING_REQUESTS = 56
MAX_WAITING_REPORTS = 32  # of those
MAX_KEPT_REPORTS = 8
PATIENCE_S = 70.0
SAVINGS_EVERY_S = 60.0

Document = dict[str, Any]


class Past:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._places = threading.Semaphore(MAX_WAITING_REQUESTS)
        self._report_places = threading.Semaphore(MAX_WAITING_REPORTS)
        self._turns = threading.Semaphore(QUERIES_AT_ONCE)  # reports have their own, since they may wait long
        self._reports: dict[Request, Cached[Document]] = {}
        self._reports_lock = threading.Lock()
        self._answers = functools.lru_cache(64)(self._new_answer)
        every_s = 3.0 if daemon.simulated else SAVINGS_EVERY_S
        self._savings = Cached(self._sum_savings, fresh_s=every_s, usable_s=900.0, patience_s=PATIENCE_S)

    def savings(self) -> Document:
        with _place(self._places):
            return self._savings.get()

    def report(self, request: Request) -> Document:
        with _place(self._report_places), _place(self._places):
            return self._shared_report(request).get()

    def events(self, **filters: Any) -> list[Document]:
        listed: list[Document] = self._ask(self._events, **filters)["events"]
        return listed

    def curves(self, range_name: str, cluster: str) -> Document:
        return self._ask(self._curves, range_s=RANGES_S[range_name], cluster=cluster)

    def node_history(self, range_name: str, node: str) -> Document:
        return self._ask(self._node_history, range_s=RANGES_S[range_name], node=node)

    def _shared_report(self, request: Request) -> Cached[Document]:
        """One by node is megabytes, so it is kept only while it is fresh."""

        def make() -> Document:
            return report_in_turn(self._daemon.ledger, self._daemon.settings, request, self._daemon.epoch_s)

        def drop() -> None:
            with self._reports_lock:
                self._reports.pop(request, None)

        with self._reports_lock:
            if request not in self._reports:
                if len(self._reports) >= MAX_KEPT_REPORTS:
                    del self._reports[next(iter(self._reports))]
                self._reports[request] = Cached(make, fresh_s=0.5, usable_s=0.0, patience_s=PATIENCE_S, on_expiry=drop)
            return self._reports[request]

    def _ask(self, query: Callable[..., Document], **arguments: Any) -> Document:
        with _place(self._places):
            return self._answers(query, **arguments).get()

    def _new_answer(self, query: Callable[..., Document], **arguments: Any) -> Cached[Document]:
        def make() -> Document:
            with turn(self._turns, PATIENCE_S, "the ledger is too slow to answer"):
                return query(**arguments)

        # A point of a year's chart takes a day to fill, and the database's work for it is no CPU time of ours.
        fresh_s = max(arguments.get("range_s", 0) / 86400, 0.5)
        return Cached(make, fresh_s=fresh_s, usable_s=0.0, patience_s=PATIENCE_S)

    def _grid(self, range_s: float) -> history.Grid:
        now_s = self._daemon.epoch_s
        return history.Grid.over(now_s - range_s, now_s)

    def _events(self, **filters: Any) -> Document:
        return {"events": history.list_events(self._daemon.ledger, **filters)}

    def _curves(self, range_s: float, cluster: str) -> Document:
        return history.site_curves(self._daemon.ledger, self._grid(range_s), cluster)

    def _node_history(self, range_s: float, node: str) -> Document:
        return history.node_history(self._daemon.ledger, self._grid(range_s), node)

    def _sum_savings(self) -> Document:
        daemon, now_s = self._daemon, self._daemon.epoch_s
        local = datetime.datetime.fromtimestamp(now_s, daemon.settings.energy.timezone)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0)
        starts_s = {"today": midnight.timestamp(), "last_30_days": (midnight - datetime.timedelta(29)).timestamp()}

        def since(start_s: float | None) -> Document:
            return build_report(daemon.ledger, daemon.settings, Request(start_s), now_s, with_dry_run=False)

        whole = since(None)
        # A period that holds all there is must not differ from it by the moments between two queries.
        reports = {name: since(s) if s > whole["start_epoch_s"] else whole for name, s in starts_s.items()}
        rates = load_rates(daemon.settings.energy)
        now = {"price_per_kwh": per_kwh_at(rates.price, now_s), "co2_grams_per_kwh": per_kwh_at(rates.carbon, now_s)}
        return {"epoch_s": now_s, "currency": rates.currency, **now, **reports, "all_time": whole}


def _place(places: threading.Semaphore) -> contextlib.AbstractContextManager[None]:
    return turn(places, 0, "too many requests wait for the ledger")
