"""Guesses how long each node will be busy. A guess stands until the node's jobs change, so it costs by the job."""

import math
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

SHORTEST_GUESS_S = 3600.0
OTHER_JOBS_WEIGHT = 1 / 16  # limits overstate, so of two nodes the one with more work is likelier to stay busy
RENEW_EVERY_S = 600.0

N = TypeVar("N", bound=Hashable)
Guess = tuple[float, float]  # when it was made, and for how long from then the node is busy


class BusyTimes(Generic[N]):
    def __init__(self) -> None:
        self._jobs: dict[N, dict[Hashable, tuple[float, float | None]]] = {}  # when each began, and its limit
        self._guesses: dict[N, Guess] = {}
        self._doubtful_at: dict[N, float] = {}  # of the guesses that rest on a job with no limit
        self._renew_at = -math.inf

    def add(self, job: Hashable, nodes: Iterable[N], began_at: float, limit_s: float | None) -> None:
        for node in nodes:
            self._jobs.setdefault(node, {})[job] = began_at, limit_s
            self._guesses.pop(node, None)

    def remove(self, job: Hashable, nodes: Iterable[N]) -> None:
        for node in nodes:
            jobs = self._jobs[node]
            del jobs[job]
            self._guesses.pop(node, None)
            if not jobs:
                del self._jobs[node]

    def drop_old_guesses(self, now: float) -> list[N]:
        """Returns the nodes whose guess may now differ."""
        if now < self._renew_at:
            return []
        self._renew_at = now + RENEW_EVERY_S
        old = [node for node, at in self._doubtful_at.items() if at <= now]
        for node in old:
            del self._doubtful_at[node]
            self._guesses.pop(node, None)
        return old

    def guess(self, node: N, now: float) -> Guess:
        """A job is taken to run to its limit. One that has none is taken to run for as long again as it has run."""
        if (guess := self._guesses.get(node)) is not None:
            return guess
        if (jobs := self._jobs.get(node)) is None:
            return now, 0.0
        longest_s = all_s = 0.0
        is_doubtful = False
        for began_at, limit_s in jobs.values():
            if limit_s:
                left_s = began_at + limit_s - now
            else:
                left_s, is_doubtful = max(now - began_at, SHORTEST_GUESS_S), True
            if left_s > 0:
                all_s += left_s
                if left_s > longest_s:
                    longest_s = left_s
        if is_doubtful:
            self._doubtful_at[node] = now + longest_s / 4
        guess = self._guesses[node] = now, longest_s + OTHER_JOBS_WEIGHT * all_s
        return guess
