"""The limits of a site, each over some of its nodes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.policy import targets
from controller.model.measurement import Source, Telemetry, is_plausible_celsius
from controller.settings.meters import HYSTERESIS_CELSIUS, SensorSettings, UpsSettings
from controller.settings.schema import Settings

SILENT_AFTER_READINGS = 3


class Member(NamedTuple):
    cluster: Cluster
    node: Node


@dataclass(eq=False)
class WattLimit:
    name: str
    members: list[Member]
    allowed: Callable[[], float | None]
    binds_orders: bool  # a breaker does not care who asked
    watts: float = math.inf  # allowed now
    drawn_watts: float = 0.0  # now, the boots under way included
    boots: int = 0

    def __str__(self) -> str:
        return f"{self.name} ({self.watts:g} W)"


class Verdict(NamedTuple):
    is_over: bool
    cause: str


@dataclass(eq=False)
class Trip(ABC):
    """A limit that a sensor sets and only that sensor ends."""

    name: str
    members: list[Member]
    settings: SensorSettings | UpsSettings
    heard_at: float
    cause: str = ""  # empty unless tripped
    is_over: bool = False  # by the latest good reading; a tripped limit may be on its way back
    shed_from: float = math.inf
    escalated_at: float = -math.inf
    ended_at: float = -math.inf
    has_answered: bool = False  # in this run
    error: str = ""
    clusters: list[Cluster] = field(init=False)

    def __post_init__(self) -> None:
        self.clusters = list(dict.fromkeys(member.cluster for member in self.members))
        self.cause = next(filter(None, (cluster.record.tripped.get(self.name) for cluster in self.clusters)), "")
        if self.cause:  # time enough for the sensor to say that it is over
            self.shed_from = self.heard_at + SILENT_AFTER_READINGS * self.settings.every_s

    def __str__(self) -> str:
        return f"{self.name} ({self.cause})"

    @property
    @abstractmethod
    def source(self) -> Source: ...

    @property
    @abstractmethod
    def alert_title(self) -> str: ...

    @property
    @abstractmethod
    def _shed_after_s(self) -> float: ...

    @abstractmethod
    def _judge(self, telemetry: Telemetry) -> Verdict | None:
        """None if the reading tells nothing."""

    def is_silent(self, now: float) -> bool:
        return now - self.heard_at > SILENT_AFTER_READINGS * self.settings.every_s + 10

    def take(self, telemetry: Telemetry, now: float) -> None:
        verdict = self._judge(telemetry)
        if verdict is None:
            self.error = telemetry.error or "its reading is absurd"
            return
        was_tripped, self.heard_at, self.error = bool(self.cause), now, ""
        (self.is_over, self.cause), self.has_answered = verdict, True
        if not self.cause:
            self.shed_from, self.escalated_at = math.inf, -math.inf
            self.ended_at = now if was_tripped else self.ended_at
        else:
            self.shed_from = min(self.shed_from, now + self._shed_after_s)
        for cluster in self.clusters if was_tripped != bool(self.cause) else ():
            others = {name: cause for name, cause in cluster.record.tripped.items() if name != self.name}
            cluster.record.tripped = others | ({self.name: self.cause} if self.cause else {})
            cluster.log("", "limit-tripped" if self.cause else "limit-over", str(self) if self.cause else self.name)


class HeatTrip(Trip):
    settings: SensorSettings

    @property
    def source(self) -> Source:
        return Source("sensor", self.settings.name)

    @property
    def alert_title(self) -> str:
        return f"heat at {self.name}"

    @property
    def _shed_after_s(self) -> float:
        return 0.0

    def _judge(self, telemetry: Telemetry) -> Verdict | None:
        max_celsius, resume_celsius = self.settings.max_celsius, self.settings.resume_celsius
        celsius = max(filter(is_plausible_celsius, telemetry.celsius.values()), default=None)
        if celsius is None or max_celsius is None:
            return None
        if celsius > max_celsius:
            return Verdict(True, f"{celsius:g} °C, over its limit of {max_celsius:g} °C")
        if resume_celsius is None:
            resume_celsius = max_celsius - HYSTERESIS_CELSIUS
        is_cooling = self.cause and celsius > resume_celsius
        return Verdict(False, f"{celsius:g} °C, not yet down to {resume_celsius:g} °C" if is_cooling else "")


class BatteryTrip(Trip):
    settings: UpsSettings

    @property
    def source(self) -> Source:
        return Source("ups", self.settings.name)

    @property
    def alert_title(self) -> str:
        return f"{self.name} is on battery"

    @property
    def _shed_after_s(self) -> float:
        return self.settings.shed_after_s

    def _judge(self, telemetry: Telemetry) -> Verdict | None:
        on_battery = telemetry.on_battery
        return None if on_battery is None else Verdict(on_battery, "on battery" if on_battery else "")


def limits_of(settings: Settings, clusters: Mapping[str, Cluster], now: float) -> tuple[list[WattLimit], list[Trip]]:
    every = {name: Member(cluster, node) for cluster in clusters.values() for name, node in cluster.nodes.items()}

    def members(names: tuple[str, ...] | None) -> list[Member]:
        found = every if names is None else dict.fromkeys(filter(None, map(settings.node_index.find, names)))
        return [every[name] for name in found]

    def fixed(watts: float) -> Callable[[], float]:
        return lambda: watts

    def cap_of(cluster: Cluster) -> Callable[[], float | None]:
        return lambda: targets.power_cap_watts(cluster.settings, cluster.epoch_s)

    watt_limits = [WattLimit(f"circuit {c.name}", members(c.nodes), fixed(c.watts), True) for c in settings.circuits]
    watt_limits += [
        WattLimit(f"the power_cap of {name}", [every[node] for node in cluster.nodes], cap_of(cluster), False)
        for name, cluster in clusters.items()
        if cluster.settings.power_cap_watts or any(window.power_cap_watts for window in cluster.settings.hours)
    ]
    trips: list[Trip] = [
        HeatTrip(f"sensor {own.name}", members(own.nodes), own, now) for own in settings.sensors if own.max_celsius
    ]
    trips += [BatteryTrip(f"UPS {own.name}", members(own.nodes), own, now) for own in settings.upses]
    return watt_limits, trips
