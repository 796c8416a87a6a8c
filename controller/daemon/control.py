"""The daemon's end of the control socket. Anyone may look; only admins may give orders."""

import collections
import contextlib
import json
import logging
import re
import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from controller import names, status
from controller.allocator.records import PolicyRecord
from controller.daemon import token_requests
from controller.daemon.accounts import Caller, identify, require_admin, require_person
from controller.daemon.client import SOCKET_NAME, socket_address
from controller.daemon.dispatching import commands as work
from controller.daemon.loop import Daemon
from controller.daemon.ordering import find_nodes, give_order, known_cluster
from controller.daemon.report_turns import report_in_turn
from controller.errors import GridnapError, UsageError
from controller.model.orders import Verb
from controller.reports.request import parse_request

MAX_REQUEST_BYTES = 8 << 20  # enough for what a replay has learned
MAX_CONNECTIONS_PER_USER = 16
CLIENT_TIMEOUT_S = 10.0

log = logging.getLogger(__name__)


@contextlib.contextmanager
def serving_control(daemon: Daemon) -> Iterator[None]:
    """The caller owns the state folder, so a socket found there is a dead daemon's."""
    path = daemon.settings.state_dir / SOCKET_NAME
    try:
        path.unlink(missing_ok=True)
        with socket_address(path.parent) as address:
            server = _Server(address, daemon)
        path.chmod(0o666)
    except OSError as error:
        raise GridnapError(f"cannot listen on {path}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=[0.1], name="control", daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        path.unlink(missing_ok=True)


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: str, daemon: Daemon) -> None:
        super().__init__(address, _Handler)
        self.gridnap = daemon
        self.places: dict[int, threading.Semaphore] = collections.defaultdict(
            lambda: threading.Semaphore(MAX_CONNECTIONS_PER_USER)
        )


class _Handler(socketserver.StreamRequestHandler):
    server: _Server
    timeout = CLIENT_TIMEOUT_S

    def handle(self) -> None:
        credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        _, uid, gid = struct.unpack("iII", credentials)
        place = self.server.places[uid]
        if place.acquire(blocking=False):
            with contextlib.suppress(OSError):  # the client has gone
                try:
                    self.wfile.write(json.dumps(self._answer(uid, gid)).encode() + b"\n")
                finally:
                    place.release()

    def _answer(self, uid: int, gid: int) -> dict[str, Any]:
        line = self.rfile.readline(MAX_REQUEST_BYTES)
        try:
            daemon, request = self.server.gridnap, json.loads(line)
            caller = identify(daemon.settings.admin_group, uid, gid)
            if request["command"] in work.COMMANDS:
                return work.answer(daemon, caller, request, self.rfile.read)
            return _execute(daemon, request, caller)
        except GridnapError as error:
            return {"error": str(error), "is_usage": isinstance(error, UsageError)}
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
            log.debug("a bad request from uid %d", uid, exc_info=True)
            return {"error": "the daemon does not understand this request; is it the same version?", "is_usage": True}


def _execute(daemon: Daemon, request: dict[str, Any], caller: Caller) -> dict[str, Any]:
    match request["command"]:
        case "status":
            return daemon.status()
        case "why":
            return _why(daemon, str(request["subject"]))
        case "nudge":
            return _nudge(daemon, str(request["nodes"]), caller)
        case "report":
            asked = (str(request.get(key) or "") for key in ("since", "until", "by", "cluster"))
            wanted = parse_request(daemon.settings, *asked)
            return report_in_turn(daemon.ledger, daemon.settings, wanted, daemon.epoch_s)
        case "prime":
            require_admin(caller, daemon.settings.admin_group)
            daemon.prime(str(request["cluster"]), TypeAdapter(PolicyRecord).validate_python(request["record"]))
            return {}
        case "token":
            if daemon.settings.pools and not caller.is_admin:
                require_person(caller, daemon.settings.dispatch.min_uid)
            else:
                require_admin(caller, daemon.settings.admin_group)
            return token_requests.answer(daemon.tokens, caller, request, daemon.note)
    verb = Verb(request["command"])
    require_admin(caller, daemon.settings.admin_group)
    return give_order(daemon, verb, caller.name, request)


def _nudge(daemon: Daemon, ranges: str, caller: Caller) -> dict[str, Any]:
    """An engine also names nodes that we do not control, so those are no error."""
    index = daemon.settings.node_index
    nodes = set(filter(None, map(index.find, names.expand(ranges) if ranges.strip() else ())))
    return {"clusters": daemon.nudge(nodes, caller.name, is_admin=caller.is_admin)}


def _why(daemon: Daemon, subject: str) -> dict[str, Any]:
    cluster, _, job = subject.strip().rpartition(":")
    known_cluster(daemon.settings, cluster)
    job_id = re.split(r"[._+]", job)[0]  # a task's number may follow
    with daemon.state() as state:
        runs = [run for name, run in state.items() if cluster in ("", name) and job_id in run.tree.jobs]
        jobs = [status.describe_job(run, run.tree.jobs[job_id]) for run in runs]
    if jobs:
        return {"nodes": [], "jobs": jobs}
    try:
        nodes = find_nodes(daemon.settings, subject)
    except UsageError:
        if job_id.isdecimal():
            raise GridnapError(f"job {job_id} is not in the engine's latest listing: it has ended, or is new") from None
        raise
    with daemon.state() as state:
        own = ((run, [name for name in nodes if name in run.cluster.nodes]) for run in state.values())
        return {"nodes": [node for run, listed in own for node in status.describe_nodes(run, listed)], "jobs": []}
