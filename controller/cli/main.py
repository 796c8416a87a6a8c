"""The commands and their arguments. Each imports what it needs when it runs, so that `status` starts fast."""

import dataclasses
import logging
import os
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from controller import __version__
from controller.cli import caring, initialising, releasing, render, replaying, reporting, submitting, tokens, work
from controller.cli.awaiting import await_orders
from controller.cli.logs import LogFormat, goes_to_journal, start_logging
from controller.cli.options import Config, Json, Nodes, node_names
from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.model.findings import Finding
from controller.settings.file import find_state_dir, locate
from controller.text import printable

app = typer.Typer(
    help="Puts a batch cluster's idle nodes to sleep, wakes them for jobs, and accounts for the energy.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Wait = Annotated[bool, typer.Option("--wait", help="Wait until it is done, and fail if it is not.")]

WAIT_TIMEOUT_S = 1800.0

log = logging.getLogger(__name__)


@app.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    config: Config = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"gridnap {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise UsageError("name a command; `gridnap --help` lists them")
    # `--config` may stand before the command too.
    context.default_map = {context.invoked_subcommand: {"config": config}} if config else None


@app.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The status page's port.")] = 8740,
    speed: Annotated[float, typer.Option(min=1, max=600, help="Simulated seconds in a real one.")] = 60,
    seed: Annotated[int, typer.Option(help="Chooses the synthetic jobs.")] = 7,
    history: Annotated[str, typer.Option(metavar="D", help="The simulated past to begin with; 0 for none.")] = "21d",
) -> None:
    """Run the daemon on a simulated cluster."""
    from controller.cli.demo import run_demo

    run_demo(port, speed, seed, history)


app.command()(initialising.init)


@app.command()
def check(config: Config = None, as_json: Json = False) -> None:
    """Test the settings, the rights in the engine, and the hardware. Switches nothing."""
    from controller.cli.checking import run_checks
    from controller.cli.secret_files import exposed_settings
    from controller.settings.loading import load_settings

    def show(findings: list[Finding]) -> None:
        render.show({"findings": list(map(dataclasses.asdict, findings))}, render.findings, as_json=as_json)

    try:
        settings = load_settings(config)
    except UsageError as error:
        if as_json:
            show([Finding(line) for line in str(error).splitlines()])
        raise
    findings = [*exposed_settings(locate(config)), *run_checks(settings, asks_daemon=True)]
    show(findings)
    if any(finding.is_fault for finding in findings):
        raise typer.Exit(1)


@app.command()
def run(
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Decide and log, but change nothing.")] = False,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False, help="Of standard error.")] = LogFormat.TEXT,
) -> None:
    """Run the daemon, in the foreground. SIGHUP reloads its settings."""
    from controller.cli.signals import Signals

    signals = Signals()
    start_logging(log_format=log_format)
    from controller.cli.running import run_daemon

    try:
        run_daemon(config, signals, forces_dry_run=dry_run)
    except GridnapError as error:
        if log_format is LogFormat.TEXT and not goes_to_journal():
            raise
        for line in str(error).splitlines():
            log.error("%s", line)
        raise typer.Exit(_exit_status(error)) from None
    except Exception:
        log.exception("a bug has ended the daemon")
        raise typer.Exit(1) from None


@app.command()
def status(config: Config = None, as_json: Json = False) -> None:
    """Show nodes, slots, watts and waiting work."""
    render.show(_ask(config, "status"), render.status, as_json=as_json)


@app.command()
def why(
    subject: Annotated[str, typer.Argument(metavar="NODE|JOB", autocompletion=node_names)],
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Tell why a node is on or off, or why a job wakes something or nothing."""
    render.show(_ask(config, "why", subject=subject), render.why, as_json=as_json)


@app.command()
def wake(nodes: Nodes, wait: Wait = False, config: Config = None, as_json: Json = False) -> None:
    """Wake nodes, even held or quarantined ones."""
    _order_nodes("wake", nodes, config, as_json=as_json, wait=wait)


@app.command()
def sleep(nodes: Nodes, wait: Wait = False, config: Config = None, as_json: Json = False) -> None:
    """Put idle nodes to sleep now. Jobs still wake them."""
    _order_nodes("sleep", nodes, config, as_json=as_json, wait=wait)


@app.command()
def hold(
    nodes: Nodes,
    reason: Annotated[str, typer.Option(help="Shown beside the nodes.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Leave nodes just as they are, on or off, until `unhold`."""
    _order_nodes("hold", nodes, config, as_json=as_json, note=reason)


@app.command()
def unhold(nodes: Nodes, config: Config = None, as_json: Json = False) -> None:
    """End a hold or a quarantine, and allow repairs anew."""
    _order_nodes("unhold", nodes, config, as_json=as_json)


@app.command()
def pause(
    everything: Annotated[bool, typer.Option("--all", help="Stop wakes too.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Stop sleeps and repairs, until `resume`. Wakes go on."""
    reply = client.call(find_state_dir(config), "pause-all" if everything else "pause")
    said = "Paused: no node sleeps or wakes." if everything else "Paused: no node sleeps; jobs still wake nodes."
    render.show(reply, lambda _: [said], as_json=as_json)


@app.command()
def resume(config: Config = None, as_json: Json = False) -> None:
    """End a pause."""
    render.show(client.call(find_state_dir(config), "resume"), lambda _: ["Resumed."], as_json=as_json)


app.command()(releasing.release)


@app.command()
def nudge(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODES]", help="Else from standard input.")] = None,
    config: Config = None,
    as_json: Json = False,
    self_test: Annotated[bool, typer.Option("--self-test", hidden=True)] = False,
) -> None:
    """Have the daemon read the engine now. Made to be the engine's wake program; with no daemon it wakes by itself."""
    from controller.cli.nudging import nodes_on_standard_input, nudge_or_wake

    if self_test:
        from controller.cli.resume_check import try_own_rights

        render.show(try_own_rights(config, " ".join(nodes or ())), lambda _: [], as_json=True)
        return
    named = " ".join(nodes) if nodes else nodes_on_standard_input()
    is_oar_hook = bool(named) and not nodes  # Slurm gives arguments
    render.show(nudge_or_wake(config, named, is_oar_hook=is_oar_hook), lambda _: [], as_json=as_json)


@app.command()
def stopped(config: Config = None) -> None:
    """After a killed daemon, keep jobs off the sleepers that nothing would wake. Made for ExecStopPost."""
    from controller.cli.stopping import after_lost_daemon
    from controller.settings.loading import load_settings

    start_logging(logging.INFO, "%(message)s")
    after_lost_daemon(load_settings(config))


@app.command()
def inspect(files: Annotated[list[Path], typer.Argument(metavar="FILE...")], as_json: Json = False) -> None:
    """Show how saved engine output is understood."""
    from controller.gridengine.registry import inspect_saved_output

    errors: list[GridnapError] = []
    found = inspect_saved_output(files, errors.append)
    if len(errors) < len(files):
        render.show(found, render.inspection, as_json=as_json)
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))


app.command()(reporting.report)
app.command()(replaying.replay)
app.command()(caring.maintenance)
app.command()(caring.nagios)
app.command()(caring.alert)
app.command()(tokens.token)
app.command()(submitting.submit)
app.command()(submitting.sweep)
app.command()(work.jobs)
app.command()(work.priority)
app.command()(work.data)


def _ask(config: Path | None, command: str, **arguments: str) -> render.Document:
    try:
        return client.call(find_state_dir(config), command, **arguments)
    except client.NoDaemonError as error:
        from controller.cli.unattended import describe_sleepers

        raise GridnapError("\n".join([str(error), *describe_sleepers(config)])) from None


def _order_nodes(
    verb: str, nodes: list[str], config: Path | None, *, as_json: bool, wait: bool = False, note: str = ""
) -> None:
    state_dir = find_state_dir(config)
    reply = client.call(state_dir, verb, nodes=",".join(nodes), note=note)
    if wait:
        reply = await_orders(state_dir, reply, WAIT_TIMEOUT_S, wants_asleep=verb == "sleep")
    if verb == "hold":
        for line in render.caught_midway(client.call(state_dir, "why", subject=",".join(nodes))):
            print(f"note: {line}", file=sys.stderr)
    releasing.conclude(reply, f"{verb} --wait" if wait else verb, as_json=as_json)


def _exit_status(error: GridnapError) -> int:
    return 2 if isinstance(error, UsageError) else 1


def main() -> None:
    status = 0
    try:
        app(prog_name="gridnap")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except GridnapError as error:
        for line in str(error).splitlines():
            print(f"gridnap: {printable(line)}", file=sys.stderr)
        status = _exit_status(error)
    if threading.active_count() > 1:
        # Python would wait for each worker, though one may be stuck on a hung engine. Everything is saved by now.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def nudge_alone() -> None:
    """`gridnap-nudge`, for an engine that takes a program and no arguments."""
    sys.argv.insert(1, "nudge")
    main()
