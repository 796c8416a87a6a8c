"""`gridnap maintenance`."""

import datetime
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from controller.cli.options import TEN_YEARS_S, Config, Json, node_names
from controller.cli.output import alike, fold, print_errors, refusals, show, table
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir

POLL_S = 0.5
STUCK_AFTER_S = 45.0  # a node that stays on is asked for its vetoes again within that


def maintenance(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODES]", help="Without any, lists the nodes.", autocompletion=node_names),
    ] = None,
    reason: Annotated[str, typer.Option(help="Shown beside the nodes.")] = "",
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 18:00, 2026-03-01T18:00 or 4h.")] = None,
    off: Annotated[
        bool, typer.Option("--off", help="Wake none; switch them off once empty, and keep them off.")
    ] = False,
    end: Annotated[bool, typer.Option("--end", help="Bring the nodes back now.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until each is up and empty, or with --off, off; else exit with 1.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Keep nodes closed to jobs, with no repairs: woken in stages, or with --off, switched off."""
    if not nodes and (end or off or until or reason):
        raise UsageError("name the nodes, such as node[01-04]")
    if end and (off or until or reason or wait):
        raise UsageError("--end goes with the nodes alone")
    until_epoch_s, state_dir = None if until is None else _epoch_s(until.strip()), find_state_dir(config)
    reply: Document = {"accepted": [], "refused": {}}
    if nodes:
        verb = "end-maintenance" if end else "maintenance-off" if off else "maintenance"
        reply = client.call(state_dir, verb, nodes=",".join(nodes), note=reason, until_epoch_s=until_epoch_s)
    listed = _in_maintenance(state_dir, reply["accepted"] if nodes else None)
    awaited = reply["accepted"] if nodes else [node["name"] for node in listed]
    if wait:
        listed = _await(state_dir, listed)
    never_up = [node["name"] for node in listed if node["maintenance"] == "failed"]
    document = reply | {"nodes": listed, "never_came_up": never_up}
    show(document, _lines(document, has_ended=end), as_json)
    faults = refusals(reply)
    done = ("off",) if off else ("ready",) if nodes else ("ready", "off")
    ready = {node["name"] for node in listed if node["maintenance"] in done}
    if wait and (unready := set(awaited).difference(ready, never_up)):
        faults.append(f"{fold(unready)}: not seen {'off' if off else 'up, empty'} and closed to jobs")
    if faults or never_up:
        print_errors(faults)
        raise typer.Exit(1)


def _await(state_dir: Path, listed: list[Document]) -> list[Document]:
    """A node that is to be off may stay on for a moment, as while the last of a job's processes end."""
    awaited, moved_s = [node["name"] for node in listed], time.monotonic()
    while True:
        if any(node["maintenance"] in ("waiting", "waking", "draining", "halting") for node in listed):
            moved_s = time.monotonic()
        elif time.monotonic() > moved_s + STUCK_AFTER_S or all(
            n["maintenance"] not in ("on", "silent") for n in listed
        ):
            return listed
        time.sleep(POLL_S)
        listed = _in_maintenance(state_dir, awaited)


def _in_maintenance(state_dir: Path, only: list[str] | None) -> list[Document]:
    nodes, wanted = client.call(state_dir, "status")["nodes"], set(only or ())
    return [node for node in nodes if node["maintenance"] and (only is None or node["name"] in wanted)]


def _epoch_s(text: str) -> float:
    from controller.settings.values import parse_duration

    now = datetime.datetime.now()
    try:
        if re.fullmatch(r"\d{1,2}:\d\d(:\d\d)?", text):
            moment = datetime.datetime.combine(now, datetime.time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text)))
            epoch_s = (moment if moment > now else moment + datetime.timedelta(days=1)).timestamp()
        elif re.match(r"\d{4}-", text):
            epoch_s = datetime.datetime.fromisoformat(text).timestamp()
        else:
            epoch_s = now.timestamp() + parse_duration(text.removeprefix("+"))
    except (ValueError, OverflowError):
        raise UsageError(f"--until: {text!r} is not a time; write it as 18:00, 2026-03-01T18:00 or 4h") from None
    if not now.timestamp() < epoch_s < now.timestamp() + TEN_YEARS_S:
        raise UsageError(f"--until: {text} {'has passed' if epoch_s <= now.timestamp() else 'is over ten years away'}")
    return epoch_s


def _lines(document: Document, *, has_ended: bool) -> Iterator[str]:
    if has_ended:
        yield from [f"{fold(document['accepted'])}: reopened once up and healthy"] if document["accepted"] else []
    elif document["nodes"]:
        yield from table(("NODES", "PROGRESS", "WHY"), (row[:3] for row in alike(document["nodes"], "maintenance")))
        yield from [f"Never came up: {fold(document['never_came_up'])}"] if document["never_came_up"] else []
    elif not document["refused"]:
        yield "No node is in maintenance."
