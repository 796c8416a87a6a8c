"""`gridnap submit` and `gridnap sweep`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.cli.jobs import SIMULATED, await_end, submitted_lines
from controller.cli.options import Config, Json
from controller.cli.output import note, show
from controller.daemon import client
from controller.dispatch.formats.limits import ROW_FILE_BYTES, TOML_BYTES
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir
from controller.text import NotUtf8Error, decode, parse_toml, read_bounded, read_saved

TIMEOUT_S = 300.0

Name = Annotated[str | None, typer.Option(help="Its name, in place of the file's.")]
Pools = Annotated[list[str] | None, typer.Option("--pool", help="Where it may run; give it again for several.")]
Deadline = Annotated[str | None, typer.Option(metavar="TIME", help="It may wait for cheap hours, and end by then.")]
Estimate = Annotated[str | None, typer.Option(metavar="DURATION", help="How long all of it takes.")]
Prefer = Annotated[str | None, typer.Option(metavar="cheap|clean", help="What a deadline's window is chosen by.")]
Pilot = Annotated[bool, typer.Option("--pilot", help="Pack the commands into pilot jobs.")]
BestEffort = Annotated[bool, typer.Option("--best-effort", help="The engine may kill it; it is queued again.")]
Attempts = Annotated[int | None, typer.Option(help="Tries of each command.")]
Cores = Annotated[int | None, typer.Option(help="Cores for each command, on each node.")]
Nodes = Annotated[int | None, typer.Option(help="Nodes for each command.")]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="Memory for each command, on each node, such as 2G.")]
Walltime = Annotated[str | None, typer.Option(metavar="DURATION", help="The time that each command asks for.")]
Gpus = Annotated[int | None, typer.Option(help="GPUs for each command, on each node.")]
Project = Annotated[
    str | None, typer.Option("--project", "--account", metavar="NAME", help="The engine's project or account.")
]
Resources = Annotated[
    list[str] | None, typer.Option("--resource", "-l", metavar="NAME=VALUE", help="One of the engine's. Repeatable.")
]
ExportEnv = Annotated[bool, typer.Option("--export-env", "-V", help="Give the commands your shell's variables.")]
Data = Annotated[str | None, typer.Option(metavar="NAME", help="A data set to work in.")]
Changed = Annotated[
    bool, typer.Option("--changed", help="Run only what failed or changed since the last of this name.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for its end, and fail unless it succeeds.")]


def submit(
    graph: Annotated[Path, typer.Argument(metavar="GRAPH", help="TOML or Puli's JSON; - is standard input.")],
    changed: Changed = False,
    wait: Wait = False,
    name: Name = None,
    pools: Pools = None,
    deadline: Deadline = None,
    estimate: Estimate = None,
    prefer: Prefer = None,
    pilot: Pilot = False,
    best_effort: BestEffort = False,
    attempts: Attempts = None,
    cores: Cores = None,
    nodes: Nodes = None,
    memory: Memory = None,
    walltime: Walltime = None,
    gpus: Gpus = None,
    project: Project = None,
    resources: Resources = None,
    export_env: ExportEnv = False,
    data: Data = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Have a graph of commands run through the engine, as you."""
    options = dict(locals())
    _send(options.pop("graph"), options, is_sweep=False)


def sweep(
    file: Annotated[Path | None, typer.Argument(metavar="[SWEEP]", help="TOML or JSON; - is standard input.")] = None,
    run: Annotated[str | None, typer.Option(metavar="LINE", help="A shell line, with {name} for each value.")] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME=1,2,8..10", help="A parameter's values. Repeatable."),
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="A=1,B=x", help="Leave such combinations out.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="In resuming it, run the failed ones again too.")] = False,
    changed: Changed = False,
    wait: Wait = False,
    name: Name = None,
    pools: Pools = None,
    deadline: Deadline = None,
    estimate: Estimate = None,
    prefer: Prefer = None,
    pilot: Pilot = False,
    best_effort: BestEffort = False,
    attempts: Attempts = None,
    cores: Cores = None,
    nodes: Nodes = None,
    memory: Memory = None,
    walltime: Walltime = None,
    gpus: Gpus = None,
    project: Project = None,
    resources: Resources = None,
    export_env: ExportEnv = False,
    data: Data = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Run a command for each combination of parameters. A sweep of a name that you have is resumed."""
    options = dict(locals())
    if not (file or run):
        raise UsageError("name a sweep's file, or give --run and --parameter")
    _send(options.pop("file"), options, is_sweep=True)


def _send(path: Path | None, options: dict[str, Any], *, is_sweep: bool) -> None:
    state_dir, wait, as_json = find_state_dir(options.pop("config")), options.pop("wait"), options.pop("as_json")
    content = _read(path, client.call(state_dir, "may-submit")["most_bytes"]) if path else b""
    given = {key: value for key, value in options.items() if value is not False}
    if given.pop("export_env", False):
        given["environment"] = dict(os.environ)
    if not is_sweep:
        given["files"] = _row_files(content)
    with contextlib.suppress(OSError):  # a folder that has been removed leaves it to the home
        given["directory"] = str(Path.cwd())
    try:
        graph = client.call(
            state_dir, "submit", TIMEOUT_S, content, size=len(content), options=given, is_sweep=is_sweep
        )
    except client.CutOffError as error:
        raise GridnapError(f"{error}; look in `gridnap jobs` before you submit it again") from None
    except UsageError as error:
        raise UsageError("\n".join(f"{path}: {line}" if path else line for line in str(error).splitlines())) from None
    if graph.get("simulated"):
        note(SIMULATED)
    if not (wait and as_json):
        show(graph, submitted_lines(graph), as_json)
        sys.stdout.flush()
    if wait:
        await_end(state_dir, str(graph["id"]), as_json)


def _row_files(content: bytes) -> dict[str, str]:
    """They are read here, with the user's own rights. The daemon opens no file that a graph names."""
    try:
        names = (
            set(_named_rows(parse_toml(decode(content)))) if b"rows" in content and len(content) <= TOML_BYTES else ()
        )
    except (ValueError, RecursionError, UsageError):
        return {}  # it is JSON, or the daemon will name its fault
    files = {}
    for name in names:
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - that of Path raises for an unknown user
        try:
            files[name] = decode(read_saved(path, ROW_FILE_BYTES))
        except (OSError, ValueError, NotUtf8Error) as error:
            raise UsageError(f"rows: {path}: {getattr(error, 'strerror', error)}") from None
    return files


def _named_rows(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if key == "rows" and isinstance(value, str):
            yield value
        elif isinstance(value, dict) and key not in ("after", "environment", "requirements", "tags"):
            yield from _named_rows(value) if key != "resources" or "run" in value else ()


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        if str(path) != "-":
            return read_saved(path, most_bytes)
        with open(0, "rb", closefd=False) as standard_input:
            return read_bounded(standard_input, most_bytes)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
