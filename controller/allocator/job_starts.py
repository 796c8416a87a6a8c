"""Whether a job that the engine has given its nodes may start, for an engine that asks first."""

from collections.abc import Iterable

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import SLEEPING_PHASES, WAKING_PHASES, Phase
from controller.errors import GridnapError
from controller.model.jobs import Job

_UNCHECKED_PHASES = SLEEPING_PHASES | WAKING_PHASES | {Phase.PARKING, Phase.LOST}


def must_wait(cluster: Cluster, job: Job | None, nodes: Iterable[str], waited_s: float) -> bool:
    """`job` is as the last good reading has it, which may be older than the grant."""
    unchecked = {name for name in nodes if name in cluster.nodes and _awaits_health(cluster, cluster.nodes[name])}
    if not unchecked or cluster.dry_run:
        return False
    if cluster.blindness or cluster.good_reading is None:
        raise GridnapError("the engine cannot be read")
    if cluster.good_reading.started_at <= cluster.now - waited_s:
        return True
    # Slurm starts a requeued job nowhere until its earlier prolog has ended.
    booking = job.booking if job else None
    return bool(booking and booking.is_granted and unchecked & booking.starts_epoch_s.keys())


def _awaits_health(cluster: Cluster, node: Node) -> bool:
    has_health_check = bool(node.group.health_command or node.group.commands.health)
    return has_health_check and (node.phase in _UNCHECKED_PHASES or cluster.awaits_boot(node))
