"""`gridnap report`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli.options import Config, Json
from controller.cli.output import write_file
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.reports.request import GROUPINGS, parse_time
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
        from controller.daemon.offline.requests import mail_report

        print(mail_report(config))
        return
    if as_json and form not in (None, Format.JSON):
        raise UsageError(f"--json and --format {form} disagree; give one")
    for flag, text in ("--since", since), ("--until", until):
        parse_time(flag, text, None)  # a slip is told before any settings are needed
    from controller.reports.formats import render

    ending = output.suffix[1:].lower() if output else ""
    form = Format.JSON if as_json else form or next((own for own in Format if own == ending), Format.TEXT)
    content = render(fetch_report(config, since=since, until=until, by=by, cluster=cluster), form)
    if output:
        write_file(output, content)
    else:
        encoding = sys.stdout.encoding if form is Format.TEXT else "utf-8"
        sys.stdout.buffer.write(content.encode(encoding, errors="replace"))


def fetch_report(config: Path | None, **asked: Any) -> Document:
    try:
        return client.call(find_state_dir(config), "report", TIMEOUT_S, **asked)
    except client.NoDaemonError:
        from controller.daemon.offline.requests import read_report

        return read_report(config, **asked)
