"""Takes one cluster's meter readings in: for the account, for learning and for the ledger."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.energy import estimate, learned_watts
from controller.allocator.energy.node_meter import NodeMeter
from controller.allocator.node.node import Node
from controller.clock import format_duration
from controller.model.history import GaugeSample, Quantity, Verdict
from controller.model.measurement import Measurement, is_plausible_celsius
from controller.names import fold
from controller.settings.meters import MeterSettings

FRESH_PERIODS = 2.5
LEAST_FRESH_S = 5.0


class MeterReadings:
    def __init__(self, cluster: Cluster, settings: MeterSettings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._fresh_s = max(FRESH_PERIODS * settings.every_s, LEAST_FRESH_S)
        self._expiries: deque[tuple[float, Node, NodeMeter]] = deque()
        for node in cluster.nodes.values() if settings.learn else ():
            learned_watts.adopt(node)

    def take(self, measurements: Iterable[Measurement]) -> list[GaugeSample]:
        cluster = self._cluster
        samples: list[GaugeSample] = []
        for measurement in measurements:
            kind, name, of_cluster = measurement.source
            if kind == "node" and of_cluster == cluster.name and (node := cluster.nodes.get(name)):
                node.observed.meter = node.observed.meter or NodeMeter(estimate.mode_of(node), cluster.now)
                self._follow(node, node.observed.meter)
                samples += self._take_watts(node, node.observed.meter, measurement)
                samples += self._take_sensors(node, node.observed.meter, measurement)
                cluster.index.unmetered[name] = node
        while self._expiries and self._expiries[0][0] <= cluster.now:
            fresh_until, node, meter = self._expiries.popleft()
            if meter.fresh_until == fresh_until:
                samples += self._expire(node, meter)
        return samples

    def follow(self, nodes: Iterable[Node]) -> None:
        """Call it with every node that may have changed."""
        for node in nodes:
            if node.observed.meter:
                self._follow(node, node.observed.meter)

    def _follow(self, node: Node, meter: NodeMeter) -> None:
        cluster = self._cluster
        mode = "" if cluster.engine_error else estimate.mode_of(node)
        if mode != meter.mode:
            meter.mode, meter.mode_since, meter.watts = mode, cluster.now, None
            meter.unlearned.clear()
        if (load_share := estimate.load_share(node)) != meter.load_share:
            meter.load_share, meter.load_since = load_share, cluster.now
            meter.unlearned.clear()
        # Only a later reading of the engine shows that no job began or ended just before the meter's.
        sure_until = cluster.good_reading.started_at if cluster.good_reading and mode in ("idle", "busy") else math.inf
        while meter.unlearned and meter.unlearned[0][0] <= sure_until:
            learned_watts.learn(node, meter, meter.unlearned.pop(0)[1], cluster.now)

    def _take_watts(self, node: Node, meter: NodeMeter, measurement: Measurement) -> list[GaugeSample]:
        telemetry, now = measurement.telemetry, self._cluster.now
        is_settled = measurement.started_at >= meter.mode_since + self._settings.settle_s
        verdict = learned_watts.judge_watts(node, telemetry, meter.mode if is_settled else "")
        if verdict == "measured" and measurement.started_at + self._fresh_s <= now:
            verdict = "stale"
        watts = telemetry.watts if verdict == "measured" and is_settled else None
        meter.watts, meter.fresh_until = watts, now + self._fresh_s
        is_steady = measurement.started_at >= meter.load_since + self._settings.settle_s
        if watts is not None and is_steady and self._settings.learn:
            meter.unlearned.append((measurement.finished_at, watts))
        self._expiries.append((meter.fresh_until, node, meter))
        meter.has_watts |= telemetry.watts is not None
        if not (meter.has_watts or telemetry.error):
            self._note(meter, "")
            return []  # it has no such meter
        detail = telemetry.error or "no watts in the answer" if verdict == "gap" else f"{telemetry.watts:g} W"
        self._note(meter, "" if verdict == "measured" else detail if verdict == "gap" else f"it reads {detail}")
        at = measurement.finished_at
        return [self._sample("watts", node, at, telemetry.watts_from, verdict, telemetry.watts, detail)]

    def _note(self, meter: NodeMeter, problem: str) -> None:
        meter.problem = problem
        if not problem:
            meter.failing_since = None
        elif meter.failing_since is None and meter.mode in ("idle", "busy"):  # many meters are mute in standby
            meter.failing_since = self._cluster.now

    def _take_sensors(self, node: Node, meter: NodeMeter, measurement: Measurement) -> Iterator[GaugeSample]:
        telemetry, at = measurement.telemetry, measurement.finished_at
        meter.max_celsius = max(filter(is_plausible_celsius, telemetry.celsius.values()), default=None)
        meter.min_rpm = min(filter(learned_watts.is_plausible_rpm, telemetry.rpm.values()), default=None)
        logged_at = meter.sensors_logged_at
        if not (telemetry.celsius or telemetry.rpm):
            return
        # Less half a period, or a reading that is a moment early would put it off by a whole one.
        if logged_at is not None and at - logged_at < self._settings.log_sensors_every_s - self._settings.every_s / 2:
            return
        meter.sensors_logged_at = at
        for sensor, celsius in telemetry.celsius.items():
            verdict: Verdict = "measured" if is_plausible_celsius(celsius) else "absurd"
            yield self._sample("celsius", node, at, sensor, verdict, celsius, f"{celsius:g} C")
        for sensor, rpm in telemetry.rpm.items():
            verdict = "measured" if learned_watts.is_plausible_rpm(rpm) else "absurd"
            yield self._sample("rpm", node, at, sensor, verdict, rpm, f"{rpm:g} rpm")

    def _expire(self, node: Node, meter: NodeMeter) -> list[GaugeSample]:
        meter.watts = meter.max_celsius = meter.min_rpm = None
        self._cluster.index.unmetered[node.name] = node
        if meter.problem or not meter.has_watts:
            return []
        self._note(meter, "its reading is overdue")
        return [self._sample("watts", node, self._cluster.now, "", "gap", None, meter.problem)]

    def _sample(
        self, quantity: Quantity, node: Node, at: float, sensor: str, verdict: Verdict, value: float | None, detail: str
    ) -> GaugeSample:
        time_s, cluster = at + self._cluster.calendar_offset_s, self._cluster.name
        value, detail = (value, "") if verdict == "measured" else (None, detail)
        return GaugeSample(quantity, time_s, cluster, node.name, sensor, verdict, value, detail)

    def warnings(self) -> list[str]:
        after_s = self._settings.warn_after_s
        failing = {
            name: meter.problem
            for name, node in self._cluster.nodes.items()
            if (meter := node.observed.meter)
            and meter.failing_since is not None
            and self._cluster.now - meter.failing_since >= after_s
        }
        if not failing:
            return []
        name, problem = next(iter(failing.items()))
        return [
            f"{fold(failing)}: no good meter reading for {format_duration(after_s)} or more, "
            f"so the energy is estimated ({name}: {problem})"
        ]
