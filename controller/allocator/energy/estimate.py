"""What a node draws."""

from controller.allocator.cluster import Cluster
from controller.allocator.energy.node_meter import Mode
from controller.allocator.node.node import Node
from controller.allocator.node.states import KEPT_CLOSED, WAKING, Asleep, PoweringOff, WakeFailed
from controller.model.actions import Power
from controller.model.history import Basis, Draw, NodeState

_OURS: dict[NodeState, Mode] = {NodeState.HALTING: "halt", NodeState.ASLEEP: "off", NodeState.WAKING: "boot"}


def measured_watts(node: Node, now: float) -> float | None:
    """None without a fresh and plausible reading of its present state."""
    meter = node.observed.meter
    return meter.watts if meter and now < meter.fresh_until and meter.mode == mode_of(node) else None


def mode_of(node: Node) -> Mode:
    state = node.state
    if isinstance(state, Asleep):
        return "" if state.probes.power is Power.ON or (node.is_held and _is_heard_again(node)) else "off"
    if isinstance(state, PoweringOff):
        return "halt"
    if isinstance(state, WAKING):
        return "boot"
    if isinstance(state, WakeFailed) or node.observed.engine is None or not _runs(node):
        return ""
    return "busy" if node.has_jobs else "idle"


def load_share(node: Node) -> float:
    """The share of its slots in use. A job that shows none, as a suspended one may, counts as one."""
    seen = node.observed.engine
    if seen is None or not seen.has_jobs:
        return 0.0
    slots = min(seen.slots, seen.full_slots or seen.slots)
    return min(max(seen.slots_used, 1) / slots, 1.0) if slots > 0 else 1.0


def basis_of(node: Node, mode: Mode) -> Basis:
    """Where `Node.watts` has this figure from."""
    if node.has_learned_watts and mode in node.history.watts:
        return "learned"
    given = node.group.watts.model_fields_set
    return "configured" if "idle" in given or mode in given else "default"


def _runs(node: Node) -> bool:
    """In maintenance, the engine may still count a node as in standby. After a failed wake, it may count it as up."""
    if isinstance(node.state, WakeFailed) and node.observed.is_silent:
        return False
    return node.is_responding or (isinstance(node.state, KEPT_CLOSED) and node.state.probes.answers)


def is_on(node: Node, shown: NodeState) -> bool:
    if shown in (NodeState.HELD, NodeState.QUARANTINED, NodeState.UNKNOWN):
        return _runs(node) and (not isinstance(node.state, Asleep) or _is_heard_again(node))
    return shown is not NodeState.ASLEEP


def is_asleep(node: Node, shown: NodeState) -> bool:
    """Also one that is shown as held, by a hold or by an admin's disable."""
    state, seen = node.state, node.observed.engine
    if shown is not NodeState.HELD or not isinstance(state, Asleep):
        return shown is NodeState.ASLEEP
    has_come_on = state.probes.power is Power.ON or state.probes.answers or _is_heard_again(node)
    return seen is not None and seen.slots > 0 and not has_come_on  # OAR's Dead leaves it no slot


def _is_heard_again(node: Node) -> bool:
    """Of a sleeper. Just after its halt, the engine has yet to miss it."""
    return node.is_responding and node.observed.missed_at >= node.state.since


def booked_draw(cluster: Cluster, node: Node, shown: NodeState) -> Draw:
    """Nothing is claimed while the engine cannot be read."""
    if cluster.engine_error:
        return Draw(NodeState.UNKNOWN)
    return _draw_of(node, shown, cluster.now)


def _draw_of(node: Node, shown: NodeState, now: float) -> Draw:
    """Only the halt, sleep and boot that we caused differ from an always-on cluster."""
    state, sleeps = node.state, is_asleep(node, shown)
    mode: Mode = "off" if sleeps else _OURS.get(shown, "")
    saves = bool(mode) and node.sleep.is_halted_by_us and not node.is_kept_off  # it would be off without us too
    if not mode and is_on(node, shown):
        mode = "busy" if node.has_jobs else "idle"
    elif not mode and isinstance(state, Asleep) and node.observed.engine:
        mode = "off"
    measured = measured_watts(node, now)
    # Nothing is claimed for a silent node, unless we know it to be off.
    watts = measured if measured is not None else _estimated_watts(node, mode) if mode else 0.0
    # A held node is not probed, so its last power reading may be old.
    is_confirmed = measured is not None or (isinstance(state, Asleep) and state.confirmed_off and not node.is_held)
    return Draw(
        shown,
        watts,
        saved_watts=node.watts.idle - watts if saves else 0.0,
        unconfirmed=sleeps and not is_confirmed,
        source="measured" if measured is not None else basis_of(node, mode) if mode else "",
        baseline=basis_of(node, "idle") if saves else "",
    )


def _estimated_watts(node: Node, mode: Mode) -> float:
    return node.watts.at_load(load_share(node)) if mode == "busy" else float(getattr(node.watts, mode))
