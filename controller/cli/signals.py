"""What signals mean to the daemon. It imports nothing heavy, so that it is in place before the slow imports."""

import queue
import signal
from collections.abc import Callable

# An OAR drain is several slow commands and readings. config/gridnap.service leaves room for this and for the rest.
ROLL_BACK_WITHIN_S = 60.0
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

    def end_at_interrupt(self) -> None:
        """For the waits that follow the last cycle."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def prepare_for_exec(self) -> None:
        """A stop then ends the process, which has saved everything. A SIGHUP waits for the next program."""
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        if not self.hangups.empty():
            signal.raise_signal(signal.SIGHUP)
