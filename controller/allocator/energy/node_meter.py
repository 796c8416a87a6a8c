"""What is known from one node's meter while the daemon runs."""

from dataclasses import dataclass, field
from typing import Literal

# The names of the figures in `watts`; empty when we cannot tell what the node is doing.
Mode = Literal["", "idle", "busy", "off", "boot", "halt"]


@dataclass(slots=True)
class Figure:
    watts: float = 0.0
    batches: int = 0  # that it rests on
    weight: float = 0.0  # of those batches; one at part load has less than 1
    batch: list[tuple[float, float]] = field(default_factory=list)  # watts, and their weight


@dataclass(slots=True)
class NodeMeter:
    mode: Mode
    mode_since: float
    load_share: float = 0.0
    load_since: float = 0.0
    watts: float | None = None  # the last reading, if it was good and of this stay in the mode
    fresh_until: float = 0.0
    unlearned: list[tuple[float, float]] = field(default_factory=list)  # when, and watts
    has_watts: bool = False  # it has given some, good or not
    problem: str = ""
    failing_since: float | None = None
    max_celsius: float | None = None
    min_rpm: float | None = None
    sensors_logged_at: float | None = None
    figures: dict[Mode, Figure] = field(default_factory=dict)
