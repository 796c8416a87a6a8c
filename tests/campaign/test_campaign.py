"""A quick, fixed part of `make campaign`."""

import collections

import pytest

from tests.campaign.__main__ import try_seed
from tests.campaign.fate import FAULTS
from tests.campaign.sabotage import SABOTAGES


def test_every_kind_of_fault_strikes_and_no_rule_is_broken():
    struck = collections.Counter()
    for seed in range(120):
        trial, failure = try_seed(seed)
        assert not failure, f"make campaign ARGS='--seed {seed}'"
        struck += trial.fate.struck
    assert struck.keys() == FAULTS.keys()


@pytest.mark.parametrize(
    ("safeguard", "rule"),
    [("second-look", "rule 1"), ("ownership-check", "an admin has disabled"), ("journal", "rule 3")],
)
def test_it_fails_without_a_safeguard_and_the_seed_replays_that(safeguard, rule):
    assert safeguard in SABOTAGES
    tries = ((seed, *try_seed(seed, safeguard)) for seed in range(0, 900, 3))
    seed, trial, failure = next(found for found in tries if rule in found[2])
    again, failure_again = try_seed(seed, safeguard)
    assert (again.fate.story, failure_again) == (trial.fate.story, failure)
    assert try_seed(seed)[1] == ""
