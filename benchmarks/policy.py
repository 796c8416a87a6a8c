"""The adaptive policy against fixed timeouts, on logs of the Parallel Workloads Archive. Needs no lab.

FOLDER holds the eight-week cuts, and the whole logs in full/. The budget is half the 30-minute timeout's delay.
"""

import argparse
import functools
import json
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from controller.replay.comparison import ALWAYS_ON, DAY_S, fitting_jobs
from controller.replay.logs.reading import read_log
from controller.replay.parallel import run_all
from controller.replay.player import play
from controller.replay.site import Policy
from tests.replay.sites import site

IDLES_S = (128 * 3600, 64 * 3600, 32 * 3600, 16 * 3600, 8 * 3600, 4 * 3600, 7200, 3600, 1800, 900, 300, 0)
SPARES = (0, 1, 2, 4, 8, 16, 32, 64)


class Case(NamedTuple):
    log: str
    nodes: int
    first_day: int | None = None  # of eight weeks of a whole log
    cores: int = 1

    @property
    def name(self):
        return f"{self.log} on {self.nodes}" + ("" if self.first_day is None else f", day {self.first_day}")


class Figures(NamedTuple):
    wasted_joules: float
    delay_s: float
    cycles: float
    load: float


CASES = {
    "cuts": (Case("kth", 100), Case("nasa", 128), Case("lpc", 140), Case("hpc2n", 240)),
    # Days that fit_policy.py does not learn from.
    "others": (
        Case("LPC-EGEE", 140, 0),
        Case("LPC-EGEE", 280, 182),
        Case("LLNL-Atlas", 1152, 0, cores=8),
        Case("KTH-SP2", 100, 86),
        Case("KTH-SP2", 200, 276),
        Case("nasa", 256),
        Case("HPC2N", 240, 700),
        Case("HPC2N", 480, 1100),
    ),
}


class Bench:
    def __init__(self, folder, case, kept_in):
        pattern = f"{case.log}.swf.gz" if case.first_day is None else f"full/{case.log}*"
        log = read_log(next(folder.glob(pattern)))
        start_s = log.jobs[0].submitted_epoch_s + (case.first_day or 0) * DAY_S
        end_s = math.inf if case.first_day is None else start_s + 56 * DAY_S
        self.site = site(case.nodes, case.cores, whole_nodes=True).in_zone(log.zone)
        self.jobs = fitting_jobs([job for job in log.jobs if start_s <= job.submitted_epoch_s < end_s], self.site)
        self._file = kept_in and kept_in / f"{case.name}.json"
        self._known = json.loads(self._file.read_text()) if self._file and self._file.exists() else {}

    def measure(self, policy):
        if policy.label in self._known:
            return Figures(*self._known[policy.label])
        result = play(self.site, self.jobs, policy)
        load = sum(job.slots * job.run_s for job in self.jobs) / sum(self.site.slots.values()) / result.seconds
        cycles = result.boots / len(self.site.slots) / result.seconds * DAY_S
        figures = Figures(result.wasted_joules, result.mean_boot_delay_s, cycles, load)
        if policy.kind != "adaptive":
            self._known[policy.label] = figures
            if self._file:
                self._file.write_text(json.dumps(self._known))
        return figures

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


def judge(folder, case, options, progress):
    bench = Bench(folder, case, options.keep)
    always_on, short, usual = map(bench.measure, (ALWAYS_ON, Policy("timeout", 600), Policy("timeout", 1800)))
    budget_s = options.budget or usual.delay_s / 2
    ours = bench.measure(Policy("adaptive", None, budget_s))
    best_joules = bench.best_pair(ours.delay_s) if options.pairs else math.nan
    wastes = (figure / always_on.wasted_joules for figure in (ours.wasted_joules, usual.wasted_joules, best_joules))
    print(
        f"{case.name:30}{always_on.load:5.0%}{budget_s:8.1f}{ours.delay_s:8.1f}"
        + "".join(f"{waste:8.1%}" for waste in wastes)
        + f"{ours.cycles:8.2f}{short.cycles:8.2f}",
        flush=True,
    )
    return ours.wasted_joules / usual.wasted_joules, ours.cycles / short.cycles


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--cases", choices=CASES, default="cuts")
    parser.add_argument("--budget", type=float, help="another budget, in seconds")
    parser.add_argument("--pairs", action="store_true", help="seek the best timeout and spares in hindsight; slow")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the timeouts' figures for the next run")
    options = parser.parse_args()
    columns = ("budget", "delay", "waste", "of 30m", "of pair", "cycles", "of 10m")
    print(f"{'log':30} load" + "".join(f"{column:>8}" for column in columns), flush=True)
    tasks = [functools.partial(judge, options.folder, case, options) for case in CASES[options.cases]]
    wastes, cycles = map(statistics.geometric_mean, zip(*run_all(tasks, lambda share: None), strict=True))
    print(f"Geometric means: {wastes:.2f} times the 30m timeout's waste, {cycles:.2f} times the 10m one's cycles.")


if __name__ == "__main__":
    main()
