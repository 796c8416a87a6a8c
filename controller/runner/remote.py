"""Commands on another host. The one place that chooses an SSH client."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Protocol

from controller.errors import GridnapError, NoAnswerError
from controller.runner.connection import Command, Deadline, LogIn, NotStartedError
from controller.runner.local import MAX_OUTPUT_BYTES, Result, Runner, TooMuchOutputError
from controller.runner.pool import Pool
from controller.runner.route import Hop, route_to
from controller.settings.schema import SshSettings

SESSIONS_PER_CONNECTION = 8  # of sshd's default of 10; the rest is for sessions that it has not yet cleared away
TUNNELS_PER_CONNECTION = 64  # MaxSessions does not count these

# Shared by every shell of the process, so that a thousand nodes cost a jump host one login.
_jump_pools: dict[tuple[LogIn, tuple[Hop, ...]], Pool] = {}
_jump_pools_lock = threading.Lock()


class Shell(Runner, Protocol):
    """After NoAnswerError the command may have had its effect. After any other GridnapError it has not started."""

    def close(self) -> None:
        """Ends the kept connections, once the commands in flight are done. To drop the shell does the same."""


def open_shell(
    settings: SshSettings,
    host: str,
    environment: Mapping[str, str] | None = None,
    *,
    keep: bool = False,
    max_output_bytes: int = MAX_OUTPUT_BYTES,
) -> Shell:
    """`keep` holds the connection open from command to command. Nothing connects before the first."""
    return _SshShell(_client(settings), route_to(settings, host), environment or {}, max_output_bytes, keep=keep)


def close_jump_hosts() -> None:
    """Ends the shared connections now. Left alone, they end when they have been idle for a while."""
    with _jump_pools_lock:
        while _jump_pools:
            _jump_pools.popitem()[1].close()


class _SshShell:
    def __init__(
        self,
        log_in: LogIn,
        route: tuple[Hop, ...],
        environment: Mapping[str, str],
        max_output_bytes: int,
        *,
        keep: bool,
    ) -> None:
        self._max_output_bytes = max_output_bytes
        self._log_in = log_in
        self._route = route
        self._assignments = [f"{name}={value}" for name, value in environment.items()]
        self._kept = self._new_pool() if keep else None
        if self._kept:
            weakref.finalize(self, self._kept.close)

    def close(self) -> None:
        if self._kept:
            self._kept.close()

    def run(self, argv: Sequence[str], timeout_s: float, stdin: bytes = b"") -> Result:
        command = Command(["env", *self._assignments, *argv], stdin, self._max_output_bytes)
        deadline, target = Deadline(timeout_s), self._route[-1]
        pool = self._kept or self._new_pool()
        try:
            result, give_back = pool.borrow(lambda link, start_by: link.run(command, start_by, deadline), deadline)
            give_back()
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
                    _jump_pools[key] = Pool(jump, self._log_in, via, seats=TUNNELS_PER_CONNECTION, keeps_one=False)
                via = _jump_pools[key]
        return Pool(self._route[-1], self._log_in, via, seats=SESSIONS_PER_CONNECTION, keeps_one=True)


def _client(settings: SshSettings) -> LogIn:
    if settings.client == "system":
        from controller.runner.system_client import SystemConnection

        return SystemConnection
    from controller.runner.paramiko_client import ParamikoConnection

    return ParamikoConnection
