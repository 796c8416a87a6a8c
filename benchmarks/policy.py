"""The adaptive policy against fixed timeouts, on nine logs of the Parallel Workloads Archive. Needs no lab.

Each case is eight weeks of a site's jobs, on its own nodes or on several times as many, with nothing learned at the
start. Budgets are shares of the delay that a 30-minute timeout causes in that case.
"""

import argparse
import functools
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from benchmarks.sites import SITES
from controller.allocator.policy.adaptive import networks
from controller.replay.comparison import ALWAYS_ON, DAY_S, fitting_jobs
from controller.replay.parallel import run_all
from controller.replay.player import play
from controller.replay.site import Policy
from tests.replay.sites import site

CASE_S = 56 * DAY_S
IDLES_S = (128 * 3600, 64 * 3600, 32 * 3600, 16 * 3600, 8 * 3600, 4 * 3600, 7200, 3600, 1800, 900, 300, 0)
SPARES = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)


class Figures(NamedTuple):
    wasted_joules: float
    delay_s: float
    cycles: float
    load: float


class Ratios(NamedTuple):
    delay_of_budget: float
    waste_of_30m: float
    cycles_of_10m: float
    waste_of_best_pair: float


class Bench:
    def __init__(self, log, nodes, cores, place):
        first_s, last_s = log.jobs[0].submitted_epoch_s, log.jobs[-1].submitted_epoch_s
        start_s = first_s + place * (last_s - CASE_S - first_s)
        self.site = site(nodes, cores, whole_nodes=True).in_zone(log.zone)
        self.jobs = fitting_jobs([job for job in log.jobs if 0 <= job.submitted_epoch_s - start_s < CASE_S], self.site)
        self.measure = functools.cache(self._measure)

    def _measure(self, policy):
        result = play(self.site, self.jobs, policy)
        load = sum(job.slots * job.run_s for job in self.jobs) / sum(self.site.slots.values()) / result.seconds
        cycles = result.boots / len(self.site.slots) / result.seconds * DAY_S
        return Figures(result.wasted_joules, result.mean_boot_delay_s, cycles, load)

    def best_pair(self, delay_s):
        """The least waste of a timeout and spares at this delay, between the two nearest timeouts that were tried.

        More spares allow a shorter timeout, so the search walks down a staircase, until waste is clearly rising.
        """
        place, wastes = IDLES_S.index(3600), []
        for spare in SPARES:
            while place and self._pair(place, spare).delay_s > delay_s:
                place -= 1
            while place + 1 < len(IDLES_S) and self._pair(place + 1, spare).delay_s <= delay_s:
                place += 1
            longer = self._pair(place, spare)
            if longer.delay_s > delay_s:
                continue
            if place + 1 == len(IDLES_S):
                return min([*wastes, longer.wasted_joules])
            shorter = self._pair(place + 1, spare)
            share = (delay_s - longer.delay_s) / (shorter.delay_s - longer.delay_s)
            wastes.append(longer.wasted_joules ** (1 - share) * shorter.wasted_joules**share)
            if min(wastes[-2:]) > 1.1 * min(wastes):
                break
        return min(wastes, default=math.inf)

    def _pair(self, place, spare):
        return self.measure(Policy("timeout", IDLES_S[place], spare=spare))


def judge(own, options, progress):
    """Returns the ratios for each size and share."""
    if options.fits:
        networks.WEIGHTS_FILE = options.fits / f"without-{own.name}.json"
        networks.fitted.cache_clear()
    found = {}
    for size in options.sizes:
        bench = Bench(own.log(options.folder), own.nodes * size, own.cores, options.place)
        always_on, short, usual = map(bench.measure, (ALWAYS_ON, Policy("timeout", 600), Policy("timeout", 1800)))
        for share in options.shares:
            budget_s = share * usual.delay_s
            ours = bench.measure(Policy("adaptive", None, budget_s))
            best_joules = bench.best_pair(ours.delay_s) if options.pairs else math.nan
            found[size, share] = ratios = Ratios(
                ours.delay_s / budget_s,
                ours.wasted_joules / usual.wasted_joules,
                ours.cycles / short.cycles,
                ours.wasted_joules / best_joules,
            )
            print(
                f"{own.name:12}{own.nodes * size:6}{always_on.load:6.0%}{share:7.3g}{budget_s:8.1f}"
                f"{ours.wasted_joules / always_on.wasted_joules:8.1%}{_columns(ratios)}",
                flush=True,
            )
    return found


def _columns(ratios):
    return "".join(f"{ratio:20.2f}" for ratio in ratios if not math.isnan(ratio))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="holds the whole logs")
    parser.add_argument("--fits", type=Path, help="judge each site by the fit that left it out; see fit_policy")
    parser.add_argument("--sizes", type=int, nargs="+", default=(1, 4), help="times the site's own nodes")
    parser.add_argument("--shares", type=float, nargs="+", default=(0.5,))
    parser.add_argument("--place", type=float, default=0.5, help="of the eight weeks in the log, from 0 to 1")
    parser.add_argument("--pairs", action="store_true", help="seek the best timeout and spares in hindsight")
    options = parser.parse_args()
    names = "".join(f"{name:>20}" for name in Ratios._fields[: None if options.pairs else -1])
    print(f"{'site':12} nodes  load  share  budget   waste{names}", flush=True)
    sites = run_all([functools.partial(judge, own, options) for own in SITES], lambda share: None)
    print("Geometric means, and the longest delay against its budget:")
    for share in options.shares:
        for sizes in *([size] for size in options.sizes), options.sizes:
            cases = [found[size, share] for found in sites for size in sizes]
            means = (math.exp(statistics.fmean(map(math.log, column))) for column in zip(*cases, strict=True))
            longest = max(case.delay_of_budget for case in cases)
            print(f"{'sizes ' + ', '.join(map(str, sizes)):24}{share:7.3g}{'':16}{_columns(means)}{longest:8.2f}")


if __name__ == "__main__":
    main()
