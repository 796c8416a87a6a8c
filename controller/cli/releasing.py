"""`gridnap release`, with a daemon or without."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli import render
from controller.cli.awaiting import POLL_S, await_orders
from controller.cli.options import Config, Json
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir
from controller.text import printable


def release(
    timeout: Annotated[str, typer.Option(help="How long to wait for the nodes.")] = "30m",
    purge: Annotated[
        bool, typer.Option("--purge", help="Then remove all that gridnap has added to the engine's configuration.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Pause, wake all our sleepers and undo our marks. Works with no daemon too."""
    from controller.settings.values import parse_duration

    try:
        timeout_s = parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    reply = _release_and_purge(config, timeout_s) if purge else release_nodes(config, timeout_s)
    conclude(reply, "release", as_json=as_json)


def conclude(reply: dict[str, Any], command: str, *, as_json: bool) -> None:
    render.show(reply, lambda document: [*render.accepted(document, command), *_purged(document)], as_json=as_json)
    kept = [f"{own['cluster']}: not removed: {what}" for own in reply.get("purged", ()) for what in own["kept"]]
    faults = [*render.refused(reply), *reply.get("errors", ()), *kept]
    for line in faults:
        print(f"gridnap: {printable(line)}", file=sys.stderr)
    if unread := reply.get("unread_clusters"):
        raise GridnapError(f"the engine of {', '.join(unread)} cannot be read, so its marks were not looked for")
    if faults:
        raise typer.Exit(1)


def _purged(reply: dict[str, Any]) -> Iterator[str]:
    for own in reply.get("purged", ()):
        yield from (f"{own['cluster']}: removed {what}" for what in own["removed"])
        if not (own["removed"] or own["kept"]):
            yield f"{own['cluster']}: there was nothing to remove"
        yield from (f"{own['cluster']}: left to you: {what}" for what in own["admins_own"])


def _release_and_purge(config: Path | None, timeout_s: float) -> dict[str, Any]:
    from controller.cli.purging import purge_engines
    from controller.settings.loading import load_settings

    settings = load_settings(config)
    with contextlib.suppress(client.NoDaemonError):
        if client.call(settings.state_dir, "status")["dry_run"]:  # it would not know of a real daemon beside it
            raise GridnapError(f"a dry run is using {settings.state_dir}; stop it before a purge")
    reply = release_nodes(config, timeout_s)
    return reply | {"purged": purge_engines(settings, reply["unread_clusters"])}


def release_nodes(config: Path | None, timeout_s: float) -> dict[str, Any]:
    try:
        return _release(find_state_dir(config), timeout_s)
    except client.NoDaemonError:
        return _release_without_daemon(config, timeout_s)


def _release(state_dir: Path, timeout_s: float) -> dict[str, Any]:
    """Each cluster as soon as its engine has been asked: only that tells of marks, and of an admin's disables."""
    deadline_s = time.monotonic() + timeout_s
    client.call(state_dir, "pause")
    errors = list(_end_priorities(state_dir))
    reply: dict[str, Any] = {"accepted": [], "refused": {}}
    released: set[str] = set()
    while True:
        clusters = {cluster["name"]: cluster for cluster in client.call(state_dir, "status")["clusters"]}
        for name in clusters.keys() - released:
            if clusters[name]["reading_age_s"] is not None or clusters[name]["reading_error"]:
                released.add(name)
                own = client.call(state_dir, "release", cluster=name)
                reply = {"accepted": reply["accepted"] + own["accepted"], "refused": reply["refused"] | own["refused"]}
        if len(released) == len(clusters) or time.monotonic() > deadline_s:
            break
        time.sleep(POLL_S)
    reply = await_orders(state_dir, reply, deadline_s - time.monotonic(), wants_asleep=False, ends_loans=True)
    unread = [name for name, own in clusters.items() if own["reading_age_s"] is None or own["reading_error"]]
    errors += [warning for warning in client.call(state_dir, "status")["warnings"] if ": left down, " in warning]
    return reply | {"unread_clusters": unread, "errors": errors}


def _end_priorities(state_dir: Path) -> Iterator[str]:
    """The daemon then restores the jobs' priorities by itself. Yields each failure."""
    for given in client.call(state_dir, "graphs", limit=0)["priorities"]:
        try:
            client.call(state_dir, "priority", subject=given["subject"].partition(" ")[2], lasts_s=0)
        except GridnapError as error:
            yield f"the priority of {given['subject']} was not ended: {error}"


def _release_without_daemon(config: Path | None, timeout_s: float) -> dict[str, Any]:
    from controller.cli.purging import restore_priorities
    from controller.cli.rescuing import paused_daemon, unnamed_sleepers
    from controller.settings.loading import load_settings

    # Settings that say dry_run must not keep an earlier run's sleepers asleep.
    settings = load_settings(config).model_copy(update={"dry_run": False})
    with paused_daemon(settings) as daemon:
        reply = _release(settings.state_dir, timeout_s)
        reply["errors"] += restore_priorities(settings)
        reply["refused"] |= unnamed_sleepers(daemon)
        if cause := daemon.journal_error:
            print(f"note: the next daemon will not know of this pause, since {printable(cause)}", file=sys.stderr)
    return reply
