"""`nudge`. OAR's scheduler waits for it, so it is brief. Slurm does not, so there it can stand in for the daemon."""

import fcntl
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir

TIMEOUT_S = 5.0
ASK_AGAIN_S = 1.0
INPUT_TIMEOUT_S = 1.0
MAX_INPUT_BYTES = 1 << 19


def nudge_or_wake(config: Path | None, nodes: str) -> dict[str, Any]:
    state_dir = find_state_dir(config)
    try:
        return client.call(state_dir, "nudge", TIMEOUT_S, nodes=nodes)
    except GridnapError as error:
        if isinstance(error, UsageError) or not os.access(state_dir / client.WAKE_LIST_NAME, os.R_OK):
            raise
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # slurmctld hands on its blocked signals, which defeat `timeout`
    # One process at a time, so that the limits count each boot. It wakes the nodes of those that wait here too.
    with (state_dir / client.WAKE_LIST_NAME).open("rb") as wake_list:
        fcntl.flock(wake_list, fcntl.LOCK_EX)
        daemon_is_back = threading.Event()
        threading.Thread(target=_await_daemon, args=[state_dir, nodes, daemon_is_back], daemon=True).start()
        from controller.cli.waking_alone import wake_called_nodes

        wake_called_nodes(config, daemon_is_back)
    return {"clusters": []}


def _await_daemon(state_dir: Path, nodes: str, is_back: threading.Event) -> None:
    while not is_back.is_set():
        try:
            client.call(state_dir, "nudge", TIMEOUT_S, nodes=nodes)
            is_back.set()
        except GridnapError:
            time.sleep(ASK_AGAIN_S)


def nodes_on_standard_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    deadline_s, read = time.monotonic() + INPUT_TIMEOUT_S, b""
    while len(read) < MAX_INPUT_BYTES and select.select([sys.stdin], [], [], max(deadline_s - time.monotonic(), 0))[0]:
        if not (more := os.read(sys.stdin.fileno(), 1 << 16)):
            return read.decode(errors="replace")
        read += more
    return read.rpartition(b"\n")[0].decode(errors="replace")  # half a name could be another node's
