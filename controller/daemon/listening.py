"""Makes the control socket."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path

from controller.daemon.client import SOCKET_NAME, socket_address, spare_name_prefix
from controller.errors import GridnapError

MAX_WAITING_CONNECTIONS = 128


@contextlib.contextmanager
def control_socket(state_dir: Path, inherited: int | None = None) -> Iterator[socket.socket]:
    """The caller owns the state folder, so a socket found there is a dead daemon's."""
    path = state_dir / SOCKET_NAME
    with socket.socket(socket.AF_UNIX, fileno=inherited) as listener:
        try:
            if inherited is None:
                _bind(listener, state_dir)
                listener.listen(MAX_WAITING_CONNECTIONS)
        except OSError as error:
            raise GridnapError(f"cannot listen on {path}: {error.strerror}") from None
        try:
            yield listener
        finally:
            with contextlib.suppress(OSError):  # the folder is read-only
                path.unlink()


def _bind(listener: socket.socket, state_dir: Path) -> None:
    if not os.access(state_dir, os.W_OK):
        # An abstract name needs no file. Its end is random, so that nobody can take it first.
        listener.bind(f"\0{spare_name_prefix(state_dir)}{secrets.token_hex(8)}")
        return
    (state_dir / SOCKET_NAME).unlink(missing_ok=True)
    with socket_address(state_dir) as address:
        listener.bind(address)
    (state_dir / SOCKET_NAME).chmod(0o666)
