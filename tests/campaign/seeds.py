"""Runs seeds, and prints what came of them. Each function returns the exit status."""

import collections
import multiprocessing
import re
import time

from tests.campaign.trial import try_seed


def tell_story(seed):
    trial, failure = try_seed(seed)
    print(*(f"{at:5.0f} {line}" for at, line in trial.fate.story), failure or "passed", sep="\n")
    return int(bool(failure))


def _summary(seed):
    trial, failure = try_seed(seed)
    return seed, trial.site.engine, failure, trial.fate.struck, trial.master.finished, trial.fate.now


def run_many(seeds, workers):
    began_s, struck, kinds, jobs, simulated_s = time.monotonic(), collections.Counter(), {}, 0, 0.0
    with multiprocessing.Pool(workers) as pool:
        for seed, engine, failure, faults, finished, took_s in pool.imap(_summary, seeds, 10):
            struck, jobs, simulated_s = struck + faults, jobs + finished, simulated_s + took_s
            if failure:
                kind = re.sub(r"^at \d+ s: |(?<=job )\d+|(?<=\bn)\d+|;.*", "", failure.splitlines()[-1])
                kinds.setdefault(f"{engine}: {kind}", []).append(seed)
    took_s = time.monotonic() - began_s
    speed = f"{len(seeds)} seeds in {took_s:.0f} s, {60 * len(seeds) / took_s:.0f} a minute"
    print(f"{speed}: {simulated_s / 86400:.1f} days, {jobs} jobs")
    print(f"{struck.total()} faults:", ", ".join(f"{fault} {count}" for fault, count in struck.most_common()))
    for kind, failed in sorted(kinds.items()):
        print(f"FAILED {len(failed)}: {kind}: --seed", *failed[:8])
    return int(bool(kinds))
