"""Does a trickle that fits on one node settle on one, under Grid Engine's stock scheduler? Needs `make lab-deps`."""

import argparse
import statistics
import sys
import time
from typing import NamedTuple

from tests.lab.daemon import QUICK, LabDaemon
from tests.lab.sge import SgeLab
from tests.support import wait_for

NODES, SLOTS = 4, 4
# A second more than the scheduler's interval, so that every 15 jobs meet each phase of it once.
EVERY_S, RUN_S = 16, 30
MOST_ADDED_WAIT_S = 2.0


class Figures(NamedTuple):
    on_at_end: int
    mean_on: float  # in the second half
    boots: int
    mean_wait_s: float


def measure(job_count: int, idle_s: int, *, packing: bool) -> Figures:
    with SgeLab.started(node_count=NODES) as lab:
        lab.run(f"qconf -mattr queue slots {SLOTS} all.q")
        lab.use_stock_scheduler()
        settings = dict.fromkeys([*QUICK, "poll"]) | {"idle": f'"{idle_s}s"', "packing": str(packing).lower()}
        LabDaemon(lab).configure(**settings).skip_proofs().start().wait_for_readings(0)
        began_s, counts = time.monotonic(), []
        for second in range(job_count * EVERY_S):
            time.sleep(max(began_s + second - time.monotonic(), 0))
            if second % EVERY_S == 0:
                lab.qsub(command=f"sleep {RUN_S}")
            counts.append(sum(map(lab.room.is_on, lab.nodes)))
        boots = lab.room.count("on")
        wait_for(lambda: not lab.unfinished())
        waits_s = [record.started_s - record.submitted_s for record in lab.accounting(job_count)]
        return Figures(counts[-1], statistics.mean(counts[len(counts) // 2 :]), boots, statistics.mean(waits_s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=30)
    parser.add_argument("--idle", type=int, default=60, help="the timeout, in seconds")
    options = parser.parse_args()
    print(f"{NODES} nodes of {SLOTS} slots; {options.jobs} jobs of {RUN_S} s, one every {EVERY_S} s")
    print("packing   on at the end   on in the second half   boots   mean wait")
    found = {}
    for name, packing in ("off", False), ("on", True):
        own = found[name] = measure(options.jobs, options.idle, packing=packing)
        print(f"{name:7}{own.on_at_end:16}{own.mean_on:24.2f}{own.boots:8}{own.mean_wait_s:10.1f} s", flush=True)
    is_met = found["on"].on_at_end == 1 and found["on"].mean_wait_s - found["off"].mean_wait_s < MOST_ADDED_WAIT_S
    sys.exit(0 if is_met else f"the target is one node, and under {MOST_ADDED_WAIT_S:g} s more wait")


if __name__ == "__main__":
    main()
