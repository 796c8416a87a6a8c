"""The replay's speed and memory, and how well it agrees with a separate replay and with the full loop. Needs no lab.

FOLDER holds the eight-week cuts, their reference.tsv, and the whole logs in full/. The parts are:

  reference  each row of reference.tsv
  cuts       a timeout and the adaptive policy on each cut, and the time that the adaptive policy itself takes
  weeks      8 weeks of 50,000 jobs on 6,000 shared nodes, under one timeout
  growth     what ten times the jobs or the nodes cost
  year       the default comparison of a year of 1,000,000 jobs on 1,000 shared nodes
  full       the fast loop against the daemon's whole cycle
"""

import argparse
import contextlib
import csv
import functools
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks import scaled_logs
from benchmarks.scaled_logs import CORES, MIXED, scaled_jobs
from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.pool import SparePool
from controller.replay.logs.reading import read_log
from controller.replay.player import play
from controller.replay.site import Policy
from tests.replay import cases
from tests.replay.sites import site, write_settings

FIGURES = ("always_on_kwh", "idle_waste_share", "mean_boot_delay_s", "cycles_per_node_day")
LOAD = 0.65
TIMEOUT = Policy("timeout", 600.0)
PLACEMENTS = {
    "packed": ("--placement", "packed"),
    "spread": ("--placement", "spread", "--no-packing"),
    "packing": ("--placement", "spread", "--packing"),
}
LOGS = {"mixed": MIXED, "Atlas": ("LLNL-Atlas",), "BLUE": ("SDSC-BLUE",)}


class Measured(NamedTuple):
    found: dict
    wall_s: float
    cpu_s: float
    peak_mb: float  # of all its processes together

    def __str__(self):
        return f"{self.wall_s:8.1f}{self.cpu_s:8.1f}{self.peak_mb:9.0f}"


HEADER = f"{'wall s':>8}{'CPU s':>8}{'peak MB':>9}"


def memory_mb(pid):
    """Pages that the processes share count once."""
    with contextlib.suppress(OSError, IndexError):
        own_kb = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own_kb / 1024 + sum(map(memory_mb, children))
    return 0.0


def replay(*words):
    before, began_s, peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic(), 0.0
    command = [sys.executable, "-m", "controller", "replay", *map(str, words), "--json"]
    env = {name: value for name, value in os.environ.items() if name != "GRIDNAP_CONFIG"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as process:
        while process.returncode is None:
            peak_mb = max(peak_mb, memory_mb(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=0.25)
    if process.returncode:
        sys.exit(errors.decode())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Measured(json.loads(output), time.monotonic() - began_s, cpu_s, peak_mb)


def reference_rows(options):
    rows = csv.DictReader((options.folder / "reference.tsv").read_text().splitlines(), delimiter="\t")
    return [row for row in rows if row["trace"].startswith(options.only)]


def reference(options, _):
    print(f"{'log':14}{'timeout':>8}{HEADER}   off the reference in: energy, waste, delay, cycles")
    for row in reference_rows(options):
        log = options.folder / row["trace"], "--nodes", row["nodes"]
        measured = replay(*log, "--policy", "timeout", "--idle", f"{row['idle_s']}s")
        errors = "".join(f"{measured.found[figure] / float(row[figure]) - 1:+z9.2%}" for figure in FIGURES)
        print(f"{row['trace']:14}{row['idle_s'] + ' s':>8}{measured}{errors}", flush=True)


def cuts(options, _):
    print(f"{'log':14}{'policy':>9}{HEADER}   CPU s within: the adaptive policy, the rest of its loop")
    for name, nodes in {row["trace"]: row["nodes"] for row in reference_rows(options)}.items():
        log = options.folder / name
        print(f"{name:14}{'timeout':>9}{replay(log, '--nodes', nodes, '--policy', 'timeout')}", flush=True)
        measured = replay(log, "--nodes", nodes, "--policy", "adaptive")
        policy_s, rest_s = adaptive_shares_s(site(int(nodes)), read_log(log).jobs)
        print(f"{name:14}{'adaptive':>9}{measured}{policy_s:9.1f}{rest_s:9.1f}", flush=True)


def adaptive_shares_s(own, jobs):
    policy_s = 0.0

    def timed(method):
        def call(*arguments):
            nonlocal policy_s
            policy_s -= time.process_time()
            result = method(*arguments)
            policy_s += time.process_time()
            return result

        return call

    methods = [
        (Budget, "count"),
        *((SparePool, name) for name in ("job_submitted", "job_placed", "job_ended", "advise")),
    ]
    with contextlib.ExitStack() as patches:
        for owner, name in methods:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        all_s = cpu_s_of(own, jobs, cases.ADAPTIVE)
    return policy_s, all_s - policy_s


def cpu_s_of(*arguments):
    began_s = time.process_time()
    play(*arguments)
    return time.process_time() - began_s


def site_flags(scratch, nodes, has_settings):
    """The settings have the stock poll, rates and min_on, a free slot, working hours and two groups."""
    if not has_settings:
        return "--nodes", nodes, "--cores-per-node", CORES
    more = f'[[cluster.nodes]]\nnames = "m[1-{nodes // 4}]"\nwatts = {{ idle = 140 }}\n'
    more += 'sleep = "command"\nwake = "command"\ncommands = { sleep = ["false"], wake = ["false"] }\n'
    more += '[[cluster.hours]]\ndays = "mon-fri"\nfrom = "08:00"\nto = "18:00"\nspare = 4\n'
    settings = write_settings(scratch, names=f"n[1-{nodes - nodes // 4}]", more=more)
    return "--config", settings, "--cores-per-node", CORES


def variants(options):
    return itertools.product(options.placement, [own == "yes" for own in options.settings])


def weeks(options, scratch):
    print(f"{'log':7}{'placement':>10}{'settings':>9}{HEADER}{'boots':>10}")
    for name, logs in LOGS.items():
        log = scaled_logs.write(
            scratch / "log", options.format, scaled_jobs(options.folder, logs, 50_000, 8, 6000, LOAD)
        )
        for placement, has_settings in variants(options):
            flags = *site_flags(scratch, 6000, has_settings), *PLACEMENTS[placement]
            found = (measured := replay(log, *flags, "--policy", "timeout")).found
            boots = found["cycles_per_node_day"] * found["nodes"] * found["days"]
            print(f"{name:7}{placement:>10}{'yes' if has_settings else 'no':>9}{measured}{boots:10,.0f}", flush=True)


def year(options, scratch):
    weeks_count, count = max(round(52 * options.share), 1), round(1_000_000 * options.share)
    jobs = scaled_jobs(options.folder, MIXED, count, weeks_count, 1000, LOAD)
    log = scaled_logs.write(scratch / "log", options.format, jobs)
    del jobs
    print(f"{count:,} jobs in {weeks_count} weeks\n{'placement':>10}{'settings':>9}{HEADER}{'load':>6}")
    for placement, has_settings in variants(options):
        flags = *site_flags(scratch, 1000, has_settings), *PLACEMENTS[placement]
        measured = replay(log, *flags, *options.flags.split())
        print(f"{placement:>10}{'yes' if has_settings else 'no':>9}{measured}{measured.found['load']:6.0%}", flush=True)


def growth(options, _):
    """Without the start of the command and the reading, which would flatter it."""
    sizes = {"at first": (4000, 2, 600), "10 x jobs": (40_000, 20, 600), "10 x nodes": (4000, 2, 6000)}
    print(f"{'log':7}{'placement':>10}{'settings':>9}{'CPU s':>8}" + "".join(f"{name:>12}" for name in list(sizes)[1:]))
    for name, logs in LOGS.items():
        made = [
            (nodes, scaled_jobs(options.folder, logs, count, span, nodes, LOAD))
            for count, span, nodes in sizes.values()
        ]
        for placement, has_settings in variants(options):
            way = "spread and packing" if placement == "packing" else placement
            site_of = functools.partial(cases.site_of, "stock" if has_settings else "none", way, cores=CORES)
            first_s, *others_s = (cpu_s_of(site_of(nodes), jobs, TIMEOUT) for nodes, jobs in made)
            line = f"{name:7}{placement:>10}{'yes' if has_settings else 'no':>9}{first_s:8.2f}"
            print(line + "".join(f"{own_s / first_s:12.1f}" for own_s in others_s), flush=True)


def full(options, _):
    """On the first jobs of a cut, since the full loop is slow."""
    jobs = read_log(options.folder / f"{options.only or 'kth'}.swf.gz").jobs[: options.jobs]
    print(f"{'settings':18}{'placement':20}off the full loop in: energy above the floor, waste, delay, cycles")
    for settings, placement in itertools.product(cases.SETTINGS, cases.PLACEMENTS):
        errors, _ = cases.errors_of_fast_loop(settings, placement, 48 if placement == "whole" else 24, 8, jobs)
        print(f"{settings:18}{placement:20}" + "".join(f"{own:+z9.2%}" for own in errors.values()), flush=True)


def main():
    parts = {part.__name__: part for part in (reference, cuts, weeks, growth, year, full)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("part", choices=parts, nargs="?", default="reference")
    parser.add_argument("--only", default="", help="reference, cuts, full: the cut whose name begins so")
    parser.add_argument("--placement", nargs="+", choices=PLACEMENTS, default=list(PLACEMENTS))
    parser.add_argument("--settings", nargs="+", choices=("no", "yes"), default=["no", "yes"])
    parser.add_argument("--format", choices=scaled_logs.FORMATS, default="swf", help="weeks, year: of the log")
    parser.add_argument("--share", type=float, default=1.0, help="year: only so much of it")
    parser.add_argument("--flags", default="", help="year: more flags of the command")
    parser.add_argument("--jobs", type=int, default=1000, help="full: so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.part](options, Path(scratch))


if __name__ == "__main__":
    main()
