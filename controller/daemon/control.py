"""The daemon's end of the control socket. Anyone may look; only admins may give orders."""

import contextlib
import functools
import io
import json
import logging
import math
import os
import pwd
import secrets
import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from controller.daemon.api import NODE_VERBS, DaemonApi
from controller.daemon.client import SOCKET_NAME, peer_ids, socket_address, spare_name_prefix
from controller.daemon.runtime import Daemon
from controller.dispatch.formats.limits import CONTENT_BYTES
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.model.callers import Caller, identify
from controller.model.orders import Verb
from controller.text import quoted

MAX_WAITING_CONNECTIONS = 128
MAX_REQUEST_BYTES = 8 << 20  # enough for what a replay has learned
MAX_CONNECTIONS_PER_USER = 16
MAX_CONNECTIONS_OF_NON_ADMINS = 128  # together; with user namespaces, one person has thousands of uids
MAX_REQUESTS_PER_WINDOW = 1000  # of each user, but root, the daemon's own and SlurmUser
RATE_WINDOW_S = 10.0
LAST_ANSWERS_S = 5.0
CLIENT_TIMEOUT_S = 30.0  # for the whole request, and again for the whole answer
MAX_LISTED = 10_000

log = logging.getLogger(__name__)


@contextlib.contextmanager
def control_socket(state_dir: Path, inherited: int | None = None) -> Iterator[socket.socket]:
    """The caller owns the state folder, so a socket found there is a dead daemon's."""
    path = state_dir / SOCKET_NAME
    with socket.socket(socket.AF_UNIX, fileno=inherited) as listener:
        try:
            if inherited is None:
                _bind(listener, state_dir)
                listener.listen(MAX_WAITING_CONNECTIONS)
        except OSError as error:
            raise GridnapError(f"cannot listen on {path}: {error.strerror}") from None
        try:
            yield listener
        finally:
            with contextlib.suppress(OSError):  # the folder is read-only
                path.unlink()


def _bind(listener: socket.socket, state_dir: Path) -> None:
    if not os.access(state_dir, os.W_OK):
        # An abstract name needs no file. Its end is random, so that nobody can take it first.
        listener.bind(f"\0{spare_name_prefix(state_dir)}{secrets.token_hex(8)}")
        return
    (state_dir / SOCKET_NAME).unlink(missing_ok=True)
    with socket_address(state_dir) as address:
        listener.bind(address)
    (state_dir / SOCKET_NAME).chmod(0o666)


@contextlib.contextmanager
def serving_control(daemon: Daemon, listener: socket.socket | None = None) -> Iterator[None]:
    """A given listener stays open, so that clients wait in its queue through a reload."""
    with contextlib.nullcontext(listener) if listener else control_socket(daemon.settings.state_dir) as own:
        server = _Server(own, daemon)
        threading.Thread(target=server.serve_forever, args=[0.1], name="control", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            server.await_answers()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, daemon: Daemon) -> None:
        super().__init__("", _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.gridnap, self.api = daemon, DaemonApi(daemon)
        self.places_of_non_admins = threading.Semaphore(MAX_CONNECTIONS_OF_NON_ADMINS)
        self._lock = threading.Condition()
        self._open: Counter[int] = Counter()  # by uid
        self._asked: Counter[int] = Counter()  # by uid, in this window
        self._window = 0

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Before a thread is spent on it."""
        if refusal := self._admit(peer_ids(request)[0]):
            request.setblocking(False)
            _reply(request, {"error": refusal, "is_busy": True})
        return not refusal

    def _admit(self, uid: int) -> str:
        is_limited = not self.is_engines_user(uid)
        with self._lock:
            if (window := int(time.monotonic() // RATE_WINDOW_S)) != self._window:
                self._window, self._asked = window, Counter()
            if is_limited and self._open[uid] >= MAX_CONNECTIONS_PER_USER:
                return f"you have {MAX_CONNECTIONS_PER_USER} other requests under way; ask again in a moment"
            if is_limited and self._asked[uid] >= MAX_REQUESTS_PER_WINDOW and uid not in (0, os.geteuid()):
                return f"you have made {MAX_REQUESTS_PER_WINDOW} requests in {RATE_WINDOW_S:g} s; ask again in a moment"
            self._open[uid] += 1
            self._asked[uid] += 1
            return ""

    def is_engines_user(self, uid: int) -> bool:
        """SlurmUser asks for each job that starts or waits to, so it has no limit."""
        return any(uid == _uid_of(name) for name in self.gridnap.engine_users())

    def leave(self, uid: int) -> None:
        with self._lock:
            self._open -= Counter([uid])
            self._lock.notify_all()

    def await_answers(self) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self._open, LAST_ANSWERS_S)


@functools.cache
def _uid_of(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None


def _reply(connection: socket.socket, answer: Document) -> None:
    with contextlib.suppress(OSError):  # the client has gone
        connection.sendall(json.dumps(answer).encode() + b"\n")


class _Hurried(io.RawIOBase):
    """One deadline for a whole request, which a byte now and then does not put off."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._deadline_s = time.monotonic() + CLIENT_TIMEOUT_S

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left_s := self._deadline_s - time.monotonic()) > 0:
            self._connection.settimeout(left_s)
            with contextlib.suppress(TimeoutError, ConnectionError):
                return self._connection.recv_into(buffer)
        raise GridnapError(f"the request did not arrive within {CLIENT_TIMEOUT_S:g} s")


class _Handler(socketserver.BaseRequestHandler):
    server: _Server

    def handle(self) -> None:
        uid, gid = peer_ids(self.request)
        with contextlib.ExitStack() as places:
            places.callback(self.server.leave, uid)
            caller = identify(self.server.gridnap.settings.admin_group, uid, gid)
            if caller.is_admin or self.server.is_engines_user(uid):
                answer = self._answer(caller)
            elif self.server.places_of_non_admins.acquire(blocking=False):
                places.callback(self.server.places_of_non_admins.release)
                answer = self._answer(caller)
            else:
                refusal = f"{MAX_CONNECTIONS_OF_NON_ADMINS} requests are under way; ask again in a moment"
                answer = {"error": refusal, "is_busy": True}
            self.request.settimeout(CLIENT_TIMEOUT_S)
            _reply(self.request, answer)

    def _answer(self, caller: Caller) -> Document:
        stream = io.BufferedReader(_Hurried(self.request), 1 << 16)
        try:
            if len(line := stream.readline(MAX_REQUEST_BYTES + 1)) > MAX_REQUEST_BYTES:
                raise UsageError(f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")
            request = json.loads(line, parse_float=_finite, parse_constant=_finite)
            return self._execute(caller, request, stream.read)
        except GridnapError as error:
            return {"error": str(error), "is_usage": isinstance(error, UsageError)}
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            log.debug("a bad request from %s", caller.name, exc_info=True)
            return {"error": "the daemon does not understand this request; is it the same version?", "is_usage": True}

    def _execute(self, caller: Caller, request: Document, read: Callable[[int], bytes]) -> Document:
        """`read` gives the bytes that follow the request."""
        api, work = self.server.api, self.server.api.work(caller, acts=True)

        def text(key: str) -> str:
            return str(request.get(key) or "")

        def page() -> dict[str, int]:
            offset, limit = int(request.get("offset", 0)), int(request.get("limit", 100))
            return {"offset": max(offset, 0), "limit": min(max(limit, 0), MAX_LISTED)}

        if request["command"] in ("status", "why", "reload"):
            self.server.gridnap.reload_wait.wait()
        match request["command"]:
            case "reload":
                return self.server.gridnap.answer_reload(caller, request)
            case "status":
                return api.status(caller)
            case "why":
                return api.why(caller, str(request["subject"]))
            case "nudge":
                return api.nudge(caller, str(request["nodes"]), float(request.get("waited_s", 0)))
            case "prolog":
                return api.prolog(caller, str(request["job"]), str(request["nodes"]), float(request["waited_s"]))
            case "report":
                return api.report(caller, **{key: text(key) for key in ("since", "until", "by", "cluster")})
            case "forget":
                return api.forget(caller, str(request["nodes"]))
            case "prime":
                return api.prime(caller, str(request["cluster"]), request["record"])
            case "token":
                return api.token(caller, request)
            case "may-submit":
                work.require_submitter()
                return {"most_bytes": CONTENT_BYTES}
            case "submit":
                work.require_submitter()
                size = int(request["size"])
                if not 0 <= size <= CONTENT_BYTES or len(content := read(size)) != size:
                    raise UsageError(f"a graph has at most {CONTENT_BYTES >> 20} MB, and must arrive whole")
                made = work.submit(content, dict(request["options"]), is_sweep=bool(request["is_sweep"]))
                return made | {"simulated": self.server.gridnap.simulated}
            case "graphs":
                return work.overview(user=text("user"), with_archived=bool(request.get("with_archived")), **page())
            case "graph":
                return work.detail(text("subject"), state=text("state"), **page())
            case "steer":
                return work.steer(str(request["verb"]), text("subject"))
            case "log":
                return work.read_log(text("subject"), back=int(request["back"]), offset=int(request["at"]))
            case "priority":
                return work.give_priority(text("subject"), float(request["lasts_s"]))
            case "data":
                return work.data(request)
        verb = Verb(request["command"])
        nodes = str(request["nodes"]) if verb in NODE_VERBS else ""
        until_epoch_s = float(request["until_epoch_s"]) if request.get("until_epoch_s") else None
        return api.order(
            caller, verb, nodes=nodes, note=text("note"), cluster=text("cluster"), until_epoch_s=until_epoch_s
        )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise UsageError(f"{quoted(text)} is not a usable number")
    return number
