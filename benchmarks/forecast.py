"""Is the replay's forecast true of a real Grid Engine under the daemon? Needs root and `make lab-deps`.

Time runs 30 times as fast: the default timeout of 10 minutes becomes 20 s, and a job of 10 minutes takes as long.
"""

import argparse
import json
import random
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.lab.daemon import LabDaemon
from tests.lab.sge import STOCK_ADJUSTMENTS, SgeLab
from tests.support import wait_for

SLOTS = 4
IDLE_WATTS, OFF_WATTS, BOOT_WATTS = 95, 10, 125
JOULES_PER_WH = 3600
TOLERANCE = 0.05
SETTINGS = {"idle": '"20s"', "min_on": '"10s"', "poll": '"1s"', "spare": None, "proofs_at_once": None}
# Each spell's share of the time, and the jobs that it brings in a second for each node
BURST, TRICKLE, QUIET = (0.04, 0.13), (0.15, 0.025), (0.09, 0.0)
SPELLS = [TRICKLE, BURST, TRICKLE, QUIET, BURST, QUIET, BURST, TRICKLE, BURST, TRICKLE]


class Submission(NamedTuple):
    at_s: float
    options: str
    run_s: int


def workload(seed: int, node_count: int, seconds: float) -> list[Submission]:
    chance, jobs, spell_at_s = random.Random(seed), [], 0.0
    shapes = {"": 85, "-pe smp 2": 5, "-pe smp 4": 5, "-pe mpi 8": 4, "-pe mpi 16": 1}
    for share, rate in SPELLS:
        at_s, spell_at_s = spell_at_s, spell_at_s + share * seconds
        while rate and at_s < spell_at_s:
            run_s = round(min(max(chance.lognormvariate(2.7, 0.8), 3), 90))
            [shape] = chance.choices(list(shapes), list(shapes.values()))
            jobs.append(Submission(at_s, f"{shape} -l h_rt={10 + run_s * chance.randint(2, 4)}", run_s))
            at_s += chance.expovariate(rate * node_count)
    return jobs


def submit_all(lab: SgeLab, jobs: list[Submission]) -> None:
    began_s = time.monotonic()
    for job in jobs:
        time.sleep(max(began_s + job.at_s - time.monotonic(), 0))
        lab.qsub(job.options, f"sleep {job.run_s}")


def seconds_between(lab: SgeLab, first: str, second: str, since_s: int, until_s: int) -> float:
    """From each such entry in the room's log to the node's next of the second kind, summed within the window."""
    total_s = 0.0
    for node in lab.nodes:
        own = [entry for entry in lab.room.log if entry.node == node]
        starts, ends = ([entry.epoch_s for entry in own if entry.verb == verb] for verb in (first, second))
        for start_s, end_s in zip(starts, [*ends, until_s], strict=False):
            total_s += max(min(end_s, until_s) - max(start_s, since_s), 0)
    return total_s


def measure(jobs: list[Submission], node_count: int, keep: Path | None, *, packing: bool) -> dict[str, float]:
    """The three savings in Wh, from the first submission to the last job's end."""
    with SgeLab.started(node_count=node_count) as lab:
        lab.run(f"qconf -mattr queue slots {SLOTS} all.q")
        lab.add_pe("smp", "$pe_slots")
        lab.add_pe("mpi", "$fill_up")
        lab.set_scheduler(job_load_adjustments=STOCK_ADJUSTMENTS, load_adjustment_decay_time="0:0:15")
        daemon = LabDaemon(lab)
        # A lab node has no shutdown: its power goes at the command, so it is off while gridnap counts it as halting.
        watts = f"watts = {{ idle = {IDLE_WATTS}, off = {OFF_WATTS}, halt = {OFF_WATTS}, boot = {BOOT_WATTS} }}"
        daemon.configure(daemon.by_command(extra=watts), packing=str(packing).lower(), **SETTINGS)
        daemon.start().wait_for_readings(0)
        submit_all(lab, jobs)
        wait_for(lambda: not lab.unfinished(), 600)
        records = lab.accounting(len(jobs))
        since_s, until_s = min(own.submitted_s for own in records), max(own.ended_s for own in records)

        # While the daemon runs, so that it tells the nodes' cores and the boot time that it has measured.
        said = daemon.cli("replay", lab.accounting_file, "--config", daemon.settings, "--policy", "timeout", "--json")
        forecast = json.JSONDecoder().raw_decode(said)[0]
        status = daemon.status()
        daemon.stop()
        ledger = json.loads(daemon.cli("report", f"--since={since_s}", f"--until={until_s}", "--json"))
        off_s = seconds_between(lab, "off", "on", since_s, until_s)
        booting_s = seconds_between(lab, "on", "ready", since_s, until_s)
        if keep:
            no_socket = shutil.ignore_patterns("*.sock")
            shutil.copytree(daemon.state_dir, keep / "state", ignore=no_socket, dirs_exist_ok=True)
            for path in (lab.accounting_file, daemon.settings, daemon.log):
                shutil.copy(path, keep)
            found = {"forecast": forecast, "ledger": ledger, "status": status, "room": lab.room.log}
            (keep / "found.json").write_text(json.dumps(found))

        days = (until_s - since_s) / 86400
        wait_s = sum(own.started_s - own.submitted_s for own in records) / len(records)
        print(f"{len(records)} jobs, {len(lab.failures())} failed, in {until_s - since_s} s", end=" ")
        print(f"on {node_count} nodes of {SLOTS} slots, at {forecast['load']:.0%} load")
        print(f"nodes were off for {off_s:.0f} s in all")
        print(f"boots: {lab.room.count('on')}, forecast {forecast['cycles_per_node_day'] * node_count * days:.0f}")
        print(f"mean wait: {wait_s:.1f} s, forecast {forecast['mean_wait_s']:.1f} s")
        if packing:
            print(f"forecast without packing: {1000 * forecast['without_packing']['saved_kwh']:.1f} Wh")
        counted_joules = off_s * (IDLE_WATTS - OFF_WATTS) - booting_s * (BOOT_WATTS - IDLE_WATTS)
        return {
            "forecast": 1000 * forecast["saved_kwh"],
            "ledger": 1000 * ledger["saved_kwh"],
            "machine room": counted_joules / JOULES_PER_WH,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=600, help="over which jobs are submitted")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--packing", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--keep", type=Path, help="a folder for the accounting, the ledger and the logs")
    options = parser.parse_args()
    jobs = workload(options.seed, options.nodes, options.seconds)
    savings = measure(jobs, options.nodes, options.keep, packing=options.packing)
    for name, saved_wh in savings.items():
        print(f"{name:14}{saved_wh:7.1f} Wh saved")
    gap = max(savings.values()) / min(savings.values()) - 1
    print(f"the largest is {gap:.1%} above the smallest (limit {TOLERANCE:.0%})")
    sys.exit(0 if 0 <= gap <= TOLERANCE else "over the limit")


if __name__ == "__main__":
    main()
