"""OAR's jobs that ran on the same resources at the same time. Each resource's time must count once."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from controller.replay.logs.records import ALWAYS_CREDIBLE_RUN_S, REPEATED, Collector, LoggedJob

SHARED = "shared its cores with another job, whose record covers them"


class SharingJob(NamedTuple):
    started_s: float
    line: int
    job: LoggedJob
    resources: frozenset[int]


@dataclass
class _Use:
    """A job, or as much of it as no earlier job covers."""

    own: SharingJob
    stopped_s: float


def add_without_overlap(jobs: list[SharingJob], collector: Collector) -> None:
    uses: list[_Use] = []
    latest: dict[int, _Use] = {}  # by resource
    seen = set()
    for own in sorted(jobs, key=lambda own: (own.started_s, -len(own.resources), -own.job.run_s, own.job.id, own.line)):
        if (own.job.id, own.started_s) in seen:
            collector.skip(REPEATED, own.line)
            continue
        seen.add((own.job.id, own.started_s))
        stopped_s, count_before = own.started_s + own.job.run_s, len(uses)
        by_free_s = defaultdict(set)
        for resource in own.resources:
            by_free_s[max(own.started_s, latest[resource].stopped_s if resource in latest else 0)].add(resource)
        for free_s, resources in sorted(by_free_s.items()):
            if free_s >= stopped_s:
                break
            earlier = latest[min(resources)] if free_s > own.started_s else None
            if (
                earlier
                and earlier.own.resources == resources
                and all(latest[resource] is earlier for resource in resources)
                and stopped_s - earlier.own.started_s <= ALWAYS_CREDIBLE_RUN_S
            ):
                earlier.stopped_s = stopped_s  # as a job of its own, it could be given other nodes
                continue
            job = own.job._replace(submitted_epoch_s=free_s) if earlier else own.job
            if resources != own.resources:
                job = job._replace(slots=len(resources), node_count=None)
            uses.append(_Use(SharingJob(free_s, own.line, job, frozenset(resources)), stopped_s))
            latest.update(dict.fromkeys(resources, uses[-1]))
        if len(uses) == count_before:
            collector.skip(SHARED, own.line)
        if any(free_s > own.started_s for free_s in by_free_s):
            collector.note("Where jobs shared cores, as by time-sharing, those cores count once.")
    for use in uses:
        collector.add(use.own.line, use.own.job._replace(run_s=use.stopped_s - use.own.started_s), use.own.started_s)
