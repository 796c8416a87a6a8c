"""`make campaign`: many seeds, or the story of one."""

import argparse
import collections
import contextlib
import logging
import multiprocessing
import re
import sys
import time
import traceback

from tests.campaign.fate import BrokenRuleError
from tests.campaign.sabotage import SABOTAGES
from tests.campaign.trial import Trial


def try_seed(seed, sabotage=None):
    """Returns the trial, and its failure in words."""
    trial = Trial(seed)
    try:
        with SABOTAGES[sabotage]() if sabotage else contextlib.nullcontext():
            trial.run()
    except BrokenRuleError as error:
        return trial, str(error)
    except Exception:
        return trial, traceback.format_exc()
    return trial, ""


def _summary(job):
    trial, failure = try_seed(*job)
    return job[0], trial.engine, failure, trial.fate.struck, trial.master.finished, trial.fate.now


def _campaign(seeds, sabotage, workers):
    began_s, struck, kinds, jobs, simulated_s = time.monotonic(), collections.Counter(), {}, 0, 0.0
    with multiprocessing.Pool(workers) as pool:
        for seed, engine, failure, faults, finished, took_s in pool.imap(_summary, [(s, sabotage) for s in seeds], 10):
            struck, jobs, simulated_s = struck + faults, jobs + finished, simulated_s + took_s
            if failure:
                kind = re.sub(r"^at \d+ s: |\d+(?=\D*$)|(?<=n)\d|;.*", "", failure.splitlines()[-1])
                kinds.setdefault(f"{engine}: {kind}", []).append(seed)
    print(f"{len(seeds)} seeds in {time.monotonic() - began_s:.0f} s: {simulated_s / 86400:.1f} days, {jobs} jobs")
    print(f"{struck.total()} faults:", ", ".join(f"{fault} {count}" for fault, count in struck.most_common()))
    for kind, failed in sorted(kinds.items()):
        print(f"FAILED {len(failed)}: {kind}: --seed", *failed[:8])
    return int(bool(kinds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, help="tell this one's story")
    parser.add_argument("--without", choices=SABOTAGES, help="take a safeguard out")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    logging.disable()
    if given.seed is None:
        return _campaign(range(given.first, given.first + given.seeds), given.without, given.workers)
    trial, failure = try_seed(given.seed, given.without)
    print(*(f"{at:5.0f} {line}" for at, line in trial.fate.story), failure or "passed", sep="\n")
    return int(bool(failure))


if __name__ == "__main__":
    sys.exit(main())
