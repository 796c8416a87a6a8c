"""Where pilots pull their commands from: lines of JSON over TLS, a thread to a connection."""

import contextlib
import json
import logging
import socket
import ssl
import threading
import time
from importlib import resources
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from controller.dispatch.pilots.connections import SILENCE_S, Connection, Connections, connection_limit
from controller.dispatch.pilots.identity import Identity
from controller.dispatch.pilots.protocol import MAX_QUESTION_BYTES, CommandSource, Question
from controller.errors import GridnapError
from controller.settings.values import Address

log = logging.getLogger(__name__)

AGENT_FILE = "agent.py"
SETTINGS_FILE = "pilot.json"
AGENT_TIMES = {"ask_every_s": 3, "grace_s": 10, "first_patience_s": 20, "patience_s": 300}
_TICK_S = 0.5
_CLOSING_S = 10.0

# By exec, so that TERM to the job reaches the agent. -I keeps the user's PYTHONPATH and packages out of it.
_BODY = f"""\
if ! command -v python3 >/dev/null 2>&1; then
    echo "gridnap pilot: this node has no python3 on its PATH, and a pilot needs it" >&2
    exit 127
fi
exec python3 -I "$GRIDNAP_RUN/{AGENT_FILE}" "$GRIDNAP_RUN/{SETTINGS_FILE}"
"""


class PilotListener:
    def __init__(self, address: Address, state_dir: Path, source: CommandSource) -> None:
        self.address = address  # once it listens, with the port that it got
        self._source = source
        self._identity = Identity(state_dir)
        # Read now, so that an upgrade on disk cannot pair a newer agent with this listener.
        self._agent_source = resources.files("controller.dispatch.pilots").joinpath(AGENT_FILE).read_text("utf-8")
        self._connections = Connections(connection_limit())
        self._closing = threading.Event()

    def pilot_job(self, tag: str, address: Address, idle_s: float) -> tuple[str, dict[str, str]]:
        """The sh body that becomes the agent, and the private files that it expects in $GRIDNAP_RUN."""
        settings = {
            "host": address.host,
            "port": address.port,
            "tag": tag,
            "token": self._identity.token(tag),
            "certificate_sha256": self._identity.certificate_sha256,
            "idle_s": idle_s,
            **AGENT_TIMES,
        }
        return _BODY, {AGENT_FILE: self._agent_source, SETTINGS_FILE: json.dumps(settings)}

    def __enter__(self) -> Self:
        host, port = self.address
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._server = socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            raise GridnapError(f"cannot listen for pilots on {host} port {port}: {error}") from error
        self._server.settimeout(_TICK_S)
        self.address = Address(host, self._server.getsockname()[1])
        self._closing.clear()
        self._acceptor = threading.Thread(target=self._accept_all, name="pilots", daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._server.close()
        self._connections.cut_all(_CLOSING_S)

    def _accept_all(self) -> None:
        sweep_at_s = 0.0
        while not self._closing.is_set():
            if time.monotonic() >= sweep_at_s:
                self._connections.cut_overdue()
                sweep_at_s = time.monotonic() + _TICK_S
            try:
                if self._connections.wait_for_room(_TICK_S):
                    self._accept()
            except TimeoutError:
                pass
            except (OSError, RuntimeError) as error:  # out of descriptors or threads, which may pass
                if not self._closing.wait(_TICK_S):
                    log.warning("cannot accept a pilot's connection: %s", error)

    def _accept(self) -> None:
        plain, peer = self._server.accept()
        with plain:
            try:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stream = self._identity.context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
            except OSError:
                return  # it has gone already
        connection = self._connections.add(stream, peer[0])
        try:
            threading.Thread(target=self._serve, args=(connection, stream), name="pilot", daemon=True).start()
        except RuntimeError:
            self._connections.close(connection)
            raise

    def _serve(self, connection: Connection, stream: ssl.SSLSocket) -> None:
        try:
            stream.do_handshake()
            with stream.makefile("rb") as lines:
                while (line := lines.readline(MAX_QUESTION_BYTES)) and not self._closing.is_set():
                    answer = self._answer(connection, line)
                    stream.sendall(json.dumps(answer).encode() + b"\n")
                    if not answer.get("keep"):
                        break
        except OSError as error:
            log.debug("lost the connection from %s: %s", connection.host, error)
        finally:
            self._connections.close(connection)

    def _answer(self, connection: Connection, line: bytes) -> dict[str, object]:
        if not line.endswith(b"\n"):
            # Cut short on the way, perhaps, which must not end a good pilot.
            return {"refused": "the message is too long"} if len(line) == MAX_QUESTION_BYTES else {"busy": True}
        try:
            question = Question.model_validate_json(line)
        except ValidationError:  # its text may quote the token
            return {"refused": "the message is not a pilot's"}
        if not self._identity.accepts(question.pilot, question.token) or connection.pilot not in ("", question.pilot):
            return {"refused": "the token is wrong"}
        if not connection.pilot and not self._connections.admit(connection, question.pilot):
            return {"busy": True}
        connection.deadline_s = time.monotonic() + SILENCE_S
        try:
            return self._ask_source(question)
        except GridnapError as error:
            log.debug("pilot %s must ask again: %s", question.pilot, error)
        except Exception:
            log.exception("cannot answer pilot %s", question.pilot)
        return {"busy": True}

    def _ask_source(self, question: Question) -> dict[str, object]:
        """Only a pilot that the source still wants keeps its connection, so old tokens hold none."""
        if question.running:
            may_go_on = self._source.may_go_on(question.pilot, question.running)
            return {"may_go_on": may_go_on, "keep": may_go_on and self._connections.may_keep()}
        run, script, must_leave = self._source.pull(
            question.pilot, question.finished.checked() if question.finished else None
        )
        keep = not must_leave and self._connections.may_keep()
        return {"run": run, "script": script, "must_leave": must_leave, "keep": keep}
