"""Runs a replay as the flags ask, and writes what comes of it."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from controller.allocator.records import PolicyRecord
from controller.cli import render, replay_files, replay_site
from controller.cli.progress import showing_progress
from controller.errors import GridnapError, UsageError
from controller.replay.comparison import ALWAYS_ON, PEERS_BY_IDLE_S, compare
from controller.replay.logs.reading import read_log
from controller.replay.site import Policy, ideal_cluster, keeps_only_a_free_slot, set_by_hours
from controller.settings.file import locate
from controller.settings.schema import ClusterSettings
from controller.text import printable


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
    log_path = Path("/dev/stdin") if str(log_path) == "-" else log_path
    policies, chosen = _policies(policy_flags, own or ideal_cluster())
    if outputs.primes and (own is None or site_flags.nodes or chosen.kind != "adaptive"):
        raise UsageError("--prime runs the adaptive policy on the nodes of a settings file; give --config, not --nodes")
    sources = {"the job log itself": log_path, "the settings file": locate(config)}
    replay_files.check_targets({"--events": outputs.events, "--html": outputs.page}, sources, as_json=outputs.as_json)
    with showing_progress(f"Reading {printable(log_path.name)}") as progress:
        log = read_log(log_path, progress)
    site, notes = replay_site.make_site(site_flags, settings, own, log, may_guess_cores=not outputs.primes)
    with showing_progress(f"Replaying {len(log.jobs):,} jobs") as progress:
        found = compare(log, site, policies, chosen, keeps_switchings=bool(outputs.events), progress=progress)
    notes = [*found.document["notes"], *notes, *_unused_flags(policy_flags)]
    document, said = {"log": log_path.name, **found.document, "notes": notes}, []
    # Neither a closed pipe nor a full disk may cost the rest of a long replay's results.
    try:
        if outputs.events:
            replay_files.write(outputs.events, replay_files.as_csv(found.chosen.switchings))
        if page := outputs.page or outputs.usual_page:
            said.append(_write_page(page, document, is_asked_for=bool(outputs.page)))
        if outputs.primes and settings and own:
            said.append(_prime(settings.state_dir, own, found.chosen.learned))
    finally:
        render.show(document, render.replay, as_json=outputs.as_json)
    sys.stdout.flush()
    for line in said:
        print(line, file=sys.stderr)


def _policies(flags: PolicyFlags, own: ClusterSettings) -> tuple[list[Policy], Policy]:
    """All that are to be shown, and the one that the events and the main figures are of."""
    spare = (own.spare or 0) if flags.spare is None else flags.spare
    free_slot = flags.spare is None and keeps_only_a_free_slot(own)
    unflagged = [key for key, is_free in (("idle_s", not flags.idles_s), ("spare", flags.spare is None)) if is_free]
    by_hours = set_by_hours(own, unflagged)
    idles_s, budgets_s = flags.idles_s or [own.idle_s], flags.budgets_s or [own.delay_budget_s]
    by_kind = {
        "always-on": [ALWAYS_ON],
        "timeout": [Policy("timeout", idle_s, None, spare, by_hours, free_slot) for idle_s in idles_s],
        "adaptive": [Policy("adaptive", None, budget_s, spare, by_hours, free_slot) for budget_s in budgets_s],
    }
    if flags.kind:
        return list(dict.fromkeys(by_kind[flags.kind])), by_kind[flags.kind][0]
    kind = "adaptive" if flags.budgets_s else "timeout" if flags.idles_s else own.policy
    timeouts = {Policy("timeout", idle_s) for idle_s in PEERS_BY_IDLE_S}
    timeouts.update(by_kind["timeout"] if flags.idles_s or kind == "timeout" else ())
    return [ALWAYS_ON, *sorted(timeouts), *dict.fromkeys(by_kind["adaptive"])], by_kind[kind][0]


def _unused_flags(flags: PolicyFlags) -> Iterator[str]:
    given = (
        ("--idle", flags.idles_s, ["timeout"]),
        ("--delay-budget", flags.budgets_s, ["adaptive"]),
        ("--spare", flags.spare, ["timeout", "adaptive"]),
    )
    for flag, value, kinds in given:
        if value and flags.kind not in (None, *kinds):
            yield f"{flag} has no effect on the {flags.kind} policy."


def _write_page(path: Path, document: render.Document, *, is_asked_for: bool) -> str:
    from controller.replay.page import render_page

    try:
        replay_files.write(path, render_page(document))
    except GridnapError as error:
        if is_asked_for:
            raise
        return f"gridnap: {error}; --html names another place for the plot"
    return f"The plot of energy against delay is in {path}."


def _prime(state_dir: Path, own: ClusterSettings, learned: PolicyRecord | None) -> str:
    from controller.daemon.prime import prime

    if learned is None:
        raise GridnapError("the log has too few jobs to learn from, so the policy is left as it was")
    prime(state_dir, own.name, learned)
    unused = "" if own.policy == "adaptive" else '; it counts once the settings say policy = "adaptive"'
    return f"The policy of {own.name} is primed with what it has learned here{unused}."
