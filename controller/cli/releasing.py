"""Orders that are waited for: `release`, and `wake` and `sleep` with `--wait`."""

import logging
import sys
import threading
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli import render
from controller.cli.options import Config, Json
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir

POLL_S = 0.3


def release(
    timeout: Annotated[str, typer.Option(help="How long to wait for the nodes.")] = "30m",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Pause, wake all our sleepers and undo our marks. Works with no daemon too."""
    from controller.settings.values import parse_duration

    try:
        timeout_s = parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    conclude(release_nodes(config, timeout_s), "release", as_json=as_json)


def conclude(reply: dict[str, Any], command: str, *, as_json: bool) -> None:
    render.show(reply, lambda document: render.accepted(document, command), as_json=as_json)
    for line in render.refused(reply):
        print(f"gridnap: {line}", file=sys.stderr)
    if unread := reply.get("unread_clusters"):
        raise GridnapError(f"the engine of {', '.join(unread)} cannot be read, so its marks were not looked for")
    if reply["refused"]:
        raise typer.Exit(1)


def await_orders(
    state_dir: Path, reply: dict[str, Any], timeout_s: float, *, wants_asleep: bool, ends_loans: bool = False
) -> dict[str, Any]:
    """Returns the reply, with the nodes that did not get there moved to `refused`."""
    deadline_s, ordered = time.monotonic() + timeout_s, set(reply["accepted"])
    while True:
        nodes = [node for node in client.call(state_dir, "status")["nodes"] if node["name"] in ordered]
        if (
            not any(node["order"] or (ends_loans and node["lent_to"]) for node in nodes)
            or time.monotonic() > deadline_s
        ):
            break
        time.sleep(POLL_S)
    failed = {
        node["name"]: f"{node['state']}: {node['reason']}"
        for node in nodes
        if (
            node["state"] != "asleep"
            if wants_asleep
            else node["ours"] and node["maintenance"] not in ("ready", "draining")
        )
        or (ends_loans and node["lent_to"])
    }
    return {
        "accepted": [name for name in reply["accepted"] if name not in failed],
        "refused": reply["refused"] | failed,
    }


def release_nodes(config: Path | None, timeout_s: float) -> dict[str, Any]:
    try:
        return _release(find_state_dir(config), timeout_s)
    except client.NoDaemonError:
        return _release_without_daemon(config, timeout_s)


def _release(state_dir: Path, timeout_s: float) -> dict[str, Any]:
    """Each cluster as soon as its engine has been asked: only that tells of marks, and of an admin's disables."""
    deadline_s = time.monotonic() + timeout_s
    client.call(state_dir, "pause")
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
    return reply | {"unread_clusters": unread}


def _release_without_daemon(config: Path | None, timeout_s: float) -> dict[str, Any]:
    """Runs the daemon, paused, for as long as the release takes."""
    from controller.cli.running import real_outside, start_logging
    from controller.clock import Clock
    from controller.daemon.control import serving_control
    from controller.daemon.loop import Daemon
    from controller.model.orders import Order, Verb
    from controller.power.redfish_http import log_out_of_all
    from controller.settings.loading import load_settings
    from controller.state.lock import own_state_dir

    # Settings that say dry_run must not keep an earlier run's sleepers asleep.
    settings = load_settings(config).model_copy(update={"dry_run": False})
    start_logging(logging.INFO, "%(message)s")
    with own_state_dir(settings.state_dir):
        daemon = Daemon(settings, real_outside(settings), Clock())
        daemon.queue_order(Order(Verb.PAUSE, "gridnap release"))
        cycles = threading.Thread(target=daemon.run, name="cycles")
        with serving_control(daemon):
            cycles.start()
            try:
                reply = _release(settings.state_dir, timeout_s)
            finally:
                daemon.stop()
                cycles.join()
                log_out_of_all()
    reply["refused"] |= dict.fromkeys(daemon.strays, "put to sleep by gridnap, but no longer in the settings")
    return reply
