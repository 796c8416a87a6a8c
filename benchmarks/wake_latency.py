"""How much waiting gridnap itself adds to a wake, on a real Grid Engine lab. Needs root and `make lab-deps`."""

import argparse
import random
import statistics
import sys
import time

from tests.lab.daemon import LabDaemon
from tests.lab.sge import SgeLab, with_values
from tests.support import wait_for


def one_round(lab, daemon, *, after_unheard, delay_s):
    """Seconds from qsub to the wake signal, and from the execd being ready to the job's start."""
    daemon.cli("sleep", "node1", "--wait")
    if after_unheard:
        wait_for(lambda: lab.is_resting("node1"), 300)
    time.sleep(delay_s)  # so that submissions fall anywhere between two polls
    stamp = lab.folder / "home/started"
    stamp.unlink(missing_ok=True)
    signals, submitted_s = len(lab.room.signals), time.time()
    lab.qsub(command=f"touch {stamp}")
    wait_for(stamp.exists, 300)
    ready_s = [entry.epoch_s for entry in lab.room.log if entry.verb == "ready"][-1]
    wait_for(lambda: not lab.job_states() and daemon.reason("node1").startswith("idle for"), 300)
    return lab.room.signals[signals].epoch_s - submitted_s, stamp.stat().st_mtime - ready_s


def measure(poll_s, rounds, *, suspends, after_unheard):
    chance = random.Random(1)
    with SgeLab.started(node_count=1) as lab:
        # The stock scheduler, which runs only every 15 s, and unless we wait for `u`, the stock timers too.
        lab.set_scheduler(schedule_interval="0:0:15", flush_submit_sec=0, flush_finish_sec=0)
        if not after_unheard:
            stock = with_values(lab.run("qconf -sconf"), load_report_time="00:00:40", max_unheard="00:05:00")
            (lab.folder / "home/global").write_text(stock)
            lab.run("qconf -Mconf global")
        daemon = LabDaemon(lab)
        daemon.configure(daemon.by_ssh_and_wol() if suspends else daemon.by_command(), poll=f'"{poll_s}s"', idle='"1h"')
        daemon.start().wait_for_readings(1)
        return [
            one_round(lab, daemon, after_unheard=after_unheard, delay_s=chance.uniform(0, poll_s))
            for _ in range(rounds)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poll", type=float, default=2, help="seconds")
    parser.add_argument("--rounds", type=int, default=6, help="for each of the four cases")
    options = parser.parse_args()
    limits_s, is_within = (options.poll + 1, options.poll + 2), True
    print(f"poll {options.poll:g} s, {options.rounds} rounds; median and worst seconds")
    print(f"{'':34}qsub to signal (limit {limits_s[0]:g})   ready to start (limit {limits_s[1]:g})")
    for suspends in (True, False):
        for after_unheard in (True, False):
            results = measure(options.poll, options.rounds, suspends=suspends, after_unheard=after_unheard)
            columns = list(zip(*results, strict=True))
            case = f"{'suspend, WoL' if suspends else 'off, command'}; {'after' if after_unheard else 'before'} `u`"
            print(
                f"{case:34}" + "".join(f"{statistics.median(c):6.2f} {max(c):6.2f}{'':14}" for c in columns), flush=True
            )
            is_within &= all(max(column) <= limit_s for column, limit_s in zip(columns, limits_s, strict=True))
    sys.exit(0 if is_within else "over the limit")


if __name__ == "__main__":
    main()
