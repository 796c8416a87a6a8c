"""Fits the adaptive policy's forecast on job logs, and writes controller/allocator/adaptive/weights.py.

    python -m benchmarks.fit_policy FOLDER

FOLDER holds the logs of the Parallel Workloads Archive that STRETCHES names.
"""

import argparse
import gzip
import heapq
import re
import textwrap
from bisect import bisect_left, bisect_right, insort
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller.allocator.adaptive.demand import BLOCKED_SEEN, SIGNALS, Demand
from controller.allocator.adaptive.depths import edges_up_to
from controller.allocator.adaptive.facts import JobFacts, Situation, Traits

WINDOWS_S = (150, 600, 1800)
DAY_S = 86400
HIDDEN = (32, 16)
EPOCHS = 8
BATCH = 512
MOMENTS_PER_DAY = 130


class Stretch(NamedTuple):
    log: str
    first_day: int  # after the log's first job
    days: int
    nodes: int
    cores: int = 1
    is_bare: bool = False  # as from an engine that tells no users and no limits


KTH, NASA, LPC, HPC2N, ATLAS = "KTH-SP2", "NASA-iPSC", "LPC-EGEE", "HPC2N", "LLNL-Atlas"
# The days on which the policy is measured are left out. Other sizes than the true one vary the load.
STRETCHES = (
    Stretch(KTH, 0, 30, 100),
    Stretch(KTH, 146, 65, 100),
    Stretch(KTH, 211, 65, 100),
    Stretch(KTH, 146, 40, 150),
    Stretch(KTH, 211, 40, 400),
    Stretch(KTH, 186, 20, 100, is_bare=True),
    Stretch(NASA, 56, 36, 128),
    Stretch(NASA, 56, 36, 144),
    Stretch(NASA, 56, 36, 320),
    Stretch(LPC, 126, 56, 140),
    Stretch(LPC, 126, 40, 400),
    Stretch(LPC, 166, 16, 140, is_bare=True),
    Stretch(HPC2N, 200, 60, 240),
    Stretch(HPC2N, 500, 60, 240),
    Stretch(HPC2N, 600, 60, 400),
    Stretch(HPC2N, 800, 60, 240),
    Stretch(HPC2N, 1000, 60, 240),
    Stretch(HPC2N, 1180, 40, 600),
    Stretch(ATLAS, 56, 80, 1152, cores=8),
    Stretch(ATLAS, 56, 80, 2000, cores=8),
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
        nodes = -int(-(used if used > 0 else asked) // stretch.cores)
        if run_s > 0 and 0 < nodes <= stretch.nodes:
            facts = JobFacts(str(len(jobs)), str(user), nodes, limit_s if limit_s > 0 else None, at)
            if stretch.is_bare:
                facts = facts._replace(user="", limit_s=None)
            jobs.append(Job(facts, nodes, run_s, max(run_s, limit_s)))
    return jobs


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


def observe(jobs: list[Job], nodes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Runs the jobs on nodes that never sleep. Returns the signals at random moments, and what followed each."""
    demand, traits = Demand(), Traits(nodes, 150, 85, 18150)
    coming, queue, plan, ends, empty = jobs[::-1], [], [], [], nodes
    starts, moments, signals = [], [], []
    while coming:
        now = min(coming[-1].facts.submitted_at, ends[0][0] if ends else np.inf)
        while ends and ends[0][0] <= now:
            _, planned_at, job = heapq.heappop(ends)
            plan.remove((planned_at, job.nodes))
            empty += job.nodes
            demand.ended(now, job.facts.id)
        while coming and coming[-1].facts.submitted_at <= now:
            queue.append(coming.pop())
            demand.submitted(now, queue[-1].facts)
        for job in backfill(now, queue, plan, empty):
            queue.remove(job)
            heapq.heappush(ends, (now + job.run_s, now + job.planned_s, job))
            empty -= job.nodes
            starts.append((now, empty))
            demand.placed(now, job.facts, job.nodes, 0)
        situation = Situation(now, now % (7 * DAY_S), traits, empty, 0, 0, [job.facts for job in queue[:BLOCKED_SEEN]])
        demand.saw(now, situation)
        if not (coming and empty):
            continue
        quiet_s = min(coming[-1].facts.submitted_at, ends[0][0] if ends else np.inf) - now
        # More is decided just after an event than hours later, so moments are drawn more densely there.
        span = np.sqrt(quiet_s / 600 + 0.05) - np.sqrt(0.05)
        for draw in np.sort(rng.uniform(0, span, rng.poisson(span * MOMENTS_PER_DAY / 80))).tolist():
            at = now + 600 * ((draw + np.sqrt(0.05)) ** 2 - 0.05)
            signals.append(demand.signals(at, situation._replace(week_s=at % (7 * DAY_S)), edges_up_to(empty)).T)
            moments.append((at, empty))
    times = [at for at, _ in starts]
    outcomes = [
        outcome(at, empty, starts[bisect_right(times, at) : bisect_left(times, at + WINDOWS_S[-1])])
        for at, empty in moments
    ]
    return np.concatenate(signals, dtype=np.float32), np.concatenate(outcomes, dtype=np.float32)


def outcome(now: float, empty: int, starts: list[tuple[float, int]]) -> np.ndarray:
    """For each bin and window: the jobs that are first to need a depth in it, and the share of it that gets used."""
    edges = edges_up_to(empty)
    jobs, deepest = np.zeros((len(edges) - 1, len(WINDOWS_S))), np.zeros(len(WINDOWS_S))
    least_empty = empty
    for at, left_empty in starts:
        if left_empty < least_empty:
            least_empty = left_empty
            window = bisect_left(WINDOWS_S, at - now)
            jobs[edges.searchsorted(empty - left_empty) - 1, window:] += 1
            deepest[window:] = empty - left_empty
    return np.hstack((jobs, ((deepest - edges[:-1, None]) / np.diff(edges)[:, None]).clip(0, 1)))


def train(signals: np.ndarray, outcomes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Adam on a Poisson loss for the jobs and a logistic one for the used share. Returns weights, biases, ..."""
    mean, spread = signals.mean(axis=0), signals.std(axis=0) + 1e-3
    signals = (signals - mean) / spread
    widths = (signals.shape[1], *HIDDEN, outcomes.shape[1])
    layers = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32)]
    layers[-1] -= 3
    speeds, scales = [0 * layer for layer in layers], [0 * layer for layer in layers]
    steps, windows = EPOCHS * len(signals) // BATCH, len(WINDOWS_S)
    for step in range(steps):
        rows = rng.integers(len(signals), size=BATCH)
        values = [signals[rows]]
        for weights, biases in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values.append(np.maximum(values[-1] @ weights + biases, 0))
        expected = np.exp(np.minimum(values[-1] @ layers[-2] + layers[-1], 8))
        expected[:, windows:] /= 1 + expected[:, windows:]
        # Scaled down where a flood of jobs would outweigh all else.
        error = (expected - outcomes[rows]) / np.maximum(expected, 1) / BATCH
        slopes = []
        for weights, inputs in zip(layers[-2::-2], values[::-1], strict=True):
            slopes = [inputs.T @ error, error.sum(axis=0), *slopes]
            if inputs is not values[0]:
                error = error @ weights.T * (inputs > 0)
        rate = 4e-3 * min(step / 200, 1 - step / steps)
        for layer, slope, speed, scale in zip(layers, slopes, speeds, scales, strict=True):
            speed += 0.1 * (slope - speed)
            scale += 0.005 * (slope * slope - scale)
            layer -= rate * (speed / (np.sqrt(scale) + 1e-8) + (0.05 * layer if layer.ndim == 2 else 0))
    layers[0] /= spread[:, None]
    layers[1] -= mean @ layers[0]
    return layers


def as_source(layers: list[np.ndarray]) -> str:
    def row(values: np.ndarray, label: str = "") -> str:
        text = f"{label}({', '.join(f'{value:.4f}' for value in values.tolist())}),"
        return textwrap.fill(text, 120, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"

    source = '"""The weights of the forecast. Written by benchmarks/fit_policy.py; do not edit."""\n\n# fmt: off\n'
    named = "".join(row(weights, f'"{name}": ') for name, weights in zip(SIGNALS, layers[0], strict=True))
    source += f"FIRST = {{\n{named}}}\n"
    for name, rows in (("SECOND", layers[2]), ("LAST", layers[4]), ("BIASES", layers[1::2])):
        source += f"{name} = (\n{''.join(map(row, rows))})\n"
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    seen = [
        observe(read_jobs(folder, stretch), stretch.nodes, np.random.default_rng(seed))
        for seed, stretch in enumerate(STRETCHES)
    ]
    signals, outcomes = (np.concatenate(part) for part in zip(*seen, strict=True))
    target = Path(__file__).parents[1] / "controller/allocator/adaptive/weights.py"
    target.write_text(as_source(train(signals, outcomes, np.random.default_rng(0))))
    print(f"Fitted {target} on {len(signals)} examples.")


if __name__ == "__main__":
    main()
