"""How many woken nodes run nothing while jobs come and go on 24 nodes?

The lab needs root and `make lab-deps`, and runs ten times as fast as a real site. Every time that is given or printed
is that site's, in seconds unless it says otherwise.
"""

import argparse
import os
import sys

from benchmarks.churn import counting, lab, simulated, workload

MOST_UNUSED_SHARE = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.churn", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--engine", choices=[*lab.NODE_SLOTS, "simulated"], default="sge", help="a lab, or a model")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one run for each")
    parser.add_argument("--hours", type=float, default=4, help="in which jobs come")
    parser.add_argument("--load", type=float, default=0.25, help="the share of the slots that the jobs ask for")
    parser.add_argument("--run", type=float, default=120, help="the median run time of a job")
    parser.add_argument("--boot", type=float, default=150, help="of a node")
    parser.add_argument("--schedule-interval", type=float, default=20, help="Grid Engine's")
    parser.add_argument("--poll", type=float, default=10, help="the setting")
    parser.add_argument("--idle", type=float, default=300, help="the setting; 0 for the adaptive policy")
    parser.add_argument("--min-on", type=float, default=300, help="the setting")
    parser.add_argument("--spare", type=int, help="the setting")
    given = parser.parse_args()
    site = workload.Site(given.boot, given.schedule_interval, given.poll, given.idle or None, given.min_on, given.spare)
    span_s, slots, records = 3600 * given.hours, lab.NODE_SLOTS.get(given.engine, simulated.NODE_SLOTS), []
    for seed in given.seeds:
        jobs = workload.jobs(seed, span_s, given.load, given.run, slots)
        is_simulated = given.engine == "simulated"
        records.append(
            simulated.play(jobs, span_s, site) if is_simulated else lab.play(given.engine, jobs, span_s, site)
        )
    share, figures = counting.report(records)
    print(f"{figures}\nthe machine's load over the last 15 minutes: {os.getloadavg()[2]:.1f}")
    sys.exit(0 if share < MOST_UNUSED_SHARE else "the target is under a tenth")


if __name__ == "__main__":
    main()
