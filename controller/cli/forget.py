"""`gridnap forget`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from controller.cli.options import Config, Json, Nodes, duration_s
from controller.cli.output import fold, note, print_errors, refusals, show
from controller.daemon import client
from controller.errors import GridnapError
from controller.model.api import Document
from controller.settings.file import find_state_dir

POLL_S = 1.0


def forget(
    nodes: Nodes,
    timeout: Annotated[str, typer.Option(help="How long to wait for nodes that have only just gone off.")] = "15m",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Retire nodes: drop their state and take our marks off, waking none. Works with no daemon too."""
    deadline_s = time.monotonic() + duration_s("--timeout", timeout)
    whole: Document = {"accepted": [], "refused": {}, "left": {}, "held": []}
    told: dict[str, str] = {}
    while True:
        reply = _ask(config, ",".join(nodes))
        whole = {key: own + reply[key] if isinstance(own, list) else own | reply[key] for key, own in whole.items()}
        pending = reply["pending"]
        if not pending or time.monotonic() > deadline_s:
            break
        news = {name: why for name, why in pending.items() if why and told.get(name) != why}
        for line in refusals({"refused": news}):
            note(f"waiting for {line}")
        told |= news
        nodes = sorted(pending, key=lambda name: bool(pending[name]))  # first those that have had no turn
        time.sleep(POLL_S)
    whole["refused"] |= {
        name: f"not forgotten yet; {why or told.get(name, 'try again')}" for name, why in pending.items()
    }
    show(whole, _lines(whole), as_json)
    if whole["refused"]:
        print_errors(refusals(whole))
        raise typer.Exit(1)


def _ask(config: Path | None, ranges: str) -> Document:
    try:
        return client.call(find_state_dir(config), "forget", nodes=ranges)
    except client.CutOffError as error:
        raise GridnapError(f"{error}; run `gridnap forget` again") from None
    except client.NoDaemonError:
        from controller.daemon.offline.forget import forget_without_daemon

        return forget_without_daemon(config, ranges)


def _lines(whole: Document) -> Iterator[str]:
    yield from refusals({"refused": {name: f"forgotten; {how}" for name, how in whole["left"].items()}})
    if whole["held"]:
        yield (
            f"{fold(whole['held'])}: held while gridnap's settings name it. "
            "Once it is out of the file, run `gridnap reload`; or `gridnap unhold` it to start over with it."
        )
