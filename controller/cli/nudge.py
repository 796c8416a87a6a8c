"""`gridnap nudge`, which is also `gridnap-nudge`."""

import os
import select
import sys
import time
from typing import Annotated

import typer

from controller.cli.logs import start_logging
from controller.cli.options import Config, Json
from controller.cli.output import show
from controller.daemon.offline.nudge import nudge_or_wake

INPUT_TIMEOUT_S = 1.0
MAX_INPUT_BYTES = 1 << 19


def nudge(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODES]", help="Else from standard input.")] = None,
    config: Config = None,
    as_json: Json = False,
    self_test: Annotated[bool, typer.Option("--self-test", hidden=True)] = False,
) -> None:
    """Have the daemon read the engine now. Made to be the engine's wake program; with no daemon it wakes by itself."""
    if self_test:
        from controller.daemon.checks.resume_program import answer_self_test

        show(answer_self_test(config, " ".join(nodes or ())), [], as_json=True)
        return
    start_logging()
    if nodes and "SLURM_JOB_ID" in os.environ:  # a reboot for that job, with the features that it wants after the nodes
        nodes = nodes[:1]
    named = " ".join(nodes) if nodes else _nodes_on_standard_input()
    is_oar_hook = bool(named) and not nodes  # Slurm gives arguments
    show(nudge_or_wake(config, named, is_oar_hook=is_oar_hook), [], as_json)


def _nodes_on_standard_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    deadline_s, read = time.monotonic() + INPUT_TIMEOUT_S, b""
    while len(read) < MAX_INPUT_BYTES and select.select([sys.stdin], [], [], max(deadline_s - time.monotonic(), 0))[0]:
        if not (more := os.read(sys.stdin.fileno(), 1 << 16)):
            return read.decode(errors="replace")
        read += more
    return read.rpartition(b"\n")[0].decode(errors="replace")  # half a name could be another node's
