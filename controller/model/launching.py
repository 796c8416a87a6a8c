"""The words in which submitted work is handed to an engine, and followed in the spool."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from controller.model.jobs import Job
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings

SKIP_STATUS = 77  # as test harnesses have it
NOT_FOUND_STATUS = 127
COMMAND_NAME = re.compile(r"[A-Za-z0-9_./+-]{1,200}")  # of one that was not found
_NAME_PART_CHARACTERS = 30  # two of them and a tag fit the 100 of OAR


class RunId(NamedTuple):
    """One try of one command or pilot. No two ever share one."""

    site: str  # 6 hex digits, which tell this state folder's work from any other's
    graph: int
    item: str  # a command's number, or "p" and a pilot's
    number: int  # of the try, from 1

    @property
    def tag(self) -> str:
        """How the name of its engine job ends. A stored format, since jobs outlive a daemon."""
        return f"gn-{self.site}-{self.graph}-{self.item}-{self.number}"


def job_title(graph: str, task: str) -> str:
    """How a job's name begins, in the characters that every engine takes."""

    def plain(name: str) -> str:
        unaccented = "".join(own for own in unicodedata.normalize("NFKD", name) if not unicodedata.combining(own))
        return re.sub(r"^[.-]|[^A-Za-z0-9_.-]+", "_", unaccented)[:_NAME_PART_CHARACTERS]

    return plain(graph) if task == graph else f"{plain(graph)}.{plain(task)}"


def tag_in(job_name: str) -> str:
    return job_name.rpartition(".")[2]


def is_favoured(job: Job, favoured: Collection[tuple[str, str]]) -> bool:
    return (job.user, "") in favoured or (job.user, tag_in(job.name)) in favoured


@dataclass(frozen=True, slots=True)
class Shape:
    """What one engine job asks for."""

    cores: int = 1  # on each node
    most_cores: int = 0  # if more than `cores`: it takes up to so many, where the engine can do that
    nodes: int = 1
    memory_mb: int = 0  # on each node; 0 asks for none
    walltime_s: float | None = None
    best_effort: bool = False
    only_on: tuple[str, ...] | None = None  # by their names in a snapshot
    words: tuple[str, ...] = ()  # more for the submit program, from the settings
    least_walltime_s: float | None = None  # that will do, where the queue allows less. None if the user has set it.
    gpus: int = 0  # on each node
    project: str = ""  # or account
    resources: tuple[tuple[str, str], ...] = ()  # names and values in the engine's own terms, from the user

    @property
    def slots(self) -> int:
        return self.cores * self.nodes


@dataclass(frozen=True, slots=True)
class CommandText:
    """All that a node needs to run one command."""

    line: str  # for sh, once for each frame
    start: int = 1
    end: int = 1
    timeout_s: float = 0.0  # for all its frames together; 0 is none
    directory: str = ""  # empty is the owner's home
    environment: Mapping[str, str] = field(default_factory=dict)  # strongest, but for PULI_LOG and GRIDNAP_OUTPUT
    cores: int = 1  # PULI_ALLOCATED_CORES, unless the engine tells more
    carried_environment: Mapping[str, str] = field(default_factory=dict, repr=False)  # the weakest


class UserLimit(NamedTuple):
    """What the engine lets one user run at once."""

    jobs: float = math.inf
    slots: float = math.inf


class Launch(NamedTuple):
    run: RunId
    pool: PoolSettings
    shape: Shape
    script: str  # it finds the owner's spool folder in $GRIDNAP_SPOOL
    files: Mapping[str, str] = {}  # private ones by name, for the run's folder
    title: str = ""

    @property
    def job_name(self) -> str:
        return f"{self.title}.{self.run.tag}" if self.title else self.run.tag


class Submitted(NamedTuple):
    """Without an id, a job may exist or not."""

    job_id: str = ""
    error: str = ""  # empty with no id: an earlier call has begun this submission, and may be at it still
    is_unsent: bool = False  # this call has surely made no job


class Lease(NamedTuple):
    """A script works only so long after it has last found that this is not revoked."""

    seconds: int
    renewal: str  # differs after each
    is_revoked: bool = False


class Trace(NamedTuple):
    """What the spool tells of a run."""

    has_started: bool = False
    host: str = ""
    frames_done: int = 0
    ending: Literal["", "exit", "timeout", "killed", "fenced"] = ""
    exit_status: int | None = None
    seconds: float | None = None  # that it ran, by its node's clock
    missing_command: str = ""
    lease: Lease | None = None


class LogPart(NamedTuple):
    text: str
    next_offset: int
    size_bytes: int
    path: str


@dataclass(frozen=True, slots=True)
class Copy:
    """Where a data set lies. A stored format."""

    path: str
    host: str = ""  # that serves it by SFTP, as [user@]host[:port]
    site: str = ""
    machine: str = ""


class Launcher(Protocol):
    """One cluster. Every call with a `user` is done as that user, has a deadline, and may raise GridnapError."""

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        """No I/O. The slots that each node has for the pool, asleep or not. Raises if there is no such queue."""

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        """No I/O. Why this cannot even be asked of the engine, whichever nodes are in service; or nothing."""

    def jobs_per_node(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Mapping[str, int] | None:
        """No I/O. For a shape with no refusal: the nodes that may suit, and how many such jobs each surely holds.

        None if only cores matter.
        """

    def verify(self, user: str, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        """Why the engine says that it would never take this from the user, or nothing. It makes no job."""

    def submit(self, user: str, snapshot: Snapshot, launches: Sequence[Launch]) -> list[Submitted]:
        """However often it is called for a run, the engine is asked at most once."""

    def look(self, user: str, runs: Sequence[RunId], fenced: Sequence[RunId] = ()) -> dict[RunId, Trace]:
        """The traces of both. Those of `fenced` that have not started are first kept from ever starting.

        It leaves out a run for whose fence the disk has no room.
        """

    def revoke(self, user: str, runs: Sequence[RunId]) -> None:
        """Their leases. Only for runs whose traces have one."""

    def cancel(self, user: str, job_ids: Sequence[str]) -> None:
        """A job that has gone already is no error."""

    def read_log(self, user: str, run: RunId, offset: int, most_bytes: int) -> LogPart:
        """A negative offset counts from the end."""

    def stage(self, user: str, key: str, copy: Copy) -> str:
        """Fetches and checks a data set, and returns the folder in the spool that has it. It may take hours."""

    def unstage(self, user: str, key: str) -> None: ...

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        """No user. For each waiting job that the engine can favour, what `raise_priority` would have to undo."""

    def raise_priority(self, formers: Mapping[str, str]) -> None: ...

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        """Leaves alone a job that has gone, or whose priority is no longer the one that we set."""
