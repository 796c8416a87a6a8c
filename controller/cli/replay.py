"""`gridnap replay`."""

import contextlib
import csv
import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from controller.cli.options import Json
from controller.cli.output import note, show, table, write_file
from controller.clock import format_duration
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.settings.file import locate
from controller.text import printable

DEFAULT_PAGE = Path("gridnap-replay.html")
STATUS_TIMEOUT_S = 10.0
LEAST_SHARE_TO_GUESS = 0.001
_STANDARD_OUTPUT = Path("-"), Path("/dev/stdout")


class PolicyKind(StrEnum):
    ALWAYS_ON = "always-on"
    TIMEOUT = "timeout"
    ADAPTIVE = "adaptive"


class Placement(StrEnum):
    SPREAD = "spread"
    PACKED = "packed"


def replay(
    log: Annotated[Path, Argument(metavar="LOG", help="SWF, Grid Engine accounting, sacct -P or OAR history.")],
    nodes: Annotated[str | None, Option(metavar="N", help="How many; 40,8 makes two groups.")] = None,
    cores_per_node: Annotated[str | None, Option(metavar="C", help="For all groups, or for each: 16,64.")] = None,
    whole_nodes: Annotated[bool, Option("--whole-nodes", help="Jobs do not share a node.")] = False,
    placement: Annotated[
        Placement | None,
        Option(case_sensitive=False, help="How the engine places jobs; else as the settings or the log suggest."),
    ] = None,
    packing: Annotated[
        bool | None, Option("--packing/--no-packing", help="Whether gridnap packs the jobs that the engine spreads.")
    ] = None,
    watts: Annotated[str | None, Option(metavar="IDLE/BUSY/OFF", help="Else 95/190/10. Or one for each group.")] = None,
    boot: Annotated[str | None, Option(metavar="D", help="How long a boot takes; else as measured, else 150s.")] = None,
    policy: Annotated[
        PolicyKind | None, Option(case_sensitive=False, help="Only this one; else all are compared.")
    ] = None,
    idle: Annotated[str | None, Option(metavar="D", help="The timeout, or several: 5m,1h.")] = None,
    spare: Annotated[int | None, Option(metavar="K", min=0, help="Keep so many nodes ready.")] = None,
    delay_budget: Annotated[
        str | None, Option(metavar="D", help="The adaptive policy's mean boot delay, or several: 10s,40s.")
    ] = None,
    events: Annotated[Path | None, Option(metavar="FILE", help="Write every sleep and wake there, as CSV.")] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help=f"Write the plot there; a comparison's goes to {DEFAULT_PAGE}.")
    ] = None,
    prime: Annotated[bool, Option("--prime", help="Hand what the adaptive policy has learned to the daemon.")] = False,
    cluster: Annotated[str | None, Option(metavar="NAME", help="Which, if the settings have several.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Use its nodes, watts and limits.")] = None,
    as_json: Json = False,
) -> None:
    """Show what each policy would have saved and cost on a job log. Switches nothing."""
    from controller.daemon.prime import prime as prime_policy
    from controller.replay import flags
    from controller.replay.comparison import compare
    from controller.replay.logs.reading import read_log

    site_flags = flags.SiteFlags.parse(nodes, cores_per_node, watts, boot, whole_nodes)
    site_flags = site_flags._replace(placement=placement, packing=packing)
    kind = policy.value if policy else "adaptive" if prime else None
    policy_flags = flags.PolicyFlags.parse(kind, idle, delay_budget, spare)
    settings, own = flags.find_cluster(config, cluster, site_flags)
    policies, chosen = policy_flags.policies(own)
    if prime and (own is None or site_flags.nodes or chosen.kind != "adaptive"):
        raise UsageError("--prime runs the adaptive policy on the nodes of a settings file; give --config, not --nodes")
    log = Path("/dev/stdin") if str(log) == "-" else log
    sources = {log.resolve(): "the job log itself", locate(config).resolve(): "the settings file"}
    _check_targets({"--events": events, "--html": html}, sources, as_json)

    with _showing_progress(f"Reading {printable(log.name)}") as progress:
        job_log = read_log(log, progress)
    seen = flags.Seen(*_seen_by_daemon(settings.state_dir, own.name)) if settings and own else flags.Seen()
    site, assumed = flags.make_site(site_flags, own, seen, job_log, may_guess_cores=not prime)
    with _showing_progress(f"Replaying {len(job_log.jobs):,} jobs") as progress:
        found = compare(job_log, site, policies, chosen, keeps_switchings=bool(events), progress=progress)
    notes = [*found.document["notes"], *assumed, *policy_flags.unused()]
    document, said = {"log": log.name, **found.document, "notes": notes}, []

    # Neither a closed pipe nor a full disk may cost the rest of a long replay's results.
    try:
        if events:
            _write(events, _as_csv(found.chosen.switchings))
        if html or not (kind or as_json):
            said.append(_write_page(html, document))
        if prime and settings and own:
            if found.chosen.learned is None:
                raise GridnapError("the log has too few jobs to learn from, so the policy is left as it was")
            prime_policy(settings.state_dir, own.name, found.chosen.learned)
            unused = "" if own.policy == "adaptive" else '; it counts once the settings say policy = "adaptive"'
            said.append(f"The policy of {own.name} is primed with what it has learned here{unused}.")
    finally:
        show(document, _lines(document), as_json)
    sys.stdout.flush()
    for line in said:
        note(line)


def _seen_by_daemon(state_dir: Path, cluster: str) -> tuple[dict[str, Document], str | None]:
    """The cluster's nodes, and how its engine places jobs."""
    try:
        status = client.call(state_dir, "status", STATUS_TIMEOUT_S)
    except GridnapError:
        return {}, None
    placement = next((own.get("placement") for own in status["clusters"] if own["name"] == cluster), None)
    return {node["name"]: node for node in status["nodes"] if node["cluster"] == cluster}, placement


def _check_targets(targets: Mapping[str, Path | None], taken: dict[Path, str], as_json: bool) -> None:
    """Before the long part. `taken` tells what each file is that must not be overwritten."""
    for flag, path in targets.items():
        if path is None:
            continue
        if path in _STANDARD_OUTPUT:
            if as_json:
                raise UsageError(f"{flag}: standard output is taken by --json; name a file")
        elif name := taken.get(path.resolve()):
            raise UsageError(f"{flag}: {path} is {name}")
        elif cause := _why_unwritable(path):
            raise UsageError(f"{flag}: cannot write {path}: {cause}")
        taken[path.resolve()] = f"the file of {flag}"


def _why_unwritable(path: Path) -> str:
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return "no such folder"
    is_allowed = os.access(path, os.W_OK) if path.exists() else os.access(path.parent, os.W_OK | os.X_OK)
    return "" if is_allowed else "permission denied"


def _write(path: Path, text: str) -> None:
    if path not in _STANDARD_OUTPUT:
        write_file(path, text)
        return
    try:
        sys.stdout.write(text)
    except OSError as error:
        raise GridnapError(f"cannot write {path}: {error.strerror}") from None


def _as_csv(switchings: Sequence[tuple[float, str, str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("time_s", "action", "node"))
    writer.writerows((f"{time_s:.3f}".rstrip("0").rstrip("."), verb, node) for time_s, verb, node in switchings)
    return text.getvalue()


def _write_page(asked_for: Path | None, document: Document) -> str:
    from controller.replay.page import render_page

    try:
        _write(asked_for or DEFAULT_PAGE, render_page(document))
    except GridnapError as error:
        if asked_for:
            raise
        return f"gridnap: {error}; --html names another place for the plot"
    return f"The plot of energy against delay is in {asked_for or DEFAULT_PAGE}."


@contextlib.contextmanager
def _showing_progress(what: str) -> Iterator[Callable[[float], None]]:
    """A line on standard error: redrawn on a terminal, and now and then in a file."""
    is_terminal = sys.stderr.isatty()
    began_s = shown_s = time.monotonic()

    def draw(text: str) -> None:
        with contextlib.suppress(OSError):  # nobody watches any more
            print(f"\r{text}\x1b[K" if is_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)

    def update(share: float) -> None:
        nonlocal shown_s
        if (now_s := time.monotonic()) - shown_s >= (0.2 if is_terminal else max(3.0, (now_s - began_s) / 5)):
            shown_s = now_s
            draw(f"{what}: {share:.0%}{time_left(share, now_s - began_s)}")

    draw(f"{what}: 0%")
    try:
        yield update
    finally:
        if is_terminal:
            draw("")


def time_left(share: float, passed_s: float) -> str:
    """Rounded up, and no finer than such a guess deserves."""
    if not (LEAST_SHARE_TO_GUESS <= share < 1 and passed_s >= 1):
        return ""
    left_s = passed_s * (1 - share) / share
    step_s = 1 if left_s < 10 else 5 if left_s < 60 else 10 if left_s < 600 else 60
    return f", about {format_duration(math.ceil(left_s / step_s) * step_s)} left"


def _packing_line(document: Document, decimals: int) -> str:
    if (without := document["without_packing"]) is None:
        return "These figures are without gridnap's packing."
    more_kwh = document["saved_kwh"] - without["saved_kwh"]
    more_s = document["mean_boot_delay_s"] - without["mean_boot_delay_s"]
    return (
        f"These figures include gridnap's packing. Under {document['label']}, it adds {more_kwh:z,.{decimals}f} kWh "
        f"to the saving and {more_s:z.1f}s to the boot delay."
    )


def _lines(document: Document) -> Iterator[str]:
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
    if document["placement"] == "spread":
        yield "The nodes that run only because jobs are spread over them count as waste too."
        yield _packing_line(document, decimals)
    elif document["placement"]:
        yield "A policy also shifts how jobs pack onto shared nodes, which shows in the kWh but not in the waste."
    yield "Boot delay and queue wait are means over all jobs. Cycles are boots for each node and day."
    yield from document["notes"]
