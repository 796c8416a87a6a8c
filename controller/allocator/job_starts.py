"""Whether a job that the engine has given its nodes may start, for an engine that asks first."""

from collections.abc import Iterable

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import SLEEPING_PHASES, WAKING_PHASES, Phase
from controller.errors import GridnapError
from controller.model.jobs import Job
from controller.settings.groups import NodeGroup

_UNCHECKED_PHASES = SLEEPING_PHASES | WAKING_PHASES | {Phase.PARKING, Phase.LOST}


def must_wait(cluster: Cluster, job: Job | None, nodes: Iterable[str], waited_s: float) -> bool:
    """`job` is as the last good reading has it, which may be older than the grant."""
    unchecked = {name for name in nodes if name in cluster.nodes and _awaits_health(cluster, cluster.nodes[name])}
    if not unchecked or cluster.dry_run:
        return False
    if cluster.engine_error or cluster.good_reading is None:
        if any(_is_known_unfit(cluster.nodes[name]) for name in unchecked):
            return True
        raise GridnapError("the engine cannot be read")
    if cluster.good_reading.started_at <= cluster.now - waited_s:
        return True
    # Slurm starts a requeued job nowhere until its earlier prolog has ended.
    booking = job.booking if job else None
    return bool(booking and booking.is_granted and unchecked & booking.starts_epoch_s.keys())


def is_unchecked(group: NodeGroup, phase: Phase) -> bool:
    """It has a health command, and has not passed it since its sleep."""
    return _has_health_check(group) and phase in _UNCHECKED_PHASES


def _has_health_check(group: NodeGroup) -> bool:
    return bool(group.health_command or group.commands.health)


def _awaits_health(cluster: Cluster, node: Node) -> bool:
    return is_unchecked(node.group, node.phase) or (_has_health_check(node.group) and cluster.awaits_boot(node))


def _is_known_unfit(node: Node) -> bool:
    return node.phase is Phase.LOST or bool(node.attempt.probe_result and node.attempt.probe_result.unhealthy)
