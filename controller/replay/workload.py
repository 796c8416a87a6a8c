"""Synthetic jobs from a seed. They describe no real site."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SimulatedJob:
    id: str
    user: str
    submitted_at: float
    run_s: float
    slots: int
    limit_s: float | None = None


def synthetic_jobs(seed: int, start_at: float, slots_per_node: int) -> Iterator[SimulatedJob]:
    """Endless bursts of like jobs, with quiet stretches between them."""
    chance = random.Random(seed)
    numbers = itertools.count(1)
    at = start_at
    while True:
        user = f"user{chance.randint(1, 6)}"
        slots = chance.choice([1, 1, 2, 4, slots_per_node, 2 * slots_per_node, 4 * slots_per_node])
        typical_run_s = chance.uniform(300, 2400)
        for _ in range(chance.randint(1, max(2, 4 * slots_per_node // slots))):
            at += chance.expovariate(1 / 5)
            yield SimulatedJob(str(next(numbers)), user, at, typical_run_s * chance.uniform(0.6, 1.4), slots)
        at += chance.expovariate(1 / 500)
