"""What a node draws."""

from controller.allocator.node import Node
from controller.allocator.phases import Phase
from controller.model.history import Draw, NodeState
from controller.settings.schema import WattSettings


def watts_of(node: Node) -> WattSettings:
    """The best figure known for each state."""
    return node.group.watts


def measured_watts(node: Node, now: float) -> float | None:
    """None without a fresh and plausible reading of its present state."""
    return None


def is_on(node: Node, state: NodeState) -> bool:
    if state in (NodeState.HELD, NodeState.QUARANTINED, NodeState.UNKNOWN):
        return bool(node.seen and node.seen.heard and node.phase is not Phase.ASLEEP)
    return state is not NodeState.ASLEEP


def draw_of(node: Node, state: NodeState) -> Draw:
    """Only the halt, sleep and boot that we caused differ from an always-on cluster."""
    watts, record, seen = node.group.watts, node.record, node.seen
    is_default = "idle" not in watts.model_fields_set
    ours = {NodeState.HALTING: watts.halt, NodeState.ASLEEP: watts.off, NodeState.WAKING: watts.boot}
    if state in ours:
        saved_watts = watts.idle - ours[state] if record.slept_by_us else 0.0
        return Draw(state, ours[state], saved_watts, state is NodeState.ASLEEP and not record.confirmed_off, is_default)
    if is_on(node, state):
        return Draw(state, watts.busy if seen and seen.has_jobs else watts.idle, default_watts=is_default)
    # Nothing is claimed for a silent node, unless we know it to be off.
    return Draw(state, watts.off if node.phase is Phase.ASLEEP else 0.0, default_watts=is_default)
