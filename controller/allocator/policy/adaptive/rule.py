"""From the forecast to a number of spares: the pool whose spared delay is worth most above the energy it takes.

All is counted in idle nodes: a gain of 1 pays for keeping one node up. The constants were tuned on the days that the
networks were fitted on, for least energy at a given delay, with a charge on each power cycle for its wear.
"""

import math
from typing import NamedTuple

import numpy as np

from controller.allocator.policy.adaptive.depths import Floats
from controller.allocator.policy.adaptive.facts import Traits
from controller.allocator.policy.adaptive.forecast import WINDOWS, WINDOWS_S

TUNED_BOOT_S = 150.0
TUNED_CYCLE_S = 213.0  # the idle time that takes as much energy as a cycle
# The rate of jobs that counts is a weighted geometric mean over WINDOWS_S. Slow boots look further ahead.
KEEP_BLEND = (0.4, 0.24, 0.73, -0.37)
WAKE_BLEND = (0.39, 0.5, 0.21, -0.1)
SLOW_BOOT_BLEND = (-0.3, 0.15, 0.15, 0.0)
KEEP_COST = 1.28
# What keeping a node saves in cycles, by its chance of use in each window.
KEEP_SAVING = (0.0, 1.9, -0.23, 0.33)
KEEP_SAVING_IF_BUSY = 0.38  # by the chance that any job comes, after which the pool is filled up again
# The logarithm of what a node costs if it must be woken first.
WAKE_COST, WAKE_COST_BY_USE = 1.2, (0.0, -0.66, 0.0, 0.42)
SURE_USE_POWER = 0.7  # a node that a job is about to wake anyway costs little more if woken now
CLOSE_CHANCE = 0.25
_LOG_WINDOWS_S = np.log(WINDOWS_S)
_BLENDS = np.array((KEEP_BLEND, WAKE_BLEND))
_SLOW_BOOT_BLEND = np.array(SLOW_BOOT_BLEND)
_BY_USE = np.array((KEEP_SAVING, WAKE_COST_BY_USE))


class Choice(NamedTuple):
    spares: int
    jobs_per_hour: float = 0.0  # that they are expected to spare a boot
    is_close: bool = False  # more nodes may well be needed within minutes


def choose(logits: Floats, edges: Floats, ready: int, traits: Traits, price_watts: float) -> Choice:
    """Tries every size of pool, since a job waits unless all its nodes are up: half a pool may be worth nothing."""
    logits = np.minimum(np.maximum(logits.T, -30), 10)
    used = 1 / (1 + np.exp(-logits[WINDOWS:]))
    delayed_job_s = price_watts * traits.boot_s / max(traits.spare_watts, 1.0)
    best_gain = best_jobs_per_s = spares = gain = jobs_per_s = low = 0.0
    for high, keep_rate, keep_cost, wake_rate, wake_cost in zip(
        edges[1:].tolist(), *_rates_and_costs(logits[:WINDOWS], used, traits), strict=True
    ):
        split = low if ready < low else high if ready > high else ready  # ready up to here, and asleep beyond
        for top, nodes, rate, cost in (
            (split, split - low, keep_rate, keep_cost),
            (high, high - split, wake_rate, wake_cost),
        ):
            if nodes:
                spared_per_s = rate * nodes / (high - low)
                jobs_per_s += spared_per_s
                gain += delayed_job_s * spared_per_s - nodes * cost
                if gain > best_gain:
                    best_gain, best_jobs_per_s, spares = gain, jobs_per_s, top
        low = high
    is_close = spares < low and used[1, edges.searchsorted(spares, "right") - 1] > CLOSE_CHANCE
    return Choice(int(spares), 3600 * best_jobs_per_s, bool(is_close))


def _rates_and_costs(log_jobs: Floats, used: Floats, traits: Traits) -> tuple[list[float], ...]:
    """By bin, if kept and then if woken: the jobs a second that it spares a boot, and the cost of each node."""
    cycles = max(traits.cycle_joules, 0.0) / max(traits.spare_watts, 1.0) / TUNED_CYCLE_S
    slowness = min(max(math.log(max(traits.boot_s, 1) / TUNED_BOOT_S, 4), -1), 1)
    keep_rates, wake_rates = np.exp((_BLENDS + slowness * _SLOW_BOOT_BLEND) @ (log_jobs - _LOG_WINDOWS_S[:, None]))
    saving, log_wake_costs = _BY_USE @ used
    # The chances level off with time, so cycles dearer than the tuned ones count only by their root.
    keep_costs = KEEP_COST - min(cycles, math.sqrt(cycles)) * (saving + KEEP_SAVING_IF_BUSY * used[1, 0])
    wake_costs = KEEP_COST + math.sqrt(cycles) * (np.exp(WAKE_COST + log_wake_costs) - KEEP_COST)
    used_within_boot = used[0] + slowness * (used[1] - used[0]) if slowness > 0 else used[0]
    wake_costs *= (1 - 0.9 * used_within_boot) ** (SURE_USE_POWER * min(cycles, 1))
    return keep_rates.tolist(), keep_costs.tolist(), wake_rates.tolist(), wake_costs.tolist()
