"""Whose jobs wait and whose run. Events may be missing or come twice."""

from collections import Counter


class Roster:
    def __init__(self) -> None:
        self._jobs: dict[str, tuple[str, bool]] = {}
        self._counts: Counter[tuple[str, bool]] = Counter()

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._jobs

    def put(self, job_id: str, user: str, *, is_running: bool) -> None:
        self.remove(job_id)
        self._jobs[job_id] = user, is_running
        self._counts[user, is_running] += 1

    def remove(self, job_id: str) -> str | None:
        """Returns the job's user, if the job is known."""
        key = self._jobs.pop(job_id, None)
        if key is None:
            return None
        self._counts[key] -= 1
        if not self._counts[key]:
            del self._counts[key]
        return key[0]

    def waiting_and_running(self, user: str) -> tuple[int, int]:
        return self._counts[user, False], self._counts[user, True]
