"""A node that is off by our doing: keeps it as its engine needs it, and notices when someone else switches it on."""

import math

from controller.allocator import outlets, ownership, parking
from controller.allocator.cluster import Cluster
from controller.allocator.node import UNSHED_S, Node
from controller.allocator.opening import note_open_result
from controller.allocator.phases import Move, Phase
from controller.allocator.repair import quarantines
from controller.model.actions import Power, Undrain

SLEEPER_PROBE_INTERVAL_S = 300.0


def asleep(cluster: Cluster, node: Node) -> None:
    """Also for a lost node. Only an engine that parks has it opened again, to plan jobs on it."""
    attempt, record = node.attempt, node.record
    note_open_result(cluster, node)
    is_lost = record.phase is Phase.LOST
    record.confirmed_off |= attempt.power is Power.OFF and not is_lost
    if ownership.mend_mark(cluster, node) or ownership.keep_closed(cluster, node):
        return
    if is_lost and parking.exclude_from_scheduling(cluster, node, is_final=True):
        return
    if node.stays_closed and not record.maintenance:
        if quarantines.is_probed(cluster, node) and not cluster.awaits_boot(node) and quarantines.is_fit(cluster, node):
            _disown(cluster, node)
            cluster.move(node, Move.COME_BACK, "it is up and healthy")
        return
    if not is_lost and (parking.shelve_if_barred(cluster, node) or outlets.cut(cluster, node)):
        return
    if attempt.answers and cluster.awaits_boot(node):
        if is_lost or not parking.has_missed_its_halt(cluster, node):
            cluster.probe(node, max(cluster.settings.poll_s, 5.0), power=True)
        elif parking.may_halt_again(node):
            parking.halt_again(cluster, node)
        else:
            cluster.move(node, Move.COME_BACK, "it keeps running, though the engine counts it as off")
        return
    if attempt.answers and not node.is_closed_by_us and not cluster.has_standby:
        _disown(cluster, node)
        cluster.log(node.name, Move.COME_BACK, "it was switched on by someone else")
        cluster.move(node, Move.OPEN, "it was switched on by someone else")
        return
    if attempt.answers and (not is_lost or record.silent_when_lost or not node.is_closed_by_us or record.maintenance):
        _disown(cluster, node)
        cluster.move(node, Move.COME_BACK, "it came up without our signal")
        return
    view = cluster.current_view(node)
    if view and record.closed & view.open_queues:
        record.closed -= view.open_queues  # an admin opened them, so they are ours no longer
    is_due_back = record.phase is Phase.ASLEEP and record.proving and cluster.record.pause != "all"
    keeps_closed = not cluster.has_standby or is_due_back or is_lost or parking.is_kept_from_jobs(cluster, node)
    keeps_closed |= bool(view and parking.is_wanted_back(node, view))
    # A restarted master misses every node, and may yet hear one that is still on its way down.
    is_missed = view and not view.responding and cluster.current_view(node, since=record.since)
    is_open_due = is_missed and record.closed and not keeps_closed and cluster.now >= attempt.next_try_at
    if is_open_due and record.halt_sent_at is None and attempt.probed_at is None:
        cluster.probe(node, 0, power=True)  # we did not see it go off, and it may just have booted
    elif is_open_due and (record.halt_sent_at or not node.in_flight):
        cluster.do(
            node, Undrain(cluster=cluster.name, node=node.name, queues=record.closed, keep_mark=True, job_waits=False)
        )
    elif (view and view.responding) or attempt.power is Power.ON:
        cluster.probe(node, max(cluster.settings.poll_s, 10.0 if record.closed else 1.0), power=True)
    elif cluster.now >= routine_probe_at(cluster, node):
        cluster.probe(node, 0, power=True, is_routine=True)


def routine_probe_at(cluster: Cluster, node: Node) -> float:
    if not (node.group.reads_power or cluster.has_standby):  # an engine does not notice that a parked node is up
        return math.inf
    every_s = min(SLEEPER_PROBE_INTERVAL_S, (3 if node.phase is Phase.LOST else 30) * cluster.settings.poll_s)
    return (node.attempt.probed_at or node.attempt.began_at) + every_s


def _disown(cluster: Cluster, node: Node) -> None:
    if node.phase is Phase.LOST:
        node.record.proven_for = ""
        cluster.forget_failed_wake(node)
    record = node.record
    node.wake_began_at, record.brought_back = None, True
    record.left_on_until = cluster.now + (cluster.settings.repair.leave_on_s or 0.0)
    record.unshed_until = max(cluster.now + UNSHED_S, record.left_on_until)
    record.proving = record.signalled = record.slept_by_us = record.cut_due = record.maintenance_due = False
    record.is_uncut = False
