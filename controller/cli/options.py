"""The options and arguments that many commands have."""

from pathlib import Path
from typing import Annotated

import typer

from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir

COMPLETION_TIMEOUT_S = 5.0
TEN_YEARS_S = 3660 * 86400


def node_names(context: typer.Context, incomplete: str) -> list[str]:
    """For the shell to complete, also after a comma. Without a daemon there are none."""
    given = context.params.get("config") or context.find_root().params.get("config")
    try:
        status = client.call(find_state_dir(given and Path(given).expanduser()), "status", COMPLETION_TIMEOUT_S)
    except GridnapError:
        return []
    earlier, comma, _ = incomplete.rpartition(",")
    return [earlier + comma + node["name"] for node in status["nodes"]]


def duration_s(flag: str, text: str) -> float:
    from controller.settings.values import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


Config = Annotated[
    Path | None, typer.Option("--config", help="The settings; else $GRIDNAP_CONFIG, else /etc/gridnap/gridnap.toml.")
]
Nodes = Annotated[
    list[str], typer.Argument(metavar="NODES", help="Names or ranges, such as node[01-04].", autocompletion=node_names)
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
