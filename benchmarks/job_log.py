"""Time and memory of reading a year of a busy site's Grid Engine accounting, made up. Needs no lab."""

import argparse
import json
import multiprocessing
import random
import resource
import tempfile
import time
from pathlib import Path

from controller.replay.logs.reading import read_log

START_EPOCH_S = 1_700_000_000
YEAR_S = 365 * 86400
USAGE = "0.012781:0.005114:4472.000000:0:0:0:0:651:1:0:112.000000:40:0:0:0:22:12"


def records(count):
    """A third are tasks of arrays. An array's tasks share their submission time."""
    chance, job, tasks = random.Random(1), 0, []
    for index in range(count):
        if not tasks:
            job, submitted = job + 1, START_EPOCH_S + index * YEAR_S // count
            tasks = list(range(50, 0, -1)) if chance.random() < 0.01 else [0]
            user, slots = f"user{chance.randrange(500)}", chance.choice((1, 1, 1, 2, 4, 16, 64))
            category = f"-U lab -u {user} -l h_rt={chance.randrange(1, 49) * 1800},mem_free={chance.randrange(1, 9)}G"
        started = submitted + int(chance.expovariate(1 / 600))
        yield job, tasks.pop(), user, slots, category, submitted, started, started + int(chance.expovariate(1 / 3000))


def colon_line(job, task, user, slots, category, submitted, started, ended):
    return (
        f"all.q:node{job % 900}:lab:{user}:align_{job}.sh:{job}:sge:0:{submitted}:{started}:{ended}:0:0:"
        f"{ended - started}:{USAGE}:NONE:defaultdepartment:NONE:{slots}:{task}:0.017895:0.000000:0.000038:"
        f"{category}:0.000000:NONE:5038080.000000:0:0\n"
    )


def json_line(job, task, user, slots, category, submitted, started, ended):
    entry = {"job_number": job, "task_number": task, "owner": user, "slots": slots, "category": category}
    entry |= {"submission_time": submitted * 10**6, "start_time": started * 10**6, "end_time": ended * 10**6}
    entry |= {"qname": "all.q", "hostname": f"node{job % 900}", "job_name": f"align_{job}.sh", "failed": 0}
    return json.dumps(entry | {"usage": {f"ru_value{at}": at * 0.37 for at in range(25)}}) + "\n"


def write(path, form, count):
    line = {"colon": colon_line, "json": json_line}[form]
    with path.open("w") as file:
        # The engine writes a record when its job ends.
        file.writelines(line(*record) for record in sorted(records(count), key=lambda record: record[-1]))


def measure(path):
    began_s = time.process_time()
    log = read_log(path)
    return len(log.jobs), time.process_time() - began_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--forms", nargs="+", choices=("colon", "json"), default=["colon", "json"])
    options = parser.parse_args()
    print(f"{'form':6}" + "".join(f"{column:>10}" for column in ("records", "file MB", "jobs", "read s", "peak MB")))
    for form in options.forms:
        for count in options.records:
            # Each task has a process of its own, and so its own peak.
            with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1, maxtasksperchild=1) as fresh:
                path = Path(folder, "accounting")
                fresh.apply(write, (path, form, count))
                jobs, read_s, peak_mb = fresh.apply(measure, (path,))
                size_mb = path.stat().st_size / 2**20
            print(f"{form:6}{count:10}{size_mb:10.0f}{jobs:10}{read_s:10.1f}{peak_mb:10.0f}", flush=True)


if __name__ == "__main__":
    main()
