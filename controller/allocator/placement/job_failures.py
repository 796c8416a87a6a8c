"""Tells when a job has failed since a node that we put to sleep was not up in time."""

from collections.abc import Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.states import OutOfService
from controller.allocator.records import JobRecord
from controller.model.history import JobFailure
from controller.model.jobs import Job, JobState


def newly_ended(cluster: Cluster) -> Iterator[tuple[Job, float]]:
    """Those that the engine has ended for a boot of ours, and how long it gave that. It lists them for some minutes."""
    listed, known = cluster.snapshot.failed_boots if cluster.snapshot else (), cluster.record.failed_jobs
    if not (listed or known):
        return
    ours = []
    for job in listed:
        nodes = [cluster.nodes[name] for tasks in job.tasks for name in tasks.nodes if name in cluster.nodes]
        limits_s = [n.observed.engine.boot_limit_s or 0.0 for n in nodes if n.observed.engine and _is_closed(n)]
        if limits_s or job.id in known:
            ours.append(job.id)
        if limits_s and job.id not in known:
            yield job, min(limits_s)
    cluster.record.failed_jobs = tuple(ours)


def inferred(cluster: Cluster, record: JobRecord, job: Job | None) -> JobFailure | None:
    """From what has become of a job that was waiting for our nodes. None for `job` means that it has gone."""
    if not (record.expires_epoch_s or (record.is_granted and job and job.waiting_tasks)):
        return None
    has = {name for tasks in job.tasks for name in tasks.nodes} if job else set()
    if job and job.booking and job.booking.is_granted:
        has.update(job.booking.starts_epoch_s)
    if not _any_down(cluster, record.awaited - has):
        return None
    if record.expires_epoch_s is None:
        return "requeued"
    if job is None or job.count(JobState.ERROR):  # any earlier, its user has deleted it
        return "expired" if cluster.epoch_s >= record.expires_epoch_s - cluster.settings.poll_s else None
    return "shrunk" if job.started_tasks and not job.reservation else None


def is_being_taken_back(cluster: Cluster, record: JobRecord, job: Job) -> bool:
    """It seems to be ending on nodes that it never had. A later reading tells whether it is requeued or has failed."""
    return bool(job.count(JobState.ENDING)) and not job.unstarted_tasks and _any_down(cluster, record.awaited)


def _any_down(cluster: Cluster, names: frozenset[str]) -> bool:
    return any(_is_down(cluster.nodes[name]) for name in names & cluster.nodes.keys())


def _is_closed(node: Node) -> bool:
    return isinstance(node.state, OutOfService)


def _is_down(node: Node) -> bool:
    """Grid Engine counts a sleeper as responding for some minutes, but never as open."""
    seen = node.observed.engine
    is_in_use = seen and seen.responding and seen.open_queues
    return _is_closed(node) and not is_in_use
