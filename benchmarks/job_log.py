"""Time and memory of reading a year of a busy site's jobs, made up, in each format. Needs no lab."""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
from pathlib import Path

from benchmarks.scaled_logs import FORMATS, START_EPOCH_S, write
from controller.replay.logs.reading import read_log
from controller.replay.logs.records import LoggedJob

YEAR_S = 365 * 86400


def made_up_jobs(count):
    """A third come 50 at a time, as the tasks of arrays do."""
    chance, left = random.Random(1), 0
    for index in range(count):
        if not left:
            submitted, left = START_EPOCH_S + index * YEAR_S // count, 50 if chance.random() < 0.01 else 1
            user, slots = f"user{chance.randrange(500)}", chance.choice((1, 1, 1, 2, 4, 16, 64))
            limit_s = chance.randrange(1, 49) * 1800
        left -= 1
        yield LoggedJob(str(index + 1), user, submitted, chance.expovariate(1 / 3000), slots, limit_s)


def write_log(path, form, count):
    write(path, form, made_up_jobs(count))


def measure(path):
    began_s = time.process_time()
    log = read_log(path)
    return len(log.jobs), time.process_time() - began_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[200_000])
    parser.add_argument("--forms", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    print(f"{'form':9}" + "".join(f"{column:>10}" for column in ("records", "file MB", "jobs", "read s", "peak MB")))
    for form in options.forms:
        for count in options.records:
            # Each task has a process of its own, and so its own peak.
            with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1, maxtasksperchild=1) as fresh:
                path = Path(folder, "log")
                fresh.apply(write_log, (path, form, count))
                jobs, read_s, peak_mb = fresh.apply(measure, (path,))
                size_mb = path.stat().st_size / 2**20
            print(f"{form:9}{count:10}{size_mb:10.0f}{jobs:10}{read_s:10.1f}{peak_mb:10.0f}", flush=True)


if __name__ == "__main__":
    main()
