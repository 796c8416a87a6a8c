"""Begins wakes. The pause and every limit apply here."""

from collections.abc import Iterator

from controller.allocator import maintenance, outlets, parking, waking
from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster
from controller.allocator.node import Node
from controller.allocator.phases import WAKING_PHASES, Phase
from controller.allocator.policy import spares
from controller.allocator.repair import attempts, faults, quarantines
from controller.allocator.roster import in_order
from controller.clock import format_duration
from controller.model.snapshot import Standby

TRIAL_WAKE_GAP_S = 30.0
LONGEST_TRIAL_WAKE_GAP_S = 600.0
_WAKEABLE_PHASES = frozenset({Phase.ASLEEP, Phase.LOST, Phase.UP})


def start_wakes(cluster: Cluster) -> None:
    while cluster.unwoken:
        cluster.unwoken.pop().held_back = ""
    for node, reason in _wanted_awake(cluster):
        if node.is_acting or not (node.phase in _WAKEABLE_PHASES or _is_due_on(node)):
            continue
        # The jobs of a node that lost its power are gone already.
        is_let_go = node.wake_blocked_by and node.record.shelved  # the drain has requeued its jobs
        is_awaited = node.power_up_requested and node.phase is not Phase.LOST and not is_let_go
        has_job = bool(node.seen and node.seen.has_jobs and not node.record.power_on_due) or is_awaited
        if is_awaited and parking.must_be_shelved(cluster, node) and not node.attempt.next_shelving_at:
            continue  # only if the engine will not let go of it does it boot all the same
        is_urgent = has_job or node.record.order == "wake"
        if parking.is_paused(cluster, node):
            node.held_back = f"wakes are {cluster.pause_note}"
        elif cluster.wake_rate.left(cluster.now) <= 0 and not has_job:
            node.held_back = "wakes_per_minute is used up"
            cluster.look_again_by(cluster.now)
        elif cluster.has_common_wake_fault and cluster.roster.count(WAKING_PHASES) and not is_urgent:
            node.held_back = "several wakes failed in a row, so one node is tried at a time"
        elif limit := cluster.room.admit(cluster, node, is_ordered=node.record.order == "wake", has_job=has_job):
            node.held_back = limit
        else:
            if node.record.quarantine and not node.record.maintenance:
                attempts.count(cluster, node, quarantines.WAKE, "trying its wake again")
            waking.begin_wake(cluster, node, reason)
            continue
        cluster.unwoken.append(node)


def _is_due_on(node: Node) -> bool:
    return node.phase is Phase.CORDONED and node.record.power_on_due


def _wanted_awake(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    """Most urgent first. Every sleeper that has an order, a job or a proof to make is restless."""
    if cluster.reading is None:
        return
    restless = in_order(cluster.roster.restless)
    yield from ((node, f"{node.record.ordered_by} asked") for node in restless if node.record.order == "wake")
    if cluster.engine_error:
        return
    sleepers = [node for node in restless if _may_wake(cluster, node)]
    yield from ((node, "a job was sent to it") for node in sleepers if node.seen and node.seen.has_jobs)
    if cluster.has_standby:
        yield from _expected_by_engine(cluster)
    yield from _claimed(cluster)
    for node, reason in _staged(cluster, restless):
        if cluster.roster.count(WAKING_PHASES) < cluster.settings.stage_size:
            yield node, reason
        else:
            node.held_back = "it waits for its stage"
            cluster.unwoken.append(node)
    for node in sleepers:
        if node.phase is Phase.ASLEEP and node.record.proving and not (node.is_disabled or outlets.is_cut_due(node)):
            yield node, "to prove that it wakes"
    lost = [node for node in sleepers if node.phase is Phase.LOST and not node.is_disabled]
    lost.sort(key=lambda node: node.record.since)
    if not cluster.has_common_wake_fault:
        yield from spares.wanted(cluster)
        yield from ((node, "to try again, now that other wakes work") for node in lost)
    elif _is_trial_due(cluster):
        # A node that has not failed yet tells more, but only a few are risked.
        resting = {name: node for own in cluster.roster.classes.values() for name, node in own.resting.items()}
        untried = in_order(resting) if len(cluster.record.failed_wakes) < 2 * COMMON_CAUSE_FAILURES else []
        yield from ((node, "to see whether wakes work again") for node in (untried or lost)[:1])


def _staged(cluster: Cluster, restless: list[Node]) -> Iterator[tuple[Node, str]]:
    """The wakes that no job waits for."""
    max_asleep_s, is_paused = cluster.settings.max_asleep_s, bool(cluster.record.pause)
    for node in restless:
        record, phase = node.record, node.phase
        if node.is_held or not node.wake_methods or cluster.dry_run:
            continue
        if record.maintenance_due and phase in _WAKEABLE_PHASES:
            is_closed = not parking.must_be_shelved(cluster, node) or node.attempt.next_shelving_at
            if maintenance.must_be_woken(node) if phase is Phase.UP else is_closed or phase is Phase.LOST:
                yield node, "for maintenance"
        elif record.power_on_due:
            if phase is Phase.CORDONED or (not is_paused and faults.fault_of(cluster, node)):
                yield node, record.repair_note or "it is wanted on"
        elif quarantines.is_wake_due(cluster, node):
            yield node, "to see whether it works again"
        elif max_asleep_s and cluster.now >= record.since + max_asleep_s and _is_plain_sleeper(cluster, node):
            yield node, f"it has slept for {format_duration(max_asleep_s)} (max_asleep)"


def _is_plain_sleeper(cluster: Cluster, node: Node) -> bool:
    is_wakeable = node.phase is Phase.ASLEEP and _may_wake(cluster, node) and not node.is_disabled
    return is_wakeable and not cluster.has_common_wake_fault


def _claimed(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    asleep, lost = cluster.roster.in_phase[Phase.ASLEEP], cluster.roster.in_phase[Phase.LOST]
    for name in [name for name in cluster.claims if name in asleep or name in lost]:
        node, claim = cluster.nodes[name], cluster.claims[name]
        is_due = claim.due_in_s <= cluster.wake_lead_s(node.expected_boot_s)
        if is_due and _may_wake(cluster, node) and not node.is_disabled:
            yield node, f"for {claim.by}"


def _expected_by_engine(cluster: Cluster) -> Iterator[tuple[Node, str]]:
    for node in cluster.nodes.values():
        view, phase = cluster.current_view(node), node.phase
        if view is None or node.is_held:
            continue
        # A node that failed gets another try only once someone has put it back in the engine.
        is_ours = phase is Phase.ASLEEP or (phase is Phase.LOST and node.record.shelved and bool(view.open_queues))
        # The engine's own wake program leaves the switching to us, whoever parked the node.
        is_adoptable = phase is Phase.UP and node.wake_methods and not (node.off_limits or view.protected)
        if node.power_up_requested and (is_ours or is_adoptable) and not cluster.dry_run:
            claim = cluster.claims.get(node.name)
            yield node, f"for {claim.by}" if claim else "the engine has called it up"
        elif is_ours and parking.must_be_shelved(cluster, node):
            continue
        elif is_ours and view.standby is Standby.NO and (view.open_queues or parking.is_wanted_back(node, view)):
            yield node, "the engine no longer counts it as asleep, and may send it jobs"
        elif is_ours and view.open_queues and cluster.snapshot and cluster.snapshot.ignores_sleepers:
            yield node, "the engine, as it is set up, plans no job on a sleeper"


def _is_trial_due(cluster: Cluster) -> bool:
    gap_s = min(TRIAL_WAKE_GAP_S * max(cluster.failed_trials, 1), LONGEST_TRIAL_WAKE_GAP_S)
    return all(cluster.now - node.record.since > gap_s for node in cluster.roster.in_phase[Phase.LOST].values())


def _may_wake(cluster: Cluster, node: Node) -> bool:
    if node.phase is Phase.LOST and cluster.now - node.record.since <= TRIAL_WAKE_GAP_S:
        return False
    is_ours = node.phase in (Phase.ASLEEP, Phase.LOST) and node.seen is not None
    return is_ours and not node.is_held and not node.record.quarantine
