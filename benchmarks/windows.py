"""Holds the chosen window against a brute force by the minute, on the real series in GRIDNAP_ENERGY."""

import math
import os
import random
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from controller.dispatch.core.windows import choose_window
from controller.settings.energy import EnergySettings
from controller.tariffs.loading import load_rates

SUBMISSIONS = 2000
SERIES = {"price": ("price-be-dayahead.csv.gz", "Europe/Brussels"), "carbon": ("carbon-gb-2020.csv.gz", "UTC")}
SLACKS_H = (6, 24, 72)


def by_the_minute(rate):
    """The first known time, and a figure for each minute from then; NaN where there is none."""
    known = [step for step in rate.steps(0, 4e9) if step.per_kwh is not None]
    origin_s = known[0].start_s
    minutes = np.full(round((known[-1].end_s - origin_s) / 60), np.nan)
    for step in known:
        minutes[round((step.start_s - origin_s) / 60) : round((step.end_s - origin_s) / 60)] = step.per_kwh
    return origin_s, minutes


def measure(rate, most_slack_h):
    origin_s, minutes = by_the_minute(rate)
    chance = random.Random(most_slack_h)
    gaps, chosen, at_once, times_s = [], 0.0, 0.0, []
    for _ in range(SUBMISSIONS):
        length = round(math.exp(chance.uniform(math.log(10), math.log(24 * 60))))
        slack = chance.randint(0, most_slack_h * 60)
        first = chance.randrange(len(minutes) - length - slack)
        costs = np.convolve(minutes[first : first + slack + length], np.ones(length), "valid")
        began_s = time.process_time()
        window = choose_window(rate, origin_s + first * 60, origin_s + (first + slack) * 60, length * 60)
        times_s.append(time.process_time() - began_s)
        if (window is None) != math.isnan(costs[0]):
            sys.exit(f"the two disagree on whether minute {first} has data")
        if window:
            cost, best = costs[round((window.start_s - origin_s) / 60) - first], np.nanmin(costs)
            gaps.append((cost - best) / max(abs(best), 1e-9))
            chosen, at_once = chosen + cost, at_once + costs[0]
    return (
        f"slack up to {most_slack_h:2} h: {len(gaps)} runs, worst gap {np.max(gaps):.1e} of the best, "
        f"saving {1 - chosen / at_once:.1%} over running at once, {statistics.mean(times_s) * 1000:.2f} ms each"
    )


def main():
    if not os.environ.get("GRIDNAP_ENERGY"):
        sys.exit(f"set GRIDNAP_ENERGY to a folder with {' and '.join(name for name, _ in SERIES.values())}")
    for kind, (name, zone) in SERIES.items():
        path = Path(os.environ["GRIDNAP_ENERGY"]) / name
        rates = load_rates(EnergySettings.model_validate({"timezone": zone, kind: {"file": path}}))
        if rates.problems:
            sys.exit(rates.problems[0])
        for most_slack_h in SLACKS_H:
            print(f"{name}, {measure(getattr(rates, kind), most_slack_h)}")


if __name__ == "__main__":
    main()
