"""Commands on another host. The one place that chooses an SSH client, and the route."""

import re
import threading
import weakref
from collections.abc import Mapping, Sequence

from controller.errors import GridnapError, NoAnswerError
from controller.runner.connection import Command, Deadline, Hop, LogIn, NotStartedError
from controller.runner.local import MAX_OUTPUT_BYTES, Result, TooMuchOutputError
from controller.runner.pool import Pool
from controller.settings.schema import SshSettings

SESSIONS_PER_CONNECTION = 8  # of sshd's default of 10; the rest is for sessions that it has not yet cleared away
TUNNELS_PER_CONNECTION = 64  # MaxSessions does not count these

# Shared by every shell of the process, so that a thousand nodes cost a jump host one login.
_jump_pools: dict[tuple[LogIn, tuple[Hop, ...]], Pool] = {}
_jump_pools_lock = threading.Lock()


class SshShell:
    def __init__(
        self,
        settings: SshSettings,
        host: str,
        environment: Mapping[str, str] | None = None,
        *,
        keep: bool = False,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
    ) -> None:
        """`keep` holds the connection open from command to command. Nothing connects before the first."""
        self._max_output_bytes = max_output_bytes
        self._log_in = _client(settings)
        self._route = route_to(settings, host)
        self._assignments = [f"{name}={value}" for name, value in (environment or {}).items()]
        self._kept = self._new_pool() if keep else None
        if self._kept:
            weakref.finalize(self, self._kept.close)

    def close(self) -> None:
        """Ends the kept connections, once the commands in flight are done. To drop the shell does the same."""
        if self._kept:
            self._kept.close()

    def run(self, argv: Sequence[str], timeout_s: float, stdin: bytes = b"") -> Result:
        """After NoAnswerError it may have had its effect. After any other GridnapError it has not started."""
        command = Command(["env", *self._assignments, *argv], stdin, self._max_output_bytes)
        deadline, target = Deadline(timeout_s), self._route[-1]
        pool = self._kept or self._new_pool()
        try:
            result, release = pool.borrow(lambda link, start_by: link.run(command, start_by, deadline), deadline)
            release()
            return result
        except NotStartedError as error:
            place = "" if error.hop == target else f" at the jump host {error.hop}"
            raise GridnapError(f"SSH to {target.host} failed{place}: {error}") from None
        except TooMuchOutputError:
            raise TooMuchOutputError(f"SSH to {target.host}: the command", self._max_output_bytes) from None
        except NoAnswerError:
            fate = "was cut off" if deadline.left_s else f"gave no answer in {timeout_s:g} s"
            raise NoAnswerError(f"SSH to {target.host}: the command {fate}") from None
        finally:
            if pool is not self._kept:
                pool.close()

    def _new_pool(self) -> Pool:
        via = None
        with _jump_pools_lock:
            for count, jump in enumerate(self._route[:-1], 1):
                key = self._log_in, self._route[:count]
                if key not in _jump_pools:
                    _jump_pools[key] = Pool(jump, self._log_in, via, slots=TUNNELS_PER_CONNECTION, keeps_one=False)
                via = _jump_pools[key]
        return Pool(self._route[-1], self._log_in, via, slots=SESSIONS_PER_CONNECTION, keeps_one=True)


def _client(settings: SshSettings) -> LogIn:
    if settings.client == "system":
        from controller.runner.system_client import SystemConnection

        return SystemConnection
    from controller.runner.paramiko_client import ParamikoConnection

    return ParamikoConnection


def route_to(settings: SshSettings, host: str) -> tuple[Hop, ...]:
    """The jump hosts in order, and last the host itself."""
    # Our defaults would override the ssh_config of the system's ssh.
    given = settings.model_fields_set if settings.client == "system" else SshSettings.model_fields.keys()
    user = settings.user if "user" in given else None
    port = settings.port if "port" in given else None
    known_hosts = settings.known_hosts if "known_hosts" in given else None
    hops = []
    for jump in settings.jump:
        # Another port of one address is often forwarded to another machine.
        if jump.host.lower() == host.lower() and jump.port in (None, settings.port):
            break
        hops.append(Hop(jump.host, jump.port, jump.user or user, settings.key_file, known_hosts))
    hops.append(Hop(host, port, user, settings.key_file, known_hosts))
    for hop in hops:
        # ssh would take a leading dash for an option, and it pastes the name into the shell line of a proxy.
        if not re.fullmatch(r"[\w:][\w.:-]*", hop.host):
            raise GridnapError(f"{hop.host!r} is not a host name")
    return tuple(hops)
