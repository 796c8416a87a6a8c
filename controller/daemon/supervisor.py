"""Signals from whoever runs the daemon, and notices back to systemd. Imports nothing heavy."""

import contextlib
import os
import queue
import signal
import socket
import time
from collections.abc import Callable

from controller.text import printable

# An OAR drain is several slow commands and readings. config/gridnap.service leaves room for this and for the rest.
ROLL_BACK_WITHIN_S = 60.0
FEED_EVERY_S = 1.0
MAX_STATUS_LETTERS = 500  # systemd drops a message of over 4096 bytes
_STOPS = signal.SIGTERM, signal.SIGINT


class Signals:
    """Handlers only note things down: they may interrupt the main thread while it holds any lock."""

    def __init__(self) -> None:
        self.hangups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.wants_stop = False
        signal.signal(signal.SIGHUP, lambda *_: self.hangups.put(None))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def stop_by(self, stop: Callable[[float], None]) -> None:
        """`stop` is given the seconds that it may take. Until this is called, a stop ends the process at once."""

        def handle(number: int, _frame: object) -> None:
            is_insistent = self.wants_stop and number == signal.SIGINT
            self.wants_stop = True
            stop(0.0 if is_insistent else ROLL_BACK_WITHIN_S)

        for number in _STOPS:
            signal.signal(number, handle)

    def prepare_for_exec(self) -> None:
        """A stop then ends the process, which has saved everything. A SIGHUP waits for the next program."""
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        if not self.hangups.empty():
            signal.raise_signal(signal.SIGHUP)


class Systemd:
    """By the protocol of sd_notify(3). Without systemd it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, or the commands that we run would inherit the right to speak for us.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._unsent_status: str | None = None
        self._fed_monotonic_s = 0.0

    @property
    def environment(self) -> dict[str, str]:
        """For the program that takes our place."""
        return {"NOTIFY_SOCKET": self._address} if self._address else {}

    def ready_at_next_cycle(self, status: str) -> None:
        self._unsent_status = printable(status)[:MAX_STATUS_LETTERS]

    def cycle_ran(self) -> None:
        """Only this feeds the watchdog, so a loop that hangs, or that a bug stops, is started anew from its journal."""
        status = self._unsent_status
        if status is not None and self._send("READY=1", f"STATUS={status}"):
            self._unsent_status = None
        if time.monotonic() - self._fed_monotonic_s >= FEED_EVERY_S and self._send("WATCHDOG=1"):
            self._fed_monotonic_s = time.monotonic()

    def reloading(self) -> None:
        self._unsent_status = None
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}", "STATUS=reloading")

    def stopping(self) -> None:
        self._unsent_status = None
        self._send("STOPPING=1", "STATUS=rolling back any drains")

    def _send(self, *assignments: str) -> bool:
        """Never waits: a busy systemd must not make a cycle late."""
        if not self._address:
            return True
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)
            return True
        return False
