"""What one device told when it was read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Source(NamedTuple):
    kind: Literal["node", "sensor", "ups"]
    name: str
    cluster: str = ""  # of a node


@dataclass(frozen=True, slots=True)
class Telemetry:
    """Just as the device gave it, however absurd. What it does not have is left out."""

    watts: float | None = None
    watts_from: Literal["", "ipmi", "redfish", "pdu"] = ""
    celsius: Mapping[str, float] = field(default_factory=dict)  # by sensor; a room's sensor has one
    rpm: Mapping[str, float] = field(default_factory=dict)
    on_battery: bool | None = None
    error: str = ""  # why some or all of it is missing


@dataclass(frozen=True, slots=True)
class Measurement:
    source: Source
    started_at: float
    finished_at: float
    telemetry: Telemetry


def is_plausible_celsius(celsius: float) -> bool:
    """Probes that are unplugged read 0, -128, 127 or 255."""
    return -30 < celsius < 125 and celsius != 0
