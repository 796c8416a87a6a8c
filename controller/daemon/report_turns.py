"""However they are asked for, the daemon makes only a few reports at a time."""

import threading

from controller.dispatch.service.turns import turn
from controller.ledger.database import Ledger
from controller.reports.builder import build_report
from controller.reports.request import Request
from controller.reports.wording import Document
from controller.settings.schema import Settings

REPORTS_AT_ONCE = 2
PATIENCE_S = 15.0  # with the wait for a dry run's replay, within what a viewer's request allows

_turns = threading.Semaphore(REPORTS_AT_ONCE)


def report_in_turn(ledger: Ledger, settings: Settings, request: Request, now_s: float) -> Document:
    with turn(_turns, PATIENCE_S, f"{REPORTS_AT_ONCE} other reports are being made"):
        return build_report(ledger, settings, request, now_s)
