"""What the board asks the daemon to do outside. One errand of each lane is under way at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from controller.dispatch.core.board import Run
from controller.model.jobs import Job
from controller.model.launching import CommandText, Copy, RunId, Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings


@dataclass(frozen=True)
class Errand:
    cluster: str
    user: str

    @property
    def lane(self) -> tuple[object, ...]:
        return type(self), self.cluster, self.user


@dataclass(frozen=True)
class Start:
    run: Run  # only its id may be used outside the board
    pool: PoolSettings
    shape: Shape
    command: CommandText | None  # None for a pilot


@dataclass(frozen=True)
class Submit(Errand):
    snapshot: Snapshot
    starts: Sequence[Start]


@dataclass(frozen=True)
class Look(Errand):
    runs: Sequence[RunId]
    fenced: Sequence[RunId]
    asked_at: float


@dataclass(frozen=True)
class Cancel(Errand):
    job_ids: Sequence[str]


@dataclass(frozen=True)
class Stage(Errand):
    key: str
    source: Copy


@dataclass(frozen=True)
class Unstage(Errand):
    key: str

    @property
    def lane(self) -> tuple[object, ...]:
        return Stage, self.cluster, self.user  # so never while it is being staged


@dataclass(frozen=True)
class AskPriorities(Errand):
    jobs: Sequence[Job]


@dataclass(frozen=True)
class SetPriorities(Errand):
    formers: Mapping[str, str]
    is_raising: bool


@dataclass(frozen=True)
class CountLicences(Errand):
    name: str
    words: Sequence[str]

    @property
    def lane(self) -> tuple[object, ...]:
        return CountLicences, self.name
