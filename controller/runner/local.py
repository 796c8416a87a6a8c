"""Commands on this host."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from controller.errors import GridnapError, NoAnswerError

MAX_OUTPUT_BYTES = 1 << 30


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
        """Raises NoAnswerError past the deadline, and GridnapError if the command could not be started."""


class LocalRunner:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = {**os.environ, **(environment or {})}

    def run(self, argv: Sequence[str], timeout_s: float, stdin: bytes = b"") -> Result:
        # Not pipes, which a child left in the background would hold open; not files, which a full disk would refuse.
        with _input_file(stdin) as given, memory_file() as stdout, memory_file() as stderr:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=given,
                    stdout=stdout,
                    stderr=stderr,
                    env=self._environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise GridnapError(f"cannot run {argv[0]}: {error.strerror}") from None
            try:
                status = process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(1)
                raise NoAnswerError(f"{argv[0]} gave no answer in {timeout_s:g} s") from None
            return Result(status, _contents(stdout, argv[0]), _contents(stderr, argv[0]))


def memory_file() -> IO[bytes]:
    return os.fdopen(os.memfd_create("output"), "w+b")


def _input_file(content: bytes) -> IO[bytes]:
    if not content:
        return Path(os.devnull).open("rb")
    file = memory_file()
    file.write(content)
    file.seek(0)
    return file


def _contents(file: IO[bytes], program: str) -> bytes:
    if file.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:
        raise GridnapError(f"{program} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
    file.seek(0)
    return file.read()
