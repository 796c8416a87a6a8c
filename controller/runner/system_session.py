"""One command through this host's `ssh`, whose exit status 255 alone would not tell what became of it."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator
from typing import IO

from controller.errors import NoAnswerError
from controller.runner.connection import Command, Deadline, FullError, NotStartedError, StaleError
from controller.runner.local import MEASURE_EVERY_S, Result, TooMuchOutputError, contents_of, memory_file, size_of

SSH_FAILED = 255
_READY = "gridnap-is-ready"
_OWN_255 = "gridnap-saw-255"
# The command starts only on our word, so until we give that it surely has not. One line with no `!`, for csh.
# The forced command power/gridnap-node knows it by its first words, and plays its part.
_WRAPPER = f'echo {_READY}; read go || exit; "$@"; s=$?; [ $s = {SSH_FAILED} ] && printf {_OWN_255} >&2; exit $s'
# How the wrapper reports a command that its host ended, as at a shutdown.
_KILLED = {128 + number for number in (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM)}


def run(ssh: list[str], command: Command, start_by: Deadline, end_by: Deadline) -> Result:
    with contextlib.ExitStack() as stack:
        try:
            errors = stack.enter_context(memory_file())
            process = subprocess.Popen(
                [*ssh, shlex.join(["sh", "-c", _WRAPPER, "sh", *command.words])],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise NotStartedError(f"cannot run ssh: {error.strerror}") from None
        stack.enter_context(process)
        stack.callback(process.kill)
        _await_ready(process, errors, start_by, command.max_output_bytes)
        try:
            return _start_and_collect(process, errors, end_by, command)
        except (OSError, subprocess.TimeoutExpired):
            raise NoAnswerError from None


def last_words(said: str) -> str:
    return " ".join(" ".join(said.strip().splitlines()[-2:]).split())[:300]


def _await_ready(process: subprocess.Popen[bytes], errors: IO[bytes], start_by: Deadline, max_bytes: int) -> None:
    heard = b""
    try:
        for chunk in _chunks(process.stdout, start_by):
            heard = (heard + chunk)[-1000:]
            if f"{_READY}\n".encode() in heard:
                return
            if size_of(errors) > max_bytes:
                raise NotStartedError(str(TooMuchOutputError("the login", max_bytes)))
        status = process.wait(start_by.left_s)
    except (TimeoutError, subprocess.TimeoutExpired):
        raise StaleError("no answer in time") from None
    result = Result(status, heard, contents_of(errors))
    if status != SSH_FAILED:
        raise NotStartedError(f"the login ran no command, and gave {result.complaint}")
    if b"Session open refused" in result.stderr:
        raise FullError("it refused a session")
    raise StaleError("the connection closed")


def _start_and_collect(
    process: subprocess.Popen[bytes], errors: IO[bytes], end_by: Deadline, command: Command
) -> Result:
    if process.stdin:
        with process.stdin:
            process.stdin.write(b"go\n")
            if command.stdin:
                feeding = os.dup(process.stdin.fileno()), command.stdin
                threading.Thread(target=_feed, args=feeding, name="ssh input", daemon=True).start()
    stdout = bytearray()
    for chunk in _chunks(process.stdout, end_by):
        stdout += chunk
        if len(stdout) + size_of(errors) > command.max_output_bytes:
            raise TooMuchOutputError("the command", command.max_output_bytes)
    status, stderr = process.wait(end_by.left_s), contents_of(errors)
    if status < 0 or status in _KILLED or (status == SSH_FAILED and _OWN_255.encode() not in stderr):
        raise NoAnswerError
    return Result(status, bytes(stdout), stderr.replace(_OWN_255.encode(), b""))


def _feed(descriptor: int, stdin: bytes) -> None:
    # The command may end without reading it all.
    with contextlib.suppress(OSError), os.fdopen(descriptor, "wb") as pipe:
        pipe.write(stdin)


def _chunks(pipe: IO[bytes] | None, deadline: Deadline) -> Iterator[bytes]:
    """Until its end, and empty ones too, so that the caller can measure the other stream. Raises TimeoutError."""
    if pipe is None:
        return
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    while left_s := deadline.left_s:
        if not poll.poll(min(left_s, MEASURE_EVERY_S) * 1000):
            yield b""
        elif chunk := os.read(pipe.fileno(), 1 << 16):
            yield chunk
        else:
            yield b""
            return
    raise TimeoutError
