"""Documents as plain text for a terminal."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from controller.cli import energy_text
from controller.clock import format_duration
from controller.text import printable

Document = dict[str, Any]

MAX_SHOWN_JOBS = 20
_DONE = {
    "wake": "asked to wake",
    "sleep": "asked to sleep; `gridnap why` tells how it goes",
    "wake --wait": "awake",
    "sleep --wait": "asleep",
    "hold": "held",
    "unhold": "not held, and not quarantined",
    "release": "awake and released",
}


def show(document: Document, as_lines: Callable[[Document], Iterable[str]], *, as_json: bool) -> None:
    for line in [json.dumps(document, indent=1)] if as_json else map(printable, as_lines(document)):
        print(line)


def _fold(nodes: Iterable[str]) -> str:
    from controller.names import fold

    return fold(nodes)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    # One long range must not push every other row's text off the screen.
    widths = [min(max(map(len, column)), 32) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _like_nodes(nodes: Iterable[Document]) -> Iterator[tuple[str, str, str]]:
    alike = defaultdict(list)
    for node in nodes:
        alike[node["state"], node["reason"]].append(node["name"])
    return ((_fold(listed), state, reason) for (state, reason), listed in sorted(alike.items()))


def status(document: Document) -> Iterator[str]:
    if document["simulated"]:
        yield "This cluster is simulated."
    if document["dry_run"]:
        yield "This is a dry run: nothing is switched."
    yield from (f"note: {notice}" for notice in document.get("withheld", ()))
    yield from (f"warning: {warning}" for warning in document["warnings"])
    for cluster in document["clusters"]:
        yield "{name}: {machines_on} on, {machines_asleep} asleep; {waiting_jobs} waiting jobs".format(**cluster)
        yield "  slots: {slots_used} used, {slots_wasted} wasted, {slots_asleep} asleep".format(**cluster)
        yield from energy_text.of_cluster(cluster)
        if cluster.get("delay_budget_s") is not None:
            yield "  boot delay: {mean_boot_delay_s:.1f}s a job, of a budget of {delay_budget_s:g}s".format(**cluster)
    yield ""
    watts = energy_text.by_state_and_reason(document["nodes"])
    like_nodes = (
        (nodes, state, watts[state, reason], reason) for nodes, state, reason in _like_nodes(document["nodes"])
    )
    yield from table(("NODES", "STATE", "WATTS", "WHY"), like_nodes)
    if jobs := document["jobs"][:MAX_SHOWN_JOBS]:
        yield ""
        has_several = len(document["clusters"]) > 1
        rows = (
            (f"{j['cluster']}:{j['id']}" if has_several else j["id"], j["user"], j["state"], j["reason"]) for j in jobs
        )
        yield from table(("JOB", "USER", "STATE", "WHY"), rows)
        waiting = sum(cluster["waiting_jobs"] for cluster in document["clusters"])
        if more := (len(document["jobs"]) if document.get("withheld") else waiting) - len(jobs):
            yield f"and {more} more; `gridnap why JOB` tells of any"


def why(document: Document) -> Iterator[str]:
    yield from (f"{nodes} is {state}: {reason}" for nodes, state, reason in _like_nodes(document["nodes"]))
    job_name = "{cluster}:{id}" if len(document["jobs"]) > 1 else "{id}"
    yield from (f"job {job_name} of {{user}} ({{state}}): {{reason}}".format(**job) for job in document["jobs"])


def caught_midway(document: Document) -> Iterator[str]:
    ours = (node for node in document["nodes"] if node["ours"])
    return (printable(f"{nodes} is {reason}") for nodes, _, reason in _like_nodes(ours))


def maintenance(document: Document, *, has_ended: bool) -> Iterator[str]:
    if has_ended:
        yield from [f"{_fold(document['accepted'])}: reopened once up and healthy"] if document["accepted"] else []
    elif document["nodes"]:
        by_progress = (node | {"state": node["maintenance"]} for node in document["nodes"])
        yield from table(("NODES", "PROGRESS", "WHY"), _like_nodes(by_progress))
        yield from [f"Never came up: {_fold(document['never_came_up'])}"] if document["never_came_up"] else []
    elif not document["refused"]:
        yield "No node is in maintenance."


def accepted(reply: Document, command: str) -> Iterator[str]:
    if reply["accepted"]:
        yield f"{_fold(reply['accepted'])}: {_DONE[command]}"
    if command == "release" and "purged" not in reply:
        yield "gridnap is paused: no node sleeps until `gridnap resume`."


def refused(reply: Document) -> Iterator[str]:
    alike = defaultdict(list)
    for node, reason in reply["refused"].items():
        alike[reason].append(node)
    return (printable(f"{_fold(nodes)}: {reason}") for reason, nodes in alike.items())


def findings(document: Document) -> Iterator[str]:
    for finding in document["findings"]:
        nodes = f"{_fold(finding['nodes'])}: " if finding["nodes"] else ""
        yield f"{'fault' if finding['is_fault'] else 'advice'}: {nodes}{finding['problem']}"
        if finding["mend"]:
            yield f"  mend: {finding['mend']}"
    faults = sum(finding["is_fault"] for finding in document["findings"])
    yield f"{faults} fault{'s' * (faults > 1)} found." if faults else "No fault found."


def inspection(document: Document) -> Iterator[str]:
    yield from (item["summary"] for items in document.values() for item in items)
    if not any(document.values()):
        yield "No nodes and no jobs."


def replay(document: Document) -> Iterator[str]:
    cores = document["cores_per_node"]
    size = f"of {cores} core{'s' * (cores > 1)}" if cores else f"with {document['cores']:,} cores"
    sharing = "" if cores == 1 else ", whole nodes for each job" if document["whole_nodes"] else ", shared by jobs"
    yield "{log} ({format}): {jobs:,} jobs in {days:.1f} days, at {load:.0%} load".format(**document)
    limits = "the limits of the settings apply" if document["site_limits"] else "no rate limit, poll lag or proof"
    yield f"{document['nodes']:,} nodes {size}{sharing}; {limits}"
    for entry in document["skipped"]:
        place = f" (first on line {entry['first_line']})" if entry["first_line"] else ""
        yield f"Skipped {entry['count']:,}: {entry['reason']}{place}"
    yield ""
    decimals = 0 if document["always_on_kwh"] >= 1000 else 2
    header = ("POLICY", "      KWH", " SAVED", "IDLE WASTE", "BOOT DELAY", "QUEUE WAIT", "CYCLES", "AS IN")
    rows = (
        (
            row["label"],
            f"{row['energy_kwh']:9,.{decimals}f}",
            f"{row['saved_kwh'] / (document['always_on_kwh'] or 1):z6.1%}",
            f"{row['idle_waste_share']:10.1%}",
            f"{row['mean_boot_delay_s']:9.1f}s",
            f"{format_duration(row['mean_wait_s']):>10}",
            f"{row['cycles_per_node_day']:6.2f}",
            row["used_by"] or "",
        )
        for row in document["policies"]
    )
    yield from table(header, rows)
    yield ""
    idle_kwh = document["always_on_kwh"] - document["floor_kwh"]
    yield f"Idle waste is what empty nodes use above sleep; always on, that is {idle_kwh:,.{decimals}f} kWh."
    if cores != 1 and not document["whole_nodes"]:
        yield "A policy also shifts how jobs pack onto shared nodes, which shows in the kWh but not in the waste."
    yield "Boot delay and queue wait are means over all jobs. Cycles are boots for each node and day."
    yield from document["notes"]
