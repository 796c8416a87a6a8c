"""`make campaign`: many seeds, the story of one, or the planted bugs."""

import argparse
import collections
import logging
import multiprocessing
import re
import sys
import time

from tests.campaign.trial import try_seed


def _summary(seed):
    trial, failure = try_seed(seed)
    return seed, trial.site.engine, failure, trial.fate.struck, trial.master.finished, trial.fate.now


def _campaign(seeds, workers):
    began_s, struck, kinds, jobs, simulated_s = time.monotonic(), collections.Counter(), {}, 0, 0.0
    with multiprocessing.Pool(workers) as pool:
        for seed, engine, failure, faults, finished, took_s in pool.imap(_summary, seeds, 10):
            struck, jobs, simulated_s = struck + faults, jobs + finished, simulated_s + took_s
            if failure:
                kind = re.sub(r"^at \d+ s: |(?<=job )\d+|(?<=\bn)\d+|;.*", "", failure.splitlines()[-1])
                kinds.setdefault(f"{engine}: {kind}", []).append(seed)
    took_s = time.monotonic() - began_s
    print(f"{len(seeds)} seeds in {took_s:.0f} s, {60 * len(seeds) / took_s:.0f} a minute:", end=" ")
    print(f"{simulated_s / 86400:.1f} days, {jobs} jobs")
    print(f"{struck.total()} faults:", ", ".join(f"{fault} {count}" for fault, count in struck.most_common()))
    for kind, failed in sorted(kinds.items()):
        print(f"FAILED {len(failed)}: {kind}: --seed", *failed[:8])
    return int(bool(kinds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, help="tell this one's story")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    logging.disable()
    if given.seed is None:
        return _campaign(range(given.first, given.first + given.seeds), given.workers)
    trial, failure = try_seed(given.seed)
    print(*(f"{at:5.0f} {line}" for at, line in trial.fate.story), failure or "passed", sep="\n")
    return int(bool(failure))


if __name__ == "__main__":
    sys.exit(main())
