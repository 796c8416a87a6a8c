"""The command line's end of a reload. Imports nothing heavy."""

import contextlib
import hashlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from controller.daemon import client
from controller.errors import GridnapError
from controller.model.api import Document
from controller.settings.file import find_state_dir, locate

ASK_EVERY_S = 0.25
PATIENCE_S = 600.0
STATE_DIR_MOVED = "state_dir has changed; stop the daemon, move the folder, and start it again"


class StateDirMovedError(GridnapError):
    pass


def _socket_name(settings_path: Path) -> str:
    return f"\0gridnap-settings-{hashlib.sha256(os.fsencode(os.path.realpath(settings_path))).hexdigest()[:32]}"


@contextlib.contextmanager
def known_by_settings(path: Path) -> Iterator[None]:
    """For the daemon. Once its file names another state_dir, nothing else shows that it runs. It accepts nobody."""
    with socket.socket(socket.AF_UNIX) as sign:
        with contextlib.suppress(OSError):
            sign.bind(_socket_name(path))
            sign.listen(socket.SOMAXCONN)
        yield


def _has_daemon(path: Path) -> bool:
    """Anyone can listen under such a name, so only root, the caller and the file's owner are believed."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(_socket_name(path))
        return client.peer_ids(connection)[0] in (0, os.geteuid(), path.stat().st_uid)
    return False


def ask_daemon(config: Path | None, step: str = "", timeout_s: float = PATIENCE_S) -> Document:
    """`Reloader.answer` has the steps, and the fields of the answer."""
    try:
        return client.call(find_state_dir(config), "reload", timeout_s, step=step)
    except client.NoDaemonError:
        if _has_daemon(locate(config)):
            raise StateDirMovedError(STATE_DIR_MOVED) from None
        raise


def is_daemons_file(config: Path | None, answer: Document) -> bool:
    return os.path.realpath(locate(config)) == os.path.realpath(str(answer["path"]))


def require_daemons_file(config: Path | None, answer: Document) -> None:
    if not is_daemons_file(config, answer):
        raise GridnapError(f"the daemon reads {answer['path']}, and not {locate(config)}; name that with --config")


def reload_and_wait(config: Path | None, step: str = "begin") -> Document:
    """The daemon's answer once it has taken or refused the file. One that was restarted meanwhile has read it too."""
    state_dir, give_up_at = find_state_dir(config), time.monotonic() + PATIENCE_S
    asked_at = ask_daemon(config, step)["asked_at"]
    while time.monotonic() < give_up_at:
        time.sleep(ASK_EVERY_S)
        try:
            if (answer := client.call(state_dir, "reload"))["read_at"] >= asked_at:
                return answer
        except client.NoDaemonError:
            raise GridnapError("the daemon ended during the reload; see its log, and start it again") from None
        except (client.CutOffError, client.BusyError):
            continue
    raise GridnapError(f"the reload is not over after {PATIENCE_S / 60:g} minutes; see the daemon's log")
