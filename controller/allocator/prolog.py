"""Whether a job that the engine has given its nodes may start, for an engine that asks first."""

from collections.abc import Iterable

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node, has_health_check
from controller.allocator.node.states import SLEEPING, WAKING, EnteringStandby, State, WakeFailed
from controller.errors import GridnapError
from controller.model.jobs import Job
from controller.settings.groups import NodeGroup

_UNCHECKED = *SLEEPING, *WAKING, EnteringStandby, WakeFailed


def must_wait(cluster: Cluster, job: Job | None, nodes: Iterable[str], waited_s: float) -> bool:
    """`job` is as the last good reading has it, which may be older than the grant."""
    unchecked = {name for name in nodes if name in cluster.nodes and _awaits_health(cluster, cluster.nodes[name])}
    if not unchecked or cluster.stops.changes:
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


def is_unchecked(group: NodeGroup, state: State) -> bool:
    """It has a health command, and has not passed it since its sleep."""
    return has_health_check(group) and isinstance(state, _UNCHECKED)


def _awaits_health(cluster: Cluster, node: Node) -> bool:
    return is_unchecked(node.group, node.state) or (has_health_check(node.group) and cluster.protocol.awaits_boot(node))


def _is_known_unfit(node: Node) -> bool:
    return isinstance(node.state, WakeFailed) or bool(node.state.probes.unhealthy)
