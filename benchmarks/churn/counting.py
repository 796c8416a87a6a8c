"""Counts the wakes that ran nothing, and the waits. Only the cause of a wake is taken from gridnap. No I/O."""

import math
import re
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.churn.workload import NODES

LAG_S = 30  # from the reading behind a wake until its node has power


class Start(NamedTuple):
    """Of a job or an array's task."""

    job: str
    at_s: float
    end_s: float
    nodes: tuple[str, ...]


class Wake(NamedTuple):
    node: str
    on_s: float
    ready_s: float
    off_s: float  # infinite if it was on at the end
    reason: str


@dataclass
class Record:
    span_s: float  # in which jobs came
    submitted_s: dict[str, float] = field(default_factory=dict)  # by job
    deleted_s: dict[str, float] = field(default_factory=dict)
    starts: list[Start] = field(default_factory=list)
    wakes: list[Wake] = field(default_factory=list)
    switchings: list[tuple[float, bool]] = field(default_factory=list)  # when, and whether on; all were on before

    @property
    def mean_nodes_on(self) -> float:
        changes = ((1 if is_on else -1, min(max(at_s / self.span_s, 0), 1)) for at_s, is_on in self.switchings)
        return NODES + sum(change * (1 - share_gone) for change, share_gone in changes)


def ran_nothing(record: Record, wake: Wake) -> bool:
    return not any(wake.node in start.nodes and wake.on_s <= start.at_s < wake.off_s for start in record.starts)


def cause(record: Record, wake: Wake) -> str:
    if not (found := re.search(r"for job (\S+)", wake.reason)):
        return f"woken {wake.reason.partition(';')[0]}"
    starts = [start for start in record.starts if start.job == found[1] and start.at_s > wake.on_s - LAG_S]
    last_s = max((start.at_s for start in starts), default=math.inf)
    if record.deleted_s.get(found[1], math.inf) < max(wake.ready_s, last_s):
        return "its job was deleted"
    if not starts:
        return "its job had started already"
    nodes = {node for start in starts for node in start.nodes}
    if any(wake.on_s - LAG_S < own.end_s <= last_s and not nodes.isdisjoint(own.nodes) for own in record.starts):
        return "other jobs ended meanwhile, and its job took their room"
    if any(own.node in nodes and wake.on_s - LAG_S < own.ready_s <= last_s for own in record.wakes):
        return "its job took other nodes that were waking"
    return "its job took room that was free all along"


def is_for_job(wake: Wake) -> bool:
    return "interactive" not in wake.reason and "spare" not in wake.reason


def report(records: list[Record]) -> tuple[float, str]:
    """The share of the wakes for jobs that ran nothing, and all the figures in words."""
    wakes = [(record, wake) for record in records for wake in record.wakes]
    unused = [(record, wake) for record, wake in wakes if ran_nothing(record, wake)]
    for_jobs, unused_for_jobs = (sum(is_for_job(wake) for _, wake in own) for own in (wakes, unused))
    waits_s = sorted(start.at_s - record.submitted_s[start.job] for record in records for start in record.starts)
    share = unused_for_jobs / max(for_jobs, 1)
    lines = [
        f"woken for jobs: {for_jobs}, of which {unused_for_jobs} ran nothing ({share:.1%})",
        f"woken in all: {len(wakes)}, of which {len(unused)} ran nothing ({len(unused) / max(len(wakes), 1):.1%})",
        *(f"  {count:4} {words}" for words, count in Counter(cause(*own) for own in unused).most_common()),
        f"nodes on: {statistics.fmean(record.mean_nodes_on for record in records):.2f} on average",
        f"waits of {len(waits_s)} jobs and tasks: mean {statistics.fmean(waits_s):.1f} s, "
        f"95th percentile {waits_s[int(0.95 * len(waits_s))]:.0f} s, longest {waits_s[-1]:.0f} s",
    ]
    return share, "\n".join(lines)
