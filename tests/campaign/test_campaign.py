"""A quick, fixed part of `make campaign`."""

import collections
import subprocess
import sys

import pytest

from tests.campaign import planting
from tests.campaign.fate import FAULTS
from tests.campaign.planted import BUGS
from tests.campaign.trial import try_seed


def test_every_kind_of_fault_strikes_and_no_rule_is_broken():
    struck = collections.Counter()
    for seed in range(60):
        trial, failure = try_seed(seed)
        assert not failure, f"make campaign ARGS='--seed {seed}'"
        struck += trial.fate.struck
    assert struck.keys() == FAULTS.keys()


def test_a_seed_tells_the_same_story_each_time():
    assert try_seed(17)[0].fate.story == try_seed(17)[0].fate.story


def test_each_planted_bug_is_caught_by_its_own_seed():
    command = [sys.executable, "-m", "tests.campaign", "--planted", "--seeds", "0", "--workers", "1"]
    done = subprocess.run(command, cwd=planting.SOURCE.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}`make campaign ARGS=--planted` finds fresh seeds"


@pytest.mark.parametrize("old", ["no such text", "cluster"])
def test_a_planted_bug_must_find_its_text_exactly_once(old):
    with pytest.raises(SystemExit, match="not once"):
        planting.planted_source(BUGS[0]._replace(file="cycle.py", old=old))
