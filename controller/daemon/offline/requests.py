"""Reports and alerts, straight from the state folder and the ledger."""

import time
from pathlib import Path
from typing import Any

from controller.daemon import client
from controller.daemon.notify.alerts import Alerts
from controller.daemon.notify.destinations import Message, destinations_of
from controller.daemon.notify.report_mail import send_report
from controller.daemon.visibility import viewer_without_daemon
from controller.errors import GridnapError, UsageError
from controller.ledger.database import Ledger
from controller.reports.builder import build_report
from controller.reports.request import parse_request
from controller.settings.loading import load_settings
from controller.state.store import StateStore


def read_report(config: Path | None, **asked: Any) -> dict[str, Any]:
    settings = load_settings(config)
    whole = build_report(Ledger(settings), settings, parse_request(settings, **asked), time.time())
    return viewer_without_daemon(settings).report(whole)


def mail_report(config: Path | None) -> str:
    settings = load_settings(config)
    return send_report(settings, Ledger(settings), time.time())


def send_alert(config: Path | None, *, is_test: bool) -> str:
    settings = load_settings(config)
    if settings.alerts is None:
        raise UsageError("the settings have no [alerts] table")
    destinations, errors = destinations_of(settings.alerts)
    if is_test:
        for destination in destinations:
            try:
                destination.send(Message("a test", "Alerts from gridnap reach you.", is_recovery=True))
            except GridnapError as error:
                errors.append(str(error))
        said = f"A test went to {', '.join(destination.name for destination in destinations)}."
    else:
        try:
            client.call(settings.state_dir, "status")
            said = "The daemon runs, and sends its own alerts."
        except GridnapError:
            errors += Alerts(destinations, StateStore(settings.state_dir)).tell_of_stop("it does not answer")
            said = "The daemon does not answer, and that has been told."
    if errors:
        raise GridnapError("\n".join(errors))
    return said
