"""The state as plain data, for `status`, `why` and the web. docs/commands.md lists the fields that are promised."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from controller import __version__, names
from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster
from controller.allocator.energy import estimate
from controller.allocator.limits.site_limits import SiteLimits
from controller.allocator.node import public_state
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_protocols import own_switch
from controller.allocator.node.states import Emptying, InService
from controller.allocator.placement import waits
from controller.cycle import ClusterRun, State, limits_of_site, sample
from controller.dispatch.core.tree import rolled_up
from controller.model.api import Document
from controller.model.history import NodeState
from controller.model.jobs import Job, JobState

MAX_LISTED_JOBS = 100
_PLACEMENTS: dict[bool | None, str] = {True: "spread", False: "packed"}


def describe(state: State, warnings: Sequence[str]) -> Document:
    runs = list(state.values())
    jobs = ((run, job) for run in runs for job in itertools.islice(unstarted_jobs(run), MAX_LISTED_JOBS))
    return {
        **summarise(state, warnings),
        "nodes": [node for run in runs for node in describe_nodes(run, list(run.cluster.nodes))],
        "jobs": [describe_job(run, job) for run, job in jobs],
    }


def summarise(state: State, warnings: Sequence[str]) -> Document:
    runs, limits = list(state.values()), limits_of_site(state)
    warnings = [*warnings, *(text for _, _, text in limits.troubles(runs[0].cluster.now)), *limits.excesses()]
    warnings += limits.stalled_wakes()
    return {
        "version": __version__,
        "epoch_s": runs[0].cluster.epoch_s,
        "dry_run": runs[0].cluster.dry_run,
        "warnings": [*warnings, *(warning for run in runs for warning in _warnings(run))],
        "limits": list(_limits(limits)),
        "clusters": [_cluster(run) for run in runs],
    }


def _limits(limits: SiteLimits) -> Iterator[Document]:
    for limit in limits.watt_limits:
        allowed_watts = limit.watts if limit.watts < math.inf else None
        yield {"name": limit.name, "allowed_watts": allowed_watts, "watts": limit.drawn_watts, "tripped": None}
    for trip in limits.trips:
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
        "placement": _PLACEMENTS.get(cluster.snapshot.spreads_jobs) if cluster.snapshot else None,
        "delay_budget_s": cluster.settings.delay_budget_s if run.learning else None,
        "mean_boot_delay_s": run.learning.budget.mean_delay_s if run.learning else None,
        "reading_age_s": cluster.now - cluster.good_reading.finished_at if cluster.good_reading else None,
        "reading_error": (cluster.reading.error or None) if cluster.reading else None,
        "blindness": cluster.engine_error or None,
        **figures,
        "always_on_watts": run.meter.watts + run.meter.saved_watts,
        "saved_kwh_by_baseline": run.meter.saved_kwh_by_baseline,
        "states": dict.fromkeys(NodeState, 0) | Counter(state for _, state in _states(run)),
        "closed_for_packing": len(cluster.index.in_state[Emptying]),
        "waiting_jobs": sum(1 for _ in unstarted_jobs(run)),
        "jobs_waiting_for_boots": len(waits_s),
        "longest_wait_for_boots_s": max(waits_s, default=0.0),
        "pools": [
            {"name": pool, "status": rolled_up(tasks), "tasks": dict(tasks)}
            for pool, tasks in run.tree.tasks_by_pool().items()
        ],
    }


def unstarted_jobs(run: ClusterRun) -> Iterator[Job]:
    return (job for job in run.tree.jobs.values() if job.unstarted_tasks)


def _waits_for_boots_s(run: ClusterRun) -> list[float]:
    waits_s = (waits.present_wait_s(run.cluster, watch.record) for watch in run.allocation.watch.watches.values())
    return [wait_s for wait_s in waits_s if wait_s is not None]


def _states(run: ClusterRun) -> Iterator[tuple[Node, NodeState]]:
    return ((node, public_state.state_of(run.cluster, node)) for node in run.cluster.nodes.values())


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
    history, seen = node.history, node.observed.engine
    if public_state.maintenance_progress(cluster, node) == "failed":
        return "never came up for its maintenance"
    if public_state.maintenance_progress(cluster, node) == "open":
        return "in maintenance, but someone has opened it to jobs"
    if public_state.is_stuck_after_maintenance(node):
        return "down or unhealthy after its maintenance, so it stays closed"
    if history.quarantine:
        mend = "it may need its button pressed" if "its button" in history.quarantine else "see `gridnap why`"
        return f"quarantined; {mend}"
    if history.fault and history.fault.needs_person:
        return history.fault.note
    if node.ours.doubted_disables:
        return own_switch.describe_doubt(node)
    return (
        "not listed by the engine"
        if cluster.snapshot and seen is None
        else node.settings_problem or (seen and seen.trouble) or ""
    )


def _warnings(run: ClusterRun) -> Iterator[str]:
    cluster = run.cluster
    brake = [f"{cluster.name}: {cluster.sleep_brake}"] if cluster.sleep_brake else []
    yield from dict.fromkeys([*brake, *(text for _, text in stops(run))])
    if cluster.record.pause:
        what = "sleeps and wakes are" if cluster.record.pause == "all" else "sleeps are"
        yield f"{cluster.name}: {what} {cluster.stops.sleeps}; `gridnap resume` ends that"
    if cluster.switch_error:
        yield f"{cluster.name}: the engine lacks part of what keeps jobs off closed nodes: {cluster.switch_error}"
    by_problem = defaultdict(list)
    for name, node in cluster.nodes.items():
        by_problem[_problem(cluster, node)].append(name)
    yield from (f"{names.fold(nodes)}: {problem}" for problem, nodes in by_problem.items() if problem)
    yield from (f"{cluster.name}: nothing is lent, as {why}" for why in run.lender.problems.values() if why)
    yield from run.meter_readings.warnings()
    for job in run.allocation.stuck_jobs()[:1]:
        yield f"job {job.id} may hold up the jobs behind it: {run.allocation.verdict(cluster, job)}"
    yield from cluster.snapshot.warnings if cluster.snapshot else ()


def describe_nodes(run: ClusterRun, node_names: Sequence[str]) -> list[Document]:
    return [_node(run, run.cluster.nodes[name]) for name in node_names]


def _node(run: ClusterRun, node: Node) -> Document:
    state, seen = public_state.state_of(run.cluster, node), node.observed.engine
    draw, meter = estimate.booked_draw(run.cluster, node, state), node.observed.meter
    return {
        "name": node.name,
        "cluster": run.cluster.name,
        "group": node.group.label,
        "state": state,
        "reason": public_state.reason_of(run.cluster, node, state),
        "slots": node.observed.engine.slots if node.observed.engine else 0,
        "slots_used": node.observed.engine.slots_used if node.observed.engine else 0,
        "watts": draw.watts,
        "watts_source": draw.source or None,
        "learned_watts": {mode: watts for mode, (watts, _) in node.history.watts.items() if node.has_learned_watts},
        "max_celsius": meter.max_celsius if meter else None,
        "min_rpm": meter.min_rpm if meter else None,
        "meter_problem": (meter.problem or None) if meter else None,
        "ours": not isinstance(node.state, InService),
        "closed_for_packing": isinstance(node.state, Emptying),
        "order": node.intent.order or None,
        "condition": public_state.condition_of(run.cluster, node, state),
        "maintenance": public_state.maintenance_progress(run.cluster, node),
        "taken_out": bool(node.intent.hold) or (node.is_disabled and not (seen and seen.suspected)),
        "lent_to": node.ours.loan.queue if node.ours.loan else None,
        "proven": node.is_wake_tested,
        "boot_s": node.history.boot_s,
        "engine_boot_epoch_s": seen and seen.boot_epoch_s,
    }


def node_figures(run: ClusterRun, node_names: Sequence[str]) -> list[Document]:
    """For the metrics, at a part of the cost of `describe_nodes`."""
    cluster, figures = run.cluster, []
    for node in map(cluster.nodes.__getitem__, node_names):
        state = public_state.state_of(run.cluster, node)
        condition, draw = public_state.condition_of(cluster, node, state), estimate.booked_draw(cluster, node, state)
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
