"""Tells when a job has failed since a node that we put to sleep was not up in time."""

from collections.abc import Iterator

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.states import OutOfService
from controller.allocator.records import JobRecord
from controller.model.history import JobFailure
from controller.model.jobs import Job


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
    if not any(_is_down(cluster.nodes[name]) for name in (record.awaited - has) & cluster.nodes.keys()):
        return None
    if record.expires_epoch_s is None:
        return "requeued"
    if job is None:  # earlier, its user has deleted it; the engine's own clock may be a little ahead
        return "expired" if cluster.epoch_s >= record.expires_epoch_s - cluster.settings.poll_s else None
    is_short = job.started_tasks and not job.reservation and len(has) < record.booked_nodes
    return "shrunk" if is_short else None


def _is_closed(node: Node) -> bool:
    return isinstance(node.state, OutOfService)


def _is_down(node: Node) -> bool:
    """Grid Engine counts a sleeper as responding for some minutes, but never as open."""
    seen = node.observed.engine
    is_in_use = seen and seen.responding and seen.open_queues
    return _is_closed(node) and not is_in_use
