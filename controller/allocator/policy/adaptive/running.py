"""When the running jobs may end, by their limits, ages and users' last runs, and what blocked jobs then take."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.depths import BINS, Floats
from controller.allocator.policy.adaptive.facts import JobFacts
from controller.allocator.policy.adaptive.users import RUNS_KEPT, Run, Users, outlasting

MOST_WATCHED = 96
AHEAD_S = np.array([0, 150, 600, 1800], dtype=np.float32)[:, None]
GUESSES = RUNS_KEPT + 3
NO_LIMIT_S = 1e8
OVERRUNS_KEPT = 15
LONGEST_OVERRUN_S = 1800.0

_WINDOWS = ("150s", "600s", "1800s")
BLOCKED_SIGNALS = {
    **{f"unblocked_here_{window}": 1e-3 for window in _WINDOWS},
    "blocked_here": 0.3,
    **{f"head_freed_share_{window}": 1e-2 for window in _WINDOWS},
    **{f"head_freed_at_once_{window}": 1e-3 for window in _WINDOWS},
    "head_lacks": 1.0,
    "head_due_s": 100.0,
    "blocked": 0.3,
}
ENDING_SIGNALS = {
    **{f"jobs_ending_{window}": 1e-2 for window in _WINDOWS},
    **{f"nodes_freed_{window}": 1e-1 for window in _WINDOWS},
}
LATEST_DUE_S = 2e5
LEAST_SURE_CHANCE, SURE_TRUST = 0.7, 0.8
LEAST_NEAR_CHANCE = 0.25
_SIGNAL_OF_WINDOW = [0, 1, 2, 2]  # the forecast's windows are no shorter than these
_ONE_HOT = np.eye(BINS)


class Started(NamedTuple):
    job: JobFacts
    depth: int
    began_at: float
    is_timed: bool  # we saw it begin


class Endings(NamedTuple):
    sizes: Floats
    chances: Floats  # one row for each of AHEAD_S[1:], one column for each job
    allowed_s: Floats  # until each job's limit
    jobs_each: float  # how many running jobs each watched one stands for


class RunningJobs:
    """Only so many jobs are watched, so that a forecast costs the same on any cluster."""

    def __init__(self) -> None:
        self._jobs: dict[str, Started] = {}
        self._unwatched: dict[str, Started] = {}
        self._rows: dict[str, int] = {}
        self._ids: list[str] = []
        self._facts = np.zeros((MOST_WATCHED, 3))  # began at, limit, size
        self._guesses = np.zeros((3, MOST_WATCHED, GUESSES), dtype=np.float32)  # run time, blur, weight
        self._overruns_s = deque([0.0], maxlen=OVERRUNS_KEPT)
        self._grace_s, self._grace_blur_s = 0.0, np.array(20, dtype=np.float32)

    def __len__(self) -> int:
        return len(self._jobs)

    def note_overrun(self, run: Run) -> None:
        """Sites stop a job at its limit, or some minutes later."""
        if run.limit_s >= 300 and -60 <= run.run_s - run.limit_s <= LONGEST_OVERRUN_S:
            self._add_overrun(run.run_s - run.limit_s)

    def _add_overrun(self, overrun_s: float) -> None:
        self._overruns_s.append(overrun_s)
        self._grace_s = median(self._overruns_s)
        self._grace_blur_s[...] = 12 + median(abs(past_s - self._grace_s) for past_s in self._overruns_s)

    def learned(self) -> list[int]:
        return [round(overrun_s) for overrun_s in self._overruns_s]

    def restore(self, overruns_s: Any) -> None:
        self._overruns_s.clear()
        for overrun_s in stored.numbers(overruns_s, len(overruns_s), least=-60, most=LONGEST_OVERRUN_S).tolist():
            self._add_overrun(overrun_s)

    def add(self, started: Started) -> None:
        self.remove(started.job.id)
        self._jobs[started.job.id] = self._unwatched[started.job.id] = started

    def remove(self, job_id: str) -> Started | None:
        self._unwatched.pop(job_id, None)
        row = self._rows.pop(job_id, None)
        if row is not None:
            last_id = self._ids.pop()
            if last_id != job_id:
                self._ids[row], self._rows[last_id] = last_id, row
                self._facts[row] = self._facts[len(self._ids)]
                self._guesses[:, row] = self._guesses[:, len(self._ids)]
        return self._jobs.pop(job_id, None)

    def endings(self, now: float, users: Users) -> Endings:
        while self._unwatched and len(self._ids) < MOST_WATCHED:
            self._watch(self._unwatched.popitem()[1], users)
        count = len(self._ids)
        began_at, limit_s, sizes = self._facts[:count].T
        run_s, blur_s, weights = self._guesses[:, :count]
        age_s = (now - began_at).astype(np.float32) + AHEAD_S
        left = np.einsum("tjg,jg->tj", outlasting(age_s[..., None], run_s, blur_s), weights).astype(float)
        left *= outlasting(age_s, limit_s.astype(np.float32) + self._grace_s, self._grace_blur_s)
        return Endings(
            sizes, np.maximum(1 - left[1:] / left[0], 0), limit_s - age_s[0], len(self._jobs) / max(count, 1)
        )

    def _watch(self, started: Started, users: Users) -> None:
        job, row = started.job, len(self._ids)
        self._rows[job.id] = row
        self._ids.append(job.id)
        self._facts[row] = started.began_at, job.limit_s or NO_LIMIT_S, job.size
        self._guesses[:, row] = np.array(_guess_run(job, users.runs(job.user))).T


def _guess_run(job: JobFacts, runs: list[Run]) -> list[tuple[float, float, float]]:
    limit_s = min(job.limit_s or 0.0, NO_LIMIT_S)
    span_s = limit_s or 7200.0
    # Any job may fail at once, end somewhere on the way, or be stopped at its limit.
    guesses = [(30.0, 200.0, 0.3), (0.3 * span_s, 0.4 * span_s + 10, 0.5), (2 * span_s, 0.3 * span_s + 10, 0.1)]
    recency = 1.0
    times_s = [-NO_LIMIT_S, *sorted(run.run_s for run in runs), NO_LIMIT_S]
    for run_s, past_limit_s, size in runs:
        place = bisect_left(times_s, run_s)
        nearest_s = min(run_s - times_s[place - 1], times_s[place + 1] - run_s)  # a repeated time is a sharp guess
        likeness = (1.0 if past_limit_s == limit_s else 0.2) * (1.0 if size == job.size else 0.3)
        guesses.append((run_s, min(0.12 * run_s, nearest_s + 0.004 * run_s) + 15, recency * likeness))
        recency *= 0.85
    return guesses + [(0.0, 1.0, 0.0)] * (GUESSES - len(guesses))


def ending_signals(endings: Endings) -> list[float]:
    totals = endings.chances.sum(axis=1).tolist() + (endings.chances @ endings.sizes).tolist()
    return [total * endings.jobs_each for total in totals]


def blocked_signals(sizes: Sequence[float], leftover: float, endings: Endings, edges: Floats) -> Floats:
    """One row for each of BLOCKED_SIGNALS, one column for each bin."""
    bins, empty = len(edges) - 1, float(edges[-1])
    chances = endings.chances * endings.jobs_each
    signals = np.empty((len(BLOCKED_SIGNALS), bins))
    # A blocked job first takes what the ending job frees; only the rest comes from the nodes that are empty now.
    depths = np.array([total - leftover for total in accumulate(sizes)]) - endings.sizes[:, None]
    jobs, places = np.nonzero((depths > 0) & (depths <= empty))
    signals[:3] = chances[:, jobs] @ _ONE_HOT[edges.searchsorted(depths[jobs, places]) - 1, :bins]
    signals[3] = np.bincount(edges.searchsorted(sizes), minlength=bins + 2)[1:-1]
    lacks = max(math.ceil(sizes[0] - leftover - empty), 1)
    signals[4:] = np.array(
        (
            *(chances @ np.minimum(endings.sizes / lacks, 1)).tolist(),
            *(chances @ (endings.sizes >= lacks)).tolist(),
            lacks,
            _due_s(lacks, endings),
            len(sizes),
        )
    )[:, None]
    return signals


def _due_s(lacks: int, endings: Endings) -> float:
    """When the head of the queue starts if all jobs run to their limits. Only shorter jobs can pass it."""
    order = endings.allowed_s.argsort()
    last = endings.sizes[order].cumsum().searchsorted(lacks / max(endings.jobs_each, 1))
    return min(float(endings.allowed_s[order[last]]), LATEST_DUE_S) if last < len(order) else LATEST_DUE_S


def may_start_soon(signals: Floats) -> bool:
    """Whether a blocked job may well take empty nodes within ten minutes. `signals` is as for `with_sure_starts`."""
    return bool(signals[:, 1].sum() > LEAST_NEAR_CHANCE)


def with_sure_starts(logits: Floats, signals: Floats) -> Floats:
    """Raises a forecast to what follows from the running jobs' ends. Sure starts are too rare to be fitted well.

    `signals` has a row for each bin, and begins with BLOCKED_SIGNALS.
    """
    if signals[:, 2].max() < LEAST_SURE_CHANCE:
        return logits
    chances = np.minimum(signals[:, _SIGNAL_OF_WINDOW], 1)
    jobs = np.where(chances >= LEAST_SURE_CHANCE, SURE_TRUST * chances, 1e-12)
    used = np.maximum.accumulate(jobs[::-1])[::-1]
    raised: Floats = np.maximum(logits, np.log(np.hstack((jobs, used / (1 - used)))))
    return raised
