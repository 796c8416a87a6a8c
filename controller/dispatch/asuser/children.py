"""Runs a program for the helper, which cannot use controller.runner on a host without gridnap. Python 3.6."""

import os
import subprocess
import tempfile
from typing import NamedTuple

from controller.dispatch.asuser.login import Login
from controller.dispatch.asuser.spool import RefusedError


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def complaint(self) -> str:
        said = " ".join((self.stderr + b" " + self.stdout)[:500].decode(errors="replace").split())
        return f"exit {self.status}" + (f": {said}" if said else "")


class ProgramTimeoutError(RefusedError):
    """The program outlasted its deadline, and may have had its effect."""


def run(
    words: "list[str]",
    timeout_s: "float | None",
    stdin: bytes = b"",
    cwd: str = "/",
    most_bytes: int = 1 << 16,
    login: "Login | None" = None,
    variables: "dict[str, str] | None" = None,
) -> Outcome:
    # Not pipes, which a child left in the background would hold open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        given.write(stdin)
        given.seek(0)
        try:
            status = subprocess.call(
                words,
                stdin=given,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                timeout=timeout_s,
                env={**os.environ, **(variables or {})},
                preexec_fn=login.enter if login else None,
            )
        except subprocess.TimeoutExpired:
            raise ProgramTimeoutError(f"{words[0]} gave no answer in {timeout_s:g} s") from None
        except OSError as error:
            raise RefusedError(f"cannot run {words[0]}: {error.strerror}") from None
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(status, stdout.read(most_bytes), stderr.read(1 << 16))
