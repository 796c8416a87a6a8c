"""Notices the nodes that fail in service, and whether they fail together. Bounds the tries at repairing each."""

import bisect
import math

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.parts import Fault, Tries
from controller.allocator.node.states import InService, Repairing, WakeFailed
from controller.clock import backoff_s
from controller.model.snapshot import Standby

MOST_PROBES_PER_S = 20
LEAST_MAX_FAILING, MAX_FAILING_SHARE = 2, 0.1
TOGETHER_S = 300.0  # an engine takes about so long to miss a node
QUEUES_TO_BLAME = 2
BLAME_RUNNING_S = 120.0
BACKOFF_GROWTH = 4
FORGET_TRIES_AFTER_S = 86400.0
WAKE_AGAIN, TAKE_BACK = "wake-again", "take-back"  # the kinds of repair for a quarantined node


def describe(cluster: Cluster, node: Node) -> str:
    """Its fault. Empty if there is none, or if the node is a person's business."""
    seen = node.observed.engine
    if seen is None or node.off_limits or seen.protected or node.intent.hold or node.intent.maintenance:
        return ""
    if (seen.standby is not Standby.NO or node.is_disabled) and not seen.suspected:
        return ""
    if node.observed.is_silent or not (seen.responding or seen.suspected or node.is_settling(cluster.now)):
        return "its engine daemon is silent"
    if seen.suspected:
        return seen.disabled
    errors = node.observed.usable_queues & seen.errors.keys()
    return f"queue {min(errors)} is in the error state" if errors else ""


def watch(cluster: Cluster, node: Node) -> None:
    history, now = node.history, cluster.now
    if cluster.current_view(node) is None:
        return
    if not describe(cluster, node):
        forget(cluster, node)
        if _may_take_back(cluster, node) and is_fit(cluster, node):
            count_try(cluster, node, TAKE_BACK, "ending its quarantine, as it is up and healthy")
            history.quarantine = history.wake_tested_with = ""
    else:
        fault = history.fault = history.fault or _new_fault(cluster, node)
        cluster.failing[node.name] = node
        # After a master's restart, nodes look dead for a while.
        due_at = max(max(fault.since, cluster.readable_since) + cluster.settings.repair.grace_s, fault.examine_at)
        if now >= due_at and not (cluster.stops.repairs or node.intent.order or fault.wants_power_on):
            cluster.move(node, Repairing())
            return
    if now >= _probe_due_at(cluster, node) and node.in_flight is None:
        node.observed.checked_at = now
        cluster.probe(node, 0, is_routine=True)


def watch_due_at(cluster: Cluster, node: Node) -> float:
    is_unwell = node.history.fault or describe(cluster, node) or _may_take_back(cluster, node)
    return -math.inf if is_unwell else _probe_due_at(cluster, node)


def _probe_due_at(cluster: Cluster, node: Node) -> float:
    """An engine takes minutes to miss a daemon, and Slurm then ends its jobs."""
    settings, seen = cluster.settings, node.observed.engine
    is_watched = settings.repair.restart_command or node.observed.is_silent  # one lost probe is not a whole grace
    if not is_watched or seen is None or node.is_disabled or node.off_limits or seen.protected:
        return math.inf
    every_s = max(settings.repair.grace_s / 4, settings.poll_s, len(cluster.nodes) / MOST_PROBES_PER_S)
    return node.observed.checked_at + every_s


def _new_fault(cluster: Cluster, node: Node) -> Fault:
    """One that keeps coming back uses its tries up like one that stays."""
    history, now = node.history, cluster.now
    history.repairs = {kind: own for kind, own in history.repairs.items() if now - own.last_at < FORGET_TRIES_AFTER_S}
    began_unwatched = cluster.readable_since == cluster.first_read_at and not node.observed.was_responding
    return Fault(now, with_others=cluster.limits.was_on_battery(node, now), began_unwatched=began_unwatched)


def forget(cluster: Cluster, node: Node) -> None:
    is_working = isinstance(node.state, InService) and node.observed.usable_queues and not node.intent.hold
    if node.history.fault and node.history.repairs and is_working:
        cluster.log(node.name, "repaired", "it works again")
    node.history.fault = None
    cluster.failing.pop(node.name, None)


# Tries


def next_try_at(cluster: Cluster, node: Node, kind: str) -> float:
    """Also when the last try has had its chance."""
    tries, first_s = node.history.repairs.get(kind), cluster.settings.repair.backoff_s
    return tries.last_at + backoff_s(tries.count - 1, first_s, math.inf, BACKOFF_GROWTH) if tries else 0.0


def has_tries_left(cluster: Cluster, node: Node, kind: str) -> bool:
    tries = node.history.repairs.get(kind)
    return tries is None or tries.count < cluster.settings.repair.attempts


def count_try(cluster: Cluster, node: Node, kind: str, what: str) -> None:
    history = node.history
    number = history.repairs[kind].count + 1 if kind in history.repairs else 1
    history.repairs = {**history.repairs, kind: Tries(number, cluster.now)}
    cluster.log(node.name, "repair", f"{what} (attempt {number} of {cluster.settings.repair.attempts})")


# Quarantined nodes


def may_retry(cluster: Cluster, node: Node) -> bool:
    is_allowed = cluster.settings.repair.retry_quarantined and not cluster.stops.unordered_changes
    return bool(is_allowed and node.history.quarantine and not node.is_held and node.observed.usable_queues)


def is_wake_retry_due(cluster: Cluster, node: Node) -> bool:
    state = node.state
    if not (isinstance(state, WakeFailed) and may_retry(cluster, node) and node.wake_methods) or state.probes.answers:
        return False
    due_at = max(state.since + cluster.settings.repair.backoff_s, next_try_at(cluster, node, WAKE_AGAIN))
    return cluster.now >= due_at and has_tries_left(cluster, node, WAKE_AGAIN)


def is_fit(cluster: Cluster, node: Node) -> bool:
    """Probes it meanwhile."""
    probes = node.state.probes
    if probes.is_healthy:
        return True
    every_s = max(min(cluster.settings.repair.backoff_s, 300.0), cluster.settings.poll_s)
    cluster.probe(node, 0 if probes.answers and not probes.asked_health else every_s, power=True, health=True)
    return False


def _may_take_back(cluster: Cluster, node: Node) -> bool:
    """One that came up without our signal has shown nothing of its wake, so only one more wake test is risked."""
    has_had_its_chance = node.history.last_failed_wake_was_silent and TAKE_BACK in node.history.repairs
    return may_retry(cluster, node) and not has_had_its_chance and has_tries_left(cluster, node, TAKE_BACK)


# Common causes


def survey(cluster: Cluster) -> None:
    """Looks for a job that breaks queues, and for whatever fells many nodes at once."""
    if not (cluster.failing or cluster.broken_by_job or cluster.failed_together) or cluster.engine_error:
        return
    _blame_jobs(cluster)
    unexplained = {
        name: fault
        for name, node in cluster.failing.items()
        if (fault := node.history.fault)
        and isinstance(node.state, InService)
        and not _is_explained(cluster, node, fault)
    }
    onsets, off_onsets = sorted(fault.since for fault in unexplained.values()), sorted(cluster.found_off_at.values())
    most = cluster.settings.repair.max_failing or max(LEAST_MAX_FAILING, MAX_FAILING_SHARE * len(cluster.nodes))
    cluster.failed_together = {name for name, fault in unexplained.items() if _count_near(fault.since, onsets) > most}
    for fault in unexplained.values():
        fault.with_others |= fault.found_off and _count_near(fault.since, off_onsets) > 1


def _count_near(onset: float, onsets: list[float]) -> int:
    return bisect.bisect(onsets, onset + TOGETHER_S) - bisect.bisect_left(onsets, onset - TOGETHER_S)


def _is_explained(cluster: Cluster, node: Node, fault: Fault) -> bool:
    seen = node.observed.engine
    if seen is None or not seen.responding:
        return False
    # Slurm sets down a node that has booted before it was missed, and may tell so only after we have reopened it.
    if seen.suspected and "power-on" in node.history.repairs and fault.since - node.history.woke_at < TOGETHER_S:
        return True
    broken = cluster.broken_by_job
    return any(job in broken and len(broken[job][0]) >= QUEUES_TO_BLAME for job in seen.errors.values())


def _blame_jobs(cluster: Cluster) -> None:
    blamed = set()
    for name, node in cluster.failing.items():
        for queue, job in node.observed.engine.errors.items() if node.observed.engine else ():
            queues, _ = cluster.broken_by_job.get(job, (frozenset(), 0.0))
            if job and f"{queue}@{name}" not in queues:
                cluster.broken_by_job[job] = queues | {f"{queue}@{name}"}, cluster.now
            blamed.add(job)
    if not cluster.broken_by_job or cluster.snapshot is None or cluster.snapshot is cluster.blamed_in:
        return
    cluster.blamed_in = cluster.snapshot
    listed = {job.id: job for job in cluster.snapshot.jobs if job.id in cluster.broken_by_job}
    cluster.broken_by_job = {job: own for job, own in cluster.broken_by_job.items() if job in listed or job in blamed}
    cluster.culprits = {
        job.id: f"job {job.id} of {job.user} has put {len(queues)} queues in the error state"
        for job in listed.values()
        for queues, at in [cluster.broken_by_job[job.id]]
        if len(queues) >= QUEUES_TO_BLAME
        and (job.waiting_tasks or (job.started_tasks and cluster.now - at < BLAME_RUNNING_S))
    }
