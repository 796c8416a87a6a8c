"""Chooses which sums the ledger keeps: each past day, and the past hours of the last."""

import itertools
from collections.abc import Iterator

from controller.ledger import kept_sums
from controller.ledger.curves import Curves
from controller.ledger.database import Ledger
from controller.ledger.report import survey
from controller.ledger.sums import Stretch
from controller.reports.days import days_of
from controller.settings.schema import Settings
from controller.tariffs.loading import load_rates

SETTLED_AFTER_S = 120.0  # by then, every open span has been written again
HOUR_S = 3600.0


def keep_sums(ledger: Ledger, settings: Settings) -> Iterator[Stretch]:
    """Sums what is missing or out of date, the newest first. It yields after each, so that the caller may rest."""
    with ledger.reading() as connection:
        extent = survey(connection).extent
    if extent is None:
        return
    settled = Stretch(extent.start_s, extent.end_s - SETTLED_AFTER_S)
    if not (days := list(days_of(settled, settings.energy.timezone).values())):
        return
    today = days.pop()
    edges_s = itertools.takewhile(lambda edge_s: edge_s <= today.end_s, itertools.count(today.start_s, HOUR_S))
    wanted = [*days, *itertools.starmap(Stretch, itertools.pairwise(edges_s))]
    curves = Curves.of(load_rates(settings.energy), *settled)
    with ledger.reading() as connection:
        present = set(kept_sums.usable(connection, settled, curves))
    for stretch in reversed(wanted):
        if stretch not in present:
            kept_sums.keep(ledger, stretch, curves)
            yield stretch
