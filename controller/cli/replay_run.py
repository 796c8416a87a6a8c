"""Runs a replay as the flags ask, and writes what comes of it."""

import csv
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from controller.cli import render, replay_site
from controller.cli.progress import showing_progress
from controller.errors import GridnapError, UsageError
from controller.replay.comparison import ALWAYS_ON, PEERS_BY_IDLE_S, compare
from controller.replay.logs.reading import read_log
from controller.replay.site import Policy, ideal_cluster
from controller.settings.schema import ClusterSettings


class PolicyFlags(NamedTuple):
    kind: str | None  # None: compare them all
    idles_s: Sequence[float]
    budgets_s: Sequence[float]
    spare: int | None


class Outputs(NamedTuple):
    events: Path | None
    page: Path | None
    usual_page: Path | None  # not asked for, so no error if it cannot be written
    as_json: bool
    primes: bool


def run_replay(
    log_path: Path,
    site_flags: replay_site.SiteFlags,
    policy_flags: PolicyFlags,
    outputs: Outputs,
    config: Path | None,
    cluster_name: str | None,
) -> None:
    settings = replay_site.find_settings(config, site_flags)
    own = replay_site.choose_cluster(settings, cluster_name)
    policies, chosen = _policies(policy_flags, own or ideal_cluster())
    if outputs.primes and (own is None or site_flags.nodes or chosen.kind != "adaptive"):
        raise UsageError("--prime runs the adaptive policy on the nodes of a settings file; give --config, not --nodes")
    _check_outputs(outputs, log_path)
    with showing_progress(f"Reading {render.printable(log_path.name)}") as progress:
        log = read_log(log_path, progress)
    site, notes = replay_site.make_site(site_flags, settings, own, log, may_guess_cores=not outputs.primes)
    with showing_progress(f"Replaying {len(log.jobs):,} jobs") as progress:
        found = compare(log, site, policies, chosen, keeps_switchings=bool(outputs.events), progress=progress)
    document = {"log": log_path.name, **found.document, "notes": [*found.document["notes"], *notes]}
    render.show(document, render.replay, as_json=outputs.as_json)
    if outputs.events:
        _write(outputs.events, _as_csv(found.chosen.switchings))
    if page := outputs.page or outputs.usual_page:
        _write_page(page, document, is_asked_for=bool(outputs.page))
    if outputs.primes and settings and own and found.chosen.learned:
        from controller.daemon.priming import prime

        prime(settings.state_dir, own.name, found.chosen.learned)
        unused = "" if own.policy == "adaptive" else '; it counts once the settings say policy = "adaptive"'
        print(f"The policy of {own.name} is primed with what it has learned here{unused}.", file=sys.stderr)


def _policies(flags: PolicyFlags, own: ClusterSettings) -> tuple[list[Policy], Policy]:
    """All that are to be shown, and the one that the events and the main figures are of."""
    spare = own.spare if flags.spare is None else flags.spare
    by_kind = {
        "always-on": [ALWAYS_ON],
        "timeout": [Policy("timeout", idle_s, spare=spare) for idle_s in flags.idles_s or [own.idle_s]],
        "adaptive": [Policy("adaptive", None, budget_s, spare) for budget_s in flags.budgets_s or [own.delay_budget_s]],
    }
    if flags.kind:
        return list(dict.fromkeys(by_kind[flags.kind])), by_kind[flags.kind][0]
    kind = "adaptive" if flags.budgets_s else "timeout" if flags.idles_s else own.policy
    timeouts = {Policy("timeout", idle_s) for idle_s in PEERS_BY_IDLE_S}
    timeouts.update(by_kind["timeout"] if flags.idles_s or kind == "timeout" else ())
    in_order = sorted(timeouts, key=lambda policy: (policy.idle_s, policy.spare))
    return [ALWAYS_ON, *in_order, *dict.fromkeys(by_kind["adaptive"])], by_kind[kind][0]


def _check_outputs(outputs: Outputs, log_path: Path) -> None:
    """Before the long part."""
    for flag, path in ("--events", outputs.events), ("--html", outputs.page):
        if path is None:
            continue
        if path.is_file() and log_path.exists() and path.samefile(log_path):
            raise UsageError(f"{flag}: {path} is the job log itself")
        is_writable = os.access(path, os.W_OK) if path.exists() else os.access(path.parent, os.W_OK | os.X_OK)
        if path.is_dir() or not is_writable:
            cause = (
                "it is a folder" if path.is_dir() else "permission denied" if path.parent.is_dir() else "no such folder"
            )
            raise UsageError(f"{flag}: cannot write {path}: {cause}")
    if outputs.events and outputs.events == outputs.page:
        raise UsageError("--events and --html name the same file")


def _as_csv(switchings: Sequence[tuple[float, str, str]]) -> str:
    text = io.StringIO()
    rows = ((f"{time_s:.3f}".rstrip("0").rstrip("."), verb, node) for time_s, verb, node in switchings)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("time_s", "action", "node"))
    writer.writerows(rows)
    return text.getvalue()


def _write_page(path: Path, document: render.Document, *, is_asked_for: bool) -> None:
    from controller.replay.page import render_page

    try:
        _write(path, render_page(document))
    except GridnapError as error:
        if is_asked_for:
            raise
        print(f"gridnap: {error}; --html names another place for the plot", file=sys.stderr)
    else:
        print(f"The plot of energy against delay is in {path}.", file=sys.stderr)


def _write(path: Path, text: str) -> None:
    sys.stdout.flush()
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise GridnapError(f"cannot write {path}: {error.strerror}") from None
