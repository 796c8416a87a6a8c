"""Begins sleeps. The pause and every limit apply here."""

from collections.abc import Iterator
from functools import cached_property

from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster
from controller.allocator.node import Node
from controller.allocator.objections import defers_sleep, forbids_sleep
from controller.allocator.phases import COMING_PHASES, DRAINING_PHASES, SLEEPING_PHASES, Move, Phase
from controller.allocator.policy import spares
from controller.allocator.roster import NodeClass, in_order
from controller.clock import format_duration

HOURS_RESOLUTION_S = 60.0
_GOING_DOWN = DRAINING_PHASES | {Phase.VETTING, Phase.HALTING}
_IN_TRANSIT = DRAINING_PHASES | COMING_PHASES | {Phase.HALTING}


def start_sleeps(cluster: Cluster, *, may_begin: bool) -> None:
    if cluster.settings.hours:
        cluster.look_again_by(cluster.now + HOURS_RESOLUTION_S - cluster.epoch_s % HOURS_RESOLUTION_S)
    if cluster.has_unplanned_jobs and _is_any_in_transit(cluster):
        cluster.in_transit_at = cluster.now
    ordered = list(_ordered(cluster))
    surplus = {own: spares.surplus(cluster, own) for own in cluster.roster.classes.values() if own.idle}
    above_floor = spares.above_floor(cluster) if surplus else 0
    due = (node for own, count in surplus.items() for node in _due(cluster, own, min(count, above_floor)))
    if not may_begin:
        if next(due, None):
            cluster.look_again_by(cluster.now)
        return
    # The most wasteful first, then the longest idle.
    ready = [*ordered, *sorted(due, key=lambda n: (n.group.watts.off - n.group.watts.idle, n.idle_since, n.position))]
    limits, cluster.sleep_limit = _SleepLimits(cluster), ""
    for node in ready:
        record, own = node.record, cluster.roster.class_of(node.name)
        if not record.order and (above_floor <= 0 or (own and surplus[own] <= 0)):
            continue
        node.held_back = limits.admit(node)
        cluster.sleep_limit = node.held_back or cluster.sleep_limit
        if not node.held_back:
            above_floor -= 1
            if own in surplus:
                surplus[own] -= 1
            record.proving = not node.is_proven
            idle = format_duration(cluster.now - (node.idle_since or cluster.now))
            reason = f"{record.ordered_by} asked" if record.order else f"idle for {idle}"
            cluster.move(node, Move.VET, reason + ("; its first sleep is a proof" if record.proving else ""))


def _is_any_in_transit(cluster: Cluster) -> bool:
    """Closed on its way into the engine's standby, or out of it."""
    roster = cluster.roster
    changing = (node for phase in _IN_TRANSIT for node in roster.in_phase[phase].values())
    return any(
        node.phase in DRAINING_PHASES or (node.seen and node.seen.closed_queues)
        for node in (*changing, *(node for node in roster.restless.values() if node.phase is Phase.ASLEEP))
        if not (node.is_held or node.is_cordoned or node.wake_blocked_by)
        if node.phase in COMING_PHASES or cluster.now < node.record.since + node.group.halt_timeout_s  # or it is stuck
    )


def _ordered(cluster: Cluster) -> Iterator[Node]:
    for node in in_order(cluster.roster.restless):
        if node.record.order != "sleep" or node.phase is not Phase.UP:
            continue
        if node.seen and not node.seen.responding and node.is_settling(cluster.now):
            continue  # as after its proof, when the engine has yet to show it up
        if forbidden := forbids_sleep(cluster, node):
            node.record.order = ""
            cluster.log(node.name, "veto", forbidden)
        elif cluster.current_view(node):
            yield node


def _due(cluster: Cluster, own: NodeClass, most: int) -> Iterator[Node]:
    """The longest idle that may sleep. Those that have yet to prove themselves may be turned down, so do not count."""
    least_idle_s = spares.least_idle_s(cluster, own)
    for node in own.idle.values():
        if most <= 0:
            return
        if cluster.now < (due_at := (node.idle_since or 0.0) + least_idle_s):
            cluster.look_again_by(due_at)
            return
        if node.name in cluster.claims or node.phase is not Phase.UP or node.record.order:
            continue
        if deferral := defers_sleep(cluster, node, least_idle_s):
            cluster.look_again_by(deferral.until)
        elif not cluster.current_view(node):
            cluster.look_again_by(cluster.now)
        elif not forbids_sleep(cluster, node):
            most -= node.is_proven
            yield node


class _SleepLimits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._proofs_begun = 0

    def admit(self, node: Node) -> str:
        """Names the limit that the node's sleep would break. If there is none, the caller must begin that sleep."""
        cluster, roster, most_asleep = self._cluster, self._cluster.roster, self._cluster.settings.max_nodes_asleep
        is_capped = most_asleep is not None and roster.count(_GOING_DOWN | SLEEPING_PHASES) >= most_asleep
        if is_capped and not node.record.order:
            return "max_nodes_asleep is reached"
        # One sleep after another would always leave some node closed, and the engine would never plan a wide job.
        planning_s = (cluster.snapshot.schedule_interval_s if cluster.snapshot else 0.0) + cluster.settings.poll_s
        if cluster.has_unplanned_jobs and cluster.now < cluster.in_transit_at + planning_s and not node.record.order:
            cluster.look_again_by(cluster.in_transit_at + planning_s)
            return "a job waits, and the engine cannot plan it on nodes in mid-change"
        if cluster.sleep_rate.left(cluster.now) <= len(roster.in_phase[Phase.VETTING]):
            cluster.look_again_by(cluster.now)
            return "sleeps_per_minute is used up"
        if len(cluster.record.failed_halts) >= COMMON_CAUSE_FAILURES and roster.count(_GOING_DOWN):
            return "several sleeps failed in a row, so one node is tried at a time"
        if not node.is_proven:
            failed, at_once = self._failed_proofs.count(id(node.group)), cluster.settings.proofs_at_once
            if failed >= at_once:
                return "its group's first nodes did not wake from their proof; mend those first"
            if self._proofs_under_way + self._proofs_begun + failed >= at_once:
                return "it waits for its turn to prove that it wakes"
            self._proofs_begun += 1
        return ""

    @cached_property
    def _proofs_under_way(self) -> int:
        """Those that a limit has stalled keep no other node on: only more sleeps can make room for them."""
        proving = (node for node in self._cluster.nodes.values() if node.record.proving and not node.is_held)
        begun = [node for node in proving if node.phase not in (Phase.UP, Phase.LOST)]
        are_stalled = not self._failed_proofs and all(
            node.phase is Phase.ASLEEP and node.wake_blocked_by for node in begun
        )
        return 0 if are_stalled else len(begun)

    @cached_property
    def _failed_proofs(self) -> list[int]:
        """Until one node of a group has woken, its failed proofs use up the allowance: they may share a BIOS fault."""
        lost = self._cluster.roster.in_phase[Phase.LOST].values()
        proven_groups = {id(node.group) for node in self._cluster.nodes.values() if node.is_proven} if lost else set()
        return [id(node.group) for node in lost if id(node.group) not in proven_groups]
