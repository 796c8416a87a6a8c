"""`gridnap inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from controller.cli.options import Json
from controller.cli.output import show
from controller.errors import GridnapError


def inspect(files: Annotated[list[Path], typer.Argument(metavar="FILE...")], as_json: Json = False) -> None:
    """Show how saved engine output is understood."""
    from controller.gridengine.registry import inspect_saved_output

    errors: list[GridnapError] = []
    found = inspect_saved_output(files, errors.append)
    if len(errors) < len(files):
        summaries = [item["summary"] for items in found.values() for item in items]
        show(found, summaries or ["No nodes and no jobs."], as_json)
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))
