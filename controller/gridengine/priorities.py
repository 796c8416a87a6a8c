"""Changes jobs' priorities in batches, each only while it still has the value that we expect."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping

from controller.errors import GridnapError
from controller.runner.local import Result

JOBS_IN_ONE_CALL = 500


def former(value: int, raised: int) -> str:
    """A stored format."""
    return f"{value} {raised}"


class PriorityChanges(ABC):
    @abstractmethod
    def _current_priorities(self) -> Mapping[str, int]: ...

    @abstractmethod
    def _set_priority(self, job_ids: list[str], value: int) -> Result: ...

    def raise_priority(self, formers: Mapping[str, str]) -> None:
        self._move({job: _pair(text) for job, text in formers.items()})

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        self._move({job: _pair(text)[::-1] for job, text in formers.items()})

    def _move(self, moves: Mapping[str, tuple[int, int]]) -> None:
        by_target = defaultdict(list)
        for job in self._unmoved(moves):
            by_target[moves[job][1]].append(job)
        results = [
            self._set_priority(jobs[at : at + JOBS_IN_ONE_CALL], target)
            for target, jobs in by_target.items()
            for at in range(0, len(jobs), JOBS_IN_ONE_CALL)
        ]
        failures = [result for result in results if result.status != 0]
        # A job that has just ended fails the call too.
        if failures and (left := self._unmoved(moves)):
            raise GridnapError(f"cannot change the priority of job {', '.join(left[:5])}: {failures[0].complaint}")

    def _unmoved(self, moves: Mapping[str, tuple[int, int]]) -> list[str]:
        current = self._current_priorities() if moves else {}
        return [job for job, (expected, _) in moves.items() if current.get(job) == expected]


def _pair(text: str) -> tuple[int, int]:
    try:
        value, raised = map(int, text.split())
    except ValueError:
        raise GridnapError(f"{text[:40]!r} is not a priority that gridnap has noted") from None
    return value, raised
