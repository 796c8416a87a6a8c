"""Follows the jobs of one class, and sums up what hints at coming starts as named signals for each bin of depth."""

import math
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from controller.allocator.adaptive.arrivals import MEMORIES_S, Arrivals, Week
from controller.allocator.adaptive.depths import BINS, EDGE_ARRAY, Floats
from controller.allocator.adaptive.empties import Empties
from controller.allocator.adaptive.facts import JobFacts, Situation
from controller.allocator.adaptive.running import Endings, Running, Started
from controller.allocator.adaptive.users import RATE_NAMES, Run, Users

BLOCKED_SEEN = 8
SESSION_PAUSE_S = 600.0
WINDOWS = ("150s", "600s", "1800s")

# Each signal with its floor, below which it is as good as nothing. The forecast reads log(1 + signal / floor).
SIGNALS = {
    **{f"{rate}_{view}": 1e-6 for rate in (*MEMORIES_S, *RATE_NAMES) for view in ("here", "deeper", "filling")},
    **{f"unblocked_here_{window}": 1e-3 for window in WINDOWS},
    "blocked_here": 0.3,
    "depth": 1.0,
    "width": 1.0,
    "empty_beyond": 0.1,
    "top_unused_s": 30.0,
    "bottom_unused_s": 30.0,
    **{f"freed_{window}": 1e-2 for window in WINDOWS},
    **{f"head_freed_share_{window}": 1e-2 for window in WINDOWS},
    **{f"head_freed_at_once_{window}": 1e-3 for window in WINDOWS},
    "head_lacks": 1.0,
    "blocked": 0.3,
    "empty_share": 0.05,
    "week_activity": 0.1,
    "since_submit_s": 10.0,
    "since_start_s": 10.0,
    "since_end_s": 10.0,
    "started_at_once": 0.2,
}
_FLOORS = np.array(list(SIGNALS.values()))[:, None]

# Turn rates by bin into those of this very bin, of deeper bins, and at which shallower jobs fill up to here.
_TOPS = EDGE_ARRAY[1:]
_VIEWS = np.stack((np.eye(BINS), np.tri(BINS, k=-1), np.tri(BINS, k=-1).T * _TOPS[:, None] / _TOPS), axis=1)
_VIEWS_UP_TO = [_VIEWS[:, :, :bins].reshape(BINS, -1) for bins in range(BINS + 1)]


class Demand:
    def __init__(self) -> None:
        self._arrivals = Arrivals()
        self._week = Week()
        self._users = Users()
        self._running = Running()
        self._empties = Empties()
        self._week_offset_s: float | None = None
        self._submit_at = self._start_at = self._end_at = 0.0
        self._last_submitted = ""
        self._started_at_once = 1.0

    def submitted(self, now: float, job: JobFacts) -> None:
        pause_s = self._users.submitted(now, job.user, job.size)
        if pause_s > SESSION_PAUSE_S and self._week_offset_s is not None:
            self._week.add(now + self._week_offset_s)
        self._submit_at = now
        self._started_at_once *= 0.9

    def placed(self, now: float, job: JobFacts, depth: int, wait_s: float) -> None:
        self._running.add(Started(job, depth, now + wait_s, is_timed=True))
        if now == self._submit_at:
            self._started_at_once = min(1.0, self._started_at_once + 0.1)
        if depth:
            self._arrivals.add(now, depth)
            self._empties.change(now, -depth)
            self._start_at = now

    def resumed(self, job: JobFacts, began_at: float) -> None:
        self._running.add(Started(job, int(job.size), began_at, is_timed=False))

    def ended(self, now: float, job_id: str) -> int:
        """Returns how many nodes it probably leaves empty."""
        started = self._running.remove(job_id)
        if started is None:
            return 0
        job, depth, began_at, is_timed = started
        run = Run(max(0.0, now - began_at), job.limit_s or 0.0, job.size) if is_timed else None
        self._users.ended(now, job.user, run)
        self._arrivals.release(depth)
        self._empties.change(now, depth)
        self._end_at = now
        return depth

    def saw(self, now: float, situation: Situation) -> None:
        self._week_offset_s = situation.week_s - now
        self._empties.set(now, situation.ready + situation.asleep)

    def signals(self, now: float, situation: Situation, edges: Floats) -> Floats:
        """One row for each of SIGNALS, one column for each bin."""
        bins, empty, depths = len(edges) - 1, float(edges[-1]), edges[1:]
        rates = np.concatenate((self._arrivals.jobs_per_s(now), self._users.jobs_per_s(now)))
        endings = self._running.endings(now, self._users)
        blocked = [job.size for job in islice(situation.blocked, BLOCKED_SEEN)]
        by_bin, of_head = _unblocking(blocked, situation.leftover, endings, edges)
        of_class = (
            *of_head,
            len(blocked),
            empty / max(situation.traits.nodes, empty),
            self._week.activity(situation.week_s),
            now - self._submit_at,
            now - self._start_at,
            now - self._end_at,
            self._started_at_once,
        )
        signals = np.concatenate(
            (
                (rates @ _VIEWS_UP_TO[bins]).reshape(-1, bins),
                by_bin,
                (
                    depths,
                    depths - edges[:-1],
                    empty / depths - 1,
                    self._empties.unused_s(now, edges[:-1] + 1),
                    self._empties.unused_s(now, depths),
                ),
                (endings.chances @ endings.sizes)[:, None] * (endings.jobs_each / depths),
                np.array(of_class)[:, None].repeat(bins, axis=1),
            )
        )
        return np.log1p(np.maximum(signals, 0) / _FLOORS)

    def learned(self) -> dict[str, Any]:
        return {"arrivals": self._arrivals.learned(), "week": self._week.learned(), "users": self._users.learned()}

    def restore(self, now: float, fields: dict[str, Any]) -> None:
        self._arrivals.restore(fields["arrivals"])
        self._week.restore(fields["week"])
        self._users.restore(now, fields["users"])
        self._submit_at = self._start_at = self._end_at = now


def _unblocking(
    blocked: Sequence[float], leftover: float, endings: Endings, edges: Floats
) -> tuple[Floats, list[float]]:
    """The signals about blocked jobs: those for each bin, and those about the head of the queue."""
    bins = len(edges) - 1
    by_bin = np.zeros((len(WINDOWS) + 1, bins))
    if not blocked:
        return by_bin, [0.0] * (2 * len(WINDOWS) + 1)
    # A blocked job first takes what the ending job frees; only the rest comes from the nodes that are empty now.
    depths = np.array(list(accumulate(blocked))) - leftover - endings.sizes[:, None]
    jobs, places = np.nonzero((depths > 0) & (depths <= edges[-1]))
    by_bin[:-1] = endings.chances[:, jobs] @ np.eye(bins)[edges.searchsorted(depths[jobs, places]) - 1]
    by_bin[:-1] *= endings.jobs_each
    by_bin[-1] = np.bincount(edges.searchsorted(blocked), minlength=bins + 2)[1:-1]
    lacks = max(math.ceil(blocked[0] - leftover - edges[-1]), 1)
    freed_share = endings.chances @ np.minimum(endings.sizes / lacks, 1) * endings.jobs_each
    freed_at_once = endings.chances @ (endings.sizes >= lacks) * endings.jobs_each
    return by_bin, [*freed_share.tolist(), *freed_at_once.tolist(), lacks]
