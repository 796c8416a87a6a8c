"""Jobs that come by the clock."""

import json
import math
import random

import pytest

from controller.allocator.policy.adaptive.rhythms import MOST_USERS, Rhythms

MONDAY = 1_700_438_400.0
HOUR, DAY = 3600.0, 86400.0
BOOT_S = 150.0


def seen(times_s, user="cron", rhythms=None):
    rhythms = rhythms or Rhythms()
    for time_s in times_s:
        rhythms.submitted(MONDAY + time_s, user)
        rhythms.placed(MONDAY + time_s, user, 4)
    return rhythms


def nodes_due(rhythms, time_s):
    return sum(beat.like.nodes for beat in rhythms.due(MONDAY + time_s, BOOT_S)[0])


@pytest.mark.parametrize("period_s", [1800, 2 * HOUR, DAY])
def test_three_equal_gaps_call_for_nodes_a_boot_ahead_and_no_longer_than_needed(period_s):
    assert nodes_due(seen(period_s * turn for turn in range(3)), 3 * period_s - BOOT_S) == 0
    rhythms = seen(period_s * turn for turn in range(4))
    assert [nodes_due(rhythms, 4 * period_s + off_s) for off_s in (-400, -BOOT_S, 10, 100)] == [0, 4, 4, 0]
    assert rhythms.due(MONDAY + 4 * period_s + 100, BOOT_S) == ([], math.inf)


def test_a_job_of_working_days_is_expected_after_the_weekend():
    rhythms = seen(day * DAY for day in range(26) if day % 7 < 5)
    assert nodes_due(rhythms, 28 * DAY - BOOT_S) == 4


def test_people_are_seldom_taken_for_timers():
    rng, rhythms, time_s, expected = random.Random(1), Rhythms(), 0.0, 0
    for _ in range(500):
        time_s += 600 + rng.expovariate(1 / HOUR)
        expected += seen([time_s], rhythms=rhythms).due(MONDAY + time_s + 1, BOOT_S)[1] < MONDAY + time_s + HOUR
    assert expected < 50


def test_a_rhythm_outlives_a_restart():
    restored = Rhythms()
    restored.restore(json.loads(json.dumps(seen(DAY * turn for turn in range(4)).learned())))
    assert nodes_due(restored, 4 * DAY - BOOT_S) == 4


def test_only_so_many_users_are_remembered():
    rhythms = Rhythms()
    for number in range(2 * MOST_USERS):
        seen([number], f"user{number}", rhythms)
    assert len(rhythms.learned()) == MOST_USERS
