"""What an admin asks of the daemon."""

from dataclasses import dataclass, field
from enum import StrEnum

SKIPPED = "skipped, as it is "  # begins a refusal that is no failure


class Verb(StrEnum):
    WAKE = "wake"
    SLEEP = "sleep"
    HOLD = "hold"
    UNHOLD = "unhold"
    PAUSE = "pause"
    PAUSE_ALL = "pause-all"
    RESUME = "resume"
    RELEASE = "release"
    RELEASE_NODES = "release-nodes"
    MAINTAIN = "maintenance"
    MAINTAIN_OFF = "maintenance-off"
    END_MAINTENANCE = "end-maintenance"


@dataclass(frozen=True, slots=True)
class Order:
    verb: Verb
    user: str
    nodes: tuple[str, ...] = ()
    note: str = ""
    cluster: str = ""  # empty: all
    until_epoch_s: float | None = None


@dataclass(slots=True)
class Reply:
    accepted: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # node: why
