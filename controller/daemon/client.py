"""The command line's end of the control socket: one line of JSON each way. Imports nothing heavy."""

import contextlib
import json
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from controller.errors import GridnapError, UsageError

SOCKET_NAME = "control.sock"
WAKE_LIST_NAME = "wake-list.json"
TIMEOUT_S = 60.0
_CREDENTIALS = struct.Struct("iII")


class NoDaemonError(GridnapError):
    pass


class BusyError(GridnapError):
    """A daemon runs, and has turned the request away unread."""


class CutOffError(GridnapError):
    """The request may have had its effect."""


@contextlib.contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """By way of the folder's descriptor, since a socket's path may have only 107 bytes."""
    descriptor = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)


def _connect(connection: socket.socket, state_dir: Path, timeout_s: float) -> None:
    """Waits its turn while others fill the socket's queue; under Python's own timeout it would fail at once."""
    seconds, microseconds = divmod(max(round(timeout_s * 1e6), 1), 10**6)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", seconds, microseconds))
    with socket_address(state_dir) as address:
        connection.connect(address)
    connection.settimeout(timeout_s)


def peer_ids(connection: socket.socket) -> tuple[int, int]:
    """The uid and the gid at the other end, as the kernel tells them."""
    _, uid, gid = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return uid, gid


def spare_name_prefix(state_dir: Path) -> str:
    """Of the abstract socket on which a daemon listens if its state folder is read-only."""
    folder = state_dir.stat()
    return f"gridnap-{folder.st_dev}-{folder.st_ino}-"


def _connected(state_dir: Path, timeout_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        _connect(connection, state_dir, timeout_s)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError) and (spare := _spare(state_dir, timeout_s)):
            return spare
        raise
    return connection


def _spare(state_dir: Path, timeout_s: float) -> socket.socket | None:
    """Anyone can listen under such a name, so only root and the folder's owner are believed."""
    pattern = rf" @({spare_name_prefix(state_dir)}\w+)$".encode()
    for name in set(re.findall(pattern, Path("/proc/net/unix").read_bytes(), re.MULTILINE)):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(timeout_s)  # under which a full queue fails at once
        with contextlib.suppress(OSError):
            connection.connect(b"\0" + name)
            if peer_ids(connection)[0] in (0, state_dir.stat().st_uid):
                return connection
        connection.close()
    return None


def call(
    state_dir: Path, command: str, timeout_s: float = TIMEOUT_S, body: bytes = b"", /, **arguments: Any
) -> dict[str, Any]:
    try:
        with _connected(state_dir, timeout_s) as connection:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal may come before the end
                connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n" + body)
            with connection.makefile("rb") as stream:
                if not (line := stream.readline()):
                    raise EOFError("it has ended, or is reloading")
                answer: dict[str, Any] = json.loads(line)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NoDaemonError(f"no daemon is running on {state_dir}; start it with `gridnap run`") from None
    except (OSError, EOFError, ValueError) as error:
        raise CutOffError(f"no answer from the daemon at {state_dir / SOCKET_NAME}: {error}") from None
    if answer.get("is_busy"):
        raise BusyError(answer["error"])
    if "error" in answer:
        raise (UsageError if answer.get("is_usage") else GridnapError)(answer["error"])
    return answer
