"""`gridnap report`."""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli.options import Config, Json
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.reports.request import GROUPINGS, parse_request, parse_time
from controller.settings.file import find_state_dir

TIMEOUT_S = 600.0  # a long period whose days are not summed yet


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"
    HTML = "html"


def report(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2026-03, 2026-03-01 or 2026-03-01T08:00.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Not included: --until 2026-04 ends with March.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="|".join(GROUPINGS), help="Add a row for each.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")] = None,
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Else as --output ends, else text.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it there.")] = None,
    mail: Annotated[bool, typer.Option("--mail", help="Send the weekly or monthly mail now.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Sum up energy, money, CO2 and boot delay; by default from the first record to now."""
    if mail:
        if any((since, until, by, cluster, form, output, as_json)):
            raise UsageError("--mail sends the report that the settings describe, and takes no other option")
        _mail(config)
        return
    if as_json and form not in (None, Format.JSON):
        raise UsageError(f"--json and --format {form} disagree; give one")
    for flag, text in ("--since", since), ("--until", until):
        parse_time(flag, text, None)  # a slip is told before any settings are needed
    from controller.reports.formats import render

    ending = output.suffix[1:].lower() if output else ""
    form = Format.JSON if as_json else form or next((own for own in Format if own == ending), Format.TEXT)
    content = render(_fetch(config, since=since, until=until, by=by, cluster=cluster), form)
    if output:
        _save(output, content)
    else:
        encoding = sys.stdout.encoding if form is Format.TEXT else "utf-8"
        sys.stdout.buffer.write(content.encode(encoding, errors="replace"))


def _fetch(config: Path | None, **asked: Any) -> dict[str, Any]:
    try:
        return client.call(find_state_dir(config), "report", TIMEOUT_S, **asked)
    except client.NoDaemonError:
        from controller.daemon.visibility import viewer_without_daemon
        from controller.ledger.database import Ledger
        from controller.reports.building import build_report
        from controller.settings.loading import load_settings

        settings = load_settings(config)
        whole = build_report(Ledger(settings), settings, parse_request(settings, **asked), time.time())
        return viewer_without_daemon(settings).report(whole)


def _save(path: Path, content: str) -> None:
    try:
        path.write_bytes(content.encode(errors="replace"))
    except OSError as error:
        raise GridnapError(f"cannot write {path}: {error.strerror}") from None


def _mail(config: Path | None) -> None:
    from controller.daemon.notify.report_mail import send_report
    from controller.ledger.database import Ledger
    from controller.settings.loading import load_settings

    settings = load_settings(config)
    print(send_report(settings, Ledger(settings), time.time()))
