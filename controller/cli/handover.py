"""A reload starts the program anew within its process, so the PID and the state lock stay, and no thread does."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from controller.cli.settings_source import SettingsSource
from controller.errors import GridnapError
from controller.runner.local import memory_file

VARIABLE = "GRIDNAP_HANDOVER"
ORPHANS_GRACE_S = 60.0


class Handover(NamedTuple):
    """One version may write it and the next read it, so add only fields with defaults."""

    new: SettingsSource
    old: SettingsSource
    locks: tuple[int, ...]
    listener: int  # the control socket


def hand_over(handover: Handover, environment: Mapping[str, str]) -> NoReturn:
    # A script is run by its own name, which `ps` and `pidof` then still show.
    is_script = sys.orig_argv[1:] == sys.argv and os.access(sys.argv[0], os.X_OK)
    words = sys.argv if is_script else [sys.executable, *sys.orig_argv[1:]]
    with memory_file() as note:
        pickle.dump(handover, note)
        note.seek(0)
        for descriptor in (note.fileno(), handover.listener, *handover.locks):
            os.set_inheritable(descriptor, True)
        try:
            os.execve(words[0], words, {**os.environ, **environment, VARIABLE: str(note.fileno())})
        except OSError as error:
            raise GridnapError(f"cannot reload, since {words[0]} does not start: {error.strerror}") from None


def take_over() -> Handover | None:
    """None at a first start. Call it before any command is run."""
    if not (number := os.environ.pop(VARIABLE, "")):
        return None
    with os.fdopen(int(number), "rb") as note:
        handover: Handover = pickle.load(note)
    for descriptor in (handover.listener, *handover.locks):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_see_out, args=[_children()], name="orphans", daemon=True).start()
    return handover


def descriptor_of(path: Path) -> tuple[int, ...]:
    """Ours, unless someone has removed the file."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            found += [int(link.name)] if link.samefile(path) else []
    return tuple(found)


def _children() -> list[int]:
    children = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(file.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(file.parent.name))
    return children


def _see_out(orphans: list[int]) -> None:
    """The commands that were under way have lost the threads that would end them and wait for them."""
    deadline_s = time.monotonic() + ORPHANS_GRACE_S
    while (orphans := [pid for pid in orphans if _runs(pid)]) and time.monotonic() < deadline_s:
        time.sleep(0.5)
    for pid in orphans:
        with contextlib.suppress(OSError):
            if os.getsid(pid) == pid:  # as our commands are, and a `| logger` of the starting shell is not
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _runs(child: int) -> bool:
    try:
        return os.waitpid(child, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False
