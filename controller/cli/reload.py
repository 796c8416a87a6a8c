"""`gridnap reload`."""

from collections.abc import Iterator

import typer

from controller.cli.options import Config, Json
from controller.cli.output import fold, print_errors, show
from controller.daemon.client_reload import ask_daemon, reload_and_wait, require_daemons_file
from controller.model.api import Document


def reload(config: Config = None, as_json: Json = False) -> None:
    """Have the daemon read its settings again, and wait until it has taken or refused them."""
    before = ask_daemon(config)
    require_daemons_file(config, before)
    after = reload_and_wait(config)
    document = {
        **{key: after[key] for key in ("path", "refused", "dry_run")},
        "added": sorted(set(after["nodes"]) - set(before["nodes"])),
        "removed": sorted(set(before["nodes"]) - set(after["nodes"])),
    }
    show(document, [] if after["refused"] else _lines(document, before["dry_run"]), as_json)
    if after["refused"]:
        print_errors(["the reload is refused, and the old settings stay", *after["refused"]])
        raise typer.Exit(1)


def _lines(document: Document, was_dry_run: bool) -> Iterator[str]:
    yield f"Reloaded {document['path']}."
    for key in "added", "removed":
        if document[key]:
            yield f"{key.capitalize()}: {fold(document[key])}"
    if document["dry_run"]:
        yield "This is a dry run: nothing is switched until `gridnap go-live`."
    elif was_dry_run:
        yield "The dry run is over."
