"""Fits the rule's network for the least cost, by following the slopes that the trials find."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.fit_policy import trials
from benchmarks.fit_policy.examples import INPUT_STEP, Looks
from benchmarks.fit_policy.schedule import BOOT_S
from benchmarks.fit_policy.training import Layers, Learner
from controller.allocator.policy.adaptive import rule
from controller.allocator.policy.adaptive.demand import FIRST_BLOCKED, FLOORS
from controller.allocator.policy.adaptive.networks import Network
from controller.allocator.policy.adaptive.running import LEAST_SURE_CHANCE, with_sure_starts

HIDDEN = (32, 16)
STEPS, RATE, DECAY = 1500, 7e-3, 0.05
PIECES_PER_STEP, PIECE_LOOKS = 10, 400
PRICE_SPREAD = 1.1  # of the logarithm, about the price that halves a 30-minute timeout's delay
USUAL_WEAR_S = 500.0  # the charge is an input, so the rule serves for others too
MOST_SLOPE = 3.0  # of one piece, against the usual


class Forecasts(NamedTuple):
    looks: Looks
    logits: np.ndarray
    timeout_waste_s: float
    usual_job_s: float


class Piece(NamedTuple):
    moments: tuple
    first_row: np.ndarray
    edges: np.ndarray
    inputs: np.ndarray
    log_worth: np.ndarray


def forecasts_of(looks: Looks, depths: Network) -> Forecasts:
    parts = np.array_split(looks.inputs, len(looks.inputs) // 2000 + 1)
    logits = np.concatenate([depths.outputs(part * INPUT_STEP) for part in parts])
    blocked = np.expm1(looks.inputs[:, FIRST_BLOCKED : FIRST_BLOCKED + 3] * INPUT_STEP) * FLOORS[FIRST_BLOCKED]
    for look in np.unique(looks.first_row.searchsorted(np.flatnonzero(blocked[:, 2] >= LEAST_SURE_CHANCE), "right")):
        rows = slice(looks.first_row[look - 1], looks.first_row[look])
        logits[rows] = with_sure_starts(logits[rows], blocked[rows])
    idle_s, boots, delayed = trials.run_timeout((looks.at, looks.empty, looks.first_start, looks.starts), 1800, BOOT_S)
    waste_s = idle_s + trials.CYCLE_ENERGY_S * boots
    return Forecasts(looks, logits, waste_s, 1.5 * waste_s / max(delayed, 10))


def piece_of(forecasts: Forecasts, first: int, end: int, costs: rule.Costs) -> Piece:
    looks = forecasts.looks
    first_row = looks.first_row[first : end + 1]
    rows, tops = slice(first_row[0], first_row[-1]), np.repeat(first_row[:-1], np.diff(first_row))
    edges, signals = looks.edges[rows], looks.inputs[rows] * INPUT_STEP
    logits, top_logits = forecasts.logits[rows], forecasts.logits.take(tops, axis=0)
    moments = looks.at[first:end], looks.empty[first:end], looks.first_start[first : end + 1], looks.starts
    inputs, log_worth = rule.rule_inputs(logits, top_logits, signals, edges[:, 1] - edges[:, 0], costs)
    return Piece(moments, first_row - first_row[0], edges, inputs, log_worth)


def fit_rule(stretches: list[Forecasts]) -> Layers:
    rng = np.random.default_rng(0)

    def draw() -> tuple[Piece, rule.Costs, float]:
        """Each stretch counts by its own waste, as in a geometric mean."""
        own = stretches[rng.integers(len(stretches))]
        first, factor = rng.integers(max(len(own.looks.at) - PIECE_LOOKS, 1)), math.exp(rng.normal(0, PRICE_SPREAD))
        boot_s = np.clip(BOOT_S * math.exp(rng.normal(0, 0.7)), *rule.FITTED_BOOTS_S)
        cycle_s = np.clip((1.4 * boot_s + USUAL_WEAR_S) * math.exp(rng.normal(0, 0.4)), *rule.FITTED_CYCLES_S)
        costs = rule.Costs(float(boot_s), float(cycle_s), own.usual_job_s * factor)
        worth = len(own.looks.at) / own.timeout_waste_s / math.sqrt(factor)
        return piece_of(own, first, min(first + PIECE_LOOKS, len(own.looks.at)), costs), costs, worth

    some_inputs = np.concatenate([draw()[0].inputs[::20] for _ in range(200)])
    learner, usual = Learner(some_inputs, (*HIDDEN, 4), steps=STEPS, rate=RATE, decay=DECAY), None
    for _ in range(STEPS):
        network, inputs, slopes, sizes = Network(learner.tables()), [], [], []
        for _ in range(PIECES_PER_STEP):
            piece, costs, worth = draw()
            rows, by_outputs = _slopes(network, piece, costs, rng)
            sizes.append(worth * np.linalg.norm(by_outputs.sum(axis=0)) + 1e-9)
            inputs.append(piece.inputs[rows])
            slopes.append(by_outputs * (worth * min(1, MOST_SLOPE * (usual or math.inf) / sizes[-1])))
        usual = 0.95 * usual + 0.05 * np.mean(sizes) if usual else np.mean(sizes)
        learner.learn(np.concatenate(inputs), lambda _, slopes=slopes: np.concatenate(slopes, dtype=np.float32))
    return learner.layers()


def _slopes(network: Network, piece: Piece, costs: rule.Costs, rng) -> tuple[np.ndarray, np.ndarray]:
    """The rows that took part in a near choice, and the cost's slope by each of their outputs."""
    outputs = network.outputs(piece.inputs)
    gains = np.stack(rule.node_gains(outputs, piece.log_worth), axis=1)
    slopes = trials.slopes_of_cost(piece.moments, piece.first_row, piece.edges, gains, tuple(costs), rng)
    rows = np.flatnonzero((slopes[:, 0] != 0) | (slopes[:, 1] != 0))
    by_kept, by_woken = slopes[rows].T
    spared, lost_share, wake_cost = rule.gain_terms(outputs[rows], piece.log_worth[rows])
    by_outputs = (
        spared * (by_kept + by_woken * (1 - lost_share)),
        -by_woken * spared * lost_share * (1 - lost_share),
        -by_woken * wake_cost,
        -by_kept - by_woken,
    )
    return rows, np.stack(by_outputs, axis=1)
