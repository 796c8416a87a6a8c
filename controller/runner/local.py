"""Commands on this host."""

import contextlib
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Protocol

from controller.errors import GridnapError, NoAnswerError

MAX_OUTPUT_BYTES = 1 << 30  # both streams together; sized for an engine's listing of 100,000 jobs
MAX_BRIEF_OUTPUT_BYTES = 16 << 20  # for a command that is asked for a word or a status
MEASURE_EVERY_S = 0.05


class TooMuchOutputError(NoAnswerError):
    """The command did start, so it may have had its effect."""

    def __init__(self, who: str, max_bytes: int) -> None:
        super().__init__(f"{who} printed more than {max_bytes / (1 << 20):g} MiB")


@dataclass(frozen=True, slots=True)
class Result:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def all_text(self) -> str:
        return (self.stderr + b"\n" + self.stdout).decode(errors="replace")

    @property
    def complaint(self) -> str:
        """One line for a message."""
        said = " ".join((self.stderr.strip() or self.stdout)[:300].decode(errors="replace").split())
        return f"exit {self.status}" + (f": {said}" if said else "")


class Runner(Protocol):
    def run(self, argv: Sequence[str], timeout_s: float, stdin: bytes = b"") -> Result:
        """Raises NoAnswerError past the deadline or the limit of output, and GridnapError if it could not start."""


class LocalRunner:
    def __init__(self, environment: Mapping[str, str] | None = None, max_output_bytes: int = MAX_OUTPUT_BYTES) -> None:
        self._max_output_bytes = max_output_bytes
        self._environment = {**os.environ, **(environment or {})}

    def run(self, argv: Sequence[str], timeout_s: float, stdin: bytes = b"") -> Result:
        # Not pipes, which a child left in the background would hold open; not files, which a full disk would refuse.
        with memory_file() as given, memory_file() as stdout, memory_file() as stderr:
            given.write(stdin)
            given.seek(0)
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=given if stdin else subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=self._environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise GridnapError(f"cannot run {argv[0]}: {error.strerror}") from None
            end_s = time.monotonic() + timeout_s
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(MEASURE_EVERY_S, timeout_s))
            while True:
                status = process.poll()
                if size_of(stdout) + size_of(stderr) > self._max_output_bytes:
                    kill_group(process)
                    raise TooMuchOutputError(argv[0], self._max_output_bytes)
                if status is not None:
                    return Result(status, contents_of(stdout), contents_of(stderr))
                if time.monotonic() >= end_s:
                    kill_group(process)
                    raise NoAnswerError(f"{argv[0]} gave no answer in {timeout_s:g} s")
                time.sleep(MEASURE_EVERY_S)


def may_become(user: str) -> bool:
    try:
        return os.geteuid() in (0, pwd.getpwnam(user).pw_uid)
    except KeyError:
        return False


def run_as_account(user: str, argv: Sequence[str], environment: Mapping[str, str], timeout_s: float) -> Result:
    """With just the environment that a service of that account would give the command."""
    if not may_become(user):
        raise GridnapError(f"only root and {user} can run a command as {user}")
    account = pwd.getpwnam(user)
    become = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
    clean = ["env", "-i", "-C", "/", *(f"{name}={value}" for name, value in environment.items())]
    words = [*(become if os.geteuid() != account.pw_uid else ()), *clean, *argv]
    return LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES).run(words, timeout_s)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)


def memory_file() -> IO[bytes]:
    return os.fdopen(os.memfd_create("output"), "w+b")


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def contents_of(file: IO[bytes]) -> bytes:
    """What it holds now, though a child in the background may write on."""
    return os.pread(file.fileno(), size_of(file), 0)
