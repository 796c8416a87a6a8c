"""Moves each node as far as it can go, by the handler of its state."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from controller.allocator.cluster import Cluster, Want
from controller.allocator.index import in_order
from controller.allocator.node import asleep, drained, emptying, repair, sleep, states, up, wake
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_protocols import standby

_HANDLERS: dict[type[states.State], Callable[[Cluster, Node, Any], None]] = {
    states.Up: up.up,
    states.Emptying: emptying.emptying,
    states.CheckingVetoes: sleep.checking_vetoes,
    states.Draining: sleep.draining,
    states.VerifyingEmpty: sleep.verifying_empty,
    states.EnteringStandby: standby.entering_standby,
    states.PoweringOff: sleep.powering_off,
    states.Asleep: asleep.asleep,
    states.PreparingWake: wake.preparing_wake,
    states.Booting: wake.booting,
    states.Reopening: wake.reopening,
    states.WakeFailed: asleep.asleep,
    states.Repairing: repair.repairing,
    states.Drained: drained.drained,
    states.PowerCycling: repair.power_cycling,
}
# Until when, with no news, a handler has nothing to do. The other states are brief or rare, and get every step.
_DUE_AT: dict[type[states.State], Callable[[Cluster, Node, Any], float]] = {
    states.Up: up.up_due_at,
    states.Emptying: emptying.emptying_due_at,
    states.Asleep: asleep.asleep_due_at,
    states.Booting: wake.booting_due_at,
}


def advance(cluster: Cluster, admitted: Iterable[Want] = ()) -> None:
    for node, goal, reason, _ in admitted:
        if goal == "on":
            wake.begin(cluster, node, reason)
        elif goal == "off":
            sleep.begin(cluster, node)
        elif goal == "emptying":
            emptying.begin(cluster, node, reason)
        elif goal == "open":
            emptying.reopen(cluster, node, reason)
        else:
            cluster.move(node, states.Reopening(has_stayed_up=True), reason, event="keep-for-job")
            cluster.drain(node, node.observed.usable_queues)
    refresh_index(cluster)
    for node in in_order(cluster.index.needs_step):
        _advance(cluster, node)
    cluster.index.touched |= cluster.index.needs_step
    refresh_index(cluster)


def _advance(cluster: Cluster, node: Node) -> None:
    if node.is_held:
        wake.finish_if_open(cluster, node)
    if not cluster.stops.changes:
        cluster.protocol.keep_up(cluster, node)
    maintenance = node.intent.maintenance
    if maintenance and maintenance.until_epoch_s is not None and cluster.epoch_s >= maintenance.until_epoch_s:
        cluster.log(node.name, "maintenance-over", "its time is up")
        drained.end_maintenance(cluster, node)
    for _ in _HANDLERS:
        state = node.state
        # Nothing moves before the first reading, good or bad: only a reading tells the engine's name for a node.
        if node.is_acting or node.is_held or cluster.reading is None:
            return
        _HANDLERS[type(state)](cluster, node, state)
        if node.state is state:
            return


def refresh_index(cluster: Cluster) -> None:
    cluster.index.refresh(cluster.now, partial(_due_at, cluster), is_readable=not cluster.engine_error)


def _due_at(cluster: Cluster, node: Node) -> float:
    if node.is_acting:
        return math.inf
    state, intent, due_at = node.state, node.intent, _DUE_AT.get(type(node.state))
    if due_at is None or state.result or intent.order or intent.maintenance or intent.shed_for or intent.is_due_back:
        return -math.inf
    return due_at(cluster, node, state)


def resume(cluster: Cluster, node: Node) -> None:
    """Takes a node up after a restart or a hold. Deadlines begin anew, so neither counts as a failure."""
    if node.is_acting:
        return
    state = node.state = node.state.resumed(cluster.now)
    node.in_flight, node.observed.changed_at = None, max(node.observed.changed_at, cluster.now)
    if isinstance(state, states.PoweringOff):
        sleep.resume_powering_off(node, state)
    elif isinstance(state, states.Booting):
        state.probes.answering_since, state.probes.was_down = state.answering_since, state.was_down
    elif isinstance(state, states.PreparingWake):
        cancelled = states.Asleep(confirmed_off=state.confirmed_off)
        cluster.move(node, cancelled, "its wake was interrupted before the signal")
    elif isinstance(state, states.VerifyingEmpty):
        sleep.roll_back(cluster, node, "its sleep was interrupted")
    elif isinstance(state, states.Emptying):
        state.may_be_off = True
    elif isinstance(state, states.CheckingVetoes):
        sleep.stay_on(cluster, node, state, "the daemon has started again")
    elif isinstance(state, states.Repairing):
        cluster.move(node, states.Up())
