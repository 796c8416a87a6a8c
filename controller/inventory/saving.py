"""Puts the settings file in place, whole or not at all, and never loses an old one."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

from controller.errors import GridnapError, UsageError

# Anyone may ask for the status, and for that must read state_dir from the file.
NEW_FILE_MODE = 0o644


def check_destination(path: Path, *, may_replace: bool) -> None:
    target = Path(os.path.realpath(path))
    if os.access(target, os.F_OK) and not target.is_file():
        raise UsageError(f"{path} is not a file; name one with --config, or use --print")
    if os.path.lexists(path) and not may_replace:
        raise _exists(path)
    folder = next(parent for parent in target.parents if os.access(parent, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"{path}: this user cannot write in {folder}; name another file with --config, or use --print")


def save(path: Path, text: str, *, may_replace: bool) -> Path | None:
    """Returns where the old file was kept."""
    target, backup = Path(os.path.realpath(path)), None  # a link stays a link
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".init-") as folder:
            new = Path(folder, target.name)
            with new.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            new.chmod(NEW_FILE_MODE)
            if may_replace and target.exists():
                _copy_rights(target, new)
                backup = _keep(target)
                new.replace(target)
            else:
                _link(new, target)
    except OSError as error:
        raise GridnapError(f"{path}: cannot write the settings: {error.strerror}") from None
    return backup


def _link(new: Path, target: Path) -> None:
    """Unlike a rename, it fails if someone has made the file while we asked the nodes."""
    try:
        target.hardlink_to(new)
    except FileExistsError:
        raise _exists(target) from None


def _keep(old: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".bak{number}" for number in itertools.count(2)))
    backup = next(path for suffix in suffixes if not os.path.lexists(path := old.with_name(old.name + suffix)))
    backup.hardlink_to(old)
    return backup


def _copy_rights(old: Path, new: Path) -> None:
    shutil.copymode(old, new)
    with contextlib.suppress(PermissionError):
        os.chown(new, old.stat().st_uid, old.stat().st_gid)


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} exists; --force replaces it and keeps a copy, and --print only shows the new settings")
