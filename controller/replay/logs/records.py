"""A job log, whichever format it came in."""

from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple


class LoggedJob(NamedTuple):
    id: str
    user: str
    submitted_epoch_s: float
    run_s: float
    slots: int
    limit_s: float | None = None  # the bare request, which a run may have outlasted
    node_count: int | None = None


@dataclass(slots=True)
class Skipped:
    count: int
    first_line: int


@dataclass
class JobLog:
    format: str  # a name for people
    jobs: list[LoggedJob] = field(default_factory=list)  # in order of submission; ids are unique
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by reason
    zone: tzinfo | None = None  # in which the times give the site's hours; None if the log does not tell
    nodes: int | None = None
    processors: int | None = None
    notes: list[str] = field(default_factory=list)  # assumptions that the admin should know
