"""A user's spool folder, opened as that user and without following any link. Part of the helper: Python 3.6."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class RefusedError(Exception):
    """Its message goes back to the daemon."""


class NotPlainError(RefusedError):
    """A link, a pipe or the like stands where the spool should have a file or a folder."""


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise RefusedError(f"{name!r} cannot be a name in the spool")
    return name


class Folder:
    def __init__(self, path: str, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor

    @contextlib.contextmanager
    def below(self, relative: str, *, create: bool = False) -> "Iterator[Folder]":
        with contextlib.ExitStack() as stack:
            folder = self
            for name in relative.split("/"):
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(checked_name(name), 0o700, dir_fd=folder.descriptor)
                folder = Folder(f"{folder.path}/{name}", folder._open(name, _FOLDER))
                stack.callback(os.close, folder.descriptor)
            yield folder

    def mode_of(self, name: str) -> int:
        """0 if there is no such thing."""
        try:
            return os.stat(name, dir_fd=self.descriptor, follow_symlinks=False).st_mode
        except FileNotFoundError:
            return 0

    def stamp_of(self, name: str) -> str:
        """Changes when it is touched. Empty if there is no such thing."""
        try:
            return str(os.stat(name, dir_fd=self.descriptor, follow_symlinks=False).st_mtime_ns)
        except FileNotFoundError:
            return ""

    def create(self, name: str, text: str = "", mode: int = 0o600) -> None:
        """Raises FileExistsError, so of two at once only one succeeds."""
        with os.fdopen(self._open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(text.encode(errors="replace"))

    def read(self, name: str, offset: int, most_bytes: int) -> "tuple[bytes, int, int]":
        """The bytes, where they begin, and the file's size."""
        descriptor = self._open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            facts = os.fstat(descriptor)
            if not stat.S_ISREG(facts.st_mode) or facts.st_nlink > 1 or facts.st_uid != os.getuid():
                raise NotPlainError(f"{self.path}/{name} is not a plain file of its owner's")
            start = max(0, facts.st_size + offset) if offset < 0 else min(offset, facts.st_size)
            return os.pread(descriptor, min(most_bytes, facts.st_size - start), start), start, facts.st_size
        finally:
            os.close(descriptor)

    def note(self, name: str, most_bytes: int) -> str:
        """Nothing, if the file is missing or is not a plain one."""
        try:
            return self.read(name, 0, most_bytes)[0].decode(errors="replace")
        except (FileNotFoundError, PermissionError, NotPlainError):
            return ""

    def _open(self, name: str, flags: int, mode: int = 0o600) -> int:
        try:
            return os.open(checked_name(name), flags | os.O_NOFOLLOW, mode, dir_fd=self.descriptor)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.ENXIO):
                raise NotPlainError(f"{self.path}/{name} is a link, or not what gridnap put there") from None
            error.filename = f"{self.path}/{name}"
            raise


def open_spool(path: str) -> Folder:
    with contextlib.suppress(FileExistsError):
        Path(path).mkdir(0o700)
    facts = os.lstat(path)
    if stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.getuid():
        descriptor = os.open(path, _FOLDER)
        if os.path.samestat(facts, os.fstat(descriptor)):
            if facts.st_mode & 0o077:
                os.fchmod(descriptor, 0o700)
            return Folder(path, descriptor)
    raise RefusedError(f"the spool folder {path} is a link, or is not its user's own folder; remove it")
