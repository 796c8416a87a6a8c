"""Replays that run side by side."""

import math
import multiprocessing
import os
import subprocess
import sys
import time

import pytest

from controller.cli.replay import time_left
from controller.errors import GridnapError, UsageError
from controller.replay.parallel import Task, run_all, time_left_s


def test_results_keep_their_order_and_progress_is_told():
    def slow(progress):
        progress(0.5)
        time.sleep(0.6)
        return "slow"

    shares = []
    assert run_all([slow, lambda progress: "quick"], shares.append) == ["slow", "quick"]
    assert shares == sorted(shares) and shares[0] < shares[-1] == 1


@pytest.mark.parametrize(
    ("tasks", "left_s"),
    [
        ([Task(8, 0.1, 10), Task(1, 1, 5), Task(1, 0.5, 5)], 90),  # one outlasts all the others
        ([Task(1, 0.5, 10), Task(1, 0.5, 10), Task(1, 0, 0), Task(1, 0, 0)], 30),
        ([Task(1, 0, 0)], math.inf),
    ],
)
def test_the_time_left_counts_on_the_slowest_and_on_those_yet_to_begin(tasks, left_s):
    assert time_left_s(tasks, at_once=2) == pytest.approx(left_s)


@pytest.mark.parametrize(
    ("share", "passed_s", "words"),
    [(0.25, 61, ", about 3m10s left"), (0.9, 20, ", about 3s left"), (0, 5, ""), (0.5, 0.2, ""), (1, 9, "")],
)
def test_progress_shows_the_time_left_once_it_can_be_guessed(share, passed_s, words):
    assert time_left(share, passed_s) == words


def test_a_replay_whose_process_dies_is_an_error():
    with pytest.raises(GridnapError, match="has died"):
        run_all([lambda progress: 1, lambda progress: os._exit(1)], lambda share: None)


def test_an_error_in_one_ends_the_others():
    def fail(progress):
        raise UsageError("stuck")

    began_s, before = time.monotonic(), set(multiprocessing.active_children())
    with pytest.raises(UsageError, match="stuck"):
        run_all([fail, lambda progress: time.sleep(120)], lambda share: None)
    assert time.monotonic() - began_s < 60 and set(multiprocessing.active_children()) <= before


def test_no_process_outlives_a_killed_command():
    program = (
        "import time; from controller.replay.parallel import run_all;"
        "run_all([lambda progress: print(flush=True) or time.sleep(120)] * 2, lambda share: None)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        command.kill()
        command.communicate(timeout=60)  # the output ends once all that share it have gone
