"""`gridnap patch`."""

import contextlib
import signal
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from controller.cli.options import Config, Json, duration_s, node_names
from controller.cli.output import fold, note, print_errors, show, table
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.settings.file import find_state_dir

if TYPE_CHECKING:
    from controller.daemon.patching.progress import Patch, PatchFolder

SHOWN_LINES = 10
ENDING_SIGNALS = signal.SIGTERM, signal.SIGHUP


def patch(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODES]", help="Without any, shows the last patch.", autocompletion=node_names),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="LINE", help="The shell line to run on each node.")] = None,
    at_once: Annotated[int | None, typer.Option(min=1, max=500, help="Nodes at a time; 3 unless given.")] = None,
    max_failures: Annotated[int | None, typer.Option(min=1, help="Stop after so many; 1 unless given.")] = None,
    timeout: Annotated[str | None, typer.Option(help="How long the line may take; 1h unless given.")] = None,
    no_reboot: Annotated[bool, typer.Option("--no-reboot", help="Only run the line.")] = False,
    reboot_command: Annotated[str | None, typer.Option(metavar="LINE", help="In place of `systemctl reboot`.")] = None,
    line_reboots: Annotated[bool, typer.Option("--line-reboots", help="The line may reboot the node itself.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the nodes that are not done.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Give up the unfinished patch.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Run a shell line on nodes and reboot them, a few at a time, once their jobs have ended."""
    from controller.daemon.patching.progress import PatchFolder

    given = {
        "line": run and _line("--run", run),
        "at_once": at_once,
        "max_failures": max_failures,
        "timeout_s": None if timeout is None else duration_s("--timeout", timeout),
        "reboots": False if no_reboot else True if reboot_command else None,
        "reboot_command": reboot_command and _line("--reboot-command", reboot_command),
        "line_reboots": line_reboots or None,
    }
    choices = {key: value for key, value in given.items() if value is not None}
    if "" in choices.values() or choices.get("timeout_s") == 0:
        raise UsageError("a line may not be empty, nor --timeout zero; to only reboot, write --run true")
    if no_reboot and reboot_command:
        raise UsageError("--no-reboot does not go with --reboot-command")
    if cancel and (nodes or choices or resume or dry_run):
        raise UsageError("--cancel goes alone")
    if not resume and (nodes or choices or dry_run) and not (nodes and run):
        raise UsageError("name the nodes and the line, as in `gridnap patch node[01-40] --run 'dnf -y update'`")
    folder = PatchFolder(state_dir := find_state_dir(config))
    if cancel:
        _cancel(state_dir, folder, as_json)
    elif nodes or resume:
        _patch(config, folder, ",".join(nodes or ()), choices, resume=resume, dry_run=dry_run, as_json=as_json)
    elif last := folder.load():
        _summarise(state_dir, folder, last, as_json, is_running=folder.is_locked())
    else:
        show({"nodes": []}, ["No patch has been begun."], as_json)


def _line(flag: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise UsageError(f"{flag}: the line is not UTF-8") from None
    return text.replace("\r\n", "\n").strip()


def _patch(
    config: Path | None,
    folder: "PatchFolder",
    ranges: str,
    choices: dict[str, Any],
    *,
    resume: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    from controller.daemon import client
    from controller.daemon.patching import planning
    from controller.daemon.patching.rollout import Rollout
    from controller.daemon.patching.shared import Shared
    from controller.settings.loading import load_settings

    settings = load_settings(config)
    status = client.call(settings.state_dir, "status")
    if dry_run:
        plan = planning.choose_patch(settings, folder.load(), ranges, choices, resume=resume)
        document = planning.preview(settings, plan, status)
        show(document, [*_table(document), "This was a dry run, and nothing was changed."], as_json)
        raise typer.Exit(any(node["step"] == "failed" for node in document["nodes"]))
    if status["dry_run"]:
        raise GridnapError("the daemon is in a dry run, so it closes no node; only `--dry-run` works")

    def tell(line: str) -> None:
        with contextlib.suppress(OSError):  # the terminal has gone
            note(line)

    with folder.locked():
        last = folder.load()
        own = planning.choose_patch(settings, last, ranges, choices, resume=resume)
        if last and own.id == last.id:
            tell(f"Resuming: {len(own.at('done'))} of {len(own.nodes)} nodes are done.")
        else:
            folder.drop_outputs()
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, _interrupt)
        exit_status = 1
        try:
            Rollout(settings, Shared(settings.state_dir, folder, own, tell)).run()
            exit_status = int(len(own.at("done")) < len(own.nodes))
        except KeyboardInterrupt:
            exit_status = 130
        except GridnapError as error:
            print_errors([str(error)])
    with contextlib.suppress(OSError):
        _summarise(settings.state_dir, folder, own, as_json)
    raise typer.Exit(exit_status)


def _interrupt(*_: object) -> None:
    """A lost terminal can send two signals, and the second must not stop the nodes from being given back."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _cancel(state_dir: Path, folder: "PatchFolder", as_json: bool) -> None:
    from controller.daemon.patching.rollout import give_back
    from controller.daemon.patching.shared import Shared

    with folder.locked():
        if (last := folder.load()) is None or last.is_over:
            raise GridnapError("no patch is unfinished")
        last.is_cancelled = True
        give_back(Shared(state_dir, folder, last, note))
    _summarise(state_dir, folder, last, as_json)


def _summarise(state_dir: Path, folder: "PatchFolder", own: "Patch", as_json: bool, is_running: bool = False) -> None:
    from controller.daemon.patching import planning

    document = planning.describe(state_dir, folder, own, is_running=is_running)
    show(document, _lines(document), as_json)


def _table(document: Document) -> Iterator[str]:
    alike = defaultdict(list)
    for node in document["nodes"]:
        alike[node["step"], node["note"]].append(node["name"])
    return table(("NODES", "STEP", "NOTE"), ((fold(names), *key) for key, names in sorted(alike.items())))


def _lines(document: Document) -> Iterator[str]:
    yield from _table(document)
    for node in document["nodes"]:
        if node["step"] == "failed" and node["output_file"]:
            output = Path(node["output_file"]).read_text(errors="replace")
            yield f"The end of {node['name']}'s output, from {node['output_file']}:"
            yield from (f"  {line[:300]}" for line in output.splitlines()[-SHOWN_LINES:] or ["(nothing)"])
    done = sum(node["step"] == "done" for node in document["nodes"])
    yield f"{done} of {len(document['nodes'])} nodes are done; the patch is {document['state']}."
    if document["state"] != "running" and (closed := document["still_closed"]):
        yield f"Still closed to jobs: {fold(closed)}. `gridnap maintenance NODES --end` reopens them as they are."
    if document["state"] in ("stopped", "finished") and done < len(document["nodes"]):
        yield "`gridnap patch --resume` goes on with the others, and tries the failed and skipped ones again."
