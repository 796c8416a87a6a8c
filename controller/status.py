"""The state as plain data, for `status`, `why` and the web. docs/commands.md lists the fields that are promised."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from controller import __version__, names
from controller.allocator import appearance, gauge_status
from controller.allocator.cluster import COMMON_CAUSE_FAILURES
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES
from controller.cycle import ClusterRun, State, sample
from controller.model.jobs import Job, JobState

MAX_LISTED_JOBS = 100

Document = dict[str, Any]


def describe(state: State, warnings: Sequence[str]) -> Document:
    runs = list(state.values())
    return {
        "version": __version__,
        "epoch_s": runs[0].cluster.epoch_s,
        "dry_run": runs[0].cluster.dry_run,
        "warnings": [*warnings, *(warning for run in runs for warning in _warnings(run))],
        "clusters": [_cluster(run) for run in runs],
        "nodes": [node for run in runs for node in describe_nodes(run, list(run.cluster.nodes))],
        "jobs": [describe_job(run, job) for run in runs for job in itertools.islice(_unstarted(run), MAX_LISTED_JOBS)],
    }


def _cluster(run: ClusterRun) -> Document:
    cluster, figures = run.cluster, dataclasses.asdict(sample(run))
    del figures["time_s"]
    return {
        "name": figures.pop("cluster"),
        "pause": cluster.record.pause or None,
        "policy": cluster.settings.policy,
        "delay_budget_s": cluster.settings.delay_budget_s if run.learning else None,
        "mean_boot_delay_s": run.learning.budget.mean_delay_s if run.learning else None,
        "reading_age_s": cluster.now - cluster.good_reading.finished_at if cluster.good_reading else None,
        "reading_error": (cluster.reading.error or None) if cluster.reading else None,
        **figures,
        "always_on_watts": run.meter.watts + run.meter.saved_watts,
        "saved_kwh_by_baseline": run.meter.saved_kwh_by_baseline,
        "waiting_jobs": sum(1 for _ in _unstarted(run)),
        "pools": [
            {"name": pool.name, "status": pool.status, "tasks": dict(pool.tasks)}
            for pool in run.tree.root.children.values()
        ],
    }


def _unstarted(run: ClusterRun) -> Iterator[Job]:
    return (job for job in run.tree.jobs.values() if any(not tasks.nodes for tasks in job.tasks))


def _warnings(run: ClusterRun) -> Iterator[str]:
    cluster = run.cluster
    if brake := cluster.sleep_brake:
        yield f"{cluster.name}: {brake}"
    if cluster.record.pause:
        what = "sleeps and wakes are" if cluster.record.pause == "all" else "sleeps are"
        yield f"{cluster.name}: {what} {cluster.pause_note}; `gridnap resume` ends that"
    if len(cluster.record.failed_halts) >= COMMON_CAUSE_FAILURES:
        yield f"{names.fold(cluster.record.failed_halts)}: all failed to sleep; one node is tried at a time"
    by_problem = defaultdict(list)
    for name, node in cluster.nodes.items():
        unlisted = "not listed by the engine" if cluster.snapshot and node.seen is None else ""
        quarantined = "quarantined" if node.record.quarantine else ""
        by_problem[quarantined or unlisted or node.unfit or (node.seen.trouble if node.seen else "")].append(name)
    yield from (f"{names.fold(nodes)}: {problem}" for problem, nodes in by_problem.items() if problem)
    yield from run.gauging.warnings()
    for job in run.allocation.stuck_jobs()[:1]:
        yield f"job {job.id} may hold up the jobs behind it: {run.allocation.verdict(cluster, job)}"
    yield from cluster.snapshot.warnings if cluster.snapshot else ()


def describe_nodes(run: ClusterRun, node_names: Sequence[str]) -> list[Document]:
    is_blind = bool(run.cluster.blindness)
    return [_node(run, run.cluster.nodes[name], is_blind=is_blind) for name in node_names]


def _node(run: ClusterRun, node: Node, *, is_blind: bool) -> Document:
    state = appearance.state_of(node, is_blind=is_blind)
    return {
        "name": node.name,
        "cluster": run.cluster.name,
        "state": state,
        "reason": appearance.reason_of(run.cluster, node, state),
        "slots": node.seen.slots if node.seen else 0,
        "slots_used": node.seen.slots_used if node.seen else 0,
        **gauge_status.describe(node, state, run.cluster.now),
        "ours": node.phase not in OPEN_PHASES,
        "order": node.record.order or None,
        "proven": node.is_proven,
        "boot_s": node.record.boot_s,
    }


def describe_job(run: ClusterRun, job: Job) -> Document:
    running_on = names.fold({node for tasks in job.tasks for node in tasks.nodes})
    reason = run.cluster.blindness or run.allocation.verdict(run.cluster, job) or run.tree.obstacle(job)
    return {
        "id": job.id,
        "cluster": run.cluster.name,
        "name": job.name,
        "user": job.user,
        "pool": job.pool,
        "state": run.tree.status_of(job),
        "waiting_tasks": job.count(JobState.WAITING),
        "reason": reason or f"it runs on {running_on}",
    }
