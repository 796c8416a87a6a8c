"""`gridnap demo`."""

import logging
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from controller.cli.logs import start_logging
from controller.cli.options import duration_s
from controller.errors import UsageError

if TYPE_CHECKING:
    from controller.daemon.demo.assembly import Demo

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
    from controller.daemon.demo.assembly import assembled_demo
    from controller.daemon.row_log import log, minute_log
    from controller.model.callers import identify
    from controller.settings.values import Address
    from controller.webstatus.server import start_web

    history_s = parse_history(history)
    start_logging(line_format="[simulated] %(message)s")
    minute_log.setLevel(logging.WARNING)  # a line a second would bury the rest
    log.addFilter(_FirstOfEachKind())
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)  # so that the folder is removed
    newcomer = identify(None, os.geteuid())
    with assembled_demo(newcomer, speed, seed, history_s) as made:
        daemon, config = made.daemon, shlex.quote(str(made.settings_file))
        count = len(daemon.settings.clusters[0].groups)
        print(f"A simulated cluster of {count} nodes with synthetic jobs, at {speed:g} times real speed.")
        print(f"Status page:  {start_web(DaemonApi(daemon), Address('127.0.0.1', port))}")
        print(f"Commands:     gridnap status --config {config}   (also why, report, hold, ...)")
        print(f"Admin token:  {daemon.tokens.create(newcomer, 'demo', 'admin', None)[0]}")
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: daemon.stop())
        with serving_control(daemon):
            print(_things_to_try(made), flush=True)
            daemon.run()


def _things_to_try(made: "Demo") -> str:
    failing = made.samples.failure.ids[0]
    return f"""
Commands that you submit are only simulated: none is run. Try these in another terminal:
  export GRIDNAP_CONFIG={shlex.quote(str(made.settings_file))}{_path_setting()}
  gridnap jobs
  gridnap jobs {made.samples.graph.ids[0]}
  gridnap submit {shlex.quote(str(made.graph_file))}
  gridnap sweep --run './solve {{size}}' -p size=1..8 --wait
  gridnap jobs log {failing}
  gridnap jobs retry {failing}

Watch the page for packing, a failed wake and the repair of a queue.
Only the first event of each kind is printed here; the page has all. Stop it with Ctrl-C.
"""


def _path_setting() -> str:
    """As after `make demo`, this gridnap may not be the one on the PATH."""
    own = shutil.which("gridnap", path=Path(sys.executable).parent)
    return f' PATH={shlex.quote(str(Path(own).parent))}:"$PATH"' if own and own != shutil.which("gridnap") else ""


class _FirstOfEachKind(logging.Filter):
    """Or the opening text would scroll away within seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[tuple[str, str]] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        action = getattr(record, "action", "")
        kind = action, getattr(record, "reason", "") if action in ("repair", "repaired") else ""
        is_new = kind not in self._seen
        self._seen.add(kind)
        return is_new


def parse_history(text: str) -> float:
    seconds = duration_s("--history", text)
    if seconds and not SHORTEST_HISTORY_S <= seconds <= LONGEST_HISTORY_S:
        raise UsageError(f"--history: {text!r} is not between 1h and 400d; 0 means none")
    return seconds
