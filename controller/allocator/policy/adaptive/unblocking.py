"""Which depths the blocked jobs will take, and how soon, as the running jobs end."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from controller.allocator.policy.adaptive.depths import BINS, Floats
from controller.allocator.policy.adaptive.running import Endings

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
LATEST_DUE_S = 2e5
LEAST_SURE_CHANCE, SURE_TRUST = 0.7, 0.8
_SIGNAL_OF_WINDOW = [0, 1, 2, 2]  # the forecast's windows are no shorter than these
_ONE_HOT = np.eye(BINS)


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
