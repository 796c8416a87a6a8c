"""Reads what the dry runs saw of one cluster, as jobs that can be replayed."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from controller.errors import GridnapError
from controller.ledger.steady_spans import whole_spans
from controller.ledger.tables import seen_jobs, seen_nodes
from controller.model.history import JOULES_PER_KWH, NodeState
from controller.replay.logs.records import LoggedJob

MAX_TASKS = 1_000_000

Interval = tuple[float, float]


@dataclass
class Seen:
    watched: list[Interval] = field(default_factory=list)  # in order, and apart
    slots: dict[str, int] = field(default_factory=dict)  # of the nodes that were ever in use
    boots_s: dict[str, float] = field(default_factory=dict)  # where timed
    jobs: list[LoggedJob] = field(default_factory=list)  # each comes when it was seen to start
    newcomers: set[str] = field(default_factory=set)  # those that were not found running
    job_count: int = 0  # the engine's jobs that ran in the period
    used_kwh: float = 0.0  # in the period


def read_seen(
    connection: sa.Connection, cluster: str, nodes: Collection[str], warm_up_s: float, start_s: float, end_s: float
) -> Seen:
    """From `warm_up_s` on. The period begins at `start_s`."""
    seen, spans = Seen(), whole_spans(connection).c
    listed = connection.execute(sa.select(seen_nodes).where(seen_nodes.c.cluster == cluster).order_by("id")).all()
    by_run, usable = defaultdict[int, list[Interval]](list), defaultdict[str, list[Interval]](list)
    query = sa.select(spans.session_id, spans.node, spans.state, spans.start_s, spans.end_s, spans.watts).where(
        spans.session_id.in_({row.session_id for row in listed}),
        spans.cluster == cluster,
        spans.state != NodeState.UNKNOWN.value,
        spans.end_s > warm_up_s,
        spans.start_s < end_s,
    )
    for run, node, state, from_s, to_s, watts in connection.execute(query):
        interval = max(from_s, warm_up_s), min(to_s, end_s)
        by_run[run].append(interval)
        if state in (NodeState.IDLE, NodeState.BUSY):
            usable[node].append(interval)
        seen.used_kwh += watts * max(interval[1] - max(from_s, start_s), 0) / JOULES_PER_KWH
    seen.watched = _merged(itertools.chain(*by_run.values()))
    known = [row for row in listed if row.node in nodes and row.node in usable and row.time_s < end_s]
    seen.slots = {row.node: row.slots for row in known}
    seen.boots_s = {row.node: row.boot_s for row in known if row.boot_s}
    if seen.watched and seen.slots:
        jobs = seen_jobs.c
        wanted = sa.select(seen_jobs).where(jobs.session_id.in_(by_run), jobs.cluster == cluster, jobs.start_s < end_s)
        rows = connection.execute(wanted.order_by(jobs.id))
        _add_jobs(seen, rows, {run: max(to_s for _, to_s in own) for run, own in by_run.items()}, start_s, end_s)
        seen.jobs += (job for name in seen.slots for job in _filler_jobs(seen, name, _merged(usable[name])))
        seen.jobs.sort(key=lambda job: job.submitted_epoch_s)
    return seen


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for from_s, to_s in sorted(intervals):
        if merged and from_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(to_s, merged[-1][1])
        elif to_s > from_s:
            merged.append((from_s, to_s))
    return merged


def _add_jobs(seen: Seen, rows: Iterable[Any], run_ends_s: dict[int, float], start_s: float, end_s: float) -> None:
    onsets, all_slots, ids = [from_s for from_s, _ in seen.watched], sum(seen.slots.values()), set()
    # What ran when a dry run stopped keeps its nodes until the next one looks, and finds it again or not.
    resumed_s = {run: next((at for at in onsets if at >= last_s), end_s) for run, last_s in run_ends_s.items()}
    for row, tasks, ended_s in _with_ends(rows):
        from_s, to_s = max(row.start_s, onsets[0]), resumed_s[row.session_id] if ended_s is None else ended_s
        if to_s <= from_s:
            continue
        if len(seen.jobs) + tasks > MAX_TASKS:
            raise GridnapError(f"they have more than {MAX_TASKS:,} tasks; ask for a shorter period")
        if min(to_s, run_ends_s[row.session_id]) > start_s:
            ids.add(row.job_id)
        is_new = from_s > onsets[bisect.bisect(onsets, from_s) - 1]
        for number in range(len(seen.jobs), len(seen.jobs) + tasks):
            slots = min(row.slots, all_slots)
            seen.jobs.append(LoggedJob(str(number), row.user_name, from_s, to_s - from_s, slots, row.limit_s))
            if is_new:
                seen.newcomers.add(str(number))
    seen.job_count = len(ids)


def _with_ends(rows: Iterable[Any]) -> Iterator[tuple[Any, int, float | None]]:
    """Each batch's row, how many of its tasks, and when those ended."""
    running: dict[tuple[int, int], tuple[Any, int]] = {}
    for row in rows:
        key = row.session_id, row.batch
        if row.end_s is None:
            running[key] = row, row.tasks
            continue
        yield row, row.tasks, row.end_s
        if (left := running.pop(key, (row, 0))[1] - row.tasks) > 0:
            running[key] = row, left
    yield from ((row, tasks, None) for row, tasks in running.values())


def _filler_jobs(seen: Seen, node: str, usable: list[Interval]) -> Iterator[LoggedJob]:
    """A node that is held, disabled or silent saves nothing and takes no job, just as a full one."""
    edges = [-math.inf, *itertools.chain(*usable), math.inf]
    for out_s, back_s in zip(edges[::2], edges[1::2], strict=True):
        if any(max(from_s, out_s) < min(to_s, back_s) for from_s, to_s in seen.watched):
            from_s, to_s = max(out_s, seen.watched[0][0]), min(back_s, seen.watched[-1][1])
            yield LoggedJob(f"{node}@{from_s}", "", from_s, to_s - from_s, seen.slots[node])
