"""How a node is shown: its public state, and the reason."""

from controller.allocator import cordons, maintenance, objections
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import DRAINING_PHASES, OPEN_PHASES, WAKING_PHASES, Phase
from controller.allocator.placement import wide_jobs
from controller.allocator.policy import spares
from controller.allocator.repair import faults
from controller.model.actions import Power
from controller.model.history import NodeState


def state_of(node: Node, *, is_blind: bool) -> NodeState:
    phase, record, seen = node.phase, node.record, node.seen
    if node.is_held or node.off_limits or (seen and seen.protected):
        return NodeState.HELD
    if phase in WAKING_PHASES:
        return NodeState.WAKING
    if phase is Phase.OPENING and seen and seen.has_jobs and seen.responding:
        return NodeState.BUSY
    if phase is Phase.OPENING:
        return NodeState.WAKING if record.signalled or node.idle_since is None else NodeState.DRAINING
    if phase is Phase.CORDONED:
        return NodeState.UNKNOWN if record.cycling else NodeState.DRAINING if record.shed else NodeState.HELD
    if record.quarantine:
        return NodeState.QUARANTINED
    if phase in DRAINING_PHASES:
        return NodeState.DRAINING
    if phase is Phase.HALTING:
        return NodeState.HALTING
    if phase is Phase.LOST or (phase is Phase.ASLEEP and (node.attempt.power is Power.ON or node.attempt.answers)):
        return NodeState.UNKNOWN
    if phase is Phase.ASLEEP:
        return NodeState.HELD if node.is_disabled else NodeState.ASLEEP
    if is_blind or seen is None or (record.failing_since and (node.is_silent or seen.suspected)):
        return NodeState.UNKNOWN
    if seen.has_jobs and seen.responding:
        return NodeState.BUSY
    if node.is_disabled:
        return NodeState.HELD
    return NodeState.IDLE if seen.responding and not seen.trouble else NodeState.UNKNOWN


def reason_of(cluster: Cluster, node: Node, state: NodeState) -> str:
    phase, record, seen, attempt = node.phase, node.record, node.seen, node.attempt
    if node.is_held:
        still_closed = "; it stays closed to jobs until `gridnap unhold` or `gridnap wake`" * node.is_closed_by_us
        return f"held by {record.hold}" + ("" if phase in OPEN_PHASES else f" while {phase}{still_closed}")
    if phase is Phase.CORDONED:
        return cordons.reason_of(cluster, node)
    if record.maintenance:
        failure = f"it never came up: {record.reason}" if phase is Phase.LOST and not record.maintenance_due else ""
        notes = [maintenance.describe(node), node.held_back or failure, _unreadiness(cluster, node), attempt.error]
        return "; ".join(filter(None, notes))
    if record.failing_since and phase in OPEN_PHASES and (fault := faults.fault_of(cluster, node)):
        return "; ".join(filter(None, [cluster.engine_error or fault, record.repair_note, node.held_back]))
    if state is NodeState.QUARANTINED:
        closed = "; it stays closed to jobs" if node.stays_closed else ""
        return f"{record.quarantine}{closed}; once it is mended, `gridnap unhold {node.name}` takes it back"
    if state is NodeState.BUSY and seen and phase in OPEN_PHASES:
        return f"{seen.slots_used} of {seen.slots} slots in use"
    if state is NodeState.UNKNOWN and phase in OPEN_PHASES:
        if seen and not (seen.responding or cluster.engine_error or cluster.current_view(node)):
            return "it has just been reopened, and the engine has not been read since"
        lost_touch = "" if seen is None or seen.responding else seen.trouble or objections.why_unheard(seen)
        return cluster.engine_error or lost_touch or objections.forbids_sleep(cluster, node)
    if phase in (Phase.UP, Phase.REPAIRING):
        by_policy = "" if record.order else spares.why_awake(cluster, node)
        held_back = node.held_back or cluster.sleep_limit
        return objections.forbids_sleep(cluster, node) or by_policy or held_back or "about to sleep"
    if phase is Phase.VETTING:
        return record.no_sleep_reason or "about to sleep"
    if phase is Phase.ASLEEP and state is NodeState.UNKNOWN and attempt.answers:
        return "it runs, though the engine counts it as off"
    if phase is Phase.ASLEEP and state is NodeState.UNKNOWN:
        return "someone else switched it on, and its engine daemon does not answer yet"
    if phase is Phase.ASLEEP and state is NodeState.HELD:
        return f"asleep, and {(seen and seen.disabled) or 'an admin has disabled it'}, so it stays off"
    is_resting = phase is Phase.ASLEEP and not (record.proving or node.name in cluster.claims)
    if is_resting and node.wake_blocked_by:
        return f"{node.wake_blocked_by} holds its wake back"
    notes = [
        "no job needs it" if is_resting and not cluster.engine_error else record.reason,
        seen.disabled if seen and phase is Phase.LOST else "",
        spares.explanation(cluster, node) if is_resting and not cluster.engine_error else "",
        "unconfirmed, as it has no power reading" if phase is Phase.ASLEEP and not record.confirmed_off else "",
        node.held_back and f"wanted awake, but {node.held_back}",
        _unreadiness(cluster, node),
        "it opens with its job's other nodes"
        if phase is Phase.OPENING and wide_jobs.awaits_others(cluster, node)
        else "",
        "it is late" if node.is_late(cluster.now) else "",
        attempt.error,
    ]
    return "; ".join(filter(None, notes))


def _unreadiness(cluster: Cluster, node: Node) -> str:
    is_unseen = node.phase is Phase.WAKING and node.attempt.answers and cluster.awaits_boot(node)
    return node.attempt.unreadiness or ("it answers, but the engine has seen no boot" if is_unseen else "")


def condition_of(node: Node, state: NodeState, *, is_blind: bool) -> str:
    """For a monitor, to which a sleeper and a dead node look alike."""
    record, seen, phase = node.record, node.seen, node.phase
    if phase is Phase.LOST or record.cycling or maintenance.is_stuck_after(node):
        return "held" if record.hold else "degraded" if node.attempt.answers else "down"
    if state is NodeState.HELD and not (node.off_limits or (seen and seen.suspected)):
        return "held"
    if phase not in OPEN_PHASES and phase is not Phase.CORDONED:
        is_ours = record.slept_by_us or phase in DRAINING_PHASES or phase is Phase.OPENING
        return "down" if record.failing_since and not is_ours else "asleep"
    if is_blind or seen is None:
        return "unknown"
    if node.is_silent or not seen.responding:
        return "down"
    return "degraded" if seen.trouble or seen.suspected or record.quarantine else "up"
