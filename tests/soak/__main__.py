"""Soaks the daemon in the lab. It needs root and `make lab-deps`."""

import argparse
import random
import signal
import subprocess
import sys
import traceback

import pytest

from tests.lab.conftest import LABS
from tests.soak.soaking import Soak

MOST_NODES = 250  # a lab's network has no more addresses


def soak_one(engine, node_count, minutes, seed):
    with LABS[engine].started(node_count=node_count) as lab:
        soak = Soak(lab, seed)
        soak.say(f"seed {seed}, {node_count} nodes, {minutes:g} minutes")
        try:
            problems = soak.run(60 * minutes)
            soak.print_figures()
        except Exception:
            problems = [f"the soak could not go on:\n{traceback.format_exc()}"]
        for problem in problems:
            soak.say(f"FAILED: {problem}")
        if problems:
            soak.keep_logs()
        else:
            soak.say("passed")
        return not problems


def soak_side_by_side(engines, node_count, minutes, seed):
    command = [sys.executable, "-m", "tests.soak", f"--nodes={node_count}", f"--minutes={minutes}", f"--seed={seed}"]
    processes = [subprocess.Popen([*command, f"--engine={engine}"]) for engine in engines]
    try:
        return [process.wait() == 0 for process in processes]
    except SystemExit:  # Ctrl-C reaches them by itself
        for process in processes:
            process.terminate()
        raise
    finally:
        for process in processes:
            process.wait()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--engine", action="extend", nargs="+", choices=LABS, help="default: all")
    parser.add_argument("--nodes", type=int, default=3, help="default: 3")
    parser.add_argument("--minutes", type=float, default=20, help="of faults, for each engine (default: 20)")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--side-by-side", action="store_true", help="run the engines at the same time")
    given = parser.parse_args()
    if not given.minutes > 0:
        parser.error("--minutes must be above 0")
    if not 2 <= given.nodes <= MOST_NODES:
        parser.error(f"--nodes must be from 2 to {MOST_NODES}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the lab is taken down
    engines = given.engine or list(LABS)
    try:
        if given.side_by_side:
            passed = soak_side_by_side(engines, given.nodes, given.minutes, given.seed)
        else:
            passed = [soak_one(engine, given.nodes, given.minutes, given.seed) for engine in engines]
    except (pytest.skip.Exception, pytest.fail.Exception) as refusal:
        sys.exit(refusal.msg)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
