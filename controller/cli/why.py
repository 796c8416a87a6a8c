"""`gridnap why`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from controller.cli.options import Config, Json, node_names
from controller.cli.output import alike, show
from controller.cli.status import ask_or_name_sleepers
from controller.model.api import Document


def why(
    subject: Annotated[str, typer.Argument(metavar="NODE|JOB", autocompletion=node_names)],
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Tell why a node is on or off, or why a job wakes something or nothing."""
    document = ask_or_name_sleepers(config, "why", subject=subject)
    show(document, _lines(document), as_json)


def _lines(document: Document) -> Iterator[str]:
    yield from (f"{names} is {state}: {reason}" for names, state, reason, _ in alike(document["nodes"]))
    job_name = "{cluster}:{id}" if len(document["jobs"]) > 1 else "{id}"
    yield from (f"job {job_name} of {{user}} ({{state}}): {{reason}}".format(**job) for job in document["jobs"])
