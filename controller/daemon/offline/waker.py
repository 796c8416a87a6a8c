"""Wakes the nodes that Slurm or OAR needs, and drains sleepers. It halts nothing, and needs no journal."""

import contextlib
import logging
import queue
import socket
import syslog
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from controller import cycle
from controller.allocator import called_wakes
from controller.allocator.node import observe
from controller.allocator.node.node import Node
from controller.allocator.records import Records
from controller.clock import Clock
from controller.daemon.drivers import real_drivers
from controller.daemon.engine_reader import EngineReader
from controller.daemon.executor import Executor
from controller.daemon.metering import Poller
from controller.daemon.row_log import log_row
from controller.daemon.wake_list import WakeList
from controller.errors import GridnapError
from controller.gridengine.resume_program import due_sleepers, reservable_sleepers, undrained_sleepers
from controller.model.actions import Outcome
from controller.model.snapshot import Snapshot
from controller.power.gauges import RealGauges
from controller.power.redfish_http import log_out_of_all
from controller.settings.loading import load_settings
from controller.settings.schema import Settings

POLL_S = 2.0
TICK_S = 0.2
ENGINE_PATIENCE_S = 120.0
SENSOR_PATIENCE_S = 5.0


class OfflineWaker:
    def __init__(
        self,
        settings: Settings,
        records: Mapping[str, Records],
        clusters: Collection[str],
        needed: Callable[[Snapshot | None], set[str]],
    ) -> None:
        """`needed` tells which of OAR's sleepers to wake. Slurm tells that itself."""
        drivers, self._needed = real_drivers(settings), needed
        self.called: set[str] = set()  # their engine will not notice their boots, so we must open them
        self._clock = clock = Clock()
        matchers = {name: parts.engine.matcher for name, parts in drivers.items()}
        self._state = cycle.start(settings, records, matchers, socket.gethostname(), clock.now())
        self._clusters = [self._state[name].cluster for name in clusters]
        for cluster in self._clusters:
            called_wakes.note_halts(cluster)
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._executor = Executor(drivers, clock.now, self._outcomes.put)
        # Other clusters count only where they may share a circuit.
        self._readers = {
            own.name: EngineReader(own.name, drivers[own.name].engine, POLL_S, clock, lambda: None)
            for own in settings.clusters
            if own.name in clusters or settings.circuits
        }
        every_s = {trip.source: trip.settings.every_s for trip in cycle.limits_of_site(self._state).trips}
        self._poller = Poller(RealGauges(settings), every_s, clock, at_once=settings.meters.at_once, spacing_s=0.0)
        self._unread_sensors = set(every_s)
        self._sensors_due_at = clock.now() + SENSOR_PATIENCE_S

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        for reader in self._readers.values():
            reader.start()
        self._poller.start()
        try:
            yield
        finally:
            for reader in self._readers.values():
                reader.stop()
            self._poller.stop()
            self._executor.stop()
            log_out_of_all()

    def step(self, to_drain: Collection[str] = (), *, gives_up: bool = False) -> list[Node] | None:
        """The nodes that need more, or None if that is not known yet. With `gives_up`, no more wakes begin."""
        self._observe()
        if self._unread_sensors and self._clock.now() < self._sensors_due_at:
            return None
        unfinished = []
        for cluster in self._clusters:
            undrained = undrained_sleepers(cluster.snapshot) | self.called
            for node in cluster.nodes.values() if gives_up else ():
                is_awaited = node.name in undrained and node.power_up_requested and cluster.protocol.awaits_boot(node)
                if is_awaited and not called_wakes.is_switched_on(node):
                    called_wakes.drain(cluster, node, requeues=True)
            unfinished += called_wakes.advance(cluster, undrained, to_drain)
            for event in cluster.events:
                log_row(event)
            for action in cluster.actions:
                self._executor.submit(action)
            cluster.actions, cluster.events = [], []
        return unfinished if all(cluster.reading for cluster in self._clusters) else None

    def still_needed(self) -> set[str]:
        return {node for cluster in self._clusters for node in self._needed(cluster.snapshot)}

    @property
    def engine_error(self) -> str:
        """If no engine that has answered can be read."""
        errors = [cluster.engine_error if cluster.reading else "" for cluster in self._clusters]
        return errors[0] if all(errors) else ""

    def _observe(self) -> None:
        while not self._outcomes.empty():
            outcome = self._outcomes.get()
            observe.take_outcome(self._state[outcome.action.cluster].cluster, outcome)
        now = self._clock.now()
        for name, reader in self._readers.items():
            cluster = self._state[name].cluster
            cluster.now = now
            observe.take_reading(cluster, reader.latest)
        self._call(heeds_limits=False)  # so that the limits give their room to these first
        for cluster in self._clusters:
            called_wakes.follow_engine(cluster)
        measurements = self._poller.take()
        self._unread_sensors -= {measurement.source for measurement in measurements}
        cycle.limits_of_site(self._state).apply(measurements, now)
        self._call(heeds_limits=True)

    def _call(self, *, heeds_limits: bool) -> None:
        self.called = set()
        for cluster in self._clusters:
            sleepers, needed = reservable_sleepers(cluster.snapshot), self._needed(cluster.snapshot)
            self.called |= called_wakes.call(cluster, sleepers, needed, heeds_limits=heeds_limits)


def wake_called_nodes(config: Path | None, engine: str, daemon_is_back: threading.Event) -> None:
    """Until none is called up any more, or a daemon takes over. Slurm ends each call at its ResumeTimeout."""
    logging.getLogger().addHandler(_Syslog())
    try:
        settings = load_settings(config)
        clusters = [cluster.name for cluster in settings.clusters if cluster.engine == engine]
        if settings.dry_run or not clusters:
            raise GridnapError("no daemon answers, and with these settings only a daemon wakes nodes")
        waker = OfflineWaker(settings, WakeList(settings.state_dir).read(), clusters, due_sleepers)
        read_at_s = time.monotonic()
        with waker.running():
            while not daemon_is_back.wait(TICK_S) and (waker.step() != [] or waker.engine_error):
                if not waker.engine_error:
                    read_at_s = time.monotonic()
                elif time.monotonic() > read_at_s + ENGINE_PATIENCE_S:
                    raise GridnapError(waker.engine_error)
    except GridnapError as error:
        syslog.syslog(syslog.LOG_ERR, str(error))
        raise


class _Syslog(logging.Handler):
    """Slurm throws its programs' output away."""

    def emit(self, record: logging.LogRecord) -> None:
        syslog.syslog(syslog.LOG_WARNING if record.levelno > logging.INFO else syslog.LOG_INFO, self.format(record))
