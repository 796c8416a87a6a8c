"""The commands for living with people and other tools: `maintenance`, `nagios` and `alert`."""

import datetime
import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli import monitoring, render
from controller.cli.options import Config, Json, node_names
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir
from controller.text import printable

POLL_S = 0.5


def maintenance(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODES]", help="Without any, lists the nodes.", autocompletion=node_names),
    ] = None,
    reason: Annotated[str, typer.Option(help="Shown beside the nodes.")] = "",
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 18:00, 2026-03-01T18:00 or 4h.")] = None,
    end: Annotated[bool, typer.Option("--end", help="Reopen the nodes now.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until each is up and empty; else exit with 1.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Wake nodes in stages and keep them closed to jobs, with no repairs."""
    if not nodes and (end or until or reason):
        raise UsageError("name the nodes, such as node[01-04]")
    if end and (until or reason or wait):
        raise UsageError("--end goes with the nodes alone")
    until_epoch_s, state_dir = _until_epoch_s(until), find_state_dir(config)
    reply: dict[str, Any] = {"accepted": [], "refused": {}}
    if nodes:
        verb = "end-maintenance" if end else "maintenance"
        reply = client.call(state_dir, verb, nodes=",".join(nodes), note=reason, until_epoch_s=until_epoch_s)
    listed = _in_maintenance(state_dir, reply["accepted"] if nodes else None)
    awaited = reply["accepted"] if nodes else [node["name"] for node in listed]
    while wait and any(node["maintenance"] in ("waiting", "waking", "draining") for node in listed):
        time.sleep(POLL_S)
        listed = _in_maintenance(state_dir, awaited)
    never_up = [node["name"] for node in listed if node["maintenance"] == "failed"]
    document = reply | {"nodes": listed, "never_came_up": never_up}
    render.show(document, lambda shown: render.maintenance(shown, has_ended=end), as_json=as_json)
    for line in render.refused(reply):
        print(f"gridnap: {line}", file=sys.stderr)
    ready = {node["name"] for node in listed if node["maintenance"] == "ready"}
    if unready := [name for name in awaited if wait and name not in ready and name not in never_up]:
        refusal = {"refused": dict.fromkeys(unready, "not seen up, empty and closed to jobs")}
        print("gridnap:", *render.refused(refusal), file=sys.stderr)
    if reply["refused"] or never_up or unready:
        raise typer.Exit(1)


def _in_maintenance(state_dir: Path, only: list[str] | None) -> list[dict[str, Any]]:
    nodes, wanted = client.call(state_dir, "status")["nodes"], set(only or ())
    return [node for node in nodes if node["maintenance"] and (only is None or node["name"] in wanted)]


def _until_epoch_s(text: str | None) -> float | None:
    if text is None:
        return None
    from controller.settings.values import parse_duration

    now, text = datetime.datetime.now(), text.strip()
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
    if not now.timestamp() < epoch_s < now.timestamp() + 3660 * 86400:
        raise UsageError(f"--until: {text} {'has passed' if epoch_s <= now.timestamp() else 'is over ten years away'}")
    return epoch_s


def nagios(
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="[NODES]", help="Else the whole site.", autocompletion=node_names)
    ] = None,
    config: Config = None,
) -> None:
    """A check for Nagios and its kin, which tells asleep from down. Exits with 0, 1, 2 or 3."""
    try:
        state_dir = find_state_dir(config)
        asked = {"subject": ",".join(nodes)} if nodes else {}
        level, line = monitoring.judge(client.call(state_dir, "why" if nodes else "status", 9.0, **asked))
    except GridnapError as error:
        # Nobody wakes the sleepers now; of one node, though, we simply do not know.
        is_down = isinstance(error, client.NoDaemonError) and not nodes
        level, line = monitoring.Level.CRITICAL if is_down else monitoring.Level.UNKNOWN, monitoring.plain(str(error))
    print(f"GRIDNAP {level.name} - {printable(line)}")
    raise typer.Exit(level)


def alert(
    test: Annotated[bool, typer.Option("--test", help="Send a test to every URL.")] = False, config: Config = None
) -> None:
    """Send an alert if the daemon is not running, and none was sent for that. Made for cron or ExecStopPost."""
    from controller.cli.alerting import send_alert
    from controller.settings.loading import load_settings

    print(send_alert(load_settings(config), is_test=test))
