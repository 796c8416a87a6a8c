"""`gridnap token`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli.options import TEN_YEARS_S, Config, Json, duration_s
from controller.cli.output import note, show
from controller.clock import format_time
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir


def token(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Logged with each change that it makes.")] = "",
    read_only: Annotated[bool, typer.Option("--read-only", help="It may look, and change nothing.")] = False,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 12h or 90d.")] = None,
    is_listing: Annotated[bool, typer.Option("--list", help="List the tokens.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="NAME", help="End this token at once.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Make a token for the status page and the API, or list or revoke them."""
    if sum([is_listing, revoke is not None, bool(name or read_only or expires)]) > 1:
        raise UsageError("--list and --revoke each stand alone")
    if name in ("list", "revoke", "create"):
        raise UsageError("write `gridnap token NAME`, `gridnap token --list` or `gridnap token --revoke NAME`")
    state_dir = find_state_dir(config)
    if is_listing:
        listed = _ask(state_dir, action="list")
        show(listed, _lines(listed), as_json)
    elif revoke is not None:
        show(_ask(state_dir, action="revoke", name=revoke), [f"Revoked {revoke}."], as_json)
    else:
        lasts_s = None if expires is None else duration_s("--expires", expires)
        if lasts_s is not None and not 0 < lasts_s <= TEN_YEARS_S:
            raise UsageError("--expires: it must be more than 0s, and at most ten years")
        made = _ask(state_dir, action="create", name=name, read_only=read_only, lasts_s=lasts_s)
        show(made, [made["token"]], as_json)
        note(f"It is shown only this once. `gridnap token --revoke {made['name']}` ends it.")


def _ask(state_dir: Path, **request: Any) -> Document:
    try:
        return client.call(state_dir, "token", **request)
    except client.NoDaemonError:
        from controller.daemon.tokens import answer_without_daemon

        return answer_without_daemon(state_dir, request)


def _lines(document: Document) -> Iterator[str]:
    for own in document["tokens"]:
        until_s = own["expires_epoch_s"]
        ending = f", {'expires' if until_s > time.time() else 'expired'} {format_time(until_s)}" if until_s else ""
        yield f"{own['name']}: {own['role']}, made by {own['owner']} at {format_time(own['created_epoch_s'])}{ending}"
    if not document["tokens"]:
        yield "There are no tokens; `gridnap token` makes one."
