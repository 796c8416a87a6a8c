"""The daemon's side of metering: what is polled, and how its samples reach the ledger."""

import itertools
from collections.abc import Iterable

from controller.clock import Clock, format_duration
from controller.daemon.poller import Poller
from controller.daemon.rollups import Rollups
from controller.ledger.database import Ledger
from controller.model.history import GaugeBatch, GaugeSample, Row
from controller.model.measurement import Measurement, Source, is_plausible_celsius
from controller.power.protocol import Gauges
from controller.settings.schema import Settings

BATCH_SAMPLES = 250
LONGEST_HOLD_S = 60.0


class Metering:
    """Without gauges it only runs the roll-ups."""

    def __init__(self, settings: Settings, gauges: Gauges | None, ledger: Ledger, clock: Clock) -> None:
        self._settings = own = settings.meters.for_site(sum(len(cluster.groups) for cluster in settings.clusters))
        self._clock = clock
        self._held: list[GaugeSample] = []
        self._flushed_at = clock.now()
        self._batch_numbers = itertools.count()
        self._failing: dict[str, tuple[float, str]] = {}  # room sensors: since when, and why
        self._rollups = Rollups(ledger, settings, own)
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
        self._rollups.start()

    def stop(self) -> None:
        if self._poller:
            self._poller.stop()
        self._rollups.stop()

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

    def rows_due(self, samples: Iterable[GaugeSample]) -> list[Row]:
        """Samples are held for a while, since each write of the state file waits for the disk."""
        self._held += samples
        is_due = self._clock.now() - self._flushed_at >= min(self._settings.every_s, LONGEST_HOLD_S)
        return self.flush() if is_due or len(self._held) >= 10 * BATCH_SAMPLES else []

    def flush(self) -> list[Row]:
        held, self._held, self._flushed_at = self._held, [], self._clock.now()
        starts = range(0, len(held), BATCH_SAMPLES)
        return [GaugeBatch(next(self._batch_numbers), tuple(held[at : at + BATCH_SAMPLES])) for at in starts]

    def warnings(self) -> list[str]:
        after_s, now = self._settings.warn_after_s, self._clock.now()
        failing = [f"{name} ({why})" for name, (since, why) in self._failing.items() if now - since >= after_s]
        own = [f"no good temperature for {format_duration(after_s)} or more: {', '.join(failing)}"] if failing else []
        return [*own, *self._rollups.rate_warnings]
