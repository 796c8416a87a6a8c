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


def soak_one(engine, minutes, seed):
    with LABS[engine].started() as lab:
        soak = Soak(lab, seed)
        soak.say(f"seed {seed}, {minutes:g} minutes")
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


def soak_side_by_side(engines, minutes, seed):
    command = [sys.executable, "-m", "tests.soak", f"--minutes={minutes}", f"--seed={seed}"]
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
    parser.add_argument("--minutes", type=float, default=20, help="of faults, for each engine (default: 20)")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--side-by-side", action="store_true", help="run the engines at the same time")
    given = parser.parse_args()
    if not given.minutes > 0:
        parser.error("--minutes must be above 0")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the lab is taken down
    engines = given.engine or list(LABS)
    try:
        if given.side_by_side:
            passed = soak_side_by_side(engines, given.minutes, given.seed)
        else:
            passed = [soak_one(engine, given.minutes, given.seed) for engine in engines]
    except (pytest.skip.Exception, pytest.fail.Exception) as refusal:
        sys.exit(refusal.msg)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
