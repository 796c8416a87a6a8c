"""What a seed makes happen. The engines keep their own time, so a seed repeats the choices and not each race."""

import itertools
import random
from typing import NamedTuple

KILL = "kill -9"
MASTER, CUT, STOPPED, FROZEN = OUTAGES = "master restart", "node cut off", "database stopped", "database frozen"


class Job(NamedTuple):
    name: str
    run_s: float
    node: str | None = None
    node_count: int = 0


class Round(NamedTuple):
    """An idle gap, a burst of jobs, and an outage while the nodes wake, work or go back to sleep."""

    sleepers: int  # that the gap waits for
    jobs: list[Job]
    outage_after_s: float
    outage: str
    outage_s: float
    node: str  # to cut off
    late_jobs: list[Job]  # submitted in the outage, if there is a master
    kill_at_state: str  # where the daemon is to be killed, the moment is one when a node is in this state


def rounds(seed, nodes):
    """Without end. Outages are dealt from a shuffled deck, so any four rounds from the first have every kind."""
    chance, numbers = random.Random(seed), itertools.count(1)
    scale = max(len(nodes) // 3, 1)  # a larger cluster gets more jobs, and wider ones
    unbound = [place for more in range(scale) for place in ({}, {}, {"node_count": 2 + more})]
    places = [*unbound, *({"node": node} for node in nodes)]

    def jobs(least, most):
        return [
            Job(f"job{next(numbers)}", round(chance.uniform(0, 6), 1), **chance.choice(places))
            for _ in range(chance.randint(least, most * scale))
        ]

    while True:
        for outage in chance.sample(OUTAGES, len(OUTAGES)):
            yield Round(
                sleepers=chance.randint(1, len(nodes)),
                jobs=jobs(1, 4),
                outage_after_s=chance.uniform(0, 8),
                outage=outage,
                outage_s=chance.uniform(8, 45 if outage == FROZEN else 20),  # some outlast the deadline of a query
                node=chance.choice(nodes),
                late_jobs=jobs(0, 2),
                kill_at_state=chance.choice(["waking", "waking", "busy", "draining", "halting"]),
            )
