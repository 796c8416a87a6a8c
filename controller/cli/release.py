"""`gridnap release`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from controller.cli.logs import start_logging
from controller.cli.options import Config, Json, duration_s, node_names
from controller.cli.output import fold, print_errors, refusals, show
from controller.daemon.client import NoDaemonError
from controller.daemon.client_orders import release_nodes
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir


def release(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODES]", help="Only these, which then stay on; no pause.", autocompletion=node_names),
    ] = None,
    timeout: Annotated[str, typer.Option(help="How long to wait for the nodes.")] = "30m",
    purge: Annotated[
        bool, typer.Option("--purge", help="Then remove all that gridnap has added to the engine's configuration.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Pause, wake all our sleepers and undo our marks. Works with no daemon too."""
    timeout_s = duration_s("--timeout", timeout)
    ranges = None if not nodes else ",".join(nodes)
    if nodes and purge:
        raise UsageError("--purge is for the whole cluster, so name no nodes")
    start_logging("%(message)s")
    if purge:
        from controller.daemon.offline.release import purge_engines, refuse_purge_beside_dry_run
        from controller.settings.loading import load_settings

        refuse_purge_beside_dry_run(settings := load_settings(config))
    try:
        reply = release_nodes(find_state_dir(config), timeout_s, ranges)
    except NoDaemonError:
        from controller.daemon.offline.release import release_without_daemon

        reply = release_without_daemon(config, timeout_s, ranges)
    if purge:
        reply["purged"] = purge_engines(settings, reply["unread_clusters"])
    show(reply, _lines(reply, is_paused=not nodes), as_json)
    faults = [*refusals(reply), *reply["errors"]]
    faults += [f"{own['cluster']}: not removed: {what}" for own in reply.get("purged", ()) for what in own["kept"]]
    if unread := reply["unread_clusters"]:
        faults.append(f"the engine of {', '.join(unread)} cannot be read, so its marks were not looked for")
    if faults:
        print_errors(faults)
        raise typer.Exit(1)


def _lines(reply: Document, *, is_paused: bool) -> Iterator[str]:
    if reply["accepted"]:
        held = "" if is_paused else "; held on until `gridnap unhold` or `gridnap resume`"
        yield f"{fold(reply['accepted'])}: awake and released{held}"
    if is_paused and "purged" not in reply:
        yield "gridnap is paused: no node sleeps until `gridnap resume`."
    for own in reply.get("purged", ()):
        yield from (f"{own['cluster']}: removed {what}" for what in own["removed"])
        if not (own["removed"] or own["kept"]):
            yield f"{own['cluster']}: there was nothing to remove"
        yield from (f"{own['cluster']}: left to you: {what}" for what in own["admins_own"])
