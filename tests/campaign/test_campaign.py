"""A quick, fixed part of `make campaign`."""

import collections
import subprocess
import sys

import pytest

from tests.campaign import planting
from tests.campaign.fate import FAULTS
from tests.campaign.planted import BUGS, Edit
from tests.campaign.trial import try_seed

QUICK_BUGS = [
    "no-wake-for-two-node-jobs",
    "wake-every-node",
    "never-sleep",
    "pause-all-still-wakes",
    "ignore-a-login",
    "act-before-journal",
    "no-second-look",
    "sleep-own-host",
    "open-once-signalled",
    "two-changes-at-once",
    "sleep-in-a-dry-run",
    "book-a-false-saving",
    "never-open-for-a-job",
]
# A change to the product may shift what a bug's own seed does. About 1 suitable seed in 25 catches the rarest here.
MOST_OTHER_SEEDS = 300


def test_every_kind_of_fault_strikes_and_no_rule_is_broken():
    struck = collections.Counter()
    for seed in range(60):
        trial, failure = try_seed(seed)
        assert not failure, f"make campaign ARGS='--seed {seed}'"
        struck += trial.fate.struck
    assert struck.keys() == FAULTS.keys()


def test_a_seed_tells_the_same_story_each_time():
    assert try_seed(17)[0].fate.story == try_seed(17)[0].fate.story


def test_the_quick_planted_bugs_are_caught():
    command = [sys.executable, "-m", "tests.campaign", "--planted", *QUICK_BUGS]
    command += ["--seeds", str(MOST_OTHER_SEEDS), "--workers", "1"]
    done = subprocess.run(command, cwd=planting.SOURCE.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_each_planted_bug_finds_its_texts_once_and_compiles(bug):
    assert planting.planted_code(bug)


@pytest.mark.parametrize("old", ["no such text", "cluster"])
def test_a_planted_bug_must_find_its_text_exactly_once(old):
    with pytest.raises(SystemExit, match="not once"):
        planting.planted_code(BUGS[0]._replace(edits=[*BUGS[0].edits, Edit("cycle.py", old, "")]))
