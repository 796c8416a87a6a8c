"""An SSH connection through this host's `ssh`: a ControlMaster, which lives no longer than we do."""

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from controller.errors import NoAnswerError
from controller.runner.connection import (
    KEEPALIVE_S,
    KEEPALIVES_MISSED,
    Command,
    Deadline,
    FullError,
    Hop,
    NotStartedError,
    StaleError,
)
from controller.runner.local import (
    MEASURE_EVERY_S,
    Result,
    TooMuchOutputError,
    contents_of,
    kill_group,
    memory_file,
    size_of,
)

MAX_TEMP_PATH_BYTES = 50  # a socket's path has 107 at most, and ssh adds to ours

# We hold the other end of its input, which thus ends when we do, even by kill -9. `kill 0` is its own process group.
_GUARD = (
    'folder=$1; shift; exec 3<&0; { read -r _ <&3; rm -rf -- "$folder"; kill -s KILL 0; } & exec "$@" </dev/null 3<&-'
)
# What no ssh_config may change.
_FORCED = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ControlMaster=yes",
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "LogLevel=ERROR",
    f"ServerAliveInterval={KEEPALIVE_S}",
    f"ServerAliveCountMax={KEEPALIVES_MISSED}",
)

# The exit status of ssh alone would not tell what became of a command, so a wrapper runs it.
SSH_FAILED = 255
_READY = "gridnap-is-ready"
_OWN_255 = "gridnap-saw-255"
# The command starts only on our word, so until we give that it surely has not. One line with no `!`, for csh.
# The forced command power/gridnap-node knows it by its first words, and plays its part.
_WRAPPER = f'echo {_READY}; read go || exit; "$@"; s=$?; [ $s = {SSH_FAILED} ] && printf {_OWN_255} >&2; exit $s'
# How the wrapper reports a command that its host ended, as at a shutdown.
_KILLED = {128 + number for number in (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM)}


class SystemConnection:
    def __init__(self, hop: Hop, jump: "SystemConnection | None", _jump_by: Deadline, end_by: Deadline) -> None:
        program = shutil.which("ssh")
        if program is None:
            raise NotStartedError('client = "system" needs ssh on PATH')
        self._program = program
        self._host = hop.host
        with contextlib.ExitStack() as undo:
            try:
                self._start_master(hop, jump, undo)
            except OSError as error:
                raise NotStartedError(f"cannot run ssh: {error}") from None
            self._await_login(jump, end_by)
            self._undo = undo.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._master.poll() is None

    def run(self, command: Command, start_by: Deadline, end_by: Deadline) -> Result:
        line = shlex.join(["sh", "-c", _WRAPPER, "sh", *command.words])
        with contextlib.ExitStack() as stack:
            try:
                errors = stack.enter_context(memory_file())
                process = subprocess.Popen(
                    [*self._through_master(), "-T", "--", self._host, line],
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

    def close(self) -> None:
        self._undo.close()

    def _through_master(self) -> list[str]:
        # Without the failing proxy, an ssh that the master turns away would log in by itself, with none of our options.
        return [self._program, "-F", os.devnull, *_flags("LogLevel=ERROR", "ProxyCommand=false", self._control_path)]

    def _start_master(self, hop: Hop, jump: "SystemConnection | None", undo: contextlib.ExitStack) -> None:
        is_short = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMP_PATH_BYTES
        folder = tempfile.mkdtemp(prefix="gridnap-ssh-", dir=None if is_short else "/tmp")
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        self._socket = Path(folder, "socket")
        self._control_path = f"ControlPath={_quoted(self._socket)}"
        self._log = undo.enter_context(memory_file())
        options = [*_FORCED, self._control_path, *_options_of(hop)]
        if jump:
            # Not ProxyJump, which hands none of our options to the hop, and logs in to it anew each time.
            tunnel = shlex.join(jump._through_master()).replace("%", "%%")
            options.append(f"ProxyCommand={tunnel} -W '[%h]:%p' -- {jump._host}")
        self._master = undo.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "sh", folder, self._program, "-N", *_flags(*options), "--", hop.host],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},  # for the hops that ssh_config adds
                start_new_session=True,
            )
        )
        undo.callback(kill_group, self._master)  # while the guard lives, the id cannot pass to another group

    def _await_login(self, jump: "SystemConnection | None", end_by: Deadline) -> None:
        while not self._socket.exists():  # ssh makes it once it has logged in
            if not self.is_alive:
                said = os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace")
                if jump and not (jump.is_alive and jump._socket.exists()):
                    raise StaleError("the connection closed")
                raise NotStartedError(_why_refused(said) or f"ssh ended with {self._master.returncode}")
            if not end_by.left_s:
                raise NotStartedError("no answer in time")
            time.sleep(0.005)


def _await_ready(process: subprocess.Popen[bytes], errors: IO[bytes], start_by: Deadline, max_bytes: int) -> None:
    tail = b""
    try:
        for chunk in _stdout_chunks(process, start_by):
            tail = (tail + chunk)[-1000:]
            if f"{_READY}\n".encode() in tail:
                return
            if size_of(errors) > max_bytes:
                raise NotStartedError(str(TooMuchOutputError("the login", max_bytes)))
        status = process.wait(start_by.left_s)
    except (TimeoutError, subprocess.TimeoutExpired):
        raise StaleError("no answer in time") from None
    result = Result(status, tail, contents_of(errors))
    if status != SSH_FAILED:
        raise NotStartedError(f"the login ran no command, and gave {result.complaint}")
    if b"Session open refused" in result.stderr:
        raise FullError("it refused a session")
    raise StaleError("the connection closed")


def _start_and_collect(
    process: subprocess.Popen[bytes], errors: IO[bytes], end_by: Deadline, command: Command
) -> Result:
    with cast(IO[bytes], process.stdin) as pipe:
        pipe.write(b"go\n")
        if command.stdin:
            feeding = os.dup(pipe.fileno()), command.stdin
            threading.Thread(target=_feed, args=feeding, name="ssh input", daemon=True).start()
    stdout = bytearray()
    for chunk in _stdout_chunks(process, end_by):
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


def _stdout_chunks(process: subprocess.Popen[bytes], deadline: Deadline) -> Iterator[bytes]:
    """Until its end, and empty ones too, so that the caller can measure the other stream. Raises TimeoutError."""
    pipe, poll = cast(IO[bytes], process.stdout), select.poll()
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


def _options_of(hop: Hop) -> list[str]:
    options = []
    if hop.user:
        options.append(f"User={_in_quotes(hop.user)}")
    if hop.port:
        options.append(f"Port={hop.port}")
    if hop.key_file:
        options += [f"IdentityFile={_quoted(hop.key_file)}", "IdentitiesOnly=yes"]
    if hop.known_hosts:
        options += [f"UserKnownHostsFile={_quoted(hop.known_hosts)}", f"GlobalKnownHostsFile={os.devnull}"]
    return options


def _flags(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def _quoted(path: Path) -> str:
    return _in_quotes(str(path).replace("%", "%%"))


def _in_quotes(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _why_refused(said: str) -> str:
    """In words that do not name the host, where we can, so that `check` shows a shared fault once."""
    if "REVOKED HOST KEY" in said:
        return "its host key is revoked"
    if "HOST IDENTIFICATION HAS CHANGED" in said:
        return "its host key differs from the one in known_hosts"
    if "host key is known for" in said:
        return "its host key is not in known_hosts"
    if "forwarding request failed" in said or "stdio forwarding failed" in said:
        return "the jump host before it could not reach it"
    last_words = " ".join(" ".join(said.strip().splitlines()[-2:]).split())[:300]
    return f"it refused the login: {last_words}" if "Permission denied (" in said else last_words
