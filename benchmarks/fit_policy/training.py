"""Fits a small network by AdamW."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from controller.allocator.policy.adaptive.networks import expected

Layers = list[list[list[float]]]
BATCH = 1024


class Learner:
    def __init__(self, some_inputs: np.ndarray, widths: tuple[int, ...], *, steps: int, rate: float, decay: float):
        rng = np.random.default_rng(0)
        self._mean, self._spread = some_inputs.mean(axis=0), some_inputs.std(axis=0) + np.float32(0.05)
        self._parts = []  # the weights and the biases of each layer
        for rows, columns in pairwise((some_inputs.shape[1], *widths)):
            self._parts += [rng.normal(0, rows**-0.5, (rows, columns)).astype("f"), np.zeros(columns, "f")]
        self._parts[-2] *= 0.1
        self._speeds, self._scales = [0 * part for part in self._parts], [0 * part for part in self._parts]
        self._step, self._steps, self._rate, self._decay = 0, steps, rate, decay

    def start_outputs_at(self, value: float) -> None:
        self._parts[-1][:] = value

    def learn(self, inputs: np.ndarray, slopes_of: Callable[[np.ndarray], np.ndarray]) -> None:
        """One step. `slopes_of` gives the slope of the loss by each output."""
        parts, values = self._parts, [(inputs - self._mean) / self._spread]
        for weights, biases in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            values.append(values[-1] @ weights)
            values[-1] += biases
            np.maximum(values[-1], 0, out=values[-1])
        error, slopes = slopes_of(values[-1] @ parts[-2] + parts[-1]), []
        ones = np.ones(len(inputs), "f")
        for weights, before in zip(parts[-2::-2], values[::-1], strict=True):
            slopes = [before.T @ error, ones @ error, *slopes]
            if before is not values[0]:
                error = error @ weights.T
                error *= before > 0
        self._step += 1
        rate = self._rate * min(self._step / (0.02 * self._steps), 1 - self._step / self._steps)
        for part, slope, speed, scale in zip(parts, slopes, self._speeds, self._scales, strict=True):
            speed[...] += 0.1 * (slope - speed) + 1e-20  # the tiniest floats are slow
            scale[...] += max(0.005, 1 / self._step) * (slope * slope - scale) + 1e-25
            part[...] -= rate * (speed / (np.sqrt(scale) + 1e-8) + (self._decay * part if part.ndim == 2 else 0))

    def tables(self) -> list[np.ndarray]:
        """As `Network` takes them."""
        first = self._parts[0] / self._spread[:, None]
        parts = [first, self._parts[1] - self._mean @ first, *self._parts[2:]]
        return [np.vstack(pair) for pair in zip(parts[::2], parts[1::2], strict=True)]

    def layers(self) -> Layers:
        return [table.astype(float).round(4).tolist() for table in self.tables()]


def fit_forecast(
    draw: Callable[[int], tuple], counts: int, hidden: tuple[int, ...], steps: int, decay: float
) -> Layers:
    """A Poisson loss for the first `counts` outcomes, and a logistic one for the rest.

    `draw` gives so many random examples: their inputs, their outcomes and their worth.
    """
    inputs, outcomes, _ = draw(50 * BATCH)
    learner = Learner(inputs, (*hidden, outcomes.shape[1]), steps=steps, rate=5e-3, decay=decay)
    learner.start_outputs_at(-3)

    def slopes_of(logits: np.ndarray) -> np.ndarray:
        means = expected(logits, counts)
        # Scaled down where a flood of jobs would outweigh all else.
        return (means - outcomes) / np.maximum(means, 1) * (worth / BATCH)

    for _ in range(steps):
        inputs, outcomes, worth = draw(BATCH)
        learner.learn(inputs, slopes_of)
    return learner.layers()
