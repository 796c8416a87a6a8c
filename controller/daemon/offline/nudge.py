"""Has the daemon read the engine, or stands in for one that cannot. Imports nothing heavy until then."""

import fcntl
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir

TIMEOUT_S = 5.0
ASK_AGAIN_S = 1.0


def nudge_or_wake(config: Path | None, nodes: str, *, is_oar_hook: bool) -> dict[str, Any]:
    state_dir = find_state_dir(config)
    may_wake = os.access(state_dir / client.WAKE_LIST_NAME, os.R_OK)
    try:
        # Slurm runs its program only once for a node. OAR runs its hook in each round, and waits for it.
        return _nudge(state_dir, nodes, awaits_reading=may_wake and not is_oar_hook)
    except GridnapError as error:
        if isinstance(error, UsageError | client.BusyError) or not may_wake:
            raise
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # slurmctld hands on its blocked signals, which defeat `timeout`
    # One process at a time, so that the limits count each boot. It wakes the nodes of those that wait here too.
    with (state_dir / client.WAKE_LIST_NAME).open("rb") as wake_list:
        try:
            fcntl.flock(wake_list, fcntl.LOCK_EX | (fcntl.LOCK_NB if is_oar_hook else 0))
        except BlockingIOError:
            return {"clusters": []}  # OAR runs its hook again in each round
        if is_oar_hook and not _go_into_background():
            return {"clusters": []}
        daemon_is_back = threading.Event()
        threading.Thread(target=_await_daemon, args=[state_dir, nodes, daemon_is_back], daemon=True).start()
        from controller.daemon.offline.waker import wake_called_nodes

        wake_called_nodes(config, "oar" if is_oar_hook else "slurm", daemon_is_back)
    return {"clusters": []}


def _nudge(state_dir: Path, nodes: str, *, awaits_reading: bool) -> dict[str, Any]:
    """Only a daemon that has read the engine since knows which nodes to wake."""
    answered_at_s = 0.0
    while True:
        asked_at_s = time.monotonic()
        waited_s = asked_at_s - answered_at_s if answered_at_s else 0.0
        try:
            answer = client.call(state_dir, "nudge", TIMEOUT_S, nodes=nodes, waited_s=waited_s)
            if not (awaits_reading and answer.get("is_unread")):
                return {"clusters": answer["clusters"]}
            answered_at_s = answered_at_s or asked_at_s
        except client.BusyError:
            if not awaits_reading:
                raise
        time.sleep(ASK_AGAIN_S)


def _go_into_background() -> bool:
    """OAR's scheduler waits for its hook. True in the child, which keeps the lock."""
    if os.fork():
        return False
    os.setsid()
    with Path(os.devnull).open("r+b") as nowhere:
        for descriptor in range(3):
            os.dup2(nowhere.fileno(), descriptor)
    return True


def _await_daemon(state_dir: Path, nodes: str, is_back: threading.Event) -> None:
    while not is_back.is_set():
        try:
            _nudge(state_dir, nodes, awaits_reading=True)
            is_back.set()
        except GridnapError:
            time.sleep(ASK_AGAIN_S)
