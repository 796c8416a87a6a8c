"""Synthetic jobs from a seed. They describe no real site."""

import itertools
import random
import time
from collections.abc import Iterator

from controller.replay.logs.records import LoggedJob

BURSTS_PER_WORKING_HOUR = 0.9


def synthetic_jobs(seed: int, start_at: float, slots_per_node: int, quiet_s: float = 500.0) -> Iterator[LoggedJob]:
    """Endless bursts of like jobs, with quiet stretches of this mean length between them."""
    chance = random.Random(seed)
    numbers = itertools.count(1)
    at = start_at
    while True:
        user = f"user{chance.randint(1, 6)}"
        slots = chance.choice([1, 1, 2, 4, slots_per_node, 2 * slots_per_node, 4 * slots_per_node])
        typical_run_s = chance.uniform(300, 2400)
        for _ in range(chance.randint(1, max(2, 4 * slots_per_node // slots))):
            at += chance.expovariate(1 / 5)
            yield LoggedJob(str(next(numbers)), user, at, typical_run_s * chance.uniform(0.6, 1.4), slots)
        at += chance.expovariate(1 / quiet_s)


def office_jobs(seed: int, start_at: float, end_at: float, slots_per_node: int) -> list[LoggedJob]:
    """Bursts that come mostly in the local working hours, in order of submission."""
    chance, at = random.Random(seed), start_at
    jobs: list[LoggedJob] = []
    while (at := at + chance.expovariate(BURSTS_PER_WORKING_HOUR / 3600)) < end_at:
        if chance.random() > _busyness(at):
            continue
        number = chance.randint(1, 6)
        slots = slots_per_node * (1, 1, 2, 2, 3, 4)[number - 1] // chance.choice([1, 1, 2])
        limit_s = 3600.0 * chance.choice([1, 2, 4, 8])
        run_s = limit_s * chance.uniform(0.3, 0.8)
        for _ in range(chance.randint(1, 4)):
            job_id = str(100_001 + len(jobs))  # apart from those of `synthetic_jobs`
            jobs.append(LoggedJob(job_id, f"user{number}", at, run_s * chance.choice([1, 1, 1.2]), slots, limit_s))
    return jobs


def _busyness(epoch_s: float) -> float:
    local = time.localtime(epoch_s)
    by_hour = 1.0 if 8 <= local.tm_hour < 18 else 0.3 if 18 <= local.tm_hour < 23 else 0.08
    return by_hour * (0.25 if local.tm_wday >= 5 else 1.0)
