"""The plain orders: `wake`, `sleep`, `hold`, `unhold`, `pause` and `resume`."""

from pathlib import Path
from typing import Annotated

import typer

from controller.cli.options import Config, Json, Nodes
from controller.cli.output import alike, fold, note, print_errors, refusals, show
from controller.daemon import client
from controller.daemon.client_orders import await_orders
from controller.model.orders import SKIPPED
from controller.settings.file import find_state_dir

WAIT_TIMEOUT_S = 1800.0

Wait = Annotated[bool, typer.Option("--wait", help="Wait until it is done, and fail if it is not.")]


def wake(nodes: Nodes, wait: Wait = False, config: Config = None, as_json: Json = False) -> None:
    """Wake nodes, even quarantined ones. A held node is skipped unless it is named alone."""
    _order("wake", nodes, "awake" if wait else "asked to wake", config, as_json, wait=wait)


def sleep(nodes: Nodes, wait: Wait = False, config: Config = None, as_json: Json = False) -> None:
    """Put idle nodes to sleep now. Jobs still wake them."""
    done = "asleep" if wait else "asked to sleep; `gridnap why` tells how it goes"
    _order("sleep", nodes, done, config, as_json, wait=wait)


def hold(
    nodes: Nodes,
    reason: Annotated[str, typer.Option(help="Shown beside the nodes.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Leave nodes just as they are, on or off, until `unhold`."""
    _order("hold", nodes, "held", config, as_json, reason=reason)


def unhold(nodes: Nodes, config: Config = None, as_json: Json = False) -> None:
    """End a hold or a quarantine, and allow repairs anew."""
    _order("unhold", nodes, "not held, and not quarantined", config, as_json)


def pause(
    everything: Annotated[bool, typer.Option("--all", help="Stop wakes too.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Stop sleeps and repairs, until `resume`. Wakes go on."""
    reply = client.call(find_state_dir(config), "pause-all" if everything else "pause")
    said = "Paused: no node sleeps or wakes." if everything else "Paused: no node sleeps; jobs still wake nodes."
    show(reply, [said], as_json)


def resume(config: Config = None, as_json: Json = False) -> None:
    """End a pause."""
    show(client.call(find_state_dir(config), "resume"), ["Resumed."], as_json)


def _order(
    verb: str, nodes: list[str], done: str, config: Path | None, as_json: bool, *, wait: bool = False, reason: str = ""
) -> None:
    state_dir = find_state_dir(config)
    reply = client.call(state_dir, verb, nodes=",".join(nodes), note=reason)
    if wait:
        reply = await_orders(state_dir, reply, WAIT_TIMEOUT_S, wants_asleep=verb == "sleep")
    if verb == "hold":  # it may have caught some asleep, or midway
        held = client.call(state_dir, "why", subject=",".join(nodes))["nodes"]
        for names, _, why, _ in alike(node for node in held if node["ours"]):
            note(f"note: {names} is {why}")
    show(reply, [f"{fold(reply['accepted'])}: {done}"] if reply["accepted"] else [], as_json)
    if reply["accepted"] and all(why.startswith(SKIPPED) for why in reply["refused"].values()):
        for line in refusals(reply):
            note(f"note: {line}")
    elif reply["refused"]:
        print_errors(refusals(reply))
        raise typer.Exit(1)
