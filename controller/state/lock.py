"""One daemon for each state folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from controller.errors import GridnapError


class InUseError(GridnapError):
    pass


def make_state_dir(state_dir: Path) -> None:
    try:
        if not state_dir.exists():
            state_dir.mkdir(parents=True)
            state_dir.chmod(0o755)  # anyone may reach the control socket
    except OSError as error:
        raise GridnapError(f"cannot use state_dir {state_dir}: {error.strerror}") from None


def is_read_only(state_dir: Path) -> bool:
    """For every user, as after a fault of its disk."""
    try:
        return bool(os.statvfs(state_dir).f_flag & os.ST_RDONLY)
    except OSError:
        return False


def _open_lock(state_dir: Path) -> int:
    """A lock needs no right to write. The folder itself is the last choice, since any user could lock that."""
    path = state_dir / "lock"
    if is_read_only(state_dir):
        return os.open(path if path.exists() else state_dir, os.O_RDONLY)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


@contextlib.contextmanager
def own_state_dir(state_dir: Path) -> Iterator[int]:
    """Gives the lock. The kernel drops it with the process, so a restart after a crash takes over at once."""
    make_state_dir(state_dir)
    try:
        descriptor = _open_lock(state_dir)
    except OSError as error:
        raise GridnapError(f"cannot use state_dir {state_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another gridnap is already running on {state_dir}") from None
        yield descriptor
    finally:
        os.close(descriptor)
