"""Names a daemon's process in one word that every engine can store, and tells whether it still runs."""

import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

DOUBTED = ".doubted"  # ends the word of a claim whose holder has been asked for a sign of life
_STATE_FIELD, _START_FIELD = 0, 19  # of /proc/PID/stat, after the program's name


class DaemonId(NamedTuple):
    host: str
    pid: int
    birth: int  # in clock ticks since the boot; tells it from a later process with its number

    def __str__(self) -> str:
        return f"gridnap on {self.host} (process {self.pid})"

    @property
    def word(self) -> str:
        """A stored format."""
        return f"{self.host}.{self.pid}.{self.birth}"

    @staticmethod
    def parse(word: str) -> "DaemonId | None":
        found = re.fullmatch(r"([A-Za-z0-9.-]+)\.([1-9][0-9]{0,7})\.(0|[1-9][0-9]{0,17})", word.removesuffix(DOUBTED))
        return DaemonId(found[1], int(found[2]), int(found[3])) if found else None

    def is_alive(self) -> bool | None:
        """None if this host cannot tell."""
        if self.host != _own_host():
            return None
        try:
            return _birth(self.pid) == self.birth
        except OSError:
            return None if _exists(self.pid) else False  # /proc may hide other users' processes


def this_process() -> DaemonId:
    return DaemonId(_own_host(), os.getpid(), _birth(os.getpid()) or 0)


def _own_host() -> str:
    return re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())


def _birth(pid: int) -> int | None:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if fields[_STATE_FIELD] in (b"Z", b"X") else int(fields[_START_FIELD])


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
