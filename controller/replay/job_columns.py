"""A log's jobs in arrays. Forked processes share those, whereas merely reading an object copies its page."""

import itertools
from array import array
from collections.abc import Iterator, Sequence

from controller.replay.logs.records import LoggedJob


class JobColumns:
    """Only what a replay needs. The jobs are numbered anew."""

    def __init__(self, jobs: Sequence[LoggedJob]) -> None:
        numbers: dict[str, int] = {}
        self._user_numbers = array("l", [numbers.setdefault(job.user, len(numbers)) for job in jobs])
        self._users = list(numbers)
        self._submitted_epochs_s = array("d", [job.submitted_epoch_s for job in jobs])
        self._runs_s = array("d", [job.run_s for job in jobs])
        self._slots = array("l", [job.slots for job in jobs])
        self._limits_s = array("d", [job.limit_s or 0.0 for job in jobs])

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[LoggedJob]:
        ids, users = map(str, itertools.count()), map(self._users.__getitem__, self._user_numbers)
        limits_s = (limit_s or None for limit_s in self._limits_s)
        return map(LoggedJob, ids, users, self._submitted_epochs_s, self._runs_s, self._slots, limits_s)
