"""Runs on a node inside one engine job, and runs the commands that it pulls, one at a time.

This file is copied to the node by itself: standard library only, and nothing newer than Python 3.6.
"""

import contextlib
import hashlib
import json
import os
import random
import select
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

MAX_ANSWER_BYTES = 16 << 20
MAX_TRACE_BYTES = 1024
NETWORK_TIMEOUT_S = 15.0
FIRST_PAUSE_S = 0.05
LONGEST_IDLE_PAUSE_S = 1.0
LONGEST_RETRY_PAUSE_S = 10.0
UNKEPT_SLOWDOWN = 5  # without a kept connection each question costs the daemon a handshake

# A script has a process group of its own, which an engine that kills the agent's group would miss.
# The guard is told of each, and ends the last if the agent dies first.
GUARD = """while read -r line; do group=$line; done
[ -n "$group" ] && kill -s TERM "$group" && sleep "$1"
[ -n "$group" ] && kill -s KILL -- "-$group"
"""


class AwayError(Exception):
    """Asking again may help."""


class FatalError(Exception):
    """Asking again will not."""


class Link:
    """Questions to the listener, over one connection for as long as it lasts."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.place = "{host} port {port}".format(**settings)
        self.was_reached = False
        self.slowdown = 1
        self._settings = settings
        self._stream: Any = None
        # The pin stands in for names, authorities and dates, so a node's clock does not matter.
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_NONE

    def ask(self, **question: object) -> "dict[str, Any]":
        question.update(pilot=self._settings["tag"], token=self._settings["token"])
        try:
            if self._stream is None:
                self._stream = self._connect()
            self._stream.write(json.dumps(question).encode() + b"\n")
            self._stream.flush()
            line = self._stream.readline(MAX_ANSWER_BYTES)
            if len(line) == MAX_ANSWER_BYTES:
                raise FatalError(f"a command takes more than {MAX_ANSWER_BYTES} bytes")
            if not line.endswith(b"\n"):
                raise OSError("the connection was closed")
            answer: dict[str, Any] = json.loads(line.decode())
        except (OSError, ValueError) as error:
            self.close()
            raise AwayError(str(error)) from None
        self.was_reached = True
        self.slowdown = 1 if answer.get("keep") else UNKEPT_SLOWDOWN
        if not answer.get("keep"):
            self.close()
        if "refused" in answer:
            raise FatalError(f"the listener at {self.place} refused this pilot: {answer['refused']}")
        if answer.get("busy"):
            raise AwayError("it is busy")
        return answer

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with contextlib.suppress(OSError):
                stream.close()

    def _connect(self) -> Any:
        with socket.create_connection((self._settings["host"], self._settings["port"]), NETWORK_TIMEOUT_S) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._context.wrap_socket(plain) as secure:
                if hashlib.sha256(secure.getpeercert(True) or b"").hexdigest() != self._settings["certificate_sha256"]:
                    fault = AwayError if self.was_reached else FatalError
                    raise fault(f"the certificate at {self.place} is not the listener's")
                return secure.makefile("rwb")  # which holds the socket open


class Agent:
    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._link = Link(settings)
        self._is_running = False
        self._was_signalled = False
        self._must_abort = False
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "gridnap-guard", str(settings["grace_s"])],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        signal.set_wakeup_fd(self._wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def work(self) -> None:
        finished = None
        idle_since_s, pause_s = None, FIRST_PAUSE_S
        while True:
            answer = self._pull(finished)
            if answer["must_leave"]:
                return
            is_repeat = finished is not None and answer["run"] == finished["run"]
            if answer["run"] and not is_repeat:
                finished = {"run": answer["run"], "trace": self._run(answer["run"], answer["script"])}
                idle_since_s, pause_s = None, FIRST_PAUSE_S
                continue
            if not is_repeat:
                finished = None
            idle_since_s = idle_since_s or time.monotonic()
            left_s = idle_since_s + self._settings["idle_s"] - time.monotonic()
            if left_s <= 0:
                return
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, LONGEST_IDLE_PAUSE_S * self._link.slowdown)

    def _pull(self, finished: "dict[str, Any] | None") -> "dict[str, Any]":
        began_s, pause_s = time.monotonic(), FIRST_PAUSE_S
        while True:
            try:
                return self._link.ask(finished=finished)
            except AwayError as error:
                patience_s = self._settings["patience_s" if self._link.was_reached else "first_patience_s"]
                left_s = began_s + patience_s - time.monotonic()
                if left_s <= 0:
                    raise FatalError(f"cannot reach the listener at {self._link.place}: {error}") from None
            time.sleep(min(pause_s * random.uniform(0.5, 1), left_s))  # so that pilots do not all come back at once
            pause_s = min(2 * pause_s, LONGEST_RETRY_PAUSE_S)

    def _on_signal(self, *_: object) -> None:
        if not self._is_running:
            sys.exit(128 + signal.SIGTERM)
        self._was_signalled = True

    def _run(self, run: str, script: str) -> "dict[str, Any]":
        began_s = time.monotonic()
        try:
            text = script.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:  # it would end every pilot that pulled it
            print(f"gridnap pilot: the script of {run} is not valid text", file=sys.stderr)
            return {"ending": "killed"}
        self._is_running, self._must_abort = True, False
        process = start_script(text)
        self._tell_guard(str(process.pid))
        has_ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(run, has_ended), daemon=True)
        watcher.start()
        assert process.stdout is not None
        with process.stdout:
            tail = self._follow(process.pid, process.stdout)
        self._tell_guard("")
        process.wait()
        seconds = time.monotonic() - began_s
        has_ended.set()
        self._is_running = False
        if self._was_signalled:
            # No report: it would pull a command that nobody runs, and a lost pilot's is queued again anyway.
            sys.exit(128 + signal.SIGTERM)
        watcher.join()
        killed = {"has_started": True, "host": socket.gethostname(), "ending": "killed", "seconds": seconds}
        return last_trace(tail) or killed

    def _follow(self, pid: int, output: IO[bytes]) -> bytes:
        """The end of the script's output. It is left unreaped, so that its id cannot be another's when we signal."""
        os.set_blocking(output.fileno(), False)
        sources, tail, kill_at_s = [self._woken, output.fileno()], b"", None
        while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            if kill_at_s is None and (self._must_abort or self._was_signalled):
                os.kill(pid, signal.SIGTERM)
                kill_at_s = time.monotonic() + self._settings["grace_s"]
            if kill_at_s is not None and time.monotonic() >= kill_at_s:
                break
            timeout_s = 1.0 if kill_at_s is None else max(kill_at_s - time.monotonic(), 0)
            for source in select.select(sources, [], [], timeout_s)[0]:
                chunk = os.read(source, 1 << 16)
                if not chunk:
                    sources.remove(source)
                elif source != self._woken:
                    tail = (tail + chunk)[-2 * MAX_TRACE_BYTES :]
        # As at the end of an engine job, nothing stays behind.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        with contextlib.suppress(BlockingIOError):
            tail += os.read(output.fileno(), 1 << 20)  # the most that a pipe holds
        return tail

    def _watch(self, run: str, has_ended: threading.Event) -> None:
        while not has_ended.wait(self._settings["ask_every_s"] * self._link.slowdown):
            with contextlib.suppress(AwayError, FatalError):  # only a clear no ends a command
                if not self._link.ask(running=run)["may_go_on"]:
                    self._must_abort = True
                    os.write(self._wake, b"!")
                    return

    def _tell_guard(self, group: str) -> None:
        assert self._guard.stdin is not None
        with contextlib.suppress(OSError):
            self._guard.stdin.write(group.encode() + b"\n")


def start_script(script: bytes) -> "subprocess.Popen[bytes]":
    # A file with no name leaves nothing behind. On stdin, a command could eat the rest of its own script.
    with tempfile.TemporaryFile() as file:
        file.write(script)
        file.seek(0)
        return subprocess.Popen(
            ["/bin/sh", f"/dev/fd/{file.fileno()}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=[file.fileno()],
            start_new_session=True,
        )


def last_trace(output: bytes) -> "dict[str, Any] | None":
    try:
        trace = json.loads(output.rstrip().rpartition(b"\n")[2][: 2 * MAX_TRACE_BYTES].decode("utf-8", "replace"))
        fits = len(json.dumps(trace, allow_nan=False)) <= MAX_TRACE_BYTES
    except (ValueError, RecursionError):
        return None
    return trace if fits and isinstance(trace, dict) and trace.get("ending") else None


def main() -> None:
    try:
        Agent(json.loads(Path(sys.argv[1]).read_bytes().decode())).work()
    except (FatalError, OSError, ValueError) as error:
        sys.exit(f"gridnap pilot on {socket.gethostname()}: {error}")


if __name__ == "__main__":
    main()
