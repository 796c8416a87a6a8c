"""The `gridnap` program. Help and completion load every command's file, so none imports anything slow at its top."""

import importlib
import os
import sys
import threading
from typing import Annotated

import typer

from controller import __version__
from controller.cli.options import Config
from controller.cli.output import print_errors
from controller.errors import GridnapError, UsageError

# In the order of --help. A command is the function of its name, in the file of its name unless it shares one.
_ORDERS = "wake", "sleep", "hold", "unhold", "pause", "resume"
_COMMANDS = (
    *("demo", "init", "check", "run", "go-live", "reload", "status", "why", *_ORDERS, "release", "forget", "nudge"),
    *("stopped", "inspect", "report", "replay", "maintenance", "patch", "nagios", "alert", "token"),
    *("submit", "sweep", "jobs", "priority", "data"),
)
_SHARED_FILES = dict.fromkeys(_ORDERS, "orders") | {"sweep": "submit"}


def make_app(first_word: str = "") -> typer.Typer:
    """If that word is a command, only that one is loaded, so that it starts fast."""
    app = typer.Typer(
        help="Puts a batch cluster's idle nodes to sleep, wakes them for jobs, and accounts for the energy.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(invoke_without_command=True)(_before_any_command)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        function = name.replace("-", "_")
        file = importlib.import_module(f"controller.cli.{_SHARED_FILES.get(name, function)}")
        app.command()(getattr(file, function))
    return app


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


def main() -> None:
    status = 0
    try:
        make_app(*sys.argv[1:2])(prog_name="gridnap")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except GridnapError as error:
        print_errors(str(error).splitlines())
        status = 2 if isinstance(error, UsageError) else 1
    if threading.active_count() > 1:
        # Python would wait for each worker, though one may be stuck on a hung engine. Everything is saved by now.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def nudge_alone() -> None:
    """`gridnap-nudge`, for an engine that takes a program and no arguments."""
    sys.argv.insert(1, "nudge")
    main()
