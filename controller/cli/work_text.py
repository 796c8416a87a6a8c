"""Submitted work as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from controller.cli.render import table
from controller.clock import format_duration, format_time

Document = dict[str, Any]

_PAST = {"pause": "paused", "resume": "resumed", "cancel": "canceled", "retry": "queued again", "skip": "skipped"}


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "no commands"


def _tally(own: Document) -> str:
    counts = own["counts"]
    if combinations := own.get("combinations"):  # which count as running once the engine has them
        counts = {"to do": 0, "queued": counts["queued"]} | combinations | {"running": counts["running"]}
    if own.get("outcome") == "succeeded":
        counts = {"not needed" if state == "pending" else state: count for state, count in counts.items()}
    return _counts(counts)


def _reason(own: Document) -> str:
    return "" if own.get("outcome") == "succeeded" else str(own["reason"])


def submitted(graph: Document) -> Iterator[str]:
    what = f"{graph['kind']} {graph['id']} ({graph['name']})"
    verb = "Resumed" if graph["resumed"] else "Submitted"
    yield f"{verb} {what}: {_tally(graph)}. `gridnap jobs {graph['id']}` shows it."


def progress(graph: Document) -> str:
    line = f"{graph['kind']} {graph['id']} ({graph['name']}) {graph['outcome'] or graph['status']}: {_tally(graph)}"
    return "; ".join(filter(None, [line, _reason(graph)]))


def steered(reply: Document) -> Iterator[str]:
    count, verb = reply["commands"], reply["verb"]
    yield f"{reply['subject']}: " + (
        f"{count} command{'s' * (count != 1)} {_PAST[verb]}" if verb in _PAST else "archived"
    )


def priority(given: Document) -> str:
    until_s = given["until_epoch_s"]
    return f"{given['subject']} " + (f"has priority until {format_time(until_s)}" if until_s else "has no priority")


def overview(document: Document) -> Iterator[str]:
    yield from (f"note: {notice}" for notice in document["withheld"])
    for pool in document["pools"]:
        use = pool["problem"] or f"{pool['slots_given']} of {pool['slots']} slots given out"
        yield f"pool {pool['name']} on {pool['cluster']}: {use}"
    for own in document["licences"]:
        elsewhere = "" if own["used_elsewhere"] is None else f", {own['used_elsewhere']} elsewhere"
        yield f"licence {own['name']}: {own['held']} of {own['count']} held{elsewhere}"
    yield from map(priority, document["priorities"])
    if graphs := document["graphs"]:
        rows = (
            (g["id"], g["name"], g["user"], g["outcome"] or g["status"], _percent(g), _tally(g), _reason(g))
            for g in graphs
        )
        yield from ("", *table(("ID", "NAME", "USER", "STATUS", "DONE", "COMMANDS", "WHY"), rows))
        yield from _more(len(graphs), document["total"])
    if jobs := document["jobs"]:
        waiting = ((job["id"], job["name"], job["user"], job["state"], job["reason"]) for job in jobs)
        yield from ("", *table(("ENGINE JOB", "NAME", "USER", "STATE", "WHY"), waiting))
    if not (graphs or jobs):
        yield "No graph has been submitted, and no job waits" + (", that you may see." if document["withheld"] else ".")


def by_user(document: Document) -> Iterator[str]:
    yield from table(
        ("USER", "GRAPHS", "COMMANDS"), ((u["user"], u["graphs"], _counts(u["counts"])) for u in document["users"])
    )


def detail(document: Document) -> Iterator[str]:
    graph, node = document["graph"], document["node"]
    yield progress(graph)
    submitted_at = format_time(graph["submitted_epoch_s"])
    yield f"  of {graph['user']}, in pool {', '.join(graph['pools'])}, submitted {submitted_at}"
    yield from (f"  {line}" for line in _standing(graph))
    if node["id"] != graph["id"]:
        yield f"{node['type']} {node['id']} ({node['name']}) {node['status']}: {_tally(node)}"
    if nodes := document["nodes"]:
        rows = (
            (
                n["id"],
                "  " * (n["depth"] - 1) + n["name"],
                n["status"],
                _percent(n),
                _tally(n),
                n["reason"] * (n["type"] == "task"),
            )
            for n in nodes
        )
        yield from ("", *table(("ID", "NAME", "STATUS", "DONE", "COMMANDS", "WHY"), rows))
    if commands := document["commands"]:
        lines = (
            (c["id"], c["name"], c["combination_state"] or c["state"], c["host"] or "", _took(c), c["reason"])
            for c in commands
        )
        yield from ("", *table(("ID", "NAME", "STATE", "HOST", "TOOK", "WHY"), lines))
    yield from _more(len(nodes) + len(commands), document["total"])


def _standing(graph: Document) -> Iterator[str]:
    if graph["share_slots"]:
        yield f"its share is {graph['share_slots']} slots" + (
            f", with {graph['pilots']} pilots" if graph["pilots"] else ""
        )
    if graph["priority_until_epoch_s"]:
        yield f"it has priority until {format_time(graph['priority_until_epoch_s'])}"
    if graph["deadline_epoch_s"]:
        window = graph["window_epoch_s"] and f"; its window begins {format_time(graph['window_epoch_s'])}"
        saving = graph["window_saving_share"] and f", {graph['window_saving_share']:.0%} below running at once"
        at_once = graph["window_note"] and f"; it began at once, as {graph['window_note']}"
        yield "".join(
            filter(None, [f"its deadline is {format_time(graph['deadline_epoch_s'])}", window, saving, at_once])
        )


def _percent(own: Document) -> str:
    return "100%" if own.get("outcome") == "succeeded" else f"{int(100 * own['completion'])}%"


def _took(command: Document) -> str:
    return "" if command["seconds"] is None else format_duration(command["seconds"])


def _more(shown: int, total: int) -> Iterator[str]:
    if shown < total:
        yield f"That is {shown} of {total}; --limit and --offset show others."


def data_sets(document: Document) -> Iterator[str]:
    for own in document["data_sets"]:
        yield f"{own['name']} of {own['user']}" + " is being removed" * own["is_removed"]
        for copy in own["copies"]:
            labels = "".join(f", {key} {copy[key]}" for key in ("site", "machine") if copy[key])
            yield f"  {copy['host'] and copy['host'] + ':'}{copy['path']}{labels}"
        yield from (
            f"  on {cluster}: {f'staged at {path}' if path else 'being staged'}"
            for cluster, path in own["staged"].items()
        )
        yield from [f"  {own['problem']}"] if own["problem"] else []
    if not document["data_sets"]:
        yield "There are no data sets; `gridnap data add` registers one."
