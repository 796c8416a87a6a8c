"""`gridnap jobs`."""

import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from controller.cli.options import Config, Json
from controller.cli.output import note, show, table
from controller.cli.priority import priority_line
from controller.clock import format_duration, format_time
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir

POLL_S = 0.5
DAEMON_AWAY_S = 600.0
VERBS = "pause", "resume", "cancel", "retry", "skip", "archive"
SIMULATED = "This cluster is simulated, and so are the commands: none of them is run."
_PAST = {"pause": "paused", "resume": "resumed", "cancel": "canceled", "retry": "queued again", "skip": "skipped"}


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
        _print_log(state_dir, ids[0], back, as_json)
    elif action:
        for subject in ids:
            reply = client.call(state_dir, "steer", verb=action, subject=subject) | {"verb": action, "subject": subject}
            count = reply["commands"]
            done = f"{count} command{'s' * (count != 1)} {_PAST[action]}" if action in _PAST else "archived"
            if not (wait and as_json):
                show(reply, filter(None, [f"{subject}: {done}", reply["note"]]), as_json)
    elif not ids:
        found = client.call(state_dir, "graphs", user=user, with_archived=with_archived, **page)
        status = client.call(state_dir, "status")
        found["jobs"] = [job for job in status["jobs"] if user in ("", job["user"])]
        if status["simulated"]:
            note(SIMULATED)
        show(found, _by_user(found) if by_user else _overview(found), as_json)
    elif not wait:
        found = client.call(state_dir, "graph", subject=ids[0], state=state, **page)
        show(found, _detail(found), as_json)
    if wait:
        await_end(state_dir, ids[0], as_json, must_succeed=action != "cancel")


def submitted_lines(graph: Document) -> Iterator[str]:
    what = f"{graph['kind']} {graph['id']} ({graph['name']})"
    if not graph["resumed"]:
        what = f"Submitted {what}"
    else:
        what = f"Resumed {what}" if graph["queued"] else f"Nothing new is queued in {what}"
    yield f"{what}: {tally(graph)}. `gridnap jobs {graph['id']}` shows it."
    if graph["note"]:
        yield graph["note"]


def await_end(state_dir: Path, subject: str, as_json: bool, *, must_succeed: bool = True) -> None:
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
        if (line := _progress(graph)) != said and answered_at - said_at >= 5:
            said, said_at = line, answered_at
            note(line)
        time.sleep(POLL_S)
    show(graph, [_progress(graph)], as_json)
    if must_succeed and graph["outcome"] != "succeeded":
        raise typer.Exit(1)


def _print_log(state_dir: Path, subject: str, back: int, as_json: bool) -> None:
    at, texts = 0, []
    while True:
        part = client.call(state_dir, "log", subject=subject, back=back, at=at)
        if part["id"] != subject:  # another may start meanwhile
            subject = part["id"]
            if not as_json and sys.stderr.isatty():
                note(f"This is the log of {subject}.")
        if as_json:
            texts.append(part["text"])
        elif sys.stdout.isatty():  # a job's output must not steer the reader's terminal
            sys.stdout.write(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", part["text"]))
        else:
            sys.stdout.write(part["text"])
        if part["next_offset"] <= at or (at := part["next_offset"]) >= part["size_bytes"]:
            break
    show(part | {"text": "".join(texts)}, [], as_json)


def _overview(document: Document) -> Iterator[str]:
    yield from (f"note: {notice}" for notice in document["withheld"])
    for pool in document["pools"]:
        use = pool["problem"] or f"{pool['slots_given']} of {pool['slots']} slots given out"
        yield f"pool {pool['name']} on {pool['cluster']}: {use}"
    for own in document["licences"]:
        elsewhere = "" if own["used_elsewhere"] is None else f", {own['used_elsewhere']} elsewhere"
        yield f"licence {own['name']}: {own['held']} of {own['count']} held{elsewhere}"
    yield from map(priority_line, document["priorities"])
    if graphs := document["graphs"]:
        rows = (
            (g["id"], g["name"], g["user"], g["outcome"] or g["status"], _percent(g), tally(g), _reason(g))
            for g in graphs
        )
        yield from ("", *table(("ID", "NAME", "USER", "STATUS", "DONE", "COMMANDS", "WHY"), rows))
        yield from _more(len(graphs), document["total"])
    if jobs := document["jobs"]:
        waiting = ((job["id"], job["name"], job["user"], job["state"], job["reason"]) for job in jobs)
        yield from ("", *table(("ENGINE JOB", "NAME", "USER", "STATE", "WHY"), waiting))
    if not (graphs or jobs):
        yield "No graph has been submitted, and no job waits" + (", that you may see." if document["withheld"] else ".")


def _by_user(document: Document) -> Iterator[str]:
    rows = ((own["user"], own["graphs"], _counts(own["counts"])) for own in document["users"])
    yield from table(("USER", "GRAPHS", "COMMANDS"), rows)


def _detail(document: Document) -> Iterator[str]:
    graph, node, nodes, commands = document["graph"], document["node"], document["nodes"], document["commands"]
    yield _progress(graph)
    submitted_at = format_time(graph["submitted_epoch_s"])
    yield f"  of {graph['user']}, in pool {', '.join(graph['pools'])}, submitted {submitted_at}"
    if graph["share_slots"]:
        pilots = f", with {graph['pilots']} pilots" if graph["pilots"] else ""
        yield f"  its share is {graph['share_slots']} slots{pilots}"
    if graph["priority_until_epoch_s"]:
        yield f"  it has priority until {format_time(graph['priority_until_epoch_s'])}"
    if graph["deadline_epoch_s"]:
        window = f"; its window begins {format_time(graph['window_epoch_s'])}" if graph["window_epoch_s"] else ""
        saving = f", {graph['window_saving_share']:.0%} below running at once" if graph["window_saving_share"] else ""
        at_once = f"; it began at once, as {graph['window_note']}" if graph["window_note"] else ""
        yield f"  its deadline is {format_time(graph['deadline_epoch_s'])}{window}{saving}{at_once}"
    if node["id"] != graph["id"]:
        yield f"{node['type']} {node['id']} ({node['name']}) {node['status']}: {tally(node)}"
    if nodes:
        yield from ("", *table(("ID", "NAME", "STATUS", "DONE", "COMMANDS", "WHY"), map(_node_row, nodes)))
    if commands:
        yield from ("", *table(("ID", "NAME", "STATE", "HOST", "TOOK", "WHY"), map(_command_row, commands)))
    yield from _more(len(nodes) + len(commands), document["total"])


def _node_row(node: Document) -> tuple[object, ...]:
    name, reason = "  " * (node["depth"] - 1) + node["name"], node["reason"] if node["type"] == "task" else ""
    return node["id"], name, node["status"], _percent(node), tally(node), reason


def _command_row(command: Document) -> tuple[object, ...]:
    state = command["combination_state"] or command["state"]
    took = "" if command["seconds"] is None else format_duration(command["seconds"])
    return command["id"], command["name"], state, command["host"] or "", took, command["reason"]


def _progress(graph: Document) -> str:
    line = f"{graph['kind']} {graph['id']} ({graph['name']}) {graph['outcome'] or graph['status']}: {tally(graph)}"
    return "; ".join(filter(None, [line, _reason(graph)]))


def tally(own: Document) -> str:
    counts = own["counts"]
    if combinations := own.get("combinations"):  # which count as running once the engine has them
        counts = {"to do": 0, "queued": counts["queued"]} | combinations | {"running": counts["running"]}
    if own.get("outcome") == "succeeded":
        counts = {"not needed" if state == "pending" else state: count for state, count in counts.items()}
    return _counts(counts)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "no commands"


def _reason(own: Document) -> str:
    reason = "" if own.get("outcome") == "succeeded" else str(own["reason"])
    return "; ".join(filter(None, [_lateness(own), reason]))


def _lateness(own: Document) -> str:
    if not own.get("deadline_missed"):
        return ""
    if own["ended_epoch_s"] is None:
        return "it has missed its deadline"
    return f"it missed its deadline by {format_duration(own['ended_epoch_s'] - own['deadline_epoch_s'])}"


def _percent(own: Document) -> str:
    return "100%" if own.get("outcome") == "succeeded" else f"{int(100 * own['completion'])}%"


def _more(shown: int, total: int) -> Iterator[str]:
    if shown < total:
        yield f"That is {shown} of {total}; --limit and --offset show others."
