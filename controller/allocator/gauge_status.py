"""A node's watts and sensors as plain data."""

from typing import Any

from controller.allocator import draws
from controller.allocator.node import Node
from controller.model.history import NodeState


def describe(node: Node, state: NodeState, now: float) -> dict[str, Any]:
    draw, gauge = draws.draw_of(node, state, now), node.gauge
    return {
        "watts": draw.watts,
        "watts_source": draw.source or None,
        "learned_watts": {mode: watts for mode, (watts, _) in node.record.watts.items()} if node.learned_watts else {},
        "max_celsius": gauge.max_celsius if gauge else None,
        "min_rpm": gauge.min_rpm if gauge else None,
        "meter_problem": (gauge.problem or None) if gauge else None,
    }
