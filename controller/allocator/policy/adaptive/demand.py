"""Follows the jobs of one class, and sums up what hints at coming starts as named signals for each bin of depth."""

import math
from itertools import islice
from typing import Any

import numpy as np

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.depths import BINS, Floats, IdleTimes, bin_of
from controller.allocator.policy.adaptive.facts import JobFacts, Situation
from controller.allocator.policy.adaptive.forecast import WINDOWS_S
from controller.allocator.policy.adaptive.networks import Network, expected, floors_of, log_scaled
from controller.allocator.policy.adaptive.running import (
    BLOCKED_SIGNALS,
    ENDING_SIGNALS,
    RunningJobs,
    Started,
    blocked_signals,
    ending_signals,
)
from controller.allocator.policy.adaptive.users import USER_FLOORS, Run, Users

BLOCKED_SEEN = 8
AT_ONCE_S = 15.0
MOST_SAVED_LAYERS = 100
USUALLY_BUSY_MEMORY_S = 6 * 3600.0
LATER_ACTIVITY_S = 5400.0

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
LEAST_REPEATS, REPEAT_TRUST = 1.2, 0.8
WEEK_MEMORY_SESSIONS = 5000
_MEMORIES_S = np.array(list(MEMORIES_S.values()))[:, None]

# The users' network tells each user's jobs within STREAM_S, and then the chances that the next job
# comes within SOON_S with the last size, within SOON_S with another, and the same two for LATER_S.
STREAM_S, SOON_S, LATER_S = 600, 200, 1200
USER_RATES = ("users_soon", "users_later", "users_usual", "users_stream")
# Turns those five into USER_RATES, for each user's last sizes and for the usual ones.
_TO_RATES = np.array(
    [
        [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
        [[0, 0, 1, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 1], [1, 0, 0, 0, 0]],
    ],
    dtype=np.float32,
) / np.array([STREAM_S, SOON_S, SOON_S, LATER_S, LATER_S], dtype=np.float32)

# Each signal with its floor.
SIGNALS = {
    **{f"{rate}_{view}": 1e-6 for rate in (*MEMORIES_S, *USER_RATES) for view in ("here", "near", "deeper")},
    **BLOCKED_SIGNALS,
    "depth": 1.0,
    "width": 1.0,
    "empty_beyond": 0.1,
    "top_unused_s": 30.0,
    "bottom_unused_s": 30.0,
    "next_unused_s": 30.0,
    "busy_with_depth": 1.0,
    "busy": 1.0,
    "usually_busy": 1.0,
    "leftover": 0.1,
    "running": 0.5,
    **ENDING_SIGNALS,
    "later_week_activity": 0.1,
    "empty_share": 0.05,
    "week_activity": 0.1,
    "since_submit_s": 10.0,
    "since_start_s": 10.0,
    "since_end_s": 10.0,
    "started_at_once": 0.2,
    "submits_soon": 0.003,
    "submits_later": 0.02,
}
FLOORS = floors_of(SIGNALS)
_LATE_REACH, _WIDTH = map(list(SIGNALS).index, ("reach_4h_here", "width"))
FIRST_BLOCKED = 3 * (len(MEMORIES_S) + len(USER_RATES))
_FIRST_OF_BIN = FIRST_BLOCKED + len(BLOCKED_SIGNALS)

# Turns rates by bin into those of this very bin, of bins near it, and of deeper bins.
_NEAR = 0.6 ** np.abs(np.subtract.outer(np.arange(BINS), np.arange(BINS))) / 4
_VIEWS = np.stack((np.eye(BINS), _NEAR, np.tri(BINS, k=-1)), axis=1)
_VIEWS_UP_TO = [_VIEWS[:, :, :bins].reshape(BINS, -1) for bins in range(BINS + 1)]


class Demand:
    def __init__(self, user_network: Network) -> None:
        self._user_network = user_network
        self.users = Users()
        self._arrivals = Arrivals()
        self.week = WeeklyActivity()
        self._running = RunningJobs()
        self._idle_times = IdleTimes()
        self._week_offset_s = 0.0
        self._last_at = {"submit": 0.0, "start": 0.0, "end": 0.0}
        self._started_at_once = 1.0
        self._busy = self._usually_busy = 0.0  # nodes
        self._observed_at = -math.inf

    def submitted(self, now: float, job: JobFacts) -> None:
        week_s = now + self._week_offset_s
        if self.users.submitted(now, week_s, job.user, job.size):
            self.week.add(week_s)
        self._running.remove(job.id)  # a job may be put back in the queue
        self.users.add_job(job.id, job.user, is_running=False)
        self._last_at["submit"] = now
        self._started_at_once *= 0.9

    def placed(self, now: float, job: JobFacts, depth: int, wait_s: float) -> None:
        if job.id not in self.users.jobs:
            self.submitted(now, job)
        self.users.add_job(job.id, job.user, is_running=True)
        self._running.add(Started(job, depth, now + wait_s, is_timed=True))
        if now - self._last_at["submit"] <= AT_ONCE_S:
            self._started_at_once = min(1.0, self._started_at_once + 0.1)
        if depth:
            self._arrivals.add(now, depth)
            self._idle_times.change(now, -depth)
            self._last_at["start"] = now

    def resumed(self, now: float, job: JobFacts, *, is_running: bool) -> None:
        self.users.add_job(job.id, job.user, is_running=is_running)
        if is_running:
            self._running.add(Started(job, int(job.size), now, is_timed=False))

    def ended(self, now: float, job_id: str) -> int:
        """Returns how many nodes it probably leaves empty."""
        self.users.remove_job(job_id)
        started = self._running.remove(job_id)
        if started is None:
            return 0
        job, depth, began_at, is_timed = started
        run = Run(max(0.0, now - began_at), job.limit_s or 0.0, job.size) if is_timed else None
        self.users.ended(now, job.user, run)
        if run:
            self._running.note_overrun(run)
        self._arrivals.release(depth)
        self._idle_times.change(now, depth)
        self._last_at["end"] = now
        return depth

    def observe(self, now: float, situation: Situation) -> None:
        self._week_offset_s = situation.week_s - now
        empty = situation.ready + situation.asleep
        self._idle_times.set(now, empty)
        kept = math.exp((self._observed_at - now) / USUALLY_BUSY_MEMORY_S)
        busy = max(situation.traits.nodes - empty, 0)
        self._usually_busy = kept * self._usually_busy + (1 - kept) * (self._busy if kept else busy)
        self._busy, self._observed_at = busy, now

    def signals(self, now: float, situation: Situation, edges: Floats) -> Floats:
        """One row for each bin, one column for each of SIGNALS."""
        bins, empty, depths = len(edges) - 1, float(edges[-1]), edges[1:]
        activity = self.week.activity(situation.week_s)
        habits = log_scaled(self.users.signals(now, situation.week_s, activity), USER_FLOORS)
        submits = expected(self._user_network.outputs(habits), 1)
        user_rates = _TO_RATES @ submits.T
        user_rates[1, -1] /= self.users.usual_burst_jobs()  # the stream counts single jobs, and the others bursts
        by_last_sizes, by_usual_sizes = user_rates @ self.users.sizes()
        rates = np.concatenate((self._arrivals.jobs_per_s(now), by_last_sizes + by_usual_sizes))
        signals = np.zeros((len(SIGNALS), bins), dtype=np.float32)
        signals[:FIRST_BLOCKED] = (rates @ _VIEWS_UP_TO[bins]).reshape(-1, bins)
        endings = self._running.endings(now, self.users)
        if situation.blocked:
            sizes = [job.size for job in islice(situation.blocked, BLOCKED_SEEN)]
            signals[FIRST_BLOCKED:_FIRST_OF_BIN] = blocked_signals(sizes, situation.leftover, endings, edges)
        top_s, bottom_s = self._idle_times.unused_s(now, edges)
        of_bin = depths, depths - edges[:-1], empty / depths - 1, top_s, bottom_s, [*top_s[1:], 0], self._busy + depths
        signals[_FIRST_OF_BIN : _FIRST_OF_BIN + len(of_bin)] = of_bin
        _, *chances = submits.sum(axis=0).tolist()
        signals.T[:, _FIRST_OF_BIN + len(of_bin) :] = (
            self._busy,
            self._usually_busy,
            situation.leftover,
            len(self._running),
            *ending_signals(endings),
            self.week.activity(situation.week_s + LATER_ACTIVITY_S),
            empty / max(situation.traits.nodes, empty),
            activity,
            now - self._last_at["submit"],
            now - self._last_at["start"],
            now - self._last_at["end"],
            self._started_at_once,
            sum(chances[:2]),
            sum(chances[2:]),
        )
        return signals.T

    def learned(self) -> dict[str, Any]:
        return {
            "last_at": self._last_at,
            "arrivals": self._arrivals.learned(),
            "week": self.week.learned(),
            "users": self.users.learned(),
            "overruns_s": self._running.learned(),
            "unused_since": self._idle_times.layers(MOST_SAVED_LAYERS),
        }

    def restore(self, now: float, fields: dict[str, Any]) -> None:
        self._last_at = {event: min(stored.number(fields["last_at"][event]), now) for event in self._last_at}
        self._arrivals.restore(now, fields["arrivals"])
        self.week.restore(fields["week"])
        self.users.restore(now, fields["users"])
        self._running.restore(fields["overruns_s"])
        for height, since in fields.get("unused_since", ()):
            self._idle_times.set(min(stored.number(since), now), int(stored.number(height)))


def with_repeated_bursts(logits: Floats, signals: Floats) -> Floats:
    """Raises a forecast to what bursts of small jobs have needed again and again in the last hours.

    The network has met few such floods, and each holds so many jobs that it decides the mean delay of weeks.
    """
    jobs_per_s, widths = signals[:, _LATE_REACH], signals[:, _WIDTH]
    is_repeated = (jobs_per_s * MEMORIES_S["reach_4h"] > LEAST_REPEATS * widths) & (widths > 1)
    if not is_repeated.any():
        return logits
    uses = np.outer(np.where(is_repeated, REPEAT_TRUST * jobs_per_s / widths, 1e-12), WINDOWS_S)
    used = -np.expm1(-uses).clip(min=-0.99)
    raised: Floats = np.maximum(logits, np.log(np.hstack((used * widths[:, None], used / (1 - used)))))
    return raised


class Arrivals:
    """How often jobs of each depth have lately started."""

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
            self._counts += 1e-20  # the tiniest floats are slow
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
