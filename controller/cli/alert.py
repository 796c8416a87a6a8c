"""`gridnap alert`."""

from typing import Annotated

import typer

from controller.cli.options import Config


def alert(
    test: Annotated[bool, typer.Option("--test", help="Send a test to every URL.")] = False, config: Config = None
) -> None:
    """Send an alert if the daemon is not running, and none was sent for that. Made for cron or ExecStopPost."""
    from controller.daemon.offline.requests import send_alert

    print(send_alert(config, is_test=test))
