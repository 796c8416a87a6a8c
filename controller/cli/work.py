"""The commands for work that has been submitted: `jobs`, `priority` and `data`."""

import os
import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli import render, work_text
from controller.cli.options import Config, Json
from controller.daemon import client
from controller.errors import UsageError
from controller.settings.file import find_state_dir
from controller.text import printable

POLL_S = 0.5
DAEMON_AWAY_S = 600.0
VERBS = "pause", "resume", "cancel", "retry", "skip", "archive"


def jobs(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ACTION] [ID]...", help=f"{', '.join(VERBS)} or log.")
    ] = None,
    user: Annotated[str, typer.Option(help="Only this user's.")] = "",
    by_user: Annotated[bool, typer.Option("--by-user", help="A line for each user.")] = False,
    with_archived: Annotated[bool, typer.Option("--all", help="Archived graphs too.")] = False,
    state: Annotated[str, typer.Option(help="List an id's commands in this state, such as failed.")] = "",
    limit: Annotated[int, typer.Option(min=0, max=10_000, help="The most lines.")] = 100,
    offset: Annotated[int, typer.Option(min=0, help="Lines to leave out first.")] = 0,
    back: Annotated[int, typer.Option(min=0, help="For log: 1 is the try before the last.")] = 0,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the graph's end.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show graphs, sweeps and waiting jobs; or one by its id; or steer one, or read a log."""
    state_dir, page = find_state_dir(config), {"limit": limit, "offset": offset}
    action, ids = (words[0], words[1:]) if words and not words[0][:1].isdigit() else ("", words or [])
    if action not in ("", "log", *VERBS):
        raise UsageError(f"{action!r} is neither an id nor one of {', '.join(VERBS)} and log")
    if (action or wait or state) and not ids:
        raise UsageError("name an id, as `gridnap jobs` lists them")
    if len(ids) > 1 and (action not in VERBS or wait or as_json):
        raise UsageError("name one id")
    if action == "log":
        _print_log(state_dir, ids[0], back, as_json=as_json)
    elif action:
        for subject in ids:
            reply = client.call(state_dir, "steer", verb=action, subject=subject) | {"verb": action, "subject": subject}
            if not (wait and as_json):
                render.show(reply, work_text.steered, as_json=as_json)
    elif ids and not wait:
        render.show(
            client.call(state_dir, "graph", subject=ids[0], state=state, **page), work_text.detail, as_json=as_json
        )
    elif not ids:
        found = client.call(state_dir, "graphs", user=user, with_archived=with_archived, **page)
        found["jobs"] = [job for job in client.call(state_dir, "status")["jobs"] if user in ("", job["user"])]
        render.show(found, work_text.by_user if by_user else work_text.overview, as_json=as_json)
    if wait:
        await_end(state_dir, ids[0], as_json=as_json, must_succeed=action != "cancel")


def await_end(state_dir: Path, subject: str, *, as_json: bool, must_succeed: bool = True) -> None:
    """It outlasts a restart of the daemon."""
    said, answered_at, said_at = "", time.monotonic(), 0.0
    while True:
        try:
            graph, answered_at = client.call(state_dir, "graph", subject=subject, limit=0)["graph"], time.monotonic()
        except (client.NoDaemonError, client.CutOffError):
            if time.monotonic() - answered_at > DAEMON_AWAY_S:
                raise
            time.sleep(POLL_S)
            continue
        if graph["outcome"]:
            break
        if (line := work_text.progress(graph)) != said and answered_at - said_at >= 5:
            said, said_at = line, answered_at
            print(printable(line), file=sys.stderr)
        time.sleep(POLL_S)
    render.show(graph, lambda own: [work_text.progress(own)], as_json=as_json)
    if must_succeed and graph["outcome"] != "succeeded":
        raise typer.Exit(1)


def _print_log(state_dir: Path, subject: str, back: int, *, as_json: bool) -> None:
    at, texts = 0, []
    while True:
        part = client.call(state_dir, "log", subject=subject, back=back, at=at)
        if as_json:
            texts.append(part["text"])
        else:  # a job's output must not steer the reader's terminal
            sys.stdout.write(
                re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", part["text"]) if sys.stdout.isatty() else part["text"]
            )
        if part["next_offset"] <= at or (at := part["next_offset"]) >= part["size_bytes"]:
            break
    if as_json:
        render.show(part | {"text": "".join(texts)}, lambda _: [], as_json=True)


def priority(
    subject: Annotated[str, typer.Argument(metavar="USER|GRAPH")],
    duration: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 4h.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End it now.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Serve a user or a graph first, for a time."""
    from controller.settings.values import parse_duration

    if end == (duration is not None):
        raise UsageError("give either --for, such as --for 4h, or --end")
    try:
        lasts_s = 0.0 if end else parse_duration(duration)
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None
    reply = client.call(find_state_dir(config), "priority", subject=subject, lasts_s=lasts_s)
    render.show(reply, lambda given: [work_text.priority(given)], as_json=as_json)


def data(
    words: Annotated[list[str] | None, typer.Argument(metavar="[add NAME [HOST:]FOLDER | remove NAME]")] = None,
    site: Annotated[str, typer.Option(help="The label of the site whose nodes see this copy.")] = "",
    machine: Annotated[str, typer.Option(help="The same for a machine; by default a cluster's is its name.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List your data sets, add a copy to one, or remove one with its staged copies."""
    request: dict[str, Any]
    match words or ["list"]:
        case ["list"]:
            request = {"action": "list"}
        case ["add", name, place]:
            place = place if ":" in place else os.path.abspath(place)  # noqa: PTH100 (a link is the user's choice)
            request = {"action": "add", "name": name, "place": place, "site": site, "machine": machine}
        case ["remove", name]:
            request = {"action": "remove", "name": name}
        case _:
            raise UsageError(
                "write `gridnap data`, `gridnap data add NAME [HOST:]FOLDER` or `gridnap data remove NAME`"
            )
    render.show(client.call(find_state_dir(config), "data", **request), work_text.data_sets, as_json=as_json)
