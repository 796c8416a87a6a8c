"""Fetches a data set by SFTP with its owner's keys, and checks it. Part of the helper: Python 3.6."""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import stat
import tempfile
from pathlib import Path

from controller.dispatch.asuser.children import run
from controller.dispatch.asuser.spool import Folder, RefusedError, checked_name

MAX_LISTING_BYTES = 1 << 28
_SSH_FAILED = 255
_HOST = re.compile(r"(?:(\w[\w.-]*)@)?(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?", re.ASCII)
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=15", "ClearAllForwardings=yes", "LogLevel=ERROR")
_HAS_SHELL = b"gridnap-sums\n"
# The path comes on stdin. One line with no `!`, for csh.
_SUMS = (
    "IFS= read -r p; command -v sha256sum >/dev/null || exit 0; echo gridnap-sums; "
    'if [ -d "$p" ]; then cd "$p" && find . -type d -o -type f -exec sha256sum {} + -o -print; '
    'else sha256sum <"$p"; fi'
)
_SUM_LINE = re.compile(r"(\\?)([0-9a-f]{64}) [ *](?:-|\./(.*))")
_LS_LINE = re.compile(r"(\S)\S+ +(?:\S+ +){3}(\d+) +\S+ +\S+ +\S+ (.*)")
_FOLDER = "folder"


class _Source:
    def __init__(self, host: str, path: str) -> None:
        found = _HOST.fullmatch(host)
        if not found:
            raise RefusedError(f"{host!r} is not a host to fetch from; write [user@]host[:port]")
        if not path or re.search(r"[\x00-\x1f\x7f]", path):
            raise RefusedError(f"{path!r} is not a path that SFTP can fetch")
        user, self._host, port = found.groups()
        options = [*_OPTIONS, *([f"User={user}"] if user else []), *([f"Port={port}"] if port else [])]
        self._flags = [word for option in options for word in ("-o", option)]
        self._name = f"{host}:{path}"
        self.path = path if path.startswith("/") else f"./{path}"

    def fetch(self, target: Path) -> None:
        self._sftp([f"get -R {_escaped(self.path)} {target.name}"], str(target.parent))

    def check(self, copy: Path) -> None:
        """Entries are named relative to the copy, so a single file's name is empty."""
        entries = _entries(copy)
        theirs = self._sums()
        if theirs is not None:
            ours = {name: _sha256(path) for name, path in entries.items() if not path.is_dir()}
        else:
            ours = {name: _FOLDER if path.is_dir() else str(path.stat().st_size) for name, path in entries.items()}
            theirs = self._sizes([name for name in ours if ours[name] == _FOLDER])
        for name in sorted({*ours, *theirs}):
            if ours.get(name) != theirs.get(name):
                fate = "differs from its source" if name in ours else "did not come; SFTP leaves out links and devices"
                raise RefusedError(f"the copy of {self._name} is not whole: {name or 'the file'} {fate}")

    def _sums(self) -> "dict[str, str] | None":
        """None if the host gives no shell, or has no sha256sum."""
        words = ["ssh", "-T", *self._flags, "--", self._host.strip("[]"), f"sh -c {shlex.quote(_SUMS)}"]
        outcome = run(words, None, os.fsencode(self.path) + b"\n", most_bytes=MAX_LISTING_BYTES)
        _, has_shell, listing = outcome.stdout.partition(_HAS_SHELL)
        if not has_shell and (outcome.status != _SSH_FAILED or b"exec request failed" in outcome.stderr):
            return None
        if outcome.status:
            raise RefusedError(f"cannot check {self._name}: {outcome._replace(stdout=b'').complaint}")
        sums = {}
        for line in filter(None, os.fsdecode(listing).split("\n")):
            found = _SUM_LINE.fullmatch(line)
            if not found:
                sums[line[2:]] = "not a file"
                continue
            name = found.group(3) or ""
            if found.group(1):
                name = re.sub(r"\\(.)", lambda hit: {"n": "\n", "r": "\r"}.get(hit.group(1), hit.group(1)), name)
            sums[name] = found.group(2)
        return sums

    def _sizes(self, folders: "list[str]") -> "dict[str, str]":
        if any(re.search(r"[\x00-\x1f]", name) for name in folders):
            raise RefusedError(f"cannot check {self._name}: a folder's name has a control character")
        places = [f"{self.path}/{name}" for name in folders] or [self.path]
        listing = self._sftp([f"ls -lan {_escaped(place)}" for place in places])
        sizes = {"": _FOLDER} if folders else {}
        for folder, block in zip(folders or [""], ("\n" + listing).split("\nsftp> ")[1:]):  # noqa: B905
            for found in filter(None, map(_LS_LINE.fullmatch, block.split("\n")[1:])):
                kind, size, path = found.groups()
                name = path.rpartition("/")[2] if folders else ""
                if name not in (".", ".."):
                    sizes[f"{folder}/{name}".lstrip("/")] = {"d": _FOLDER, "-": size}.get(kind, "not a file")
        return sizes

    def _sftp(self, commands: "list[str]", cwd: str = "/") -> str:
        words = ["env", "LC_ALL=C.UTF-8", "sftp", "-b", "-", *self._flags, "--", self._host]
        outcome = run(words, None, os.fsencode("\n".join(commands) + "\n"), cwd, MAX_LISTING_BYTES)
        if outcome.status:
            raise RefusedError(f"cannot fetch {self._name}: {outcome._replace(stdout=b'').complaint}")
        return os.fsdecode(outcome.stdout)


def stage(spool: Folder, key: str, host: str, path: str) -> None:
    source = _Source(host, path)
    with spool.below(f"data/{checked_name(key)}", create=True) as folder, Path(folder.path, "lock").open("a") as lock:
        with contextlib.suppress(OSError):  # without locks two may fetch at once, and the first to finish wins
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in Path(folder.path).glob("partial-*"):
                _remove(abandoned)
        if stat.S_ISDIR(folder.mode_of("copy")):
            return
        partial = Path(tempfile.mkdtemp(prefix="partial-", dir=folder.path))
        try:
            _fetch_checked(source, partial).rename(Path(folder.path, "copy"))
        except OSError:
            if not stat.S_ISDIR(folder.mode_of("copy")):
                raise
        finally:
            _remove(partial)


def unstage(spool: Folder, key: str) -> None:
    with contextlib.suppress(FileNotFoundError), spool.below(f"data/{checked_name(key)}") as folder:
        if folder.mode_of("copy"):  # first out of sight, so that half of it is never taken for the whole
            Path(folder.path, "copy").rename(Path(tempfile.mkdtemp(prefix="partial-", dir=folder.path), "copy"))
        _remove(Path(folder.path))


def _fetch_checked(source: _Source, partial: Path) -> Path:
    fetched = partial / "fetched"
    source.fetch(fetched)
    _open_up(partial)
    source.check(fetched)
    if fetched.is_dir():
        return fetched
    holder = partial / "holder"
    holder.mkdir()
    fetched.rename(holder / Path(source.path).name)
    return holder


def _entries(copy: Path) -> "dict[str, Path]":
    below = copy.rglob("*") if copy.is_dir() else ()
    return {"": copy, **{str(path.relative_to(copy)): path for path in below}}


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def _escaped(path: str) -> str:
    """For sftp's own parser, to which spaces, quotes and wildcards mean something."""
    return re.sub(r"""([ "'\\#*?\[])""", r"\\\1", path)


def _open_up(tree: Path) -> None:
    """Folders come with their source's modes, and a read-only one could be neither moved nor emptied."""
    for parent, names, _ in os.walk(str(tree)):
        for folder in (Path(parent, name) for name in names):
            if not folder.is_symlink():
                folder.chmod(folder.stat().st_mode | 0o700)


def _remove(tree: Path) -> None:
    _open_up(tree)
    shutil.rmtree(str(tree))
