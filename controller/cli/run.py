"""`gridnap run`: the daemon, with its status page."""

import logging
from typing import Annotated

import typer

from controller.cli.logs import LogFormat, goes_to_journal, start_logging
from controller.cli.options import Config
from controller.daemon.supervisor import Signals
from controller.errors import GridnapError, UsageError

log = logging.getLogger(__name__)


def run(
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Decide and log, but change nothing.")] = False,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False, help="Of standard error.")] = LogFormat.TEXT,
) -> None:
    """Run the daemon, in the foreground. `gridnap reload` or SIGHUP reloads its settings."""
    signals = Signals()  # before the slow imports, or a SIGHUP would end the process
    start_logging(log_format=log_format)
    from controller.daemon.service import run_daemon
    from controller.webstatus.server import start_web

    try:
        run_daemon(config, signals, start_web, forces_dry_run=dry_run)
    except GridnapError as error:
        if log_format is LogFormat.TEXT and not goes_to_journal():
            raise
        for line in str(error).splitlines():
            log.error("%s", line)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    except Exception:
        log.exception("a bug has ended the daemon")
        raise typer.Exit(1) from None
