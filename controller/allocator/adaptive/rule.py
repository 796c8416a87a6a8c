"""From the forecast to a number of spares: the pool whose spared delay is worth most above the energy it takes.

All is counted in idle nodes: a gain of 1 pays for keeping one node up. The constants were tuned on the days that the
networks were fitted on, for least energy at a given delay, with a charge on each power cycle for its wear.
"""

import math
from typing import NamedTuple

import numpy as np

from controller.allocator.adaptive.depths import Floats
from controller.allocator.adaptive.facts import Traits
from controller.allocator.adaptive.outcomes import WINDOWS, WINDOWS_S

TUNED_BOOT_S = 150.0
TUNED_CYCLE_S = 213.0  # the idle time that takes as much energy as a cycle
# The rate of jobs that counts is a weighted geometric mean over WINDOWS_S. Slow boots look further ahead.
KEEP_BLEND = np.array([0.4, 0.39, 0.58, -0.37])
WAKE_BLEND = np.array([0.24, 0.65, 0.21, -0.1])
SLOW_BOOT_BLEND = np.array([-0.3, 0.15, 0.15, 0.0])
KEEP_COST = 1.28
# What keeping a node saves in cycles, by its chance of use in each window.
KEEP_SAVING = np.array([-0.12, 2.18, -0.23, 0.33])
KEEP_SAVING_IF_BUSY = 0.38  # by the chance that any job comes, after which the pool is filled up again
# The logarithm of what a node costs if it must be woken first.
WAKE_COST, WAKE_COST_BY_USE = 1.34, np.array([-0.05, -0.67, -0.02, 0.42])
_LOG_WINDOWS_S = np.log(WINDOWS_S)


class Choice(NamedTuple):
    spares: int
    jobs_per_hour: float  # that they are expected to spare a boot


def choose(logits: Floats, edges: Floats, ready: int, traits: Traits, price_watts: float) -> Choice:
    """Tries every size of pool, since a job waits unless all its nodes are up: half a pool may be worth nothing."""
    watts = max(traits.spare_watts, 1.0)
    delayed_job_s = price_watts * traits.boot_s / watts
    cycles = max(traits.cycle_joules, 0.0) / watts / TUNED_CYCLE_S
    slowness = min(max(math.log(max(traits.boot_s, 1) / TUNED_BOOT_S, 4), -1), 1)
    logits = logits.clip(-30, 10)
    log_rates = logits[:, :WINDOWS] - _LOG_WINDOWS_S
    log_rates_shift = slowness * (log_rates @ SLOW_BOOT_BLEND)
    used = 1 / (1 + np.exp(-logits[:, WINDOWS:]))
    keep_rates = np.exp(log_rates @ KEEP_BLEND + log_rates_shift)
    wake_rates = np.exp(log_rates @ WAKE_BLEND + log_rates_shift)
    keep_costs = KEEP_COST - min(cycles, math.sqrt(cycles)) * (used @ KEEP_SAVING + KEEP_SAVING_IF_BUSY * used[0, 1])
    wake_costs = KEEP_COST + math.sqrt(cycles) * (np.exp(WAKE_COST + used @ WAKE_COST_BY_USE) - KEEP_COST)

    best, best_gain = (0, 0.0), 0.0
    gain = jobs_per_s = low = 0.0
    for high, keep_rate, keep_cost, wake_rate, wake_cost in zip(
        *(column.tolist() for column in (edges[1:], keep_rates, keep_costs, wake_rates, wake_costs)), strict=True
    ):
        split = min(max(ready, low), high)  # the bin's nodes are ready up to here, and asleep beyond
        for top, nodes, rate, cost in (
            (split, split - low, keep_rate, keep_cost),
            (high, high - split, wake_rate, wake_cost),
        ):
            if nodes:
                spared_per_s = rate * nodes / (high - low)
                jobs_per_s += spared_per_s
                gain += delayed_job_s * spared_per_s - nodes * cost
                if gain > best_gain:
                    best, best_gain = (int(top), 3600 * jobs_per_s), gain
        low = high
    return Choice(*best)
