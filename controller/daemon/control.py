"""The daemon's end of the control socket. Anyone may look; only admins may give orders."""

import contextlib
import functools
import io
import json
import logging
import math
import os
import pwd
import re
import secrets
import socket
import socketserver
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from controller import names, status
from controller.allocator import job_starts
from controller.allocator.records import PolicyRecord
from controller.daemon import token_requests
from controller.daemon import work_commands as work
from controller.daemon.client import SOCKET_NAME, socket_address, spare_name_prefix
from controller.daemon.ordering import find_nodes, give_order
from controller.daemon.report_turns import report_in_turn
from controller.daemon.runtime import Daemon
from controller.daemon.visibility import Viewer
from controller.errors import GridnapError, UsageError
from controller.model.callers import Caller, identify, require_admin, require_person
from controller.model.orders import Verb
from controller.model.privacy import Private
from controller.reports.request import parse_request
from controller.settings.choosing import known_cluster
from controller.text import quoted

MAX_WAITING_CONNECTIONS = 128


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


MAX_REQUEST_BYTES = 8 << 20  # enough for what a replay has learned
MAX_CONNECTIONS_PER_USER = 16
MAX_CONNECTIONS_OF_NON_ADMINS = 128  # together; with user namespaces, one person has thousands of uids
MAX_REQUESTS_PER_WINDOW = 1000  # of each user, but root, the daemon's own and SlurmUser
RATE_WINDOW_S = 10.0
LAST_ANSWERS_S = 5.0
CLIENT_TIMEOUT_S = 30.0  # for the whole request, and again for the whole answer
_CREDENTIALS = struct.Struct("iII")

log = logging.getLogger(__name__)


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
        self.gridnap = daemon
        self.places_of_non_admins = threading.Semaphore(MAX_CONNECTIONS_OF_NON_ADMINS)
        self._lock = threading.Condition()
        self._open: Counter[int] = Counter()  # by uid
        self._asked: Counter[int] = Counter()  # by uid, in this window
        self._window = 0

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Before a thread is spent on it."""
        if refusal := self._admit(_peer(request)[0]):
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


def _peer(connection: socket.socket) -> tuple[int, int]:
    _, uid, gid = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return uid, gid


def _reply(connection: socket.socket, answer: dict[str, Any]) -> None:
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
        uid, gid = _peer(self.request)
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

    def _answer(self, caller: Caller) -> dict[str, Any]:
        daemon, stream = self.server.gridnap, io.BufferedReader(_Hurried(self.request), 1 << 16)
        try:
            if len(line := stream.readline(MAX_REQUEST_BYTES + 1)) > MAX_REQUEST_BYTES:
                raise UsageError(f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")
            request = json.loads(line, parse_float=_finite, parse_constant=_finite)
            if request["command"] in work.COMMANDS:
                return work.answer(daemon, caller, request, stream.read)
            return _execute(daemon, request, caller)
        except GridnapError as error:
            return {"error": str(error), "is_usage": isinstance(error, UsageError)}
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            log.debug("a bad request from %s", caller.name, exc_info=True)
            return {"error": "the daemon does not understand this request; is it the same version?", "is_usage": True}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise UsageError(f"{quoted(text)} is not a usable number")
    return number


def _execute(daemon: Daemon, request: dict[str, Any], caller: Caller) -> dict[str, Any]:
    viewer = daemon.viewer(caller)
    match request["command"]:
        case "status":
            return viewer.status(daemon.status(), daemon.state)
        case "why":
            return _why(daemon, viewer, str(request["subject"]))
        case "nudge":
            return _nudge(daemon, str(request["nodes"]), caller, float(request.get("waited_s", 0)))
        case "prolog":
            return _prolog(daemon, viewer, str(request["job"]), str(request["nodes"]), float(request["waited_s"]))
        case "report":
            asked = (str(request.get(key) or "") for key in ("since", "until", "by", "cluster"))
            wanted = parse_request(daemon.settings, *asked)
            return viewer.report(report_in_turn(daemon.ledger, daemon.settings, wanted, daemon.epoch_s))
        case "prime":
            require_admin(caller, daemon.settings.admin_group)
            daemon.prime(str(request["cluster"]), TypeAdapter(PolicyRecord).validate_python(request["record"]))
            return {}
        case "token":
            if (daemon.settings.pools or viewer.has_use_for_token) and not caller.is_admin:
                require_person(caller, daemon.settings.dispatch.min_uid)
            else:
                require_admin(caller, daemon.settings.admin_group)
            return token_requests.answer(daemon.tokens, caller, request, daemon.note)
    verb = Verb(request["command"])
    require_admin(caller, daemon.settings.admin_group)
    return give_order(daemon, verb, caller.name, request)


def _nudge(daemon: Daemon, ranges: str, caller: Caller, waited_s: float) -> dict[str, Any]:
    """An engine also names nodes that we do not control, so those are no error."""
    index = daemon.settings.node_index
    nodes = set(filter(None, map(index.find, names.expand(ranges) if ranges.strip() else ())))
    clusters, is_unread = daemon.nudge(nodes, caller.name, is_admin=caller.is_admin, waited_s=waited_s)
    return {"clusters": clusters, "is_unread": is_unread}


def _prolog(daemon: Daemon, viewer: Viewer, job: str, ranges: str, waited_s: float) -> dict[str, Any]:
    nodes = set(filter(None, map(daemon.settings.node_index.find, names.expand(ranges))))
    hidden = {name for name, privacy in viewer.private if not privacy.is_assumed}  # never from SlurmUser
    with daemon.state() as state:
        runs = [run for name, run in state.items() if name not in hidden]
        return {"wait": any(job_starts.must_wait(r.cluster, r.tree.jobs.get(job), nodes, waited_s) for r in runs)}


def _why(daemon: Daemon, viewer: Viewer, subject: str) -> dict[str, Any]:
    cluster, _, job = subject.strip().rpartition(":")
    known_cluster(daemon.settings, cluster)
    job_id = re.split(r"[._+]", job)[0]  # a task's number may follow
    with daemon.state() as state:
        runs = [run for name, run in state.items() if cluster in ("", name) and job_id in run.tree.jobs]
        jobs = [viewer.job(run, job) for run in runs for job in viewer.jobs_among(run, [run.tree.jobs[job_id]])]
    if jobs:
        return {"nodes": [], "jobs": jobs}
    try:
        nodes = find_nodes(daemon.settings, subject)
    except UsageError:
        if job_id.isdecimal():
            causes = "it has ended, or is new" + ", or is another user's" * bool(viewer.hiding(Private.JOBS))
            raise GridnapError(f"job {job_id} is not in the engine's latest listing: {causes}") from None
        raise
    viewer.require_nodes(nodes)
    with daemon.state() as state:
        own = ((run, [name for name in nodes if name in run.cluster.nodes]) for run in state.values())
        described = [node for run, listed in own for node in status.describe_nodes(run, listed)]
    return {"nodes": viewer.nodes(described), "jobs": []}
