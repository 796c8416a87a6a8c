"""Reads one engine in the background, so that a hung master stalls nothing else."""

import logging
import threading
from collections.abc import Callable

from controller.clock import Clock
from controller.errors import GridnapError
from controller.gridengine.protocol import Engine
from controller.model.snapshot import Reading

SHORTEST_REST_S = 0.2
REST_AFTER_FAILURE_S = 2.0


class EngineReader(threading.Thread):
    def __init__(
        self, cluster: str, engine: Engine, poll_s: float, clock: Clock, on_reading: Callable[[], None]
    ) -> None:
        super().__init__(name=f"reader {cluster}", daemon=True)
        self.latest: Reading | None = None
        self._cluster = cluster
        self._log = logging.LoggerAdapter(logging.getLogger(__name__), {"cluster": cluster})
        self._engine = engine
        self._poll_s = poll_s
        self._clock = clock
        self._on_reading = on_reading
        self._hurry = threading.Event()
        self._stopping = threading.Event()

    def read_soon(self) -> None:
        self._hurry.set()

    def stop(self) -> None:
        self._stopping.set()
        self._hurry.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._hurry.clear()
            reading = self._read()
            self._report_change(reading)
            self.latest = reading
            self._on_reading()
            # However it is hurried, the master gets as much rest as it had work.
            rest_s = (
                REST_AFTER_FAILURE_S
                if reading.error
                else max(reading.finished_at - reading.started_at, SHORTEST_REST_S)
            )
            self._clock.wait(self._stopping, min(rest_s, self._poll_s))
            self._clock.wait(self._hurry, reading.started_at + self._poll_s - self._clock.now())

    def _read(self) -> Reading:
        started_at = self._clock.now()
        try:
            snapshot = self._engine.read()
        except Exception as error:
            if not isinstance(error, GridnapError) and not (self.latest and self.latest.error):
                self._log.exception("%s: a bug stopped this reading", self._cluster)
            return Reading(started_at, self._clock.now(), None, str(error) or repr(error))
        return Reading(started_at, self._clock.now(), snapshot)

    def _report_change(self, reading: Reading) -> None:
        previous_error = self.latest.error if self.latest else ""
        if reading.error and reading.error != previous_error:
            self._log.warning("%s: the engine cannot be read, so nothing sleeps: %s", self._cluster, reading.error)
        elif previous_error and not reading.error:
            self._log.info("%s: the engine answers again", self._cluster)
