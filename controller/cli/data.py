"""`gridnap data`."""

import os
from collections.abc import Iterator
from typing import Annotated

import typer

from controller.cli.options import Config, Json
from controller.cli.output import show
from controller.daemon import client
from controller.errors import UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir


def data(
    words: Annotated[list[str] | None, typer.Argument(metavar="[add NAME [HOST:]FOLDER | remove NAME]")] = None,
    site: Annotated[str, typer.Option(help="The label of the site whose nodes see this copy.")] = "",
    machine: Annotated[str, typer.Option(help="The same for a machine; by default a cluster's is its name.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List your data sets, add a copy to one, or remove one with its staged copies."""
    match words or ["list"]:
        case ["list"]:
            request = {"action": "list"}
        case ["add", name, place]:
            place = place if ":" in place else os.path.abspath(place)  # noqa: PTH100 (a link is the user's choice)
            request = {"action": "add", "name": name, "place": place, "site": site, "machine": machine}
        case ["remove", name]:
            request = {"action": "remove", "name": name}
        case _:
            raise UsageError(
                "write `gridnap data`, `gridnap data add NAME [HOST:]FOLDER` or `gridnap data remove NAME`"
            )
    document = client.call(find_state_dir(config), "data", **request)
    show(document, _lines(document), as_json)


def _lines(document: Document) -> Iterator[str]:
    for own in document["data_sets"]:
        yield f"{own['name']} of {own['user']}" + " is being removed" * own["is_removed"]
        for copy in own["copies"]:
            labels = "".join(f", {key} {copy[key]}" for key in ("site", "machine") if copy[key])
            yield f"  {copy['host'] and copy['host'] + ':'}{copy['path']}{labels}"
        for cluster, path in own["staged"].items():
            yield f"  on {cluster}: {f'staged at {path}' if path else 'being staged'}"
        yield from [f"  {own['problem']}"] if own["problem"] else []
    if not document["data_sets"]:
        yield "There are no data sets; `gridnap data add` registers one."
