"""`gridnap token`."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli import render
from controller.cli.options import Config, Json
from controller.clock import format_time
from controller.daemon import client
from controller.errors import GridnapError, UsageError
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
        render.show(_ask(state_dir, action="list"), _listing, as_json=as_json)
    elif revoke is not None:
        render.show(_ask(state_dir, action="revoke", name=revoke), lambda _: [f"Revoked {revoke}."], as_json=as_json)
    else:
        made = _ask(state_dir, action="create", name=name, read_only=read_only, lasts_s=_lasts_s(expires))
        render.show(made, lambda shown: [shown["token"]], as_json=as_json)
        print(f"It is shown only this once. `gridnap token --revoke {made['name']}` ends it.", file=sys.stderr)


def _lasts_s(text: str | None) -> float | None:
    if text is None:
        return None
    from controller.settings.values import parse_duration

    try:
        if not 0 < (seconds := parse_duration(text)) <= 3660 * 86400:
            raise ValueError("it must be more than 0s, and at most ten years")
    except ValueError as error:
        raise UsageError(f"--expires: {error}") from None
    return seconds


def _ask(state_dir: Path, **request: Any) -> dict[str, Any]:
    try:
        return client.call(state_dir, "token", **request)
    except client.NoDaemonError:
        return _do_without_daemon(state_dir, request)


def _do_without_daemon(state_dir: Path, request: dict[str, Any]) -> dict[str, Any]:
    """Whoever can write the state file is an admin."""
    from controller.daemon.tokens import Tokens
    from controller.model.callers import identify
    from controller.state.lock import make_state_dir
    from controller.state.store import StateStore

    make_state_dir(state_dir)
    if not StateStore.exists(state_dir) and state_dir.stat().st_uid != os.geteuid():
        raise GridnapError(f"{state_dir} is another user's, who could not open a file of yours; start the daemon first")
    tokens = Tokens(StateStore(state_dir))
    return tokens.answer(identify(None, os.geteuid()), request, note=lambda action, reason: None)


def _listing(document: dict[str, Any]) -> Iterator[str]:
    for own in document["tokens"]:
        until_s = own["expires_epoch_s"]
        ending = f", {'expires' if until_s > time.time() else 'expired'} {format_time(until_s)}" if until_s else ""
        yield f"{own['name']}: {own['role']}, made by {own['owner']} at {format_time(own['created_epoch_s'])}{ending}"
    if not document["tokens"]:
        yield "There are no tokens; `gridnap token` makes one."
