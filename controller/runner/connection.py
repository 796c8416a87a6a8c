"""What both SSH clients are given, and what the pool asks of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from controller.errors import GridnapError
from controller.runner.local import Result

SSH_PORT = 22
KEEPALIVE_S = 10
KEEPALIVES_MISSED = 3


@dataclass(frozen=True, slots=True)
class Hop:
    """A host on the way, and how to log in to it. None leaves the choice to the client."""

    host: str
    port: int | None
    user: str | None
    key_file: Path | None
    known_hosts: Path | None

    def __str__(self) -> str:
        return self.host if self.port in (None, SSH_PORT) else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Command:
    words: list[str]
    stdin: bytes
    max_output_bytes: int


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        self._end_s = time.monotonic() + timeout_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._end_s - time.monotonic())


class NotStartedError(GridnapError):
    """The command surely did not start. `hop` is the host at fault, once that is known."""

    def __init__(self, problem: str, hop: Hop | None = None) -> None:
        super().__init__(problem)
        self.hop = hop


class StaleError(NotStartedError):
    """The connection is dead or silent; a new one may work."""


class FullError(NotStartedError):
    """The server allows no more sessions on this connection."""


class Connection(Protocol):
    """One login, shared by threads."""

    @property
    def is_alive(self) -> bool:
        """As far as is known without asking the host."""

    def run(self, command: Command, start_by: Deadline, end_by: Deadline) -> Result:
        """Raises NotStartedError or NoAnswerError."""

    def close(self) -> None: ...


# Takes the host; the same client's connection to the jump host before it, or None; the time by which that jump host
# must show life; and the deadline of the login. Raises NotStartedError.
LogIn = Callable[[Hop, Any, Deadline, Deadline], Connection]
