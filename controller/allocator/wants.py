"""Proposes which nodes should be on, off or closed, the most urgent first.

Each want is admitted and begun before the next is proposed, so the later ones count on it.
"""

from collections.abc import Iterator

from controller.allocator.cluster import COMMON_CAUSE_FAILURES, Cluster, Want
from controller.allocator.index import NodeClass, in_order
from controller.allocator.node import faults, up
from controller.allocator.node.advance import refresh_index
from controller.allocator.node.node import Node
from controller.allocator.node.sleep_blockers import defers_sleep, forbids_sleep
from controller.allocator.node.states import (
    COMING,
    LEAVING,
    Asleep,
    Booting,
    Drained,
    Emptying,
    PoweringOff,
    Up,
    WakeFailed,
)
from controller.allocator.placement import wide_jobs
from controller.allocator.policy import sleep_rules, spares
from controller.allocator.policy.packing import Packing
from controller.clock import format_duration

TRIAL_WAKE_GAP_S = 30.0
LONGEST_TRIAL_WAKE_GAP_S = 600.0
LONGEST_OFFER_WAIT_S = 60.0
HOURS_RESOLUTION_S = 60.0


def propose(cluster: Cluster, packing: Packing, *, may_begin_sleeps: bool) -> Iterator[Want]:
    yield from packing.openings()
    yield from _wakes(cluster)
    yield from wide_jobs.nodes_to_keep(cluster)
    refresh_index(cluster)
    yield from _sleeps(cluster, may_begin=may_begin_sleeps)
    yield from packing.choices()


def _wakes(cluster: Cluster) -> Iterator[Want]:
    """Every sleeper that has an order, a job or a wake test to make is among those that need a step."""
    if cluster.reading is None:
        return
    nodes = in_order(cluster.index.needs_step)
    yield from (Want(node, "on", f"{node.intent.ordered_by} asked") for node in nodes if node.intent.order == "wake")
    if cluster.engine_error:
        return
    sleepers = [node for node in nodes if _may_wake(cluster, node)]
    yield from (Want(node, "on", "a job was sent to it") for node in sleepers if node.has_jobs)
    yield from (Want(node, "on", reason) for node, reason in cluster.protocol.wanted_awake(cluster))
    yield from _for_jobs(cluster)
    yield from (Want(node, "on", why, is_staged=True) for node in nodes if (why := _why_wake_unhurried(cluster, node)))
    for node in sleepers:
        state = node.state
        if isinstance(state, Asleep) and state.sleep.is_wake_test and not (node.is_disabled or state.proof):
            # Excluded, it would stay out of the engine's plans throughout its boot.
            is_to_offer = node.ours.is_excluded and node.ours.closed_queues and not cluster.keeps_from_jobs(node)
            if not is_to_offer or cluster.now > max(node.blocked_at, state.entered_at) + LONGEST_OFFER_WAIT_S:
                yield Want(node, "on", "to prove that it wakes")
    failed = [node for node in sleepers if isinstance(node.state, WakeFailed) and not node.is_disabled]
    failed.sort(key=lambda node: node.state.since)
    if not cluster.has_common_wake_fault:
        refresh_index(cluster)  # the wakes above count as spares
        yield from spares.wanted(cluster)
        yield from (Want(node, "on", "to try again, now that other wakes work") for node in failed)
    elif _is_trial_due(cluster):
        # A node that has not failed yet tells more, but only a few are risked.
        asleep = {name: node for own in cluster.index.classes.values() for name, node in own.asleep.items()}
        untried = in_order(asleep) if len(cluster.record.failed_wakes) < 2 * COMMON_CAUSE_FAILURES else []
        yield from (Want(node, "on", "to see whether wakes work again") for node in (untried or failed)[:1])


def _for_jobs(cluster: Cluster) -> Iterator[Want]:
    asleep, failed = cluster.index.in_state[Asleep], cluster.index.in_state[WakeFailed]
    for name in [name for name in cluster.demands if name in asleep or name in failed]:
        node, demand = cluster.nodes[name], cluster.demands[name]
        is_due = demand.due_in_s <= cluster.wake_lead_s(node.expected_boot_s)
        if is_due and _may_wake(cluster, node) and not node.is_disabled:
            yield Want(node, "on", f"for {demand.by}")


def _why_wake_unhurried(cluster: Cluster, node: Node) -> str:
    state, fault, max_asleep_s = node.state, node.history.fault, cluster.settings.max_asleep_s
    if node.is_held or not node.wake_methods:
        return ""
    if node.intent.is_due_back:
        return "its maintenance is over" if isinstance(state, Asleep | WakeFailed) else ""
    if node.needs_maintenance_wake and isinstance(state, Up | Asleep | WakeFailed):
        is_yet_to_close = isinstance(state, Asleep) and cluster.must_exclude(node) and not state.next_exclusion_at
        return (
            ""
            if is_yet_to_close or (isinstance(state, Up) and not up.is_down_and_wakeable(node))
            else "for maintenance"
        )
    if node.wants_power_on:
        is_due = isinstance(state, Drained) or (not cluster.stops.repairs and faults.describe(cluster, node))
        return ((fault and fault.note) or "it is wanted on") if is_due else ""
    if faults.is_wake_retry_due(cluster, node):
        return "to see whether it works again"
    has_overslept = max_asleep_s and isinstance(state, Asleep) and cluster.now >= state.since + max_asleep_s
    if has_overslept and _may_wake(cluster, node) and not (node.is_disabled or cluster.has_common_wake_fault):
        return f"it has slept for {format_duration(max_asleep_s or 0)} (max_asleep)"
    return ""


def _is_trial_due(cluster: Cluster) -> bool:
    gap_s = min(TRIAL_WAKE_GAP_S * max(cluster.failed_trials, 1), LONGEST_TRIAL_WAKE_GAP_S)
    return all(cluster.now - node.state.since > gap_s for node in cluster.index.in_state[WakeFailed].values())


def _may_wake(cluster: Cluster, node: Node) -> bool:
    if cluster.keeps_off(node):
        return False
    state = node.state
    is_off = isinstance(state, Asleep) or (
        isinstance(state, WakeFailed) and cluster.now - state.since > TRIAL_WAKE_GAP_S
    )
    return is_off and node.observed.engine is not None and not (node.is_held or node.history.quarantine)


def _sleeps(cluster: Cluster, *, may_begin: bool) -> Iterator[Want]:
    if cluster.settings.hours:
        cluster.look_again_by(cluster.now + HOURS_RESOLUTION_S - cluster.epoch_s % HOURS_RESOLUTION_S)
    if cluster.has_unplanned_jobs and _is_any_in_transit(cluster):
        cluster.in_transit_at = cluster.now
    ordered = list(_ordered_off(cluster))
    surplus = {own: spares.surplus(cluster, own) for own in cluster.index.classes.values() if own.idle}
    above_floor = spares.above_floor(cluster) if surplus else 0
    due = (node for own, count in surplus.items() for node in _idle_enough(cluster, own, min(count, above_floor)))
    if not may_begin:
        if next(due, None):
            cluster.look_again_by(cluster.now)
        return
    for node in [*ordered, *sorted(due, key=_most_wasteful_then_longest_idle)]:
        own = cluster.index.class_of(node.name)
        if not node.intent.order and (above_floor <= 0 or (own and surplus[own] <= 0)):
            continue
        yield Want(node, "off")
        if not isinstance(node.state, Up | Emptying):  # it was admitted
            above_floor -= 1
            if own in surplus:
                surplus[own] -= 1


def _is_any_in_transit(cluster: Cluster) -> bool:
    """Closed on its way into the engine's standby, or out of it."""
    changing = [node for kind in (*LEAVING, PoweringOff, *COMING) for node in cluster.index.in_state[kind].values()]
    changing += [node for node in cluster.index.needs_step.values() if isinstance(node.state, Asleep)]
    for node in changing:
        state, seen = node.state, node.observed.engine
        # One that is only late may be back at any moment, and the job then needs the others too.
        is_stuck = cluster.now >= state.since + (
            node.boot_timeout_s if isinstance(state, Booting) else node.group.halt_timeout_s
        )
        is_kept_closed = node.is_held or node.must_take_no_jobs or node.wake_blocked_by
        if (isinstance(state, LEAVING) or (seen and seen.closed_queues)) and not (is_stuck or is_kept_closed):
            return True
    return False


def _most_wasteful_then_longest_idle(node: Node) -> tuple[float, float, int]:
    return *sleep_rules.sleep_rank(node.group.watts, node.observed.idle_since or 0.0), node.position


def _ordered_off(cluster: Cluster) -> Iterator[Node]:
    for node in in_order(cluster.index.needs_step):
        if node.intent.order != "sleep" or not isinstance(node.state, Up | Emptying):
            continue
        if node.observed.engine and not node.is_responding and node.is_settling(cluster.now):
            continue  # as after its wake test, when the engine has yet to show it up
        if forbidden := forbids_sleep(cluster, node):
            node.intent.order = ""
            cluster.log(node.name, "veto", forbidden)
        elif cluster.current_view(node):
            yield node


def _idle_enough(cluster: Cluster, own: NodeClass, most: int) -> Iterator[Node]:
    """The longest idle that may sleep. Those that still need a wake test may be turned down, so do not count."""
    least_idle_s = spares.least_idle_s(cluster, own)
    for node in own.idle.values():
        if most <= 0:
            return
        if cluster.now < (due_at := (node.observed.idle_since or 0.0) + least_idle_s):
            cluster.look_again_by(due_at)
            return
        if node.name in cluster.demands or not isinstance(node.state, Up | Emptying) or node.intent.order:
            continue
        if deferral := defers_sleep(cluster, node, least_idle_s):
            cluster.look_again_by(deferral.until)
        elif not cluster.current_view(node):
            cluster.look_again_by(cluster.now)
        elif not forbids_sleep(cluster, node):
            most -= node.is_wake_tested
            yield node
