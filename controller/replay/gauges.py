"""Meters and sensors for simulated nodes. The readings follow each node's state, and describe no real hardware."""

import math
import random
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from controller.model.measurement import Source, Telemetry
from controller.settings.schema import ClusterSettings

_CELSIUS_ABOVE_INLET = {"off": 2, "halt": 14, "boot": 22, "idle": 16, "busy": 44}
_RPM = {"halt": 3200, "boot": 7000, "idle": 3200, "busy": 6400}


class Activity(NamedTuple):
    power: str  # "off", "halt", "boot" or "idle", like a group's watts
    load_share: float  # of its slots

    def figure_of(self, figures: Mapping[str, float]) -> float:
        rise = (figures["busy"] - figures["idle"]) * self.load_share if self.power == "idle" else 0.0
        return figures[self.power] + rise


class SimulatedGauges:
    def __init__(
        self,
        cluster: ClusterSettings,
        nodes: Collection[str],
        activity_of: Callable[[str], Activity],
        now: Callable[[], float],
    ) -> None:
        self.sources = {Source("node", name, cluster.name): name for name in nodes}
        self._groups, self._activity_of, self._now = cluster.groups, activity_of, now
        self._chance = random.Random(0)

    def read(self, source: Source) -> Telemetry:
        activity, noise = self._activity_of(source.name), self._chance.uniform(-1, 1)
        inlet_celsius = 21 + 1.5 * math.sin(math.tau * self._now() / 86400)
        return Telemetry(
            watts=round(activity.figure_of(dict(self._groups[source.name].watts)) * (1 + 0.03 * noise), 1),
            watts_from="ipmi",
            celsius={"CPU": round(inlet_celsius + activity.figure_of(_CELSIUS_ABOVE_INLET) + noise, 1)},
            rpm={"Fan 1": round(activity.figure_of(_RPM) + 150 * noise)} if activity.power in _RPM else {},
        )
