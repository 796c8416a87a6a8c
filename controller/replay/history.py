"""The ledger rows of a made-up past: the real `step` plays synthetic jobs, and keeps its own account of them."""

import dataclasses
import math
from collections.abc import Collection

from controller import cycle
from controller.ledger.meter import Meter
from controller.model.actions import Restore
from controller.model.history import JOULES_PER_KWH, GaugeBatch, GaugeSample, Row
from controller.model.measurement import Measurement
from controller.model.orders import Order, Verb
from controller.replay.full_loop import FullLoop
from controller.replay.gauges import Activity, SimulatedGauges
from controller.replay.nodes import Block
from controller.replay.player import collecting_garbage_rarely
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.site import Site, changed
from controller.replay.workload import office_jobs
from controller.settings.schema import Settings

DAY_S = 86400
# The last day has a sample for each minute. Meters are dear to simulate, so only that day has them.
OLD_SAMPLE_S, METERED_FOR_S, METER_EVERY_S = 1800, DAY_S, 1800
FAULT_EVERY_S = 2 * DAY_S
HANDOVER_S = 300


@collecting_garbage_rarely()
def make_history(site: Site, metered: Collection[str], seed: int, start_s: float, end_s: float) -> list[Row]:
    """It ends as a simulated cluster begins: with every node up and empty."""
    handover_s = end_s - HANDOVER_S
    jobs = office_jobs(seed, start_s, end_s, max(site.slots.values()))
    jobs = [job for job in jobs if job.submitted_epoch_s + job.run_s < handover_s - HANDOVER_S]
    recorder = _Recorder(site, ReplayedCluster(site, jobs, in_blocks=False, begins_at=start_s), metered)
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


class _Recorder(FullLoop):
    def __init__(self, site: Site, replayed: ReplayedCluster, metered: Collection[str]) -> None:
        meters = changed(Settings.model_fields["meters"].default, every_s=METER_EVERY_S, learn=False)
        super().__init__(site, Settings.model_construct(clusters=(site.cluster,), meters=meters), replayed)
        self._broken: Block | None = None
        self._fault_at = replayed.now + FAULT_EVERY_S / 2
        run = self._run
        # Nothing changes between steps, however far apart they are, and nothing can crash.
        run.meter, run.checkpointed_at, run.sampled_at = Meter(self._name, math.inf), math.inf, math.inf
        self._gauges = SimulatedGauges(site.cluster, metered, self._activity_of, lambda: replayed.now)
        self._rows: list[Row] = []
        self._gauge_samples: list[GaugeSample] = []
        self._measurements: list[Measurement] = []
        self._orders: list[Order] = []

    def _activity_of(self, name: str) -> Activity:
        node = self._nodes[name]
        return Activity(node.power, node.granted_slots / node.hardware.slots if node.running_slots else 0.0)

    def _cycle(self, inputs: cycle.Inputs) -> cycle.Decisions:
        inputs = cycle.Inputs(inputs.readings, inputs.outcomes, self._orders, self._measurements)
        self._orders, self._measurements = [], []
        decisions = super()._cycle(inputs)
        self._rows += decisions.rows
        self._gauge_samples += decisions.gauge_samples
        if self._broken or self._run.cluster.failing:
            decisions.quiet_until = self._replayed.now  # repairs set no timer
        restored = (action.node for action in decisions.actions if isinstance(action, Restore))
        if self._broken and self._names[self._broken] in restored:
            self._queue_errors.clear()
            self._broken = None
        return decisions

    def read_meters(self) -> None:
        now = self._replayed.now
        self._measurements = [Measurement(own, now, now, self._gauges.read(own)) for own in self._gauges.sources]
        self._step()

    def wake_all(self) -> None:
        self._orders = [Order(Verb.WAKE, "the demo", tuple(self._site.slots))]
        self._step()

    def break_a_queue_if_due(self) -> None:
        """Of a full node, which would take no job in any case."""
        replayed = self._replayed
        if replayed.now < self._fault_at or self._broken:
            return
        for node in self._nodes.values():
            if node.running_slots and node.granted_slots == node.hardware.slots:
                self._fault_at = replayed.now + FAULT_EVERY_S
                self._queue_errors, self._broken = {node}, node
                replayed.nodes.note_change(node)
                self._step()
                return

    def sample(self) -> None:
        if self._has_news:
            self._step()
        now, last = self._replayed.now, cycle.sample(self._run)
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
