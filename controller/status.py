"""The state as plain data, for `status`, `why` and the web. docs/commands.md lists the fields that are promised."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from controller import __version__, names
from controller.allocator import appearance, draws, gauge_status, maintenance, old_disables
from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster
from controller.allocator.limits.room import SiteLimits
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES
from controller.cycle import ClusterRun, State, limits_of_site, sample
from controller.model.api import Document
from controller.model.history import NodeState
from controller.model.jobs import Job, JobState

MAX_LISTED_JOBS = 100


def describe(state: State, warnings: Sequence[str]) -> Document:
    runs = list(state.values())
    jobs = ((run, job) for run in runs for job in itertools.islice(unstarted_jobs(run), MAX_LISTED_JOBS))
    return {
        **summarise(state, warnings),
        "nodes": [node for run in runs for node in describe_nodes(run, list(run.cluster.nodes))],
        "jobs": [describe_job(run, job) for run, job in jobs],
    }


def summarise(state: State, warnings: Sequence[str]) -> Document:
    runs, room = list(state.values()), limits_of_site(state)
    warnings = [*warnings, *(text for _, _, text in room.troubles(runs[0].cluster.now)), *room.excesses()]
    warnings += room.stalled_wakes()
    return {
        "version": __version__,
        "epoch_s": runs[0].cluster.epoch_s,
        "dry_run": runs[0].cluster.dry_run,
        "warnings": [*warnings, *(warning for run in runs for warning in _warnings(run))],
        "limits": list(_limits(room)),
        "clusters": [_cluster(run) for run in runs],
    }


def _limits(room: SiteLimits) -> Iterator[Document]:
    for limit in room.watt_limits:
        allowed_watts = limit.watts if limit.watts < math.inf else None
        yield {"name": limit.name, "allowed_watts": allowed_watts, "watts": limit.drawn_watts, "tripped": None}
    for trip in room.trips:
        yield {"name": trip.name, "allowed_watts": None, "watts": None, "tripped": trip.cause or None}


def _cluster(run: ClusterRun) -> Document:
    cluster, figures = run.cluster, dataclasses.asdict(sample(run))
    del figures["time_s"]
    waits_s = _waits_for_boots_s(run)
    return {
        "name": figures.pop("cluster"),
        "pause": cluster.record.pause or None,
        "paused_by": cluster.record.paused_by or None,
        "engine": cluster.settings.engine,
        "policy": cluster.settings.policy,
        "delay_budget_s": cluster.settings.delay_budget_s if run.learning else None,
        "mean_boot_delay_s": run.learning.budget.mean_delay_s if run.learning else None,
        "reading_age_s": cluster.now - cluster.good_reading.finished_at if cluster.good_reading else None,
        "reading_error": (cluster.reading.error or None) if cluster.reading else None,
        "blindness": cluster.engine_error or None,
        **figures,
        "always_on_watts": run.meter.watts + run.meter.saved_watts,
        "saved_kwh_by_baseline": run.meter.saved_kwh_by_baseline,
        "states": dict.fromkeys(NodeState, 0) | Counter(state for _, state in _states(run)),
        "waiting_jobs": sum(1 for _ in unstarted_jobs(run)),
        "jobs_waiting_for_boots": len(waits_s),
        "longest_wait_for_boots_s": max(waits_s, default=0.0),
        "pools": [
            {"name": pool.name, "status": pool.status, "tasks": dict(pool.tasks)}
            for pool in run.tree.root.children.values()
        ],
    }


def unstarted_jobs(run: ClusterRun) -> Iterator[Job]:
    return (job for job in run.tree.jobs.values() if job.unstarted_tasks)


def _waits_for_boots_s(run: ClusterRun) -> list[float]:
    now, needed_at = run.cluster.now, (watch.record.needed_at for watch in run.allocation.watch.watches.values())
    return [now - since for since in needed_at if since is not None and since <= now]


def _states(run: ClusterRun) -> Iterator[tuple[Node, NodeState]]:
    is_blind = bool(run.cluster.engine_error)
    return ((node, appearance.state_of(node, is_blind=is_blind)) for node in run.cluster.nodes.values())


def describe_map(run: ClusterRun) -> Document:
    groups: dict[str, Document] = defaultdict(lambda: {"nodes": [], "states": []})
    for node, state in _states(run):
        group = groups[node.group.label]
        group["nodes"].append(node.name)
        group["states"].append(state)
    return {"name": run.cluster.name, "groups": [{"name": name, **group} for name, group in groups.items()]}


def stops(run: ClusterRun) -> Iterator[tuple[str, str]]:
    """What gridnap has stopped doing by itself, and why."""
    cluster = run.cluster
    if cluster.has_common_wake_fault or (cluster.snapshot and cluster.snapshot.brake and not cluster.engine_error):
        yield "sleeping nodes", f"{cluster.name}: {cluster.sleep_brake}"
    if len(cluster.record.failed_halts) >= COMMON_CAUSE_FAILURES:
        failed = names.fold(cluster.record.failed_halts)
        yield "sleeping many nodes at once", f"{failed}: all failed to sleep; one node is tried at a time"
    if cluster.failed_together:
        failed = names.fold(cluster.failed_together)
        yield "repairs", f"{failed}: failed together, so none of them is repaired; look for a common cause"
    if cluster.culprits:
        yield "clearing errors", f"{'; '.join(cluster.culprits.values())}; none is cleared until it is deleted or held"


def _problem(cluster: Cluster, node: Node) -> str:
    record, seen = node.record, node.seen
    if maintenance.progress(cluster, node) == "failed":
        return "never came up for its maintenance"
    if maintenance.progress(cluster, node) == "open":
        return "in maintenance, but someone has opened it to jobs"
    if maintenance.is_stuck_after(node):
        return "down or unhealthy after its maintenance, so it stays closed"
    if record.quarantine:
        mend = "it may need its button pressed" if "its button" in record.quarantine else "see `gridnap why`"
        return f"quarantined; {mend}"
    if record.needs_person:
        return record.repair_note
    if record.doubted_disables:
        return old_disables.describe_doubt(node)
    return (
        "not listed by the engine" if cluster.snapshot and seen is None else node.unfit or (seen and seen.trouble) or ""
    )


def _warnings(run: ClusterRun) -> Iterator[str]:
    cluster = run.cluster
    brake = [f"{cluster.name}: {cluster.sleep_brake}"] if cluster.sleep_brake else []
    yield from dict.fromkeys([*brake, *(text for _, text in stops(run))])
    if cluster.record.pause:
        what = "sleeps and wakes are" if cluster.record.pause == "all" else "sleeps are"
        yield f"{cluster.name}: {what} {cluster.pause_note}; `gridnap resume` ends that"
    if cluster.switch_error:
        yield f"{cluster.name}: the engine lacks part of what keeps jobs off closed nodes: {cluster.switch_error}"
    by_problem = defaultdict(list)
    for name, node in cluster.nodes.items():
        by_problem[_problem(cluster, node)].append(name)
    yield from (f"{names.fold(nodes)}: {problem}" for problem, nodes in by_problem.items() if problem)
    yield from (f"{cluster.name}: nothing is lent, as {why}" for why in run.lender.problems.values() if why)
    yield from run.gauging.warnings()
    for job in run.allocation.stuck_jobs()[:1]:
        yield f"job {job.id} may hold up the jobs behind it: {run.allocation.verdict(cluster, job)}"
    yield from cluster.snapshot.warnings if cluster.snapshot else ()


def describe_nodes(run: ClusterRun, node_names: Sequence[str]) -> list[Document]:
    is_blind = bool(run.cluster.engine_error)
    return [_node(run, run.cluster.nodes[name], is_blind=is_blind) for name in node_names]


def _node(run: ClusterRun, node: Node, *, is_blind: bool) -> Document:
    state = appearance.state_of(node, is_blind=is_blind)
    return {
        "name": node.name,
        "cluster": run.cluster.name,
        "group": node.group.label,
        "state": state,
        "reason": appearance.reason_of(run.cluster, node, state),
        "slots": node.seen.slots if node.seen else 0,
        "slots_used": node.seen.slots_used if node.seen else 0,
        **gauge_status.describe(node, state, run.cluster.now),
        "ours": node.phase not in OPEN_PHASES,
        "order": node.record.order or None,
        "condition": appearance.condition_of(node, state, is_blind=is_blind),
        "maintenance": maintenance.progress(run.cluster, node),
        "lent_to": node.record.loan.queue if node.record.loan else None,
        "proven": node.is_proven,
        "boot_s": node.record.boot_s,
    }


def node_figures(run: ClusterRun, node_names: Sequence[str]) -> list[Document]:
    """For the metrics, at a part of the cost of `describe_nodes`."""
    cluster, is_blind, figures = run.cluster, bool(run.cluster.engine_error), []
    for node in map(cluster.nodes.__getitem__, node_names):
        state = appearance.state_of(node, is_blind=is_blind)
        condition, draw = (
            appearance.condition_of(node, state, is_blind=is_blind),
            draws.draw_of(node, state, cluster.now),
        )
        labels = {"cluster": cluster.name, "group": node.group.label, "node": node.name, "state": state.value}
        figures.append({**labels, "condition": condition, "watts": draw.watts if draw.source else None})
    return figures


def describe_job(run: ClusterRun, job: Job) -> Document:
    running_on = names.fold({node for tasks in job.tasks for node in tasks.nodes})
    reason = run.cluster.engine_error or run.allocation.verdict(run.cluster, job) or run.tree.obstacle(job)
    return {
        "id": job.id,
        "cluster": run.cluster.name,
        "name": job.name,
        "user": job.user,
        "pool": job.pool,
        "state": run.tree.status_of(job),
        "slots": job.slots,
        "submitted_epoch_s": job.submitted_epoch_s,
        "waiting_tasks": job.count(JobState.WAITING),
        "reason": reason or f"it runs on {running_on}",
    }
