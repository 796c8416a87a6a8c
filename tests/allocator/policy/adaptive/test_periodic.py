"""Jobs that come by the clock."""

import json
import math
import random

import pytest

from controller.allocator.policy.adaptive.periodic import MOST_USERS, PeriodicJobs

MONDAY = 1_700_438_400.0
HOUR, DAY = 3600.0, 86400.0
BOOT_S = 150.0


def seen(times_s, user="cron", periodic=None):
    periodic = periodic or PeriodicJobs()
    for time_s in times_s:
        periodic.submitted(MONDAY + time_s, user)
        periodic.placed(MONDAY + time_s, user, 4)
    return periodic


def nodes_due(periodic, time_s):
    return sum(session.like.nodes for session in periodic.due(MONDAY + time_s, BOOT_S)[0])


@pytest.mark.parametrize("period_s", [1800, 2 * HOUR, DAY])
def test_three_equal_gaps_call_for_nodes_a_boot_ahead_and_no_longer_than_needed(period_s):
    assert nodes_due(seen(period_s * turn for turn in range(3)), 3 * period_s - BOOT_S) == 0
    periodic = seen(period_s * turn for turn in range(4))
    assert [nodes_due(periodic, 4 * period_s + off_s) for off_s in (-400, -BOOT_S, 10, 100)] == [0, 4, 4, 0]
    assert periodic.due(MONDAY + 4 * period_s + 100, BOOT_S) == ([], math.inf)


def test_a_job_of_working_days_is_expected_after_the_weekend():
    periodic = seen(day * DAY for day in range(26) if day % 7 < 5)
    assert nodes_due(periodic, 28 * DAY - BOOT_S) == 4


def test_people_are_seldom_taken_for_timers():
    rng, periodic, time_s, expected = random.Random(1), PeriodicJobs(), 0.0, 0
    for _ in range(500):
        time_s += 600 + rng.expovariate(1 / HOUR)
        expected += seen([time_s], periodic=periodic).due(MONDAY + time_s + 1, BOOT_S)[1] < MONDAY + time_s + HOUR
    assert expected < 50


def test_a_rhythm_outlives_a_restart():
    restored = PeriodicJobs()
    restored.restore(json.loads(json.dumps(seen(DAY * turn for turn in range(4)).learned())))
    assert nodes_due(restored, 4 * DAY - BOOT_S) == 4


def test_only_so_many_users_are_remembered():
    periodic = PeriodicJobs()
    for number in range(2 * MOST_USERS):
        seen([number], f"user{number}", periodic)
    assert len(periodic.learned()) == MOST_USERS
