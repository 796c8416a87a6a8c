"""A steady coming and going of jobs, and the site that they come to. Times are those of a real site, in seconds."""

import math
import random
from typing import NamedTuple

NODES = 24
USERS = "alice", "bob", "carol"
LONGEST_RUN_S = 3000
LIMITS_S = 600, 1800, 3600, 14400  # people ask for a round time, and for more than they need
SHARE_WITH_LIMIT, SHARE_DELETED = 0.7, 0.1


class Site(NamedTuple):
    boot_s: float
    schedule_interval_s: float
    poll_s: float
    idle_s: float | None  # None for the adaptive policy
    min_on_s: float
    spare: int | None

    def settings(self, speed: float = 1) -> dict[str, object]:
        times_s = {"poll": self.poll_s, "idle": self.idle_s, "min_on": self.min_on_s}
        return {key: None if own is None else f'"{own / speed}s"' for key, own in times_s.items()} | {
            "spare": self.spare
        }


class Job(NamedTuple):
    name: str
    user: str
    submit_s: float
    slots: int  # more than a node has are whole nodes
    runs_s: tuple[float, ...]  # one for each task
    limit_s: float | None
    delete_s: float | None


def jobs(seed: int, span_s: float, load: float, median_run_s: float, node_slots: int) -> list[Job]:
    """They come at random, and would fill the share `load` of the slots."""
    chance = random.Random(seed)
    sample = [_job(chance, "", 0.0, median_run_s, node_slots) for _ in range(2000)]
    gap_s = sum(job.slots * sum(job.runs_s) for job in sample) / len(sample) / (load * NODES * node_slots)
    made, at_s = [], 0.0
    while (at_s := at_s + chance.expovariate(1 / gap_s)) < span_s:
        made.append(_job(chance, f"j{len(made) + 1}", at_s, median_run_s, node_slots))
    return made


def _job(chance: random.Random, name: str, at_s: float, median_run_s: float, node_slots: int) -> Job:
    serial, threaded = (1, 1), (chance.randint(2, node_slots), 1)
    wide, array = (node_slots * chance.randint(2, 4), 1), (1, chance.randint(4, 24))
    ((slots, tasks),) = chance.choices([serial, threaded, wide, array], [55, 20, 12, 13])
    usual_s = chance.lognormvariate(math.log(median_run_s), 1.0)
    runs_s = tuple(min(usual_s * chance.lognormvariate(0, 0.25), LONGEST_RUN_S) for _ in range(tasks))
    limit_s = next(limit_s for limit_s in LIMITS_S if limit_s > 1.5 * max(runs_s))
    has_limit, is_deleted = chance.random() < SHARE_WITH_LIMIT, chance.random() < SHARE_DELETED
    delete_s = at_s + chance.uniform(0, usual_s) if is_deleted else None
    return Job(name, chance.choice(USERS), at_s, slots, runs_s, limit_s if has_limit else None, delete_s)
