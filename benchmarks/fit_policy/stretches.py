"""The stretches of the logs that the networks learn from.

Each site's jobs are put on clusters of many sizes and kinds. That varies the load, and keeps a network from knowing a
site by its size.
"""

import datetime
import math
from bisect import bisect_left
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.sites import Site
from controller.allocator.policy.adaptive.facts import JobFacts

DAY_S = 86400
WEEK_S = 7 * DAY_S
WARM_UP_S, WATCHED_S = 14 * DAY_S, 21 * DAY_S
MOST_JOBS = 3500  # in each of those two parts


class Kind(NamedTuple):
    size: float = 1  # of the cluster, against the site's own
    width: float = 1  # of the jobs, and of the cluster with them
    slots: int = 1  # so many of the site's nodes make one shared node
    is_bare: bool = False  # as from an engine that tells no users and no limits
    has_timers: bool = False
    is_serial: bool = False
    is_warmed_up: bool = True


KINDS = (
    Kind(),
    Kind(4),
    Kind(1, slots=4),
    Kind(2, has_timers=True),
    Kind(8, is_warmed_up=False),
    Kind(1, width=3.3, has_timers=True),
    Kind(3, width=1.5, slots=16),
    Kind(1, is_warmed_up=False),
    Kind(3, width=2.7),
    Kind(1.5, is_bare=True),
    Kind(2, slots=8, has_timers=True),
    Kind(4, width=0.25),
    Kind(4, is_serial=True),
    Kind(1, is_serial=True),
    Kind(2, slots=8, is_serial=True),
)


class Job(NamedTuple):
    facts: JobFacts  # its time is in local seconds since a Monday
    slots: int
    run_s: float
    planned_s: float


class Stretch(NamedTuple):
    jobs: list[Job]
    nodes: int
    slots: int  # of a node
    watched_from: float


def stretches_of(folder: Path, site: Site) -> list[Stretch]:
    """One of each kind, evenly spread over the log."""
    log, stretches = site.log(folder), []
    times = [job.submitted_epoch_s for job in log.jobs]
    firsts = np.linspace(times[0], times[-1] - WARM_UP_S - WATCHED_S, len(KINDS)).tolist()
    for seed, (kind, first_at) in enumerate(zip(KINDS, firsts, strict=True)):
        watched = bisect_left(times, first_at + WARM_UP_S)
        first = max(bisect_left(times, first_at), watched - MOST_JOBS) if kind.is_warmed_up else watched
        end = min(bisect_left(times, times[watched] + WATCHED_S), watched + MOST_JOBS)
        nodes = math.ceil(site.nodes * kind.size * kind.width / kind.slots)
        shift_s = datetime.datetime.fromtimestamp(times[watched], log.zone).utcoffset().total_seconds() + 3 * DAY_S
        jobs = []
        for job in log.jobs[first:end]:
            slots = math.ceil(job.slots / site.cores * kind.width)
            facts = JobFacts(job.id, job.user, slots / kind.slots, job.limit_s, job.submitted_epoch_s + shift_s)
            if kind.is_bare:
                facts = facts._replace(user="", limit_s=None)
            if facts.size <= nodes:
                jobs.append(Job(facts, slots, job.run_s, max(job.run_s, job.limit_s or 0)))
        if kind.has_timers:
            jobs = with_timers(jobs, site.nodes, kind.slots, seed + site.nodes)
        if kind.is_serial:
            jobs = as_serial_jobs(jobs, times[watched] + shift_s, kind.slots, site.nodes)
        stretches.append(Stretch(jobs, nodes, kind.slots, times[watched] + shift_s))
    return stretches


def as_serial_jobs(jobs: list[Job], watched_from: float, node_slots: int, site_nodes: int) -> list[Job]:
    """Each job becomes a series of small ones, at its user's own pace. Only one of the logs has such work."""
    rng, habits, serial = np.random.default_rng(site_nodes), {}, []
    for facts, slots, run_s, planned_s in jobs:
        if facts.user not in habits:
            habits[facts.user] = 0.3 * 200 ** rng.random(), rng.choice((1, 1, 0.1, 0.01)), rng.choice((1, 1, 2, 8))
        every_s, run_share, repeats = habits[facts.user]
        count = math.ceil(slots * min(100 / site_nodes, 1)) * repeats
        times = facts.submitted_at + np.cumsum(rng.gamma(3, every_s / 3, count))
        runs_s = np.minimum(run_s * run_share / repeats * rng.lognormal(0, 0.4, count) + 5, planned_s)
        for at, own_run_s in zip(times.round().tolist(), runs_s.round().tolist(), strict=True):
            own = facts._replace(id=str(len(serial)), size=1 / node_slots, submitted_at=at)
            serial.append(Job(own, 1, own_run_s, planned_s))
    serial.sort(key=lambda job: job.facts.submitted_at)
    watched = bisect_left(serial, watched_from, key=lambda job: job.facts.submitted_at)
    return serial[max(watched - 2 * MOST_JOBS, 0) : watched + 3 * MOST_JOBS]


def with_timers(jobs: list[Job], site_nodes: int, node_slots: int, seed: int) -> list[Job]:
    """Adds a made-up user for each week, who submits on a timer for some days. The logs have too few of those."""
    rng, added = np.random.default_rng(seed), []
    last_at = jobs[-1].facts.submitted_at
    for first_at in np.arange(jobs[0].facts.submitted_at, last_at, WEEK_S).tolist():
        every_s, slots = rng.choice((900, 1800, 3600, 7200, 14400, 21600)), math.ceil((site_nodes / 6) ** rng.random())
        run_s, user = round(rng.uniform(0.02, 0.2) * every_s), f"timer{first_at}"
        for at in np.arange(first_at, min(first_at + rng.integers(30, 120) * every_s, last_at), every_s).tolist():
            facts = JobFacts(f"timer{len(added)}", user, slots / node_slots, 2 * run_s, at + int(rng.integers(10)))
            added.append(Job(facts, slots, round(run_s * rng.uniform(0.8, 1.2)), 2 * run_s))
    return sorted(jobs + added, key=lambda job: job.facts.submitted_at)
