"""Plays one log under one policy."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from controller.allocator.records import PolicyRecord
from controller.replay.fast.loop import FastLoop
from controller.replay.job_columns import JobColumns
from controller.replay.logs.records import LoggedJob
from controller.replay.replay_loop import ReplayLoop
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.site import Policy, Site

JOBS_PER_PROGRESS = 200
ALLOCATIONS_PER_COLLECTION = 200_000


@dataclass
class Result:
    policy: Policy
    seconds: float
    joules: float
    wasted_joules: float
    boots: int
    mean_boot_delay_s: float
    mean_wait_s: float
    mean_reopening_delay_s: float  # the part of the boot delay in which no node had to boot
    reopening_share: float  # of the jobs
    switchings: list[tuple[float, str, str]]  # time, verb, node
    learned: PolicyRecord | None  # None unless the policy has seen enough to be trained


@contextlib.contextmanager
def collecting_garbage_rarely() -> Iterator[None]:
    """A replay makes millions of objects and hardly any cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@collecting_garbage_rarely()
def play(
    site: Site,
    jobs: Sequence[LoggedJob] | JobColumns,
    policy: Policy,
    progress: Callable[[float], None] = lambda share: None,
    *,
    keeps_switchings: bool = False,
    loop: type[ReplayLoop] = FastLoop,
) -> Result:
    replayed = ReplayedCluster(site, jobs, in_blocks=loop.switches_blocks, keeps_switchings=keeps_switchings)
    daemon = None if policy.kind == "always-on" else loop(site, site.settings_for(policy), replayed)
    while replayed.ended < len(jobs):
        until_ended = min(replayed.ended + JOBS_PER_PROGRESS, len(jobs))
        if daemon:
            daemon.run_until_ended(until_ended)
        else:
            _run_unwatched(replayed, until_ended)
        progress(replayed.ended / len(jobs))
    energy = replayed.nodes.energy(replayed.now)
    return Result(
        policy,
        seconds=replayed.now - replayed.began_at,
        joules=energy.joules,
        wasted_joules=energy.wasted_joules,
        boots=replayed.boots,
        mean_boot_delay_s=replayed.delay_s / len(jobs),
        mean_wait_s=replayed.wait_s / len(jobs),
        mean_reopening_delay_s=replayed.reopening_delay_s / len(jobs),
        reopening_share=replayed.reopening_jobs / len(jobs),
        switchings=replayed.switchings,
        learned=daemon.learned() if daemon else None,
    )


def _run_unwatched(replayed: ReplayedCluster, until_ended: int) -> None:
    while replayed.ended < until_ended:
        replayed.advance(replayed.next_event_at)
    replayed.changed_runs.clear()
    replayed.nodes.changed.clear()
