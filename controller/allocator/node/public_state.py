"""How a node is shown: its public state, the reason, and what a monitor is told."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import faults, sleep_blockers
from controller.allocator.node.node import Node
from controller.allocator.node.states import (
    KEPT_CLOSED,
    LEAVING,
    WAKING,
    Asleep,
    Booting,
    CheckingVetoes,
    Drained,
    InService,
    PoweringOff,
    Reopening,
    WakeFailed,
    is_closed_for_packing,
)
from controller.allocator.placement import wide_jobs
from controller.allocator.policy import spares
from controller.model.actions import Power
from controller.model.history import NodeState

EMPTYING = "closed to new jobs so that it can sleep; it reopens as soon as a job needs it"


def state_of(cluster: Cluster, node: Node) -> NodeState:
    state, seen = node.state, node.observed.engine
    if node.is_held or node.off_limits or (seen and seen.protected):
        return NodeState.HELD
    if isinstance(state, WAKING):
        return NodeState.WAKING
    if isinstance(state, Reopening) and node.has_jobs and node.is_responding:
        return NodeState.BUSY
    if isinstance(state, Reopening) and not state.was_emptying:
        return NodeState.WAKING if state.sleep.is_signalled or node.observed.idle_since is None else NodeState.DRAINING
    if isinstance(state, KEPT_CLOSED):
        return (
            NodeState.UNKNOWN
            if node.is_power_cycled
            else NodeState.DRAINING
            if node.intent.shed_for
            else NodeState.HELD
        )
    if node.history.quarantine:
        return NodeState.QUARANTINED
    if isinstance(state, LEAVING):
        return NodeState.DRAINING
    if isinstance(state, PoweringOff):
        return NodeState.HALTING
    if isinstance(state, Asleep) and cluster.snapshot and seen is None:
        return NodeState.UNKNOWN
    if isinstance(state, Asleep) and not (state.probes.power is Power.ON or state.probes.answers):
        return NodeState.HELD if node.is_disabled or node.is_kept_off else NodeState.ASLEEP
    if not node.is_at_work or cluster.engine_error or seen is None:
        return NodeState.UNKNOWN
    if node.history.fault and (node.observed.is_silent or seen.suspected):
        return NodeState.UNKNOWN
    if seen.has_jobs and seen.responding:
        return NodeState.BUSY
    if node.is_disabled:
        return NodeState.HELD
    return NodeState.IDLE if seen.responding and not seen.trouble else NodeState.UNKNOWN


def reason_of(cluster: Cluster, node: Node, shown: NodeState) -> str:
    state, fault = node.state, node.history.fault
    if node.is_held:
        still_closed = "; it stays closed to jobs until `gridnap unhold` or `gridnap wake`" * node.is_closed_by_us
        return f"held by {node.intent.hold}" + (
            "" if isinstance(state, InService) else f" while {state.label}{still_closed}"
        )
    if isinstance(state, KEPT_CLOSED):
        return why_drained(cluster, node)
    if node.is_kept_off:
        return _joined(str(node.intent.maintenance), _how_far_off(cluster, node), node.held_back, state.error)
    if maintenance := node.intent.maintenance:
        failure = f"it never came up: {state.reason}" * (isinstance(state, WakeFailed) and not maintenance.needs_wake)
        return _joined(str(maintenance), node.held_back or failure, _why_unready(cluster, node), state.error)
    if fault and isinstance(state, InService) and (described := faults.describe(cluster, node)):
        return _joined(cluster.engine_error or described, fault.note, node.held_back)
    if shown is NodeState.QUARANTINED:
        closed = "; it stays closed to jobs" if node.is_quarantined_closed else ""
        return f"{node.history.quarantine}{closed}; once it is mended, `gridnap unhold {node.name}` takes it back"
    if is_closed_for_packing(state):
        opening = _joined("it is being reopened to new jobs", state.reason, state.error)
        return _joined(_why_awake(cluster, node, shown), opening if isinstance(state, Reopening) else EMPTYING)
    if isinstance(state, InService):
        return _why_awake(cluster, node, shown)
    if isinstance(state, Asleep):
        return _why_asleep(cluster, node, state, shown)
    return _joined(
        state.reason,
        seen.disabled if isinstance(state, WakeFailed) and (seen := node.observed.engine) else "",
        node.held_back and f"wanted awake, but {node.held_back}",
        _why_unready(cluster, node),
        "it opens with its job's other nodes"
        * (isinstance(state, Reopening) and wide_jobs.awaits_others(cluster, node)),
        "it is late" * node.is_late(cluster.now),
        state.error,
    )


def _how_far_off(cluster: Cluster, node: Node) -> str:
    state, progress = node.state, maintenance_progress(cluster, node)
    if progress == "off":
        is_sure = state.probes.power is Power.OFF or (isinstance(state, Asleep) and state.confirmed_off)
        return _joined("it is off", "" if is_sure else "unconfirmed, as it has no power reading")
    if isinstance(state, WAKING):
        return "it is switched off once it is up and empty"
    if progress == "on":
        return "its power is on"
    return f"its last wake failed: {state.reason}" if progress == "silent" else ""


def _why_awake(cluster: Cluster, node: Node, shown: NodeState) -> str:
    seen = node.observed.engine
    if shown is NodeState.BUSY and seen:
        return f"{seen.slots_used} of {seen.slots} slots in use"
    if shown is NodeState.UNKNOWN:
        if cluster.engine_error or seen is None or seen.responding:
            return cluster.engine_error or sleep_blockers.forbids_sleep(cluster, node)
        if cluster.current_view(node) is None:
            return "it has just been reopened, and the engine has not been read since"
        return seen.trouble or sleep_blockers.why_not_responding(seen)
    if isinstance(node.state, CheckingVetoes):
        return node.history.no_sleep_reason or "about to sleep"
    by_policy = "" if node.intent.order else spares.why_awake(cluster, node)
    held_back = node.held_back or cluster.sleep_limit
    return sleep_blockers.forbids_sleep(cluster, node) or by_policy or held_back or "about to sleep"


def _why_asleep(cluster: Cluster, node: Node, state: Asleep, shown: NodeState) -> str:
    if shown is NodeState.UNKNOWN and node.observed.engine is None and cluster.snapshot:
        return "we put it to sleep, and the engine no longer lists it"
    if shown is NodeState.UNKNOWN and state.probes.answers:
        return "it runs, though the engine counts it as off"
    if shown is NodeState.UNKNOWN:
        return "someone else switched it on, and its engine daemon does not answer yet"
    if shown is NodeState.HELD:
        return f"asleep, and {node.why_disabled}, so it stays off"
    is_unneeded = not (state.sleep.is_wake_test or node.intent.is_due_back or node.name in cluster.demands)
    if is_unneeded and node.wake_blocked_by:
        return f"{node.wake_blocked_by} holds its wake back"
    is_sure = is_unneeded and not cluster.engine_error
    reason = "its maintenance is over" if node.intent.is_due_back else state.reason
    return _joined(
        _joined("no job needs it", spares.explanation(cluster, node)) if is_sure else reason,
        "" if state.confirmed_off else "unconfirmed, as it has no power reading",
        node.held_back and f"wanted awake, but {node.held_back}",
        state.error,
    )


def why_drained(cluster: Cluster, node: Node) -> str:
    state, intent, seen = node.state, node.intent, node.observed.engine
    if maintenance_progress(cluster, node) == "off":
        return _joined(str(intent.maintenance), "it is off")
    if intent.maintenance:
        cause = str(intent.maintenance)
    elif intent.shed_for:
        cause = f"shed for {cluster.limits.describe(intent.shed_for)}"
    elif node.is_power_cycled or node.wants_power_on:
        cause = (node.history.fault and node.history.fault.note) or "it is to be woken"
    else:
        cause = "its maintenance is over, and it reopens once it is up and healthy"
    is_down = node.is_kept_off and state.probes.silent_in_a_row
    return _joined(
        cause,
        "someone has opened it to jobs" if maintenance_progress(cluster, node) == "open" else "",
        "its jobs run to their end" if node.has_jobs else "",
        seen.trouble if seen and seen.may_hide_jobs else "",
        f"it stays on, as {state.stays_on}" if isinstance(state, Drained) and state.stays_on and not is_down else "",
        "its engine daemon does not answer" if state.probes.silent_in_a_row and not node.is_power_cycled else "",
        state.probes.why_unready,
        state.error and f"it could not be closed: {state.error}",
        node.held_back,
    )


def _why_unready(cluster: Cluster, node: Node) -> str:
    state = node.state
    is_unseen = isinstance(state, Booting) and state.probes.answers and cluster.protocol.awaits_boot(node)
    return state.probes.why_unready or ("it answers, but the engine has seen no boot" if is_unseen else "")


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def maintenance_progress(cluster: Cluster, node: Node) -> str | None:
    """Only a reading from after the close can make it ready."""
    state, seen = node.state, node.observed.engine
    if node.intent.maintenance is None:
        return None
    if node.is_kept_off:
        return _progress_to_off(cluster, node)
    if node.intent.maintenance.needs_wake:
        return "waiting"
    if isinstance(state, WakeFailed):
        return "failed"
    if not (isinstance(state, Drained) and state.is_closed and state.probes.result):
        return "waking"
    if cluster.protocol.has_standby and seen and seen.open_queues - node.ours.closed_queues:
        return "open"
    if not state.probes.answers:
        return "down"
    view, has_unplaced_work = cluster.current_view(node), cluster.snapshot and cluster.snapshot.has_unplaced_work
    if view is None or not view.is_settled or view.may_hide_jobs or has_unplaced_work:
        return "draining"
    return "draining" if view.has_jobs or view.open_queues or view.admits_reservations else "ready"


def _progress_to_off(cluster: Cluster, node: Node) -> str:
    state, probes, seen = node.state, node.state.probes, node.observed.engine
    if isinstance(state, Drained):
        if cluster.protocol.has_standby and state.is_closed and seen and seen.open_queues - node.ours.closed_queues:
            return "open"
        if probes.silent_in_a_row:
            return "off" if probes.power is Power.OFF and state.is_closed else "silent"
        return "on" if (state.stays_on or state.error) and not node.has_jobs else "draining"
    if not isinstance(state, Asleep | WakeFailed):
        return "waking" if isinstance(state, WAKING) else "halting" if isinstance(state, PoweringOff) else "draining"
    if probes.answers or probes.power is Power.ON:
        return "on"
    if isinstance(state, WakeFailed) and probes.power is not Power.OFF:
        return "silent"
    return "off" if node.intent.maintenance and node.intent.maintenance.has_been_off else "halting"


def is_stuck_after_maintenance(node: Node) -> bool:
    """It is over, and the node is not fit to reopen."""
    state, intent = node.state, node.intent
    if not isinstance(state, Drained) or not intent.needs_health_check or node.must_take_no_jobs or intent.hold:
        return False
    return state.probes.result is not None and (not state.probes.answers or bool(state.probes.unhealthy))


def condition_of(cluster: Cluster, node: Node, shown: NodeState) -> str:
    """For a monitor, to which a sleeper and a dead node look alike."""
    state, seen = node.state, node.observed.engine
    if isinstance(state, WakeFailed) or node.is_power_cycled or is_stuck_after_maintenance(node):
        return "held" if node.intent.hold or node.is_kept_off else "degraded" if state.probes.answers else "down"
    if shown is NodeState.HELD and not (node.off_limits or (seen and seen.suspected)):
        return "held"
    if not (node.is_at_work or isinstance(state, Drained)) and (seen or not cluster.snapshot):
        is_ours = node.sleep.is_halted_by_us or isinstance(state, (*LEAVING, Reopening))
        return "down" if node.history.fault and not is_ours else "asleep"
    if cluster.engine_error or seen is None:
        return "unknown"
    if node.observed.is_silent or not seen.responding:
        return "down"
    return "degraded" if seen.trouble or seen.suspected or node.history.quarantine else "up"
