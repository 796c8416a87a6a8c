"""Meters and sensors for simulated nodes. The readings follow each node's state, and describe no real hardware."""

import math
import random
from collections.abc import Callable, Collection

from controller.model.measurement import Source, Telemetry
from controller.settings.schema import ClusterSettings

_CELSIUS_ABOVE_INLET = {"off": 2, "halt": 14, "boot": 22, "idle": 16, "busy": 44}
_RPM = {"halt": 3200, "boot": 7000, "idle": 3200, "busy": 6400}


class SimulatedGauges:
    def __init__(
        self, cluster: ClusterSettings, nodes: Collection[str], mode_of: Callable[[str], str], now: Callable[[], float]
    ) -> None:
        """A mode is the name of one of a group's watts."""
        self.sources = {Source("node", name, cluster.name): name for name in nodes}
        self._groups, self._mode_of, self._now = cluster.groups, mode_of, now
        self._chance = random.Random(0)

    def read(self, source: Source) -> Telemetry:
        mode, noise = self._mode_of(source.name), self._chance.uniform(-1, 1)
        inlet_celsius = 21 + 1.5 * math.sin(math.tau * self._now() / 86400)
        return Telemetry(
            watts=round(getattr(self._groups[source.name].watts, mode) * (1 + 0.03 * noise), 1),
            watts_from="ipmi",
            celsius={"CPU": round(inlet_celsius + _CELSIUS_ABOVE_INLET[mode] + noise, 1)},
            rpm={"Fan 1": round(_RPM[mode] + 150 * noise)} if mode in _RPM else {},
        )
