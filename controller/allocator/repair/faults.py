"""Notices the open nodes that fail, and whether they fail together."""

import bisect
import math

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import OPEN_PHASES, Move, Phase
from controller.allocator.repair import attempts, quarantines
from controller.model.snapshot import Standby

MOST_PROBES_PER_S = 20
LEAST_MAX_FAILING, MAX_FAILING_SHARE = 2, 0.1
TOGETHER_S = 300.0  # an engine takes about so long to miss a node
QUEUES_TO_BLAME = 2
BLAME_RUNNING_S = 120.0


def fault_of(cluster: Cluster, node: Node) -> str:
    """Empty if there is none, or if the node is a person's business."""
    seen, record = node.seen, node.record
    if seen is None or node.off_limits or seen.protected or record.hold or record.maintenance:
        return ""
    if seen.standby is not Standby.NO and not seen.suspected:
        return ""
    if node.is_disabled and not seen.suspected:
        return ""
    if node.is_silent or not (seen.responding or seen.suspected or node.is_settling(cluster.now)):
        return "its engine daemon is silent"
    if seen.suspected:
        return seen.disabled
    return f"queue {min(errors)} is in the error state" if (errors := node.usable_queues & seen.errors.keys()) else ""


def probe_due_at(cluster: Cluster, node: Node) -> float:
    """An engine takes minutes to miss a daemon, and Slurm then ends its jobs."""
    settings, seen = cluster.settings, node.seen
    is_watched = settings.repair.restart_command or node.is_silent  # one lost probe must not count for a whole grace
    if not is_watched or seen is None or node.is_disabled or node.off_limits or seen.protected:
        return math.inf
    return node.checked_at + max(settings.repair.grace_s / 4, settings.poll_s, len(cluster.nodes) / MOST_PROBES_PER_S)


def needs_watching(cluster: Cluster, node: Node) -> bool:
    record = node.record
    return bool(record.failing_since or fault_of(cluster, node) or quarantines.may_take_back(cluster, node))


def watch(cluster: Cluster, node: Node) -> None:
    """For a node that is up, as far as we are concerned."""
    record, now, grace_s = node.record, cluster.now, cluster.settings.repair.grace_s
    if cluster.current_view(node) is None:
        return
    if not fault_of(cluster, node):
        forget(cluster, node)
        quarantines.take_back_if_fit(cluster, node)
    else:
        if record.failing_since is None:
            attempts.forget_old(cluster, node)
            record.failing_since, record.failed_with_others = now, cluster.room.was_on_battery(node, now)
            record.failed_unwatched = cluster.sighted_since == cluster.first_sighted_at and not node.was_heard
        cluster.failing[node.name] = node
        # After a master's restart, nodes look dead for a while.
        is_due = now >= max(max(record.failing_since, cluster.sighted_since) + grace_s, node.diagnose_at)
        if is_due and not (cluster.record.pause or record.order or record.power_on_due):
            cluster.move(node, Move.REPAIR)
            return
    if now >= probe_due_at(cluster, node) and node.in_flight is None:
        node.checked_at = now
        cluster.probe(node, 0, is_routine=True)


def forget(cluster: Cluster, node: Node) -> None:
    record = node.record
    if record.failing_since and record.repairs and node.phase in OPEN_PHASES and node.usable_queues and not record.hold:
        cluster.log(node.name, "repaired", "it works again")
    record.failing_since, record.repair_note, record.needs_person = None, "", False
    record.failed_with_others = record.failed_unwatched = False
    record.power_on_due &= node.phase is Phase.CORDONED  # there, it was we who cut its power
    cluster.failing.pop(node.name, None)
    node.diagnose_at, node.is_dark = 0.0, False


def survey(cluster: Cluster) -> None:
    """Looks for common causes: a job that breaks queues, or whatever fells many nodes at once."""
    cluster.failing = {name: node for name, node in cluster.failing.items() if node.record.failing_since}
    if not (cluster.failing or cluster.breaks or cluster.failed_together) or cluster.engine_error:
        return
    _blame_jobs(cluster)
    unexplained = sorted(
        (node.record.failing_since or 0.0, name)
        for name, node in cluster.failing.items()
        if node.phase in OPEN_PHASES and not _is_explained(cluster, node)
    )
    onsets, repair = [onset for onset, _ in unexplained], cluster.settings.repair
    most = repair.max_failing or max(LEAST_MAX_FAILING, MAX_FAILING_SHARE * len(cluster.nodes))
    cluster.failed_together = {}
    dark_onsets = sorted(cluster.dark_onsets.values())
    for onset, name in unexplained:
        if cluster.nodes[name].is_dark and _count_near(onset, dark_onsets) > 1:
            cluster.nodes[name].record.failed_with_others = True
        if _count_near(onset, onsets) > most:
            cluster.failed_together[name] = None


def _count_near(onset: float, onsets: list[float]) -> int:
    return bisect.bisect(onsets, onset + TOGETHER_S) - bisect.bisect_left(onsets, onset - TOGETHER_S)


def _is_explained(cluster: Cluster, node: Node) -> bool:
    record, seen = node.record, node.seen
    # Slurm sets down a node that has booted before it was missed, and may tell so only after we have reopened it.
    is_fresh_from_power_on = "power-on" in record.repairs and (record.failing_since or 0) - record.woke_at < TOGETHER_S
    if is_fresh_from_power_on and seen and seen.responding and seen.suspected:
        return True
    blamed = seen.errors.values() if seen and seen.responding else ()
    return any(job in cluster.breaks and len(cluster.breaks[job][0]) >= QUEUES_TO_BLAME for job in blamed)


def _blame_jobs(cluster: Cluster) -> None:
    blamed = set()
    for name, node in cluster.failing.items():
        for queue, job in node.seen.errors.items() if node.seen else ():
            queues, _ = cluster.breaks.get(job, (frozenset(), 0.0))
            if job and f"{queue}@{name}" not in queues:
                cluster.breaks[job] = queues | {f"{queue}@{name}"}, cluster.now
            blamed.add(job)
    if not cluster.breaks or cluster.snapshot is None or cluster.snapshot is cluster.blamed_in:
        return
    cluster.blamed_in = cluster.snapshot
    listed = {job.id: job for job in cluster.snapshot.jobs if job.id in cluster.breaks}
    cluster.breaks = {job: broken for job, broken in cluster.breaks.items() if job in listed or job in blamed}
    cluster.culprits = {
        job.id: f"job {job.id} of {job.user} has put {len(queues)} queues in the error state"
        for job in listed.values()
        for queues, at in [cluster.breaks[job.id]]
        if len(queues) >= QUEUES_TO_BLAME
        and (job.waiting_tasks or (job.started_tasks and cluster.now - at < BLAME_RUNNING_S))
    }
