"""What will be needed at each depth: a fitted network, whose last layer goes on learning from this class's jobs."""

import math
from array import array
from bisect import bisect_right
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from controller.allocator.policy.adaptive import stored
from controller.allocator.policy.adaptive.depths import Floats, edges_up_to
from controller.allocator.policy.adaptive.networks import Network, expected

WINDOWS_S = (150, 600, 2400, 9600)
WINDOWS = len(WINDOWS_S)
SAMPLE_EVERY_S = 300.0
SAMPLES_PER_UPDATE = 48
KEPT_PER_UPDATE = 0.993  # a memory of some three weeks
TRUST_IN_WEIGHTS, TRUST_IN_BIAS = 60.0, 10.0  # in jobs
MOST_STEP = 0.5  # by which one update may move a logit, on average
# Samples overlap in the long windows, so each counts for less there.
_SAMPLE_WORTH = np.minimum(1, SAMPLE_EVERY_S / np.array(WINDOWS_S * 2)) ** 0.7


class Sample(NamedTuple):
    at: float
    empty: int
    hidden: Floats


class Starts:
    """When each job took empty nodes, and how many it left. That tells which were used soon after a moment."""

    def __init__(self) -> None:
        self._times = array("d")
        self._left_empty = array("q")

    def add(self, now: float, left_empty: int) -> None:
        self._times.append(now)
        self._left_empty.append(left_empty)

    def forget_until(self, at: float) -> None:
        past = bisect_right(self._times, at)
        del self._times[:past], self._left_empty[:past]

    def outcome(self, at: float, empty: int) -> Floats:
        """A row for each bin: by window, the jobs that were first to need a depth in it, and then its used share."""
        edges = edges_up_to(empty)
        jobs, deepest = np.zeros((len(edges) - 1, WINDOWS)), np.zeros(WINDOWS)
        first, last = bisect_right(self._times, at), bisect_right(self._times, at + WINDOWS_S[-1])
        least_empty = np.minimum.accumulate(array("q", [empty]) + self._left_empty[first:last])
        places = np.flatnonzero(least_empty[1:] < least_empty[:-1])
        depths = empty - least_empty[places + 1]
        windows = np.searchsorted(WINDOWS_S, np.asarray(self._times[first:last])[places] - at).clip(max=WINDOWS - 1)
        np.add.at(jobs, (edges.searchsorted(depths) - 1, windows), 1)
        np.maximum.at(deepest, windows, depths)
        jobs, deepest = jobs.cumsum(axis=1), np.maximum.accumulate(deepest)
        used = (deepest - edges[:-1, None]) / (edges[1:] - edges[:-1])[:, None]
        return np.hstack((jobs, used.clip(0, 1)), dtype=np.float32)


class Forecast:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._starts = Starts()
        self._samples: deque[Sample] = deque()
        self._sampled_at = -math.inf
        self._trust = np.append(np.full(network.width, TRUST_IN_WEIGHTS), TRUST_IN_BIAS)
        self._correction: Floats = np.zeros((network.width + 1, 2 * WINDOWS))  # the last row holds the biases
        self._evidence = np.zeros((2 * WINDOWS, network.width + 1, network.width + 1))

    def started(self, now: float, left_empty: int) -> None:
        if self._samples and now <= self._samples[-1].at + WINDOWS_S[-1]:
            self._starts.add(now, left_empty)

    def logits(self, now: float, inputs: Floats, empty: int) -> Floats:
        """One row for each bin, with the columns of `Starts.outcome`."""
        hidden = self._network.hidden(inputs)
        if now // SAMPLE_EVERY_S != self._sampled_at // SAMPLE_EVERY_S:
            self._sampled_at = now
            self._samples.append(Sample(now, empty, hidden))
        if len(self._samples) > SAMPLES_PER_UPDATE and self._samples[SAMPLES_PER_UPDATE].at < now - WINDOWS_S[-1]:
            self._learn([self._samples.popleft() for _ in range(SAMPLES_PER_UPDATE)])
            self._starts.forget_until(self._samples[0].at)
        return self._corrected(hidden)

    def _corrected(self, hidden: Floats) -> Floats:
        logits: Floats = self._network.last_layer(hidden) + hidden @ self._correction[:-1] + self._correction[-1]
        return logits

    def _learn(self, samples: list[Sample]) -> None:
        """One Newton step on the likelihood of what followed the samples. Old evidence fades towards the prior."""
        hidden = np.concatenate([sample.hidden for sample in samples])
        outcomes = np.concatenate([self._starts.outcome(sample.at, sample.empty) for sample in samples])
        means = expected(self._corrected(hidden), WINDOWS)
        variances = np.hstack((means[:, :WINDOWS], means[:, WINDOWS:] * (1 - means[:, WINDOWS:])))
        worth = _SAMPLE_WORTH / np.maximum(means, 1)  # a flood of jobs must not outweigh all else
        inputs = np.hstack((hidden, np.ones((len(hidden), 1))))
        if not np.isfinite(variances).all():
            return
        self._evidence = KEPT_PER_UPDATE * self._evidence + (inputs.T * (variances * worth).T[:, None]) @ inputs
        slopes = inputs.T @ ((outcomes - means) * worth)
        slopes -= (1 - KEPT_PER_UPDATE) * self._trust[:, None] * self._correction
        steps = np.linalg.solve(self._evidence + np.diag(self._trust), slopes.T[..., None])[..., 0].T
        self._correction += steps / np.maximum(np.abs(inputs @ steps).mean(axis=0) / MOST_STEP, 1)

    def forget_samples(self) -> None:
        """After a gap, what followed them is unknown."""
        self._samples.clear()
        self._starts.forget_until(math.inf)

    def learned(self) -> dict[str, Any]:
        roots = np.linalg.cholesky(self._evidence + np.diag(self._trust) / 100)  # these stay sound when rounded
        rows, columns = np.tril_indices(len(self._trust))
        return {
            "network": self._network.checksum,
            "correction": stored.rounded(self._correction.ravel()),
            "evidence_roots": stored.rounded(roots[:, rows, columns].ravel()),
        }

    def restore(self, fields: dict[str, Any]) -> None:
        """Corrections to another release's network are dropped, and learned again within days."""
        if fields["network"] != self._network.checksum:
            return
        correction = stored.numbers(fields["correction"], self._correction.size, least=-1e3, most=1e3)
        self._correction = correction.reshape(self._correction.shape)
        roots = np.zeros_like(self._evidence)
        rows, columns = np.tril_indices(len(self._trust))
        values = stored.numbers(fields["evidence_roots"], 2 * WINDOWS * len(rows), least=-1e6, most=1e6)
        roots[:, rows, columns] = values.reshape(2 * WINDOWS, -1)
        self._evidence = roots @ roots.transpose(0, 2, 1)
