"""`gridnap go-live`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from controller.cli.options import Config, Json
from controller.cli.output import note, show
from controller.cli.report import fetch_report
from controller.daemon import client
from controller.daemon.client_reload import ask_daemon, reload_and_wait, require_daemons_file
from controller.errors import GridnapError
from controller.model.api import Document
from controller.settings.file import find_state_dir, locate


def go_live(config: Config = None, as_json: Json = False) -> None:
    """Show what the dry run would have saved, and end it: in the settings, and in the running daemon."""
    from controller.settings.editing import SettingsFile

    file, daemon = SettingsFile(locate(config)), None
    with contextlib.suppress(client.NoDaemonError):
        require_daemons_file(config, daemon := ask_daemon(config))
    is_in_file, is_in_daemon = file.settings.dry_run, bool(daemon and daemon["dry_run"])
    document: Document = {
        "path": str(file.path.absolute()),
        "would_have_saved": None,
        "changed_file": is_in_file,
        "changed_daemon": is_in_daemon,
        "has_daemon": bool(daemon),
        "had_dry_run_flag": bool(daemon and daemon["has_dry_run_flag"]),
    }
    if is_in_file or is_in_daemon or not daemon:
        document["would_have_saved"] = _show_saving(config, as_json)
    if is_in_file:
        file.set(("dry_run",), False)
        file.save()
    if is_in_daemon:
        try:
            answer = reload_and_wait(config, "go-live")
        except GridnapError as error:
            raise GridnapError(f"{error}\n{file.path} asks for no dry run now") from None
        if answer["dry_run"]:
            if is_in_file:  # or the next restart would go live unasked
                file.restore()
            causes = answer["refused"] or ["it was restarted or reloaded meanwhile; run `gridnap go-live` again"]
            raise GridnapError("\n".join(["the daemon stays in its dry run, and the file is as it was", *causes]))
    clusters = client.call(find_state_dir(config), "status")["clusters"] if daemon else []
    document["paused"] = [cluster["name"] for cluster in clusters if cluster["pause"]]
    show(document, _lines(document), as_json)


def _show_saving(config: Path | None, as_json: bool) -> Document | None:
    from controller.reports import wording

    try:
        report = fetch_report(config)
    except GridnapError as error:
        note(f"note: what the dry run would have saved cannot be told: {error}")
        return None
    saving: Document | None = report["dry_run"]
    if as_json:
        return saving
    if not saving:
        lines = ["No dry run has seen a job, or anything to save."]
    elif figures := [f"  {label:<18}{value}" for label, value in wording.dry_run(report)]:
        lines = ["By a replay of the jobs that the dry run saw (`gridnap report` has the method):", *figures]
    else:
        lines = saving["method"]
    show({}, lines, as_json=False)
    return saving


def _lines(document: Document) -> Iterator[str]:
    if document["changed_file"]:
        yield f"Set dry_run = false in {document['path']}."
    else:
        yield f"{document['path']} asks for no dry run, and is unchanged."
    if not document["has_daemon"]:
        yield "No daemon is running. Start it without --dry-run, and it is live."
    elif document["paused"]:
        yield f"The daemon is live, but {', '.join(document['paused'])} is paused until `gridnap resume`."
    elif document["changed_daemon"]:
        yield "The daemon is live: idle nodes now sleep. `gridnap pause` stops that, and `gridnap release` wakes all."
    else:
        yield "The daemon is live already."
    if document["had_dry_run_flag"]:
        yield (
            "It was started with --dry-run, and gridnap cannot change what starts it. Take that flag out of your "
            "command or unit (`systemctl cat gridnap` shows it), or the next start is a dry run again."
        )
