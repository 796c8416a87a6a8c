"""From the forecast to a number of spares: the pool whose spared delay is worth most above the energy it takes.

All is counted in idle nodes: a gain of 1 pays for keeping one node up. A small network says what a node at each depth
gains if it is kept, and if it must be woken first. It was fitted for the least cost over whole weeks, so it allows for
what comes later, such as the boot that a node will need if it sleeps now.
"""

import math
from typing import NamedTuple

import numpy as np

from controller.allocator.policy.adaptive.demand import SIGNALS
from controller.allocator.policy.adaptive.depths import Floats
from controller.allocator.policy.adaptive.facts import Traits
from controller.allocator.policy.adaptive.forecast import WINDOWS, WINDOWS_S
from controller.allocator.policy.adaptive.networks import Network

# A power cycle is charged for its wear as this much idling, besides its energy.
WEAR_S = 650.0
# The rule was fitted on these ranges, and takes other values as the nearest of them.
FITTED_BOOTS_S, FITTED_CYCLES_S = (20.0, 900.0), (200.0, 3000.0)
SURE_USE_LOGIT = 1.3  # a chance of nearly 80%
_SEEN_SIGNALS = (
    *("depth", "width", "empty_beyond", "leftover", "blocked", "top_unused_s", "bottom_unused_s", "next_unused_s"),
    *(f"since_{event}_s" for event in ("submit", "start", "end")),
    *(f"{name}_{window}" for name in ("unblocked_here", "jobs_ending", "nodes_freed") for window in ("150s", "600s")),
)
_SEEN_COLUMNS = np.array([list(SIGNALS).index(name) for name in _SEEN_SIGNALS])
_LOG_WINDOWS_S = np.log(WINDOWS_S, dtype=np.float32)
_BLEND = np.array((0.35, 0.35, 0.3, 0.0), dtype=np.float32)  # of the windows' rates, for the network to correct


class Costs(NamedTuple):
    """In seconds of one idle node."""

    boot_s: float
    cycle_s: float
    delayed_job_s: float

    @classmethod
    def of(cls, traits: Traits, price_watts: float) -> "Costs":
        watts = max(traits.spare_watts, 1.0)
        return cls(traits.boot_s, traits.cycle_joules / watts + WEAR_S, price_watts * traits.boot_s / watts)


class Gains(NamedTuple):
    """For each bin of depth, down to the last that gains anything."""

    edges: list[float]  # the upper ones
    kept: list[float]  # of each node
    woken: list[float]
    jobs_per_s: list[float]  # that need the bin and nothing deeper


class Choice(NamedTuple):
    spares: int
    jobs_per_hour: float = 0.0  # that they are expected to spare a boot


def gains(network: Network, logits: Floats, signals: Floats, edges: Floats, costs: Costs) -> Gains:
    inputs, log_worth = rule_inputs(logits, logits[0], signals, edges[1:] - edges[:-1], costs)
    kept, woken = node_gains(network.outputs(inputs), log_worth)
    gaining = (kept > 0).nonzero()[0]
    bins = gaining[-1] + 1 if len(gaining) else 0
    # A node that a job is about to wake anyway costs little more if woken now. That is too rare to be fitted well.
    np.maximum(woken, np.minimum(kept, kept / 2), out=woken, where=logits[:, WINDOWS] > SURE_USE_LOGIT)
    jobs_per_s = [math.exp(min(logit, 10)) / WINDOWS_S[2] for logit in logits[:bins, 2].tolist()]
    return Gains(edges[1 : bins + 1].tolist(), kept[:bins].tolist(), woken[:bins].tolist(), jobs_per_s)


def rule_inputs(
    logits: Floats, top_logits: Floats, signals: Floats, widths: Floats, costs: Costs
) -> tuple[Floats, Floats]:
    """Also the logarithm of the delay that each node spares, by the forecast alone. `signals` are log-scaled."""
    inputs = np.empty((len(logits), 3 * WINDOWS + 2 + len(_SEEN_COLUMNS)), dtype=np.float32)
    worths = logits[:, :WINDOWS] - _LOG_WINDOWS_S
    worths += np.log(max(costs.delayed_job_s, 1e-3) / widths, dtype=np.float32)[:, None]
    inputs[:, :WINDOWS] = worths
    inputs[:, WINDOWS : 2 * WINDOWS] = logits[:, WINDOWS:]
    inputs[:, 2 * WINDOWS : 3 * WINDOWS] = top_logits[..., WINDOWS:]
    inputs[:, 3 * WINDOWS] = math.log(min(max(costs.boot_s, FITTED_BOOTS_S[0]), FITTED_BOOTS_S[1]) / 150)
    inputs[:, 3 * WINDOWS + 1] = math.log(min(max(costs.cycle_s, FITTED_CYCLES_S[0]), FITTED_CYCLES_S[1]) / 400)
    inputs[:, 3 * WINDOWS + 2 :] = signals[:, _SEEN_COLUMNS]
    return np.minimum(np.maximum(inputs, -8, out=inputs), 10, out=inputs), worths @ _BLEND


def node_gains(outputs: Floats, log_worth: Floats) -> tuple[Floats, Floats]:
    """If kept, and if woken. The second is always the smaller, so no node is woken only to be put back to sleep."""
    spared, lost_share, wake_cost = gain_terms(outputs, log_worth)
    kept = spared - 1 - outputs[:, 3]
    return kept, kept - spared * lost_share - wake_cost


def gain_terms(outputs: Floats, log_worth: Floats) -> tuple[Floats, Floats, Floats]:
    """The delay that a node spares, the share of it that is lost while the node boots, and the cost of that boot."""
    factors = np.exp(np.minimum(outputs.T, 6))
    return factors[0] * np.exp(np.minimum(log_worth, 20)), factors[1] / (factors[1] + 6), factors[2]


def choose(gains: Gains, ready: int, empty: int) -> Choice:
    """Tries every size of pool, since a job waits unless all its nodes are up: half a pool may be worth nothing."""
    best_gain = best_jobs_per_s = spares = gain = jobs_per_s = low = 0.0
    for high, kept, woken, bin_jobs_per_s in zip(*gains, strict=True):
        jobs_per_s += bin_jobs_per_s
        for last, each in (ready, kept), (empty, woken):
            top = high if high < last else last
            if top > low:
                gain, low = gain + (top - low) * each, top
                if gain > best_gain:
                    best_gain, best_jobs_per_s, spares = gain, jobs_per_s, top
    return Choice(int(spares), 3600 * best_jobs_per_s)
