"""Starts the engine daemon of a node that has woken without it. An execd gives up if qmaster hangs as it starts."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults
from controller.allocator.node.node import Node
from controller.allocator.node.states import Booting
from controller.model.actions import Login, RestartDaemon

_KIND = "restart"  # it shares its attempts with the repair of a node in service


def asks_login(cluster: Cluster, node: Node, state: Booting) -> bool:
    """Once in a wake. A daemon that has never answered may be yet to start, so it gets the whole `boot_timeout`."""
    if not (cluster.settings.repair.restart_command and state.sleep.is_signalled) or cluster.stops.repairs:
        return False
    if node.intent.maintenance or node.is_disabled or node.is_taken_out:
        return False
    is_overdue = cluster.now >= state.deadline or (state.probes.has_answered and node.is_late(cluster.now))
    tries = node.history.repairs.get(_KIND)
    if tries is None or _is_forgotten(cluster, tries.last_at):
        return is_overdue
    return is_overdue and tries.last_at < state.since and faults.has_tries_left(cluster, node, _KIND)


def is_due(cluster: Cluster, node: Node, state: Booting) -> bool:
    found = state.probes.result
    return bool(found and found.login is Login.WORKS and asks_login(cluster, node, state))


def restart(cluster: Cluster, node: Node, state: Booting) -> None:
    if cluster.engine_error:  # without its master, it would only give up again
        cluster.probe(node, cluster.settings.poll_s, power=True, login=True)
    # Only a reading made after the probe shows what a person has done meanwhile.
    if cluster.current_view(node, since=state.probes.finished_at) is None:
        return
    history = node.history
    history.repairs = {kind: own for kind, own in history.repairs.items() if not _is_forgotten(cluster, own.last_at)}
    faults.count_try(cluster, node, _KIND, "starting its engine daemon, as it has woken without it")
    state.deadline, state.wake_began_at = cluster.now + node.boot_timeout_s, None  # this is no measure of its boot
    state.probes.forget_last()
    cluster.do(node, RestartDaemon)


def _is_forgotten(cluster: Cluster, tried_at: float) -> bool:
    return cluster.now - tried_at >= faults.FORGET_TRIES_AFTER_S
