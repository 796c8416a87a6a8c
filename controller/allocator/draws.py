"""What a node draws."""

from controller.allocator.gauge import Mode
from controller.allocator.node import Node
from controller.allocator.phases import WAKING_PHASES, Phase
from controller.model.actions import Power
from controller.model.history import Basis, Draw, NodeState
from controller.settings.groups import WattSettings

_OURS: dict[NodeState, Mode] = {NodeState.HALTING: "halt", NodeState.ASLEEP: "off", NodeState.WAKING: "boot"}


def watts_of(node: Node) -> WattSettings:
    """The best figure known for each state."""
    return node.learned_watts or node.group.watts


def measured_watts(node: Node, now: float) -> float | None:
    """None without a fresh and plausible reading of its present state."""
    gauge = node.gauge
    return gauge.watts if gauge and now < gauge.fresh_until and gauge.mode == mode_of(node) else None


def mode_of(node: Node) -> Mode:
    phase, seen = node.record.phase, node.seen
    if phase is Phase.ASLEEP:
        return "" if node.attempt.power is Power.ON else "off"
    if phase is Phase.HALTING:
        return "halt"
    if phase in WAKING_PHASES:
        return "boot"
    if phase is Phase.LOST or seen is None or not _runs(node):
        return ""
    return "busy" if seen.has_jobs else "idle"


def basis_of(node: Node, mode: Mode) -> Basis:
    """Where `watts_of` has this figure from."""
    if node.learned_watts and mode in node.record.watts:
        return "learned"
    given = node.group.watts.model_fields_set
    return "configured" if "idle" in given or mode in given else "default"


def _runs(node: Node) -> bool:
    """In maintenance, the engine may still count a node as parked. After a failed wake, it may count it as up."""
    if node.phase is Phase.LOST and node.is_silent:
        return False
    return bool(node.seen and node.seen.responding) or (node.phase is Phase.CORDONED and node.attempt.answers)


def is_on(node: Node, state: NodeState) -> bool:
    if state in (NodeState.HELD, NodeState.QUARANTINED, NodeState.UNKNOWN):
        return _runs(node) and node.phase is not Phase.ASLEEP
    return state is not NodeState.ASLEEP


def draw_of(node: Node, state: NodeState, now: float) -> Draw:
    """Only the halt, sleep and boot that we caused differ from an always-on cluster."""
    figures, record, mode = watts_of(node), node.record, _OURS.get(state, "")
    saves = bool(mode) and record.slept_by_us
    if not mode and is_on(node, state):
        mode = "busy" if node.seen and node.seen.has_jobs else "idle"
    elif not mode and node.phase is Phase.ASLEEP:
        mode = "off"
    measured = measured_watts(node, now)
    # Nothing is claimed for a silent node, unless we know it to be off.
    watts = measured if measured is not None else getattr(figures, mode) if mode else 0.0
    return Draw(
        state,
        watts,
        saved_watts=figures.idle - watts if saves else 0.0,
        unconfirmed=state is NodeState.ASLEEP and not record.confirmed_off and measured is None,
        source="measured" if measured is not None else basis_of(node, mode) if mode else "",
        baseline=basis_of(node, "idle") if saves else "",
    )
