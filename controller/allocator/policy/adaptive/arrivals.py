"""How often jobs of each depth have lately started, and how busy each hour of the week is."""

import math
from typing import Any

import numpy as np

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.depths import BINS, Floats, bin_of

# A job's "reach" is its depth plus that of the jobs just before it: the pool that the whole burst needs.
MEMORIES_S = {
    "depth_2min": 120.0,
    "depth_20min": 1200.0,
    "depth_4h": 14400.0,
    "depth_7d": 604800.0,
    "reach_20min": 1200.0,
    "reach_4h": 14400.0,
    "reach_7d": 604800.0,
}
FIRST_REACH_ROW = 4
BURST_FADES_S = 300.0
FADE_STEP_S = 5.0
WEEK_MEMORY_SESSIONS = 5000
_MEMORIES_S = np.array(list(MEMORIES_S.values()))[:, None]


class Arrivals:
    def __init__(self) -> None:
        self._counts = np.zeros((len(MEMORIES_S), BINS))
        self._watched_s = np.full_like(_MEMORIES_S, 60.0)
        self._faded_at = math.inf
        self._burst_nodes = 0.0

    def add(self, now: float, depth: int) -> None:
        self._fade(now)
        self._burst_nodes += depth
        self._counts[:FIRST_REACH_ROW, bin_of(depth)] += 1
        self._counts[FIRST_REACH_ROW:, bin_of(round(self._burst_nodes))] += 1

    def release(self, depth: int) -> None:
        self._burst_nodes = max(0.0, self._burst_nodes - depth)

    def jobs_per_s(self, now: float) -> Floats:
        """One row for each of MEMORIES_S, one column for each bin."""
        self._fade(now)
        rates: Floats = self._counts / self._watched_s
        return rates

    def _fade(self, now: float) -> None:
        self._faded_at = min(self._faded_at, now)
        step_s = now - self._faded_at
        if step_s >= FADE_STEP_S:
            kept = np.exp(-step_s / _MEMORIES_S)
            self._counts *= kept
            self._counts[self._counts < 1e-12] = 0  # the tiniest floats are slow
            self._watched_s = _MEMORIES_S + (self._watched_s - _MEMORIES_S) * kept
            self._burst_nodes *= math.exp(-step_s / BURST_FADES_S)
            self._faded_at = now

    def learned(self) -> dict[str, Any]:
        return {
            name: {"jobs": stored.by_depth(counts), "watched_s": round(watched_s)}
            for name, counts, watched_s in zip(MEMORIES_S, self._counts, self._watched_s[:, 0].tolist(), strict=True)
        }

    def restore(self, now: float, fields: dict[str, Any]) -> None:
        self._faded_at = now
        for row, name in enumerate(MEMORIES_S):
            self._counts[row] = stored.by_bin(fields[name]["jobs"])
            self._watched_s[row] = stored.number(fields[name]["watched_s"], least=1)


class WeeklyActivity:
    """Counts the hours in which users come back after a pause, on working days and at weekends."""

    def __init__(self) -> None:
        self._sessions = [3.0] * 48  # a flat start, so that a few jobs make no pattern

    def add(self, week_s: float) -> None:
        self._sessions[_slot(week_s)] += 1
        if sum(self._sessions) > WEEK_MEMORY_SESSIONS:
            self._sessions = [0.9 * count + 0.1 for count in self._sessions]

    def activity(self, week_s: float) -> float:
        """About this time of the week, against the mean."""
        near = 0.0
        for slot in (_slot(week_s - 1200), _slot(week_s + 1800)):
            near += self._sessions[slot] / (5 if slot < 24 else 2)
        return near / 2 / (sum(self._sessions) / 168)

    def learned(self) -> list[float]:
        return [round(count, 2) for count in self._sessions]

    def restore(self, sessions: Any) -> None:
        self._sessions = stored.numbers(sessions, 48, least=0.1).tolist()


def _slot(week_s: float) -> int:
    day, hour = divmod(int(week_s // 3600) % 168, 24)
    return hour + 24 * (day >= 5)
