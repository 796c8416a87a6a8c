"""Breaks the demo's nodes now and then. The daemon is told nothing: it must find each fault and deal with it."""

from controller.allocator.cluster import Cluster
from controller.allocator.node.faults import FORGET_TRIES_AFTER_S
from controller.allocator.node.node import Node
from controller.allocator.node.states import WakeFailed
from controller.replay.demo_cluster import DemoCluster

FIRST_QUEUE_ERROR_S = 1800.0
EVERY_S = 5400.0  # for each kind


class Faults:
    def __init__(self, simulated: DemoCluster, watched: Cluster) -> None:
        self._simulated, self._watched = simulated, watched
        # The very first wake is sure to come, whatever the jobs are: it is a wake test.
        self._wake_fault_at = watched.now
        self._queue_error_at = watched.now + FIRST_QUEUE_ERROR_S

    def after_cycle(self) -> None:
        self._fail_a_wake()
        self._break_a_queue()

    def _fail_a_wake(self) -> None:
        """Never one that a newcomer waits for, as after `wake`, or after `release`, which pauses first."""
        simulated, watched = self._simulated, self._watched
        if node := watched.nodes.get(simulated.stuck_off):
            if isinstance(node.state, WakeFailed):
                simulated.stuck_off, self._wake_fault_at = "", watched.now + EVERY_S
            elif node.is_asked_for or watched.record.pause:
                simulated.stuck_off = ""
                simulated.switch_on(node.name, "command")
        is_due = watched.now >= self._wake_fault_at
        simulated.fails_next_wake = is_due and not (simulated.stuck_off or watched.record.pause)

    def _break_a_queue(self) -> None:
        watched = self._watched
        if watched.now < self._queue_error_at or watched.record.pause or self._simulated.in_error:
            return
        if node := next(filter(self._may_break, watched.nodes.values()), None):
            self._simulated.in_error.add(node.name)
            self._queue_error_at = watched.now + EVERY_S

    def _may_break(self, node: Node) -> bool:
        """A node that failed again and again would use its repairs up."""
        is_rested = all(self._watched.now - own.last_at > FORGET_TRIES_AFTER_S for own in node.history.repairs.values())
        return node.has_jobs and is_rested and not (node.is_held or node.must_take_no_jobs)
