"""Each user's habits: how long they pause before the next job, how many nodes they take, how long their jobs run."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from controller.allocator.adaptive import stored
from controller.allocator.adaptive.depths import BINS, Floats, bin_of
from controller.allocator.adaptive.guesses import outlasting

MOST_USERS = 96
PAUSES_KEPT = 16
RUNS_KEPT = 12
SAME_BURST_S = 20.0
NEVER_S = 1e7
AFTER_SUBMIT, AFTER_END = 0, 1
SIZES_KEPT_SHARE = np.array([0.4, 0.9])  # from one burst to the next: the last sizes, and the usual ones
AHEAD_S = np.array([0, 150, 600], dtype=np.float32)[:, None, None]
RATE_NAMES = (
    "after_submit_150s",
    "after_end_150s",
    "after_submit_600s",
    "after_end_600s",
    "lately_active_last_sizes",
    "lately_active_usual_sizes",
)


class Run(NamedTuple):
    run_s: float
    limit_s: float  # 0 without one
    size: float


class Users:
    """Each user has one row in the arrays; the user not seen for longest gives way to a new one."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._last_at = np.zeros((MOST_USERS, 2))
        self._pauses_s = np.zeros((MOST_USERS, 2, PAUSES_KEPT), dtype=np.float32)  # newest first; 0 is none yet
        self._sizes = np.zeros((MOST_USERS, 2, BINS))
        self._bursts = np.zeros((MOST_USERS, 2))
        self._burst_at = [0.0] * MOST_USERS
        self._burst_nodes = [0.0] * MOST_USERS
        self._runs: list[deque[Run]] = [deque(maxlen=RUNS_KEPT) for _ in range(MOST_USERS)]

    def submitted(self, now: float, user: str, size: float) -> float:
        """Returns the user's pause before this job."""
        row = self._row(user)
        submitted_at, ended_at = self._last_at[row].tolist()
        if ended_at > submitted_at:
            self._add_pause(row, AFTER_END, now - ended_at)
        if now - self._burst_at[row] > SAME_BURST_S:
            if submitted_at > -NEVER_S:
                self._add_pause(row, AFTER_SUBMIT, now - submitted_at)
            self._sizes[row] *= SIZES_KEPT_SHARE[:, None]
            self._bursts[row] = self._bursts[row] * SIZES_KEPT_SHARE + 1
            self._burst_nodes[row] = 0.0
        self._last_at[row, AFTER_SUBMIT] = self._burst_at[row] = now
        self._burst_nodes[row] += size
        # Only so many jobs of a fraction of a node open an empty one.
        self._sizes[row, :, bin_of(self._burst_nodes[row])] += min(size, 1.0)
        return now - submitted_at

    def ended(self, now: float, user: str, run: Run | None) -> None:
        row = self._rows.get(user)
        if row is None:
            return
        submitted_at, ended_at = self._last_at[row].tolist()
        if ended_at > submitted_at and now - ended_at > SAME_BURST_S:
            self._add_pause(row, AFTER_END, NEVER_S)
        self._last_at[row, AFTER_END] = now
        if run:
            self._runs[row].appendleft(run)

    def runs(self, user: str) -> list[Run]:
        """Newest first."""
        return list(self._runs[self._rows[user]]) if user in self._rows else []

    def jobs_per_s(self, now: float) -> Floats:
        """One row for each of RATE_NAMES, one column for each bin."""
        count = len(self._rows)
        since_s = now - self._last_at[:count]
        pauses_s = self._pauses_s[:count]
        left = outlasting(since_s.astype(np.float32)[..., None] + AHEAD_S[..., None], pauses_s, 0.08 * pauses_s + 15)
        left = np.einsum("tukp,ukp->tuk", left, np.sign(pauses_s)) + 0.5
        chance = 1 - left[1:] / left[0]
        chance[:, :, AFTER_END] *= since_s[:, AFTER_END] < since_s[:, AFTER_SUBMIT]
        sizes = self._sizes[:count] / self._bursts[:count, :, None]
        by_pauses = (chance / AHEAD_S[1:]).transpose(0, 2, 1).reshape(4, count) @ (sizes[:, 0] + sizes[:, 1]) / 2
        by_recency = 0.2 / (since_s.min(axis=1) + 100) @ sizes.reshape(count, 2 * BINS)
        return np.concatenate((by_pauses, by_recency.reshape(2, BINS)))

    def _add_pause(self, row: int, after: int, pause_s: float) -> None:
        pauses_s = self._pauses_s[row, after]
        pauses_s[1:] = pauses_s[:-1]
        pauses_s[0] = min(max(pause_s, 1.0), NEVER_S)

    def _row(self, user: str) -> int:
        row = self._rows.pop(user, None)
        if row is None:
            row = len(self._rows) if len(self._rows) < MOST_USERS else self._rows.pop(next(iter(self._rows)))
            self._last_at[row] = -NEVER_S
            self._burst_at[row] = -math.inf
            self._pauses_s[row] = self._sizes[row] = self._bursts[row] = 0
            self._runs[row].clear()
        self._rows[user] = row
        return row

    def learned(self) -> dict[str, Any]:
        return {
            user: {
                "last_at": self._last_at[row].round().tolist(),
                "pauses_s": [round(pause_s) for pause_s in self._pauses_s[row].ravel().tolist()],
                "sizes": stored.rounded(self._sizes[row].ravel()),
                "bursts": stored.rounded(self._bursts[row]),
                "runs": [[round(run.run_s), run.limit_s, run.size] for run in self._runs[row]],
            }
            for user, row in self._rows.items()
        }

    def restore(self, now: float, users: dict[str, Any]) -> None:
        for user, fields in users.items():
            row = self._row(user)
            self._last_at[row] = stored.numbers(fields["last_at"], 2, least=-NEVER_S).clip(max=now)
            self._pauses_s[row] = stored.numbers(fields["pauses_s"], 2 * PAUSES_KEPT).reshape(2, -1)
            self._sizes[row] = stored.numbers(fields["sizes"], 2 * BINS).reshape(2, -1)
            self._bursts[row] = stored.numbers(fields["bursts"], 2, least=1)
            self._runs[row].extend(Run(*stored.numbers(run, 3).tolist()) for run in fields["runs"])
