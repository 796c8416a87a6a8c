"""Changes jobs' priorities in batches, each only while it still has the value that we expect."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from controller.errors import GridnapError
from controller.runner.local import Result

JOBS_IN_ONE_CALL = 500


class _Move(NamedTuple):
    field: str  # of the job, by the engine's name for it
    expected: int
    target: int


def former(field: str, value: int, raised: int) -> str:
    """A stored format."""
    return f"{field} {value} {raised}"


class PriorityChanges(ABC):
    @abstractmethod
    def _current_priorities(self, field: str) -> Mapping[str, int]: ...

    @abstractmethod
    def _set_priority(self, field: str, job_ids: list[str], value: int) -> Result: ...

    def raise_priority(self, formers: Mapping[str, str]) -> None:
        self._move({job: _raising(text) for job, text in formers.items()})

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        raised = {job: _raising(text) for job, text in formers.items()}
        self._move({job: _Move(move.field, move.target, move.expected) for job, move in raised.items()})

    def _move(self, moves: Mapping[str, _Move]) -> None:
        alike = defaultdict(list)
        for job in self._unmoved(moves):
            alike[moves[job].field, moves[job].target].append(job)
        results = [
            self._set_priority(field, jobs[at : at + JOBS_IN_ONE_CALL], target)
            for (field, target), jobs in alike.items()
            for at in range(0, len(jobs), JOBS_IN_ONE_CALL)
        ]
        failures = [result for result in results if result.status != 0]
        # A job that has just ended fails the call too.
        if failures and (left := self._unmoved(moves)):
            raise GridnapError(f"cannot change the priority of job {', '.join(left[:5])}: {failures[0].complaint}")

    def _unmoved(self, moves: Mapping[str, _Move]) -> list[str]:
        current = {field: self._current_priorities(field) for field in {move.field for move in moves.values()}}
        return [job for job, move in moves.items() if current[move.field].get(job) == move.expected]


def _raising(text: str) -> _Move:
    try:
        field, value, raised = text.split()
        return _Move(field, int(value), int(raised))
    except ValueError:
        raise GridnapError(f"{text[:40]!r} is not a priority that gridnap has noted") from None
