"""Fits the adaptive policy's two networks on job logs, and writes controller/allocator/policy/adaptive/weights.py.

    python -m benchmarks.fit_policy FOLDER

FOLDER holds the logs of the Parallel Workloads Archive that STRETCHES names. It takes some minutes of one core.
"""

import argparse
import gzip
import heapq
import math
import re
import textwrap
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller.allocator.policy.adaptive.demand import BLOCKED_SEEN, LATER_S, SIGNALS, SOON_S, STREAM_S, Demand
from controller.allocator.policy.adaptive.depths import IdleTimes, edges_up_to
from controller.allocator.policy.adaptive.facts import JobFacts, Situation, Traits
from controller.allocator.policy.adaptive.forecast import WINDOWS, Network, Starts, expected, floors_of, log_scaled
from controller.allocator.policy.adaptive.users import USER_SIGNALS

DAY_S = 86400
WEEK_S = 7 * DAY_S
BOOT_S = 150
TIMEOUT_S = 3600
MOMENT_EVERY_S = 400
BINS_DRAWN_SHARE = 0.7
MOST_STREAM_JOBS = 20


class Stretch(NamedTuple):
    log: str
    first_day: int  # after the log's first job
    days: int
    nodes: int
    scale: float = 1  # nodes for each processor of a job
    is_bare: bool = False  # as from an engine that tells no users and no limits
    has_timers: bool = False


KTH, NASA, LPC, HPC2N, ATLAS = "KTH-SP2", "NASA-iPSC", "LPC-EGEE", "HPC2N", "LLNL-Atlas"
# The days on which the policy is measured are left out. Other sizes than the true ones vary the load,
# and keep the network from knowing a site by its size.
STRETCHES = (
    Stretch(KTH, 0, 30, 100),
    Stretch(KTH, 146, 65, 100),
    Stretch(KTH, 211, 65, 100, has_timers=True),
    Stretch(KTH, 146, 40, 150),
    Stretch(KTH, 211, 40, 1200, scale=3, has_timers=True),
    Stretch(KTH, 186, 20, 100, is_bare=True),
    Stretch(NASA, 56, 36, 128),
    Stretch(NASA, 56, 36, 720, scale=5),
    Stretch(NASA, 56, 36, 320, has_timers=True),
    Stretch(NASA, 56, 36, 16, scale=1 / 8),
    Stretch(LPC, 126, 56, 140),
    Stretch(LPC, 126, 56, 300),
    Stretch(LPC, 140, 20, 600, scale=4),
    Stretch(LPC, 166, 16, 140, is_bare=True),
    Stretch(HPC2N, 200, 60, 240),
    Stretch(HPC2N, 300, 60, 120, scale=1 / 2, has_timers=True),
    Stretch(HPC2N, 500, 60, 240),
    Stretch(HPC2N, 600, 60, 400, has_timers=True),
    Stretch(HPC2N, 800, 60, 240),
    Stretch(HPC2N, 900, 60, 240),
    Stretch(HPC2N, 1000, 60, 240),
    Stretch(HPC2N, 1180, 40, 1800, scale=3, has_timers=True),
    Stretch(ATLAS, 56, 80, 1152, scale=1 / 8),
    Stretch(ATLAS, 56, 80, 500, scale=1 / 32),
)


class Job(NamedTuple):
    facts: JobFacts
    nodes: int
    run_s: float
    planned_s: float


@cache
def read_log(folder: Path, log: str) -> np.ndarray:
    """The records, with submit times in local seconds since a Monday."""
    text = gzip.decompress(next(folder.glob(f"{log}*.swf.gz")).read_bytes()).decode(errors="replace")
    records = np.loadtxt(text.splitlines(), comments=";")
    for header in ("UnixStartTime", "TimeZone"):
        records[:, 1] += int(re.search(rf"{header}: *(-?\d+)", text)[1])
    records[:, 1] += 3 * DAY_S
    return records


def read_jobs(folder: Path, stretch: Stretch) -> list[Job]:
    records = read_log(folder, stretch.log)
    day = (records[:, 1] - records[0, 1]) / DAY_S - stretch.first_day
    jobs = []
    for at, run_s, used, asked, limit_s, user in records[(day >= 0) & (day < stretch.days)][
        :, [1, 3, 4, 7, 8, 11]
    ].tolist():
        nodes = math.ceil((used if used > 0 else asked) * stretch.scale)
        if run_s > 0 and 0 < nodes <= stretch.nodes:
            facts = JobFacts(str(len(jobs)), str(user), nodes, limit_s if limit_s > 0 else None, at)
            if stretch.is_bare:
                facts = facts._replace(user="", limit_s=None)
            jobs.append(Job(facts, nodes, run_s, max(run_s, limit_s)))
    return jobs


def with_timers(jobs: list[Job], nodes: int, seed: int) -> list[Job]:
    """Adds a made-up user for each week, who submits on a timer for some days. The logs have too few of those."""
    rng, added = np.random.default_rng(seed), []
    last_at = jobs[-1].facts.submitted_at
    for first_at in np.arange(jobs[0].facts.submitted_at, last_at, WEEK_S).tolist():
        every_s, size = rng.choice((900, 1800, 3600, 7200, 14400, 21600)), math.ceil((nodes / 6) ** rng.random())
        run_s = round(rng.uniform(0.02, 0.2) * every_s)
        for at in np.arange(first_at, min(first_at + rng.integers(30, 120) * every_s, last_at), every_s).tolist():
            facts = JobFacts(f"timer{len(added)}", f"timer{first_at}", size, 2 * run_s, at + int(rng.integers(10)))
            added.append(Job(facts, size, round(run_s * rng.uniform(0.8, 1.2)), 2 * run_s))
    return sorted(jobs + added, key=lambda job: job.facts.submitted_at)


def read_stretches(folder: Path) -> list[tuple[list[Job], Stretch]]:
    runs = [(read_jobs(folder, stretch), stretch) for stretch in STRETCHES]
    return [
        (with_timers(jobs, stretch.nodes, seed) if stretch.has_timers else jobs, stretch)
        for seed, (jobs, stretch) in enumerate(runs)
    ]


def backfill(now: float, queue: list[Job], plan: list[tuple[float, int]], empty: int) -> list[Job]:
    """The jobs that start now under EASY backfilling. They are added to `plan`, the sorted planned ends."""
    starts, head_at, extra = [], None, 0
    for job in queue:
        if job.nodes > empty:
            if head_at is None:
                extra = empty - job.nodes
                for end_at, nodes in plan:
                    if extra >= 0 and end_at > head_at:
                        break
                    head_at, extra = end_at, extra + nodes
            continue
        if head_at is not None and now + job.planned_s > head_at:
            if job.nodes > extra:
                continue
            extra -= job.nodes
        starts.append(job)
        empty -= job.nodes
        insort(plan, (now + job.planned_s, job.nodes))
    return starts


def moments(jobs: list[Job], nodes: int, demand: Demand, starts: Starts, seed: int) -> Iterator[Situation]:
    """Runs the jobs with the boot delays of a long timeout, tells `demand` and `starts`, and stops at random times."""
    rng, traits, idle_times = np.random.default_rng(seed), Traits(nodes, BOOT_S, 85, 18150), IdleTimes()
    coming, queue, plan, ends, empty = jobs[::-1], [], [], [], nodes
    now = jobs[0].facts.submitted_at
    while True:
        while ends and ends[0][0] <= now:
            _, planned_at, job = heapq.heappop(ends)
            plan.remove((planned_at, job.nodes))
            empty += job.nodes
            demand.ended(now, job.facts.id)
        idle_times.set(now, empty)
        while coming and coming[-1].facts.submitted_at <= now:
            queue.append(coming.pop())
            demand.submitted(now, queue[-1].facts)
        for job in backfill(now, queue, plan, empty):
            queue.remove(job)
            _, (unused_s,) = idle_times.unused_s(now, np.array([0, job.nodes]))
            wait_s = BOOT_S if unused_s > TIMEOUT_S else 0
            heapq.heappush(ends, (now + wait_s + job.run_s, now + job.planned_s, job))
            empty -= job.nodes
            idle_times.set(now, empty)
            starts.add(now, empty)
            demand.placed(now, job.facts, job.nodes, wait_s)
        if not coming:
            return
        situation = Situation(now, now % WEEK_S, traits, empty, 0, 0, [job.facts for job in queue[:BLOCKED_SEEN]])
        demand.observe(now, situation)
        next_at = min(coming[-1].facts.submitted_at, ends[0][0] if ends else math.inf)
        while (now := now + rng.exponential(MOMENT_EVERY_S)) < next_at:
            yield situation._replace(now=now, week_s=now % WEEK_S)
        now = next_at


class Examples(NamedTuple):
    inputs: np.ndarray
    outcomes: np.ndarray
    worth: np.ndarray


def user_examples(jobs: list[Job], nodes: int, seed: int) -> Examples:
    """Each user's signals, and what that user submitted next."""
    rng, demand = np.random.default_rng(seed), Demand(Network(USER_SIGNALS, ["0"]))
    submits = defaultdict(list)
    for job in jobs:
        submits[job.facts.user].append((job.facts.submitted_at, job.nodes))
    inputs, outcomes, worth = [], [], []
    for now, week_s, *_ in moments(jobs, nodes, demand, Starts(), seed):
        signals = demand.users.signals(now, week_s, demand.week.activity(week_s))
        # Most users are away most of the time, so fewer of those examples stand for all.
        shares = np.clip(3600 / (signals[:, list(USER_SIGNALS).index("since_event_s")] + 1), 0.06, 1)
        is_drawn = (rng.random(len(shares)) < shares).tolist()
        for user, row in demand.users.rows.items():
            if is_drawn[row]:
                inputs.append(signals[row].copy())
                outcomes.append(next_submits(now, submits[user]))
                worth.append(1 / shares[row])
    inputs = log_scaled(np.array(inputs), floors_of(USER_SIGNALS))
    return Examples(inputs, np.array(outcomes, np.float32), np.array(worth, np.float32))


def next_submits(now: float, submits: list[tuple[float, int]]) -> list[float]:
    place = bisect_left(submits, (now,))
    at, nodes = submits[place] if place < len(submits) else (math.inf, 0)
    is_same = nodes == submits[place - 1][1]
    jobs = min(bisect_left(submits, (now + STREAM_S,)) - place, MOST_STREAM_JOBS)
    return [jobs, *(at < now + span_s and is_same == same for span_s in (SOON_S, LATER_S) for same in (True, False))]


def depth_examples(jobs: list[Job], nodes: int, seed: int, user_layers: list[str]) -> Examples:
    """Each bin's signals, and how it was used next."""
    demand, starts = Demand(Network(USER_SIGNALS, user_layers)), Starts()
    seen = [
        (moment.now, moment.ready, demand.signals(moment.now, moment, edges_up_to(moment.ready)))
        for moment in moments(jobs, nodes, demand, starts, seed)
        if moment.ready
    ]
    inputs = np.concatenate([signals for _, _, signals in seen])
    outcomes = np.concatenate([starts.outcome(at, empty) for at, empty, _ in seen])
    is_drawn = np.random.default_rng(seed).random(len(inputs)) < BINS_DRAWN_SHARE
    inputs = log_scaled(inputs[is_drawn], floors_of(SIGNALS))
    return Examples(inputs, outcomes[is_drawn], np.ones(len(inputs), np.float32))


def train(parts: list[Examples], counts: int, hidden: tuple[int, ...], steps: int, decay: float) -> list[str]:
    """AdamW on a Poisson loss for the first `counts` outcomes and a logistic one for the rest. Returns the layers."""
    rng, batch = np.random.default_rng(0), 1024
    inputs, outcomes, worth = (np.concatenate(part) for part in zip(*parts, strict=True))
    mean, spread = inputs[::20].mean(axis=0), inputs[::20].std(axis=0) + 1e-2
    layers = []
    for rows, columns in pairwise((inputs.shape[1], *hidden, outcomes.shape[1])):
        layers += [rng.normal(0, rows**-0.5, (rows, columns)).astype(np.float32), np.zeros(columns, np.float32)]
    layers[-2] *= 0.3
    layers[-1] -= 3
    speeds, scales = [0 * layer for layer in layers], [0 * layer for layer in layers]
    for step in range(steps):
        drawn = rng.integers(len(inputs), size=batch)
        values = [(inputs[drawn] - mean) / spread]
        for weights, biases in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values.append(np.maximum(values[-1] @ weights + biases, 0))
        means = expected(values[-1] @ layers[-2] + layers[-1], counts)
        # Scaled down where a flood of jobs would outweigh all else.
        error = (means - outcomes[drawn]) / np.maximum(means, 1) * (worth[drawn, None] / batch)
        slopes = []
        for weights, before in zip(layers[-2::-2], values[::-1], strict=True):
            slopes = [before.T @ error, error.sum(axis=0), *slopes]
            if before is not values[0]:
                error = error @ weights.T * (before > 0)
        rate = 5e-3 * min(step / 200, 1 - step / steps)
        for layer, slope, speed, scale in zip(layers, slopes, speeds, scales, strict=True):
            speed[...] += 0.1 * (slope - speed) + 1e-20  # the tiniest floats are slow
            scale[...] += 0.005 * (slope * slope - scale) + 1e-25
            layer[...] -= rate * (speed / (np.sqrt(scale) + 1e-8) + (decay * layer if layer.ndim == 2 else 0))
    layers[0] /= spread[:, None]
    layers[1] -= mean @ layers[0]
    tables = [np.vstack(pair).tolist() for pair in zip(layers[::2], layers[1::2], strict=True)]
    return ["; ".join(" ".join(f"{value:.4f}" for value in row) for row in table) for table in tables]


def fit_users(runs: list[tuple[list[Job], Stretch]]) -> list[str]:
    # Users submit the same jobs whatever the size of the cluster, so each span of days counts once.
    spans = {(stretch.log, stretch.first_day): (jobs, stretch.nodes) for jobs, stretch in reversed(runs)}
    parts = [user_examples(jobs, nodes, seed) for seed, (jobs, nodes) in enumerate(spans.values())]
    return train(parts, 1, (32, 16), steps=10000, decay=0.05)


def fit_depths(parts: list[Examples]) -> list[str]:
    return train(parts, WINDOWS, (48, 24), steps=24000, decay=0.2)


def as_source(**networks: list[str]) -> str:
    source = (
        '"""The weights of the two networks. Written by benchmarks/fit_policy.py; do not edit.\n\n'
        "Fitted on logs of the Parallel Workloads Archive (Feitelson, Tsafrir and Krakov):\n"
        'KTH SP2, NASA iPSC, LPC EGEE, HPC2N and LLNL Atlas.\n"""\n'
    )
    for name, layers in networks.items():
        tables = "".join(f'    """\n{textwrap.fill(layer, 120)}\n""",\n' for layer in layers)
        source += f"\n{name} = (\n{tables})\n"
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    runs = read_stretches(folder)
    users = fit_users(runs)
    depths = fit_depths([depth_examples(jobs, run.nodes, seed, users) for seed, (jobs, run) in enumerate(runs)])
    target = Path(__file__).parents[1] / "controller/allocator/policy/adaptive/weights.py"
    target.write_text(as_source(USERS=users, DEPTHS=depths))
    print(f"Wrote {target}.")


if __name__ == "__main__":
    main()
