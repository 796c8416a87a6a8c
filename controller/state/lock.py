"""One daemon for each state folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from controller.errors import GridnapError


def make_state_dir(state_dir: Path) -> None:
    try:
        if not state_dir.exists():
            state_dir.mkdir(parents=True)
            state_dir.chmod(0o755)  # anyone may reach the control socket
    except OSError as error:
        raise GridnapError(f"cannot use state_dir {state_dir}: {error.strerror}") from None


@contextlib.contextmanager
def own_state_dir(state_dir: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so a restart after a crash takes over at once."""
    make_state_dir(state_dir)
    try:
        descriptor = os.open(state_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise GridnapError(f"cannot use state_dir {state_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GridnapError(f"another gridnap is already running on {state_dir}") from None
        yield
    finally:
        os.close(descriptor)
