"""`gridnap demo`."""

import logging
import os
import signal
from typing import Annotated

import typer

from controller.cli.logs import start_logging
from controller.cli.options import duration_s
from controller.errors import UsageError

SHORTEST_HISTORY_S, LONGEST_HISTORY_S = 3600, 400 * 86400
# It has no settings of yours to reload, so a SIGHUP means that its terminal has closed.
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The status page's port.")] = 8740,
    speed: Annotated[float, typer.Option(min=1, max=600, help="Simulated seconds in a real one.")] = 60,
    seed: Annotated[int, typer.Option(help="Chooses the synthetic jobs.")] = 7,
    history: Annotated[str, typer.Option(metavar="D", help="The simulated past to begin with; 0 for none.")] = "21d",
) -> None:
    """Run the daemon on a simulated cluster."""
    from controller.daemon.api import DaemonApi
    from controller.daemon.control import serving_control
    from controller.daemon.demo import demo_daemon
    from controller.daemon.row_log import minute_log
    from controller.model.callers import identify
    from controller.settings.values import Address
    from controller.webstatus.server import start_web

    history_s = parse_history(history)
    start_logging(line_format="[simulated] %(message)s")
    minute_log.setLevel(logging.WARNING)  # a line a second would bury the rest
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)  # so that the folder is removed
    with demo_daemon(speed, seed, history_s) as (daemon, config):
        count = len(daemon.settings.clusters[0].groups)
        print(f"A simulated cluster of {count} nodes with synthetic jobs, at {speed:g} times real speed.")
        print(f"Status page:  {start_web(DaemonApi(daemon), Address('127.0.0.1', port))}")
        print(f"Commands:     gridnap status --config {config}   (also why, report, hold, ...)")
        print(f"Admin token:  {daemon.tokens.create(identify(None, os.geteuid()), 'demo', 'admin', None)[0]}")
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: daemon.stop())
        with serving_control(daemon):
            print("Stop it with Ctrl-C.", flush=True)
            daemon.run()


def parse_history(text: str) -> float:
    seconds = duration_s("--history", text)
    if seconds and not SHORTEST_HISTORY_S <= seconds <= LONGEST_HISTORY_S:
        raise UsageError(f"--history: {text!r} is not between 1h and 400d; 0 means none")
    return seconds
