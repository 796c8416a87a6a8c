"""A node that is in service: finishes what its last wake left to do, and watches it."""

import math

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults, ownership, public_state
from controller.allocator.node.node import Node
from controller.allocator.node.states import Drained, Up
from controller.model.actions import Hook, SwitchOn

OUTLET_RETRY_S, OUTLET_PATIENCE_S = 60.0, 86400.0


def up(cluster: Cluster, node: Node, state: Up) -> None:
    if node.ours.owes_outlets and _switch_outlets_on(cluster, node, state):
        return
    ownership.heed_mark(cluster, node, state)
    if node.state is not state:
        return
    if node.must_take_no_jobs and not (node.needs_maintenance_wake and is_down_and_wakeable(node)):
        cluster.move(node, Drained(), public_state.why_drained(cluster, node))
    elif node.ours.owes_hook:
        run_wake_hook(cluster, node)
    elif cluster.settings.repair.is_on:
        faults.watch(cluster, node)


def up_due_at(cluster: Cluster, node: Node, state: Up) -> float:
    seen, ours = node.observed.engine, node.ours
    if seen and (seen.mark is not None or (not seen.responding and node.is_settling(cluster.now))):
        return -math.inf
    if ours.owes_hook or ours.owes_outlets or ours.old_disables:
        return -math.inf
    return faults.watch_due_at(cluster, node) if cluster.settings.repair.is_on else math.inf


def is_down_and_wakeable(node: Node) -> bool:
    return bool(node.wake_methods and node.observed.engine and not node.is_responding)


def run_wake_hook(cluster: Cluster, node: Node) -> None:
    """The node is open by now, so no job waits for it."""
    if node.group.commands.after_wake:
        cluster.do(node, Hook, is_before_sleep=False)
    else:
        node.ours.owes_hook = False


def _switch_outlets_on(cluster: Cluster, node: Node, state: Up) -> bool:
    """A node can start on one supply of two. True while the other is being switched on."""
    if result := state.take_result():
        node.ours.owes_outlets = bool(result.error) and cluster.now < node.history.woke_at + OUTLET_PATIENCE_S
        state.next_try_at = cluster.now + OUTLET_RETRY_S
    is_running = cluster.current_view(node) and node.is_responding and not node.observed.is_silent
    if node.ours.owes_outlets and cluster.now >= state.next_try_at and is_running and not node.is_disabled:
        cluster.do(node, SwitchOn, method="pdu")
    return node.is_acting
