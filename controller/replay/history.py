"""The ledger rows of a made-up past: the real `step` plays synthetic jobs, and keeps its own account of them."""

import dataclasses
import math
from collections.abc import Collection, Sequence

from controller import cycle
from controller.ledger.meter import Meter
from controller.model.actions import Action, Restore
from controller.model.history import JOULES_PER_KWH, GaugeBatch, GaugeSample, Row
from controller.model.measurement import Measurement
from controller.model.orders import Order, Verb
from controller.model.snapshot import Snapshot
from controller.replay.gauges import SimulatedGauges
from controller.replay.haste import hastened
from controller.replay.logs.records import LoggedJob
from controller.replay.machines import QUEUES, Level
from controller.replay.playing import ReplayDaemon
from controller.replay.site import Site, changed
from controller.replay.workload import office_jobs
from controller.replay.world import World
from controller.settings.schema import Settings

DAY_S = 86400
# The last day has a sample for each minute. Meters are dear to simulate, so only that day has them.
OLD_SAMPLE_S, METERED_FOR_S, METER_EVERY_S = 1800, DAY_S, 1800
FAULT_EVERY_S = 2 * DAY_S
HANDOVER_S = 300
_MODES = {Level.UP: "idle", Level.BOOTING: "boot", Level.HALTING: "halt", Level.OFF: "off"}


@hastened()
def make_history(site: Site, metered: Collection[str], seed: int, start_s: float, end_s: float) -> list[Row]:
    """It ends as a simulated cluster begins: with every node up and empty."""
    handover_s = end_s - HANDOVER_S
    jobs = [
        LoggedJob(job.id, job.user, job.submitted_at, job.run_s, job.slots, job.limit_s)
        for job in office_jobs(seed, start_s, end_s, max(site.slots.values()))
        if job.submitted_at + job.run_s < handover_s - HANDOVER_S
    ]
    recorder = _Recorder(site, _FaultyWorld(site, jobs, start_s), metered)
    for moment in range(math.ceil(start_s / 60) * 60, math.ceil(end_s), 60):
        if moment >= end_s - DAY_S or moment % OLD_SAMPLE_S == 0:
            recorder.run_until(moment)
            if moment >= end_s - METERED_FOR_S and moment % METER_EVERY_S == 0:
                recorder.read_meters()
            if handover_s <= moment < handover_s + 60:
                recorder.wake_all()
            recorder.sample()
            recorder.break_a_queue_if_due()
    return recorder.finish(end_s)


class _FaultyWorld(World):
    """A queue can fall into the error state, until it is cleared."""

    def __init__(self, site: Site, jobs: Sequence[LoggedJob], start_s: float) -> None:
        super().__init__(site, jobs, begins_at=start_s)
        self.broken = ""

    def set_broken(self, name: str) -> None:
        touched, self.broken = name or self.broken, name
        self.machines.file(self.machines.by_name[touched])

    def perform(self, action: Action) -> None:
        if isinstance(action, Restore) and action.node == self.broken:
            self.set_broken("")
        super().perform(action)

    def read(self) -> Snapshot:
        snapshot = super().read()
        if name := self.broken:
            errors, trouble = dict.fromkeys(QUEUES, ""), "a queue is in the error state"
            self._views[name] = dataclasses.replace(self._views[name], errors=errors, trouble=trouble)
        return snapshot


class _Recorder(ReplayDaemon):
    def __init__(self, site: Site, world: _FaultyWorld, metered: Collection[str]) -> None:
        meters = changed(Settings.model_fields["meters"].default, every_s=METER_EVERY_S, learn=False)
        super().__init__(site, Settings.model_construct(clusters=(site.cluster,), meters=meters), world)
        self._faulty, self._fault_at = world, world.now + FAULT_EVERY_S / 2
        self._run = run = self._state[self._name]
        # Nothing changes between steps, however far apart they are, and nothing can crash.
        run.meter, run.checkpointed_at, run.sampled_at = Meter(self._name, math.inf), math.inf, math.inf
        self._gauges = SimulatedGauges(site.cluster, metered, self._mode_of, lambda: world.now)
        self._rows: list[Row] = []
        self._gauge_samples: list[GaugeSample] = []
        self._measurements: list[Measurement] = []
        self._orders: list[Order] = []

    def _mode_of(self, name: str) -> str:
        machine = self._world.machines.by_name[name]
        return "busy" if machine.running_jobs else _MODES[machine.level]

    def _decide(self, inputs: cycle.Inputs) -> cycle.Decisions:
        inputs = cycle.Inputs(inputs.readings, inputs.outcomes, self._orders, self._measurements)
        self._orders, self._measurements = [], []
        decisions = super()._decide(inputs)
        self._rows += decisions.rows
        self._gauge_samples += decisions.gauge_samples
        if self._faulty.broken or self._run.cluster.failing:
            decisions.quiet_until = self._world.now  # repairs set no timer
        return decisions

    def read_meters(self) -> None:
        now = self._world.now
        self._measurements = [Measurement(own, now, now, self._gauges.read(own)) for own in self._gauges.sources]
        self._step()

    def wake_all(self) -> None:
        self._orders = [Order(Verb.WAKE, "the demo", tuple(self._site.slots))]
        self._step()

    def break_a_queue_if_due(self) -> None:
        """Of a full node, which would take no job in any case."""
        world = self._faulty
        if world.now < self._fault_at or world.broken:
            return
        for machine in world.machines.by_name.values():
            if machine.running_jobs and machine.granted_slots == machine.slots:
                self._fault_at = world.now + FAULT_EVERY_S
                world.set_broken(machine.name)
                self._step()
                return

    def sample(self) -> None:
        if self._world.has_news:
            self._step()
        now, last = self._world.now, cycle.sample(self._run)
        kwh_per_watt = (now - last.time_s) / JOULES_PER_KWH
        grown = dataclasses.replace(
            last,
            time_s=now,
            used_kwh=last.used_kwh + last.watts * kwh_per_watt,
            saved_kwh=last.saved_kwh + last.saved_watts * kwh_per_watt,
            measured_kwh=last.measured_kwh + last.measured_watts * kwh_per_watt,
        )
        self._rows.append(grown)

    def finish(self, end_s: float) -> list[Row]:
        self.run_until(end_s)
        self._step()
        return [*self._rows, *self._run.meter.open_spans(), GaugeBatch(0, tuple(self._gauge_samples))]
