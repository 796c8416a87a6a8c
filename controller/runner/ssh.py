"""Commands on another host, through paramiko."""

import fnmatch
import logging
import shlex
import threading
import time
from collections.abc import Mapping, Sequence

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.pkey import UnknownKeyType

from controller.errors import GridnapError, NoAnswerError
from controller.runner.local import MAX_OUTPUT_BYTES, Result
from controller.settings.schema import SshSettings

CONNECT_TIMEOUT_S = 10.0
_TRANSPORT_ERRORS = (paramiko.SSHException, OSError, EOFError)

# We report each failure ourselves; paramiko would add a traceback for every node that goes to sleep.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SshRunner:
    """One connection for each command, since nodes come and go."""

    def __init__(self, settings: SshSettings, host: str, environment: Mapping[str, str] | None = None) -> None:
        self._settings = settings
        self._host = host
        self._assignments = [f"{name}={value}" for name, value in (environment or {}).items()]

    def run(self, argv: Sequence[str], timeout_s: float) -> Result:
        return self.run_line(shlex.join(["env", *self._assignments, *argv]), timeout_s)

    def run_line(self, shell_line: str, timeout_s: float) -> Result:
        with paramiko.SSHClient() as client:
            channel = self._open_channel(client)
            # paramiko's own timeouts miss a host that freezes in mid-command.
            watchdog = threading.Timer(timeout_s, client.close)
            watchdog.daemon = True
            watchdog.start()
            try:
                channel.exec_command(shell_line)
                channel.shutdown_write()
                result = _collect(channel, time.monotonic() + timeout_s)
            except _TRANSPORT_ERRORS:
                result = None
            finally:
                watchdog.cancel()
        if result is None:
            raise NoAnswerError(f"SSH to {self._host}: the command was cut off, or gave no answer in {timeout_s:g} s")
        return result

    def _open_channel(self, client: paramiko.SSHClient) -> paramiko.Channel:
        settings = self._settings
        try:
            self._load_host_keys(client)
            client.connect(
                self._host,
                port=settings.port,
                username=settings.user,
                pkey=paramiko.PKey.from_path(settings.key_file) if settings.key_file else None,
                look_for_keys=settings.key_file is None,
                allow_agent=settings.key_file is None,
                timeout=CONNECT_TIMEOUT_S,
                banner_timeout=CONNECT_TIMEOUT_S,
                auth_timeout=CONNECT_TIMEOUT_S,
                channel_timeout=CONNECT_TIMEOUT_S,
            )
            transport = client.get_transport()
            if transport is None:
                raise EOFError("the connection closed")
            return transport.open_session(timeout=CONNECT_TIMEOUT_S)
        except paramiko.BadHostKeyException:
            problem = f"its host key differs from the one in {settings.known_hosts}"
        except paramiko.AuthenticationException:
            problem = f"it refused the login of {settings.user} with {settings.key_file or 'the default keys'}"
        except (ValueError, TypeError, UnknownKeyType):
            problem = f"{settings.key_file} is not a private key without a passphrase"
        except _TRANSPORT_ERRORS as error:
            unknown = "not found in known_hosts" in str(error)
            problem = f"its host key is not in {settings.known_hosts}" if unknown else str(error) or repr(error)
        raise GridnapError(f"SSH to {self._host} failed: {problem}")

    def _load_host_keys(self, client: paramiko.SSHClient) -> None:
        """paramiko's loader knows no wildcards or markers, and takes quadratic time on a large cluster's file."""
        port = self._settings.port
        name = self._host if port == 22 else f"[{self._host}]:{port}"
        trusted: list[paramiko.PKey] = []
        revoked: list[paramiko.PKey] = []
        for line in self._settings.known_hosts.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0][0] in "@#" else ""
            if marker not in ("", "@revoked") or len(fields) < 3 or not _names_host(fields[0], name.lower()):
                continue
            try:
                entry = HostKeyEntry.from_line(f"host {fields[1]} {fields[2]}")
            except (InvalidHostKey, paramiko.SSHException, ValueError):
                continue
            if entry and entry.key:
                (revoked if marker else trusted).append(entry.key)
        for key in trusted:
            if key not in revoked:
                client.get_host_keys().add(name, key.get_name(), key)


def _names_host(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):
            return False
    hits = [pattern for pattern in patterns.lower().split(",") if _matches(pattern.lstrip("!"), name)]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _matches(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


def _collect(channel: paramiko.Channel, deadline_s: float) -> Result | None:
    stdout, stderr = bytearray(), bytearray()
    while time.monotonic() < deadline_s and len(stdout) + len(stderr) <= MAX_OUTPUT_BYTES:
        finished = channel.closed or channel.eof_received
        if channel.recv_ready():
            stdout += channel.recv(1 << 16)
        elif channel.recv_stderr_ready():
            stderr += channel.recv_stderr(1 << 16)
        elif finished:
            channel.status_event.wait(deadline_s - time.monotonic())
            return Result(channel.exit_status, bytes(stdout), bytes(stderr)) if channel.exit_status >= 0 else None
        else:
            time.sleep(0.01)
    return None
