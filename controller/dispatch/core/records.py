"""What is kept of submitted work. These are a stored format: add fields with defaults, and rename none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from controller.model.launching import Copy


class CommandState(StrEnum):
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    ERROR = "error"
    TIMEOUT = "timeout"
    CANCELED = "canceled"


# Why a run is ended before its time. Only "withdraw" and "fail" spare one that has started.
CancelReason = Literal["", "withdraw", "fail", "cancel", "skip", "redo"]
ABORT_REASONS = "cancel", "skip", "redo"


@dataclass(slots=True)
class WorkQueueRecord:
    site: str
    next_id: int = 1


@dataclass(slots=True)
class GraphRecord:
    id: int  # its root's; the other nodes have the following ones
    owner: str
    uid: int
    submitted_epoch_s: float
    paused: frozenset[int] = frozenset()  # tasks, by their place in the spec
    canceled: frozenset[int] = frozenset()
    pilots_made: int = 0
    start_epoch_s: float | None = None  # of the window that it waits for
    saving_share: float | None = None  # of that window, against running at once
    has_begun: bool = False
    over_epoch_s: float | None = None
    missed_epoch_s: float | None = None  # the deadline whose miss is in the event log
    archived: Mapping[str, Any] | None = None  # how it was listed then


@dataclass(slots=True)
class CommandRecord:
    """A command that has none is pending."""

    state: CommandState = CommandState.PENDING
    tries: int = 0  # runs made for it, started or not
    failures: int = 0
    kills: int = 0  # which use up no attempt
    not_before_epoch_s: float = 0.0
    logs: tuple[tuple[int, str], ...] = ()  # the try and the cluster of its last starts
    host: str = ""
    exit_status: int | None = None
    seconds: float | None = None
    note: str = ""
    origin: tuple[int, int] | None = None  # the earlier graph and command whose outcome and logs it has taken over
    ran_as: str = ""  # the digest of a sweep's combination at its last try, if the sweep has changed since


@dataclass(slots=True)
class RunRecord:
    """A live try of a command, or a live pilot. It is written before the engine hears of it."""

    graph: int
    task: int
    command: int | None  # None for a pilot
    number: int  # of the try, or of the pilot
    pool: str
    cluster: str
    slots: int  # of the pool; none for a command in a pilot
    stage: Literal["new", "sent", "queued", "running"] = "new"
    job_id: str = ""
    in_pilot: str = ""  # its tag
    directory: str = ""
    started_epoch_s: float | None = None
    doom: CancelReason = ""  # `Run.cancel_reason`
    error: str = ""  # of its submission
    licences: tuple[str, ...] = ()
    is_dismissed: bool = False  # a pilot that is to leave after its present command


@dataclass(slots=True)
class DataRecord:
    owner: str
    name: str
    key: str  # of its staged copies, so that a later set of this name never finds them
    copies: tuple[Copy, ...]
    staged: Mapping[str, str] = field(default_factory=dict)  # by cluster: the folder, or nothing until it is whole
    is_removed: bool = False


@dataclass(slots=True)
class PriorityRecord:
    subject: str  # "user NAME" or "graph ID"
    until_epoch_s: float
    given_by: str


@dataclass(slots=True)
class RaisedRecord:
    """An engine job whose priority we have raised, or are about to."""

    cluster: str
    job_id: str
    former: str
    is_raised: bool = False
