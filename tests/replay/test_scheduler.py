"""The simulated scheduler keeps its answers from event to event. It must start jobs as plain EASY backfilling does."""

import random

import pytest

from controller.replay import scheduler
from controller.replay.comparison import ALWAYS_ON
from controller.replay.player import play
from tests.replay.sites import jobs_of, site


def plain_waits_s(rows, slots):
    """Each row has the submission, the run time, the slots and the limit."""
    coming, waiting, running, waits_s = list(rows), [], [], []
    while coming or waiting:
        now = min([row[0] for row in coming[:1]] + [end for end, _, _ in running])
        running = [own for own in running if own[0] > now]
        while coming and coming[0][0] <= now:
            waiting.append(coming.pop(0))
        head_at = extra = None
        for row in list(waiting):
            submitted, run_s, size, limit_s = row
            free = slots - sum(own[2] for own in running)
            if size > free and head_at is None:
                extras = {at: free - size + sum(own[2] for own in running if own[1] <= at) for _, at, _ in running}
                head_at, extra = min((at, extra) for at, extra in extras.items() if extra >= 0)
            elif size <= free and (head_at is None or now + limit_s <= head_at or size <= extra):
                if head_at is not None and now + limit_s > head_at:
                    extra -= size
                waiting.remove(row)
                running.append((now + run_s, now + limit_s, size))
                waits_s.append(now - submitted)
    return waits_s


def overload(seed, count):
    chance = random.Random(seed)
    times = sorted(chance.randrange(0, 6000, 10) for _ in range(count))
    runs_s = [chance.randrange(10, 600, 10) for _ in times]
    sizes, slack_s = (1, 1, 1, 2, 3, 8, 13, 32), (0, 0, 100, 1000)
    return [(at, s, chance.choice(sizes), s + chance.choice(slack_s)) for at, s in zip(times, runs_s, strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_jobs_wait_as_under_plain_backfilling(seed):
    rows = overload(seed, 150)
    assert play(site(8, 4), jobs_of(*rows), ALWAYS_ON).mean_wait_s == sum(plain_waits_s(rows, 32)) / len(rows) > 100


def test_only_the_first_of_a_deep_queue_are_backfilled(monkeypatch):
    jobs = jobs_of((0, 100, 1), (1, 100, 2), (2, 100, 2), (3, 10, 1))
    assert play(site(2), jobs, ALWAYS_ON).mean_wait_s == (99 + 198) / 4
    monkeypatch.setattr(scheduler, "DEEPEST_BACKFILL", 2)
    assert play(site(2), jobs, ALWAYS_ON).mean_wait_s == (99 + 198 + 297) / 4
