"""`gridnap priority`."""

from typing import Annotated

import typer

from controller.cli.options import Config, Json, duration_s
from controller.cli.output import show
from controller.clock import format_time
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir


def priority(
    subject: Annotated[str, typer.Argument(metavar="USER|GRAPH")],
    duration: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 4h.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End it now.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Serve a user or a graph first, for a time."""
    if end == (duration is not None):
        raise UsageError("give either --for, such as --for 4h, or --end")
    lasts_s = 0.0 if duration is None else duration_s("--for", duration)
    reply = client.call(find_state_dir(config), "priority", subject=subject, lasts_s=lasts_s)
    show(reply, [priority_line(reply)], as_json)


def priority_line(given: Document) -> str:
    until_s = given["until_epoch_s"]
    return f"{given['subject']} " + (f"has priority until {format_time(until_s)}" if until_s else "has no priority")
