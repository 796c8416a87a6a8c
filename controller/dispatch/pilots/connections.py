"""Who may hold one of the listener's descriptors, and for how long."""

import contextlib
import resource
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass

MAX_CONNECTIONS = 2048
GREETING_S = 5.0  # for the handshake and the first question together
SILENCE_S = 60.0
_MAKE_WAY_S = 0.5


def connection_limit() -> int:
    """Half of the process's descriptors stay for the rest of the daemon."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, descriptors // 2)


@dataclass(eq=False, slots=True)
class Connection:
    stream: socket.socket
    host: str
    deadline_s: float
    pilot: str = ""  # once it has shown its token

    def cut(self) -> None:
        """Wakes its thread, which closes it."""
        with contextlib.suppress(OSError):
            # Not SSLSocket's own, which drops the TLS layer, so that a write just then would go out in the clear.
            socket.socket.shutdown(self.stream, socket.SHUT_RDWR)


class Connections:
    """A quarter is for strangers, a half for pilots that stay connected, and a quarter for pilots that ask and go."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._quarter = max(limit // 4, 1)
        self._changed = threading.Condition()
        self._open: set[Connection] = set()
        self._strangers: list[Connection] = []  # oldest first
        self._pilots: dict[str, Connection] = {}

    def wait_for_room(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._open) < self._limit, timeout_s)

    def add(self, stream: socket.socket, host: str) -> Connection:
        """A newcomer always gets in, at the cost of the host that has the most strangers."""
        connection = Connection(stream, host, time.monotonic() + GREETING_S)
        with self._changed:
            if len(self._strangers) >= self._quarter:
                counts = Counter(stranger.host for stranger in self._strangers)
                oldest = max(self._strangers, key=lambda stranger: counts[stranger.host])
                self._strangers.remove(oldest)
                oldest.cut()
            self._strangers.append(connection)
            self._open.add(connection)
        return connection

    def admit(self, connection: Connection, pilot: str) -> bool:
        """A pilot has one connection, so one token buys one descriptor and one call to the dispatcher at a time."""
        with self._changed:
            if former := self._pilots.get(pilot):
                former.cut()
            is_free = self._changed.wait_for(lambda: pilot not in self._pilots, _MAKE_WAY_S)
            # One is left over, so that there is room to accept a newcomer when all else is full.
            is_full = len(self._pilots) >= self._limit - self._quarter - 1
            if not is_free or is_full or connection not in self._strangers:
                return False
            self._strangers.remove(connection)
            self._pilots[pilot] = connection
            connection.pilot = pilot
            return True

    def may_keep(self) -> bool:
        return len(self._pilots) <= 2 * self._quarter

    def close(self, connection: Connection) -> None:
        with self._changed:  # so that nobody cuts a descriptor that has since become another's
            connection.stream.close()
            self._open.discard(connection)
            self._pilots.pop(connection.pilot, None)
            if connection in self._strangers:
                self._strangers.remove(connection)
            self._changed.notify_all()

    def cut_overdue(self) -> None:
        now_s = time.monotonic()
        with self._changed:
            for connection in self._open:
                if connection.deadline_s < now_s:
                    connection.cut()

    def cut_all(self, timeout_s: float) -> None:
        """Waits for calls to the dispatcher that are under way."""
        with self._changed:
            for connection in self._open:
                connection.cut()
            self._changed.wait_for(lambda: not self._open, timeout_s)
