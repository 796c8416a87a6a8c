"""Each user's habits: when they submit, how many nodes they take, how long their jobs run."""

import json
import math
from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.depths import BINS, Floats, bin_of
from controller.allocator.policy.adaptive.networks import floors_of

MOST_USERS = 96
PAUSES_KEPT = 16
RUNS_KEPT = 12
SIZES_SAVED = 16
LONGEST_SAVED_NAME = 128
SAME_BURST_S = 20.0
SESSION_PAUSE_S = 600.0
NEVER_S = 1e7
EARLIEST_BLURS = -20.0
AFTER_SUBMIT, AFTER_END = 0, 1
SIZES_KEPT_SHARE = (0.1, 0.88)  # from burst to burst: the last sizes, and the usual ones
BURST_MEMORIES_S = (1200.0, 14400.0, 172800.0, 2592000.0)
_ONES = np.ones(BINS, dtype=np.float32)
_AROUND_HOUR = [np.roll([0.1, 0.25, 0.3, 0.25, 0.1, *[0.0] * 19], hour - 2).astype(np.float32) for hour in range(24)]
AHEAD_S = np.array([0, 200, 900], dtype=np.float32)[:, None, None, None]

# Each signal with its floor. HABITS change only when a job of that user comes, starts or ends.
HABITS = {
    "jobs": 0.5,
    "running": 0.5,
    "last_run_s": 20.0,
    "last_limit_s": 300.0,
    "last_pause_s": 20.0,
    "last_think_s": 20.0,
    "burst_jobs": 1.0,
    "same_size_share": 0.5,
    "bursts_20min": 1.0,
    "bursts_4h": 1.0,
    "bursts_2d": 1.0,
    "bursts_30d": 1.0,
}
JOBS, RUNNING, LAST_RUN, LAST_LIMIT, LAST_PAUSE, LAST_THINK, BURST_JOBS, SAME_SIZE, BURSTS = range(9)
SAVED_HABITS = tuple(HABITS)[LAST_RUN:]
_PAUSE_FLOORS = {"since_s": 15.0, "longer": 0.5, "due_200s": 0.01, "due_900s": 0.02, "due_by_triple": 0.3}
USER_SIGNALS = {
    **HABITS,
    **{f"{name}_after_{event}": floor for name, floor in _PAUSE_FLOORS.items() for event in ("submit", "end")},
    "since_event_s": 15.0,
    "own_hour": 0.2,
    "week_activity": 0.1,
}
USER_FLOORS = floors_of(USER_SIGNALS)


class Run(NamedTuple):
    run_s: float
    limit_s: float  # 0 without one
    size: float


class Users:
    """Each user has one row in the arrays; the user not seen for longest gives way to a new one."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.jobs: dict[str, tuple[str, bool]] = {}  # by id: the user, and whether it runs
        self._job_counts = Counter[tuple[str, bool]]()
        self._last_at = np.zeros((2, MOST_USERS))
        self._pauses_s = np.zeros((PAUSES_KEPT, 2, MOST_USERS), dtype=np.float32)  # newest first
        self._blurs_s = np.ones_like(self._pauses_s)
        self._unblurred: set[tuple[int, int]] = set()
        self._habits = np.zeros((len(HABITS), MOST_USERS), dtype=np.float32)
        self._hours = np.zeros((24, MOST_USERS), dtype=np.float32)
        self._sizes = np.zeros((2, MOST_USERS, BINS), dtype=np.float32)  # jobs of one burst, by the depth they reach
        self._burst_share = [[1.0, 1.0] for _ in range(MOST_USERS)]  # the latest burst's weight in those
        self._last_size = [0.0] * MOST_USERS
        self._burst_nodes = [0.0] * MOST_USERS
        self._runs: list[deque[Run]] = [deque(maxlen=RUNS_KEPT) for _ in range(MOST_USERS)]

    def submitted(self, now: float, week_s: float, user: str, size: float) -> bool:
        """Returns whether the user comes back from a pause."""
        row = self._row(user)
        habits = self._habits[:, row]
        submitted_at, ended_at = self._last_at[:, row].tolist()
        pause_s: float = now - submitted_at
        if ended_at > submitted_at:
            habits[LAST_THINK] = now - ended_at
            self._add_pause(row, AFTER_END, now - ended_at)
        if pause_s > SAME_BURST_S:
            self._begin_burst(row, pause_s, size)
        if pause_s > SESSION_PAUSE_S:
            hours = self._hours[:, row]
            hours *= 0.97
            hours += _AROUND_HOUR[int(week_s // 3600) % 24]
        habits[BURST_JOBS] += 1
        self._last_at[AFTER_SUBMIT, row] = now
        self._last_size[row] = size
        self._burst_nodes[row] += size
        # Only so many jobs of a fraction of a node open an empty one.
        reach, jobs = bin_of(self._burst_nodes[row]), min(size, 1.0)
        for kind, share in enumerate(self._burst_share[row]):
            self._sizes[kind, row, reach] += jobs * share
        return pause_s > SESSION_PAUSE_S

    def add_job(self, job_id: str, user: str, *, is_running: bool) -> None:
        """Events may be missing or come twice."""
        self.remove_job(job_id)
        self.jobs[job_id] = user, is_running
        self._count_job(user, is_running, 1)

    def remove_job(self, job_id: str) -> None:
        if job_id in self.jobs:
            self._count_job(*self.jobs.pop(job_id), -1)

    def _count_job(self, user: str, is_running: bool, change: int) -> None:
        counts = self._job_counts
        counts[user, is_running] += change
        if not counts[user, is_running]:
            del counts[user, is_running]
        if (row := self.rows.get(user)) is not None:
            waiting, running = counts[user, False], counts[user, True]
            self._habits[JOBS, row], self._habits[RUNNING, row] = waiting + running, running

    def ended(self, now: float, user: str, run: Run | None) -> None:
        row = self.rows.get(user)
        if row is None:
            return
        submitted_at, ended_at = self._last_at[:, row].tolist()
        if ended_at > submitted_at and now - ended_at > SAME_BURST_S:
            self._add_pause(row, AFTER_END, NEVER_S)
        self._last_at[AFTER_END, row] = now
        if run:
            # A stream of short jobs goes on using the same few nodes.
            self._burst_nodes[row] = max(self._burst_nodes[row] - run.size, 0.0)
            self._runs[row].appendleft(run)
            self._habits[LAST_RUN, row], self._habits[LAST_LIMIT, row] = run.run_s, run.limit_s

    def runs(self, user: str) -> list[Run]:
        """Newest first."""
        return list(self._runs[self.rows[user]]) if user in self.rows else []

    def signals(self, now: float, week_s: float, week_activity: float) -> Floats:
        """One row for each user, one column for each of USER_SIGNALS."""
        self._blur()
        count = len(self.rows)
        since_s = np.minimum(now - self._last_at[:, :count], NEVER_S / 4, dtype=np.float32)
        pauses_s = np.ascontiguousarray(self._pauses_s[..., :count])
        left = outlasting(since_s + AHEAD_S, pauses_s, np.ascontiguousarray(self._blurs_s[..., :count]))
        # A product with ones is a quicker sum.
        left = (_ONES[:PAUSES_KEPT] @ left.reshape(3, PAUSES_KEPT, -1)).reshape(3, 2, count)
        far_left = (_ONES[:PAUSES_KEPT] @ (pauses_s > 3 * since_s + 200).reshape(PAUSES_KEPT, -1)).reshape(2, count)
        hours = self._hours[:, :count]
        due = ((left[0] - left[1:]) / (left[0] + 0.5)).reshape(4, count)
        signals = np.empty((len(USER_SIGNALS), count), dtype=np.float32)
        np.concatenate((self._habits[:, :count], since_s, left[0], due, left[0] - far_left), out=signals[:-3])
        signals[-3] = np.minimum(since_s[AFTER_SUBMIT], since_s[AFTER_END])
        signals[-2] = (24 * hours[int(week_s // 3600) % 24] + 2) / (_ONES[:24] @ hours + 2)
        signals[-1] = week_activity
        return signals.T

    def sizes(self) -> Floats:
        """For the last and the usual sizes, each user and each bin: the jobs of one burst that reach so deep."""
        return self._sizes[:, : len(self.rows)]

    def usual_burst_jobs(self) -> Floats:
        jobs: Floats = self._sizes[1, : len(self.rows)] @ _ONES
        return np.maximum(jobs, 1)

    def _begin_burst(self, row: int, pause_s: float, size: float) -> None:
        habits, shares = self._habits[:, row].tolist(), self._burst_share[row]
        if pause_s < NEVER_S:
            self._add_pause(row, AFTER_SUBMIT, pause_s)
            shares[:] = [share / (share + kept) for share, kept in zip(shares, SIZES_KEPT_SHARE, strict=True)]
            habits[SAME_SIZE] += 0.15 * ((size == self._last_size[row]) - habits[SAME_SIZE])
        habits[LAST_PAUSE], habits[BURST_JOBS] = min(pause_s, NEVER_S), 0
        for column, memory_s in enumerate(BURST_MEMORIES_S, BURSTS):
            habits[column] = habits[column] * math.exp(-pause_s / memory_s) + 1
        self._habits[:, row] = habits
        for kind, share in enumerate(shares):
            self._sizes[kind, row] = self._sizes[kind, row] * (1 - share) + 1e-12  # the tiniest floats are slow
        self._burst_nodes[row] = 0.0

    def _add_pause(self, row: int, after: int, pause_s: float) -> None:
        pauses_s = self._pauses_s[:, after, row]
        pauses_s[1:] = pauses_s[:-1]
        pauses_s[0] = min(pause_s, NEVER_S)
        self._unblurred.add((after, row))

    def _blur(self) -> None:
        """A pause that others match closely is a sharp guess, as from a timer."""
        for after, row in self._unblurred:
            pauses_s = self._pauses_s[:, after, row]
            distances_s = np.abs(pauses_s - pauses_s[:, None])
            distances_s.sort()
            self._blurs_s[:, after, row] = np.minimum(0.08 * pauses_s, 2 * distances_s[:, 2]) + 15
        self._unblurred.clear()

    def _row(self, user: str) -> int:
        row = self.rows.pop(user, None)
        if row is None:
            row = len(self.rows) if len(self.rows) < MOST_USERS else self.rows.pop(next(iter(self.rows)))
            self._last_at[:, row] = -NEVER_S
            self._pauses_s[..., row] = self._habits[:, row] = self._hours[:, row] = self._sizes[:, row] = 0
            self._blurs_s[..., row] = 15
            self._habits[SAME_SIZE, row], self._burst_share[row] = 0.5, [1.0, 1.0]
            self._runs[row].clear()
        self.rows[user] = row
        return row

    def learned(self) -> dict[str, Any]:
        return {
            user: {
                "last_at": self._last_at[:, row].tolist(),
                "pauses_after_submit_s": stored.rounded(self._pauses_s[:, AFTER_SUBMIT, row]),
                "pauses_after_end_s": stored.rounded(self._pauses_s[:, AFTER_END, row]),
                "habits": dict(zip(SAVED_HABITS, stored.rounded(self._habits[LAST_RUN:, row]), strict=True)),
                "hours": stored.rounded(self._hours[:, row], digits=2),
                "last_size": self._last_size[row],
                "last_sizes": stored.by_depth(self._sizes[0, row], most=SIZES_SAVED),
                "usual_sizes": stored.by_depth(self._sizes[1, row], most=SIZES_SAVED),
                "burst_share": stored.rounded(np.array(self._burst_share[row])),
                "runs": [stored.rounded(np.array(run), digits=6) for run in self._runs[row]],
            }
            for user, row in self.rows.items()
            if len(json.dumps(user)) <= LONGEST_SAVED_NAME
        }

    def restore(self, now: float, users: dict[str, Any]) -> None:
        for user, fields in users.items():
            row = self._row(user)
            self._last_at[:, row] = stored.numbers(fields["last_at"], 2, least=-NEVER_S).clip(max=now)
            self._pauses_s[:, AFTER_SUBMIT, row] = stored.numbers(fields["pauses_after_submit_s"], PAUSES_KEPT)
            self._pauses_s[:, AFTER_END, row] = stored.numbers(fields["pauses_after_end_s"], PAUSES_KEPT)
            self._unblurred |= {(AFTER_SUBMIT, row), (AFTER_END, row)}
            self._habits[LAST_RUN:, row] = [stored.number(fields["habits"][name]) for name in SAVED_HABITS]
            self._hours[:, row] = stored.numbers(fields["hours"], 24)
            self._last_size[row] = stored.number(fields["last_size"])
            self._sizes[:, row] = stored.by_bin(fields["last_sizes"]), stored.by_bin(fields["usual_sizes"])
            self._burst_share[row] = stored.numbers(fields["burst_share"], 2).clip(0.01, 1).tolist()
            self._runs[row].extend(Run(*stored.numbers(run, 3).tolist()) for run in fields["runs"])


def outlasting(waited_s: Floats, guess_s: Floats, blur_s: Floats) -> Floats:
    """The chance that a wait is longer still, by a blurred guess. A long tail keeps a guess of use once it is past."""
    late = waited_s - guess_s
    late /= blur_s
    # This is (1 - late / sqrt(1 + late²)) / 2, in a form that keeps its precision in the long tail.
    np.maximum(late, EARLIEST_BLURS, out=late)
    root = late * late
    root += 1
    np.sqrt(root, out=root)
    late += root
    late *= root
    chance: Floats = np.divide(0.5, late, out=late)
    return chance
