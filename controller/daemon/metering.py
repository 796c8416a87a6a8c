"""Reads meters and sensors in the background.

Nodes, sensors and UPSes each have two lanes: one for sources that answered last time and one for those that did not. So
a silent device waits only among its like. One thread watches the clock, and each read has its own while it lasts.
"""

import heapq
import itertools
import logging
import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from controller.clock import Clock, backoff_s, format_duration
from controller.model.history import GaugeBatch, GaugeSample, Row
from controller.model.measurement import Measurement, Source, Telemetry, is_plausible_celsius
from controller.power.protocol import Gauges
from controller.runner.threads import OnDemandPool
from controller.settings.meters import MeterSettings
from controller.settings.schema import Settings

FIRST_ROUND_STEP_S = 0.05
MOST_PERIODS_BACKED_OFF = 8
MOST_ROOM_THREADS = 64
MAX_UNTAKEN = 100_000
IDLE_WAIT_S = 3600.0
NO_THREAD_WAIT_S = 1.0
BATCH_SAMPLES = 250

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Device:
    is_busy: bool = False
    free_at: float = -math.inf
    waiting: list["_Task"] = field(default_factory=list)


@dataclass(eq=False)
class _Task:
    source: Source
    device: _Device
    every_s: float
    beat_at: float  # its reads fall a whole number of periods after this
    turn: int = 0  # among those that wait for one device
    is_doubtful: bool = False
    silences: int = 0  # in a row


@dataclass(eq=False)
class _Lane:
    room: int  # for so many more reads at once
    due: list[tuple[float, int, _Task]] = field(default_factory=list)  # a heap


class Poller:
    def __init__(
        self, gauges: Gauges, every_s: Mapping[Source, float], clock: Clock, *, at_once: int, spacing_s: float
    ) -> None:
        self._gauges = gauges
        self._every_s = every_s
        self._clock = clock
        self._spacing_s = spacing_s
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._turns = itertools.count()
        self._results: deque[Measurement] = deque(maxlen=MAX_UNTAKEN)
        self._is_stopping = self._has_logged_bug = False
        self._lanes: dict[tuple[str, bool], _Lane] = {}
        for kind, count in Counter(source.kind for source in every_s).items():
            well, doubtful = (at_once, math.ceil(at_once / 2)) if kind == "node" else (MOST_ROOM_THREADS,) * 2
            self._lanes[kind, False], self._lanes[kind, True] = _Lane(min(count, well)), _Lane(min(count, doubtful))
        self._pool = OnDemandPool(max(len(every_s), 1), "meter", delays_exit=False)

    def start(self) -> None:
        now, device_of = self._clock.now(), self._gauges.sources
        # By kind too: a thermometer on a PDU does not queue behind the outlets.
        devices: dict[tuple[str, str], _Device] = defaultdict(_Device)
        places = _interleaved([source for source in self._every_s if source.kind == "node"], device_of)
        for source, every_s in self._every_s.items():
            place = places.get(source, 0)
            offset_s = every_s * place / max(len(places), 1)
            task = _Task(source, devices[source.kind, device_of[source]], every_s, now + offset_s, next(self._turns))
            self._queue(task, now + min(offset_s, place * FIRST_ROUND_STEP_S))
        if self._lanes:
            threading.Thread(target=self._watch, name="meters", daemon=True).start()

    def stop(self) -> None:
        """Does not wait for the reads that are under way."""
        with self._lock:
            self._is_stopping = True
            self._changed.set()

    def take(self) -> list[Measurement]:
        return [self._results.popleft() for _ in range(len(self._results))]

    def _queue(self, task: _Task, at: float) -> None:
        lane = self._lanes[task.source.kind, task.is_doubtful]
        heapq.heappush(lane.due, (at, task.turn, task))

    def _watch(self) -> None:
        while True:
            with self._lock:
                if self._is_stopping:
                    return
                self._changed.clear()
                wait_s = self._begin_due_reads(self._clock.now())
            self._clock.wait(self._changed, wait_s)

    def _begin_due_reads(self, now: float) -> float:
        """Returns how long it is until the next."""
        while lanes := [lane for lane in self._lanes.values() if lane.room and lane.due]:
            lane = min(lanes, key=lambda lane: lane.due[0][:2])  # they may wait for one device
            if (wait_s := lane.due[0][0] - now) > 0:
                return min(wait_s, IDLE_WAIT_S)
            task = heapq.heappop(lane.due)[2]
            if task.device.is_busy:
                task.device.waiting.append(task)
            elif now < task.device.free_at:
                self._queue(task, task.device.free_at)
            else:
                self._begin(lane, task, now)
        return IDLE_WAIT_S

    def _begin(self, lane: _Lane, task: _Task, now: float) -> None:
        try:
            self._pool.submit(self._work, lane, task)
        except RuntimeError:
            self._queue(task, now + NO_THREAD_WAIT_S)
        else:
            lane.room, task.device.is_busy = lane.room - 1, True

    def _work(self, lane: _Lane, task: _Task) -> None:
        measurement = self._read(task.source)
        self._results.append(measurement)
        with self._lock:
            lane.room += 1
            self._finish(task, measurement)
            self._changed.set()

    def _read(self, source: Source) -> Measurement:
        started_at = self._clock.now()
        try:
            telemetry = self._gauges.read(source)
        except Exception as error:
            if not self._has_logged_bug:
                self._has_logged_bug = True
                log.exception("%s: a bug stopped the reading of its meter", source.name)
            telemetry = Telemetry(error=repr(error))
        return Measurement(source, started_at, self._clock.now(), telemetry)

    def _finish(self, task: _Task, measurement: Measurement) -> None:
        device, told = task.device, measurement.telemetry
        device.is_busy, device.free_at = False, measurement.finished_at + self._spacing_s
        for other in device.waiting:
            self._queue(other, device.free_at)
        device.waiting.clear()
        has_told = told.watts is not None or told.celsius or told.rpm or told.on_battery is not None
        task.is_doubtful, task.silences = bool(told.error), 0 if has_told else task.silences + 1
        # Limits hang on sensors and UPSes, so they are never backed off.
        earlier_silences = max(task.silences - 1, 0) if task.source.kind == "node" else 0
        wait_s = backoff_s(earlier_silences, task.every_s, MOST_PERIODS_BACKED_OFF * task.every_s)
        # Beats that were missed are dropped, not caught up.
        earliest = max(measurement.started_at + wait_s - task.every_s / 2, measurement.finished_at)
        task.turn = next(self._turns)
        self._queue(task, earliest + (task.beat_at - earliest) % task.every_s)


class Metering:
    """What is polled, and how its samples reach the ledger."""

    def __init__(self, settings: Settings, own: MeterSettings, gauges: Gauges | None, clock: Clock) -> None:
        self._settings = own
        self._clock = clock
        self._held: list[GaugeSample] = []
        self._flushed_at = clock.now()
        self._batch_numbers = itertools.count()
        self._failing: dict[str, tuple[float, str]] = {}  # room sensors: since when, and why
        self._poller = None
        if gauges:
            every_s = {Source("sensor", sensor.name): sensor.every_s for sensor in settings.sensors}
            every_s |= {Source("ups", ups.name): ups.every_s for ups in settings.upses}
            polled = {
                source: every_s.get(source, own.every_s)
                for source in gauges.sources
                if own.enabled or source.kind != "node"
            }
            self._poller = Poller(gauges, polled, clock, at_once=own.at_once, spacing_s=own.spacing_s)

    def start(self) -> None:
        if self._poller:
            self._poller.start()

    def stop(self) -> None:
        if self._poller:
            self._poller.stop()

    def take(self) -> list[Measurement]:
        """What has been read since the last call."""
        measurements = self._poller.take() if self._poller else []
        for measurement in measurements:
            if measurement.source.kind == "sensor":
                self._note_room(measurement)
        return measurements

    def _note_room(self, measurement: Measurement) -> None:
        name, telemetry = measurement.source.name, measurement.telemetry
        celsius = next(iter(telemetry.celsius.values()), None)
        time_s = measurement.finished_at + self._clock.calendar_offset_s()
        if celsius is not None and is_plausible_celsius(celsius):
            self._failing.pop(name, None)
            self._held.append(GaugeSample("celsius", time_s, "", "", name, "measured", celsius, ""))
            return
        detail = telemetry.error or "no reading" if celsius is None else f"{celsius:g} C"
        self._held.append(
            GaugeSample("celsius", time_s, "", "", name, "gap" if celsius is None else "absurd", None, detail)
        )
        self._failing.setdefault(name, (measurement.finished_at, detail))

    def rows_due(self, samples: Iterable[GaugeSample], *, is_checkpoint: bool) -> list[Row]:
        """Samples wait for a round's end or a checkpoint, since each write of the state file waits for the disk."""
        self._held += samples
        is_due = is_checkpoint or self._clock.now() - self._flushed_at >= self._settings.every_s
        return self.flush() if is_due or len(self._held) >= 10 * BATCH_SAMPLES else []

    def flush(self) -> list[Row]:
        held, self._held, self._flushed_at = self._held, [], self._clock.now()
        starts = range(0, len(held), BATCH_SAMPLES)
        return [GaugeBatch(next(self._batch_numbers), tuple(held[at : at + BATCH_SAMPLES])) for at in starts]

    def warnings(self) -> list[str]:
        after_s, now = self._settings.warn_after_s, self._clock.now()
        failing = [f"{name} ({why})" for name, (since, why) in self._failing.items() if now - since >= after_s]
        return [f"no good temperature for {format_duration(after_s)} or more: {', '.join(failing)}"] if failing else []


def _interleaved(sources: list[Source], device_of: Mapping[Source, str]) -> dict[Source, int]:
    """Each source's place in a round, so that those of one device lie far apart."""
    by_device = defaultdict(list)
    for source in sources:
        by_device[device_of[source]].append(source)
    shares = {
        source: (index + rank / len(by_device)) / len(own)
        for rank, own in enumerate(by_device.values())
        for index, source in enumerate(own)
    }
    return {source: place for place, source in enumerate(sorted(shares, key=shares.__getitem__))}
