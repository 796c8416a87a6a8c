"""An SSH connection through paramiko."""

import contextlib
import logging
import shlex
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import paramiko
from paramiko.pkey import UnknownKeyType

from controller.errors import NoAnswerError
from controller.runner.connection import (
    KEEPALIVE_S,
    KEEPALIVES_MISSED,
    SSH_PORT,
    Command,
    Deadline,
    FullError,
    Hop,
    NotStartedError,
    StaleError,
)
from controller.runner.known_hosts import KnownHost
from controller.runner.local import Result
from controller.runner.paramiko_patches import read_result, silent_after_close

_TRANSPORT_ERRORS = (paramiko.SSHException, OSError, EOFError)

T = TypeVar("T")

# We report each failure ourselves; paramiko would add a traceback for every node that goes to sleep.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class ParamikoConnection:
    def __init__(self, hop: Hop, jump: "ParamikoConnection | None", jump_by: Deadline, end_by: Deadline) -> None:
        self._client = paramiko.SSHClient()
        self._is_silent = False
        self._ping_lock = threading.Lock()
        self._stream = jump._tunnel_to(hop, jump_by, end_by) if jump else _dial(hop, end_by)
        try:
            self._transport = self._log_in(hop, end_by)
        except BaseException:
            self.close()
            raise
        self._transport.set_keepalive(KEEPALIVE_S)

    @property
    def is_alive(self) -> bool:
        return self._transport.is_active() and not self._is_silent

    def run(self, command: Command, start_by: Deadline, end_by: Deadline) -> Result:
        channel = self._open_session(start_by)
        accepted = threading.Event()

        def execute() -> Result | None:
            try:
                channel.exec_command(shlex.join(command.words))
                accepted.set()
                if command.stdin:
                    threading.Thread(target=_feed, args=(channel, command.stdin), name="ssh input", daemon=True).start()
                else:
                    channel.shutdown_write()
                return read_result(channel, end_by, command.max_output_bytes)
            finally:
                with contextlib.suppress(*_TRANSPORT_ERRORS):
                    channel.close()

        with contextlib.suppress(*_TRANSPORT_ERRORS):
            if result := _within(end_by, execute):
                return result
        if not accepted.is_set():
            self._is_silent = True  # so the pool closes it, which alone frees the thread in exec_command
        raise NoAnswerError

    def close(self) -> None:
        with contextlib.suppress(*_TRANSPORT_ERRORS):
            self._client.close()
        with contextlib.suppress(*_TRANSPORT_ERRORS):
            self._stream.close()

    def _log_in(self, hop: Hop, end_by: Deadline) -> paramiko.Transport:
        port = hop.port or SSH_PORT

        def connect() -> None:
            known = KnownHost(hop.known_hosts, hop.host, port)
            self._client.set_missing_host_key_policy(known)
            self._client.connect(
                hop.host,
                port=port,
                sock=self._stream,
                username=hop.user,
                pkey=_private_key(hop),
                look_for_keys=hop.key_file is None,
                allow_agent=hop.key_file is None,
                transport_factory=known.transport,
            )

        try:
            _within(end_by, connect)
            if transport := self._client.get_transport():
                return transport
            problem = "the connection closed"
        except paramiko.AuthenticationException:
            problem = f"it refused the login of {hop.user} with {hop.key_file or 'the default keys'}"
        except paramiko.ssh_exception.IncompatiblePeer as error:
            problem = f'{error}; client = "system" may serve it'
        except _TRANSPORT_ERRORS as error:
            problem = str(error) or repr(error)
        raise NotStartedError(problem if end_by.left_s else "no answer in time")

    def _open_session(self, start_by: Deadline) -> paramiko.Channel:
        try:
            return silent_after_close(_within(start_by, self._transport.open_session))
        except TimeoutError:
            raise StaleError("no answer in time") from None
        except _TRANSPORT_ERRORS as error:
            if isinstance(error, paramiko.SSHException) and self._transport.is_active():
                raise FullError("it refused a session") from None
            raise StaleError("the connection closed") from None

    def _tunnel_to(self, hop: Hop, alive_by: Deadline, end_by: Deadline) -> paramiko.Channel:
        # Asked first, or a frozen jump host could not be told from a silent host behind it.
        self._require_life(alive_by)
        try:
            tunnel = self._transport.open_channel(
                "direct-tcpip", (hop.host, hop.port or SSH_PORT), ("127.0.0.1", 0), timeout=end_by.left_s
            )
        except _TRANSPORT_ERRORS as error:
            if not self._transport.is_active():
                raise StaleError("the connection closed") from None
            reason = error.text if isinstance(error, paramiko.ChannelException) else error
            raise NotStartedError(f"the jump host before it could not reach it: {reason}") from None
        return silent_after_close(tunnel)

    def _require_life(self, alive_by: Deadline) -> None:
        def ping() -> None:
            with self._ping_lock:  # paramiko has room for one reply
                self._transport.global_request("keepalive@openssh.com")

        try:
            _within(alive_by, ping)
        except _TRANSPORT_ERRORS:
            raise StaleError("no answer in time") from None


def _dial(hop: Hop, end_by: Deadline) -> socket.socket:
    try:
        stream = socket.create_connection((hop.host, hop.port or SSH_PORT), end_by.left_s)
    except OSError as error:
        raise NotStartedError(error.strerror or "no answer in time") from None
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # paramiko's keepalives ask for no reply, so it falls to TCP to miss them.
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, KEEPALIVE_S * KEEPALIVES_MISSED * 1000)
    return stream


def _private_key(hop: Hop) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(hop.key_file) if hop.key_file else None
    except (ValueError, TypeError, UnknownKeyType):
        raise NotStartedError(f"{hop.key_file} is not a private key without a passphrase") from None


def _within(deadline: Deadline, call: Callable[[], T]) -> T:
    """Raises TimeoutError. On a frozen host any paramiko call may block, until its connection is closed."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="ssh call", daemon=True).start()
    return outcome.result(deadline.left_s)


def _feed(channel: paramiko.Channel, stdin: bytes) -> None:
    with contextlib.suppress(*_TRANSPORT_ERRORS):  # the command may end without reading it all
        channel.sendall(stdin)
        channel.shutdown_write()
