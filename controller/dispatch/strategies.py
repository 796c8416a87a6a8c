"""The order in which a group serves its children."""

import heapq
from collections.abc import Callable, Iterator

from controller.dispatch.graph import Graph, Node
from controller.dispatch.spec import Strategy

# Of a child, and the lowest dispatch key among its siblings. The least goes first.
_RANKS: dict[Strategy, Callable[[Node, int], tuple[float, int]]] = {
    "fifo": lambda child, _: (0, child.spec.listed_at),
    "as-is": lambda child, _: (0, child.index),
    "priority": lambda child, _: (-child.spec.priority, child.spec.listed_at),
    "fair": lambda child, _: (child.assignments, child.spec.listed_at),
    "weighted-fair": lambda child, lowest: (
        (child.assignments + 0.5) / (child.spec.dispatch_key - lowest + 1),
        child.spec.listed_at,
    ),
}


def turns(graph: Graph, epoch_s: float, admits: Callable[[Node], bool]) -> Iterator[Node]:
    """The task to serve next, again and again. The caller serves each, so that it is at last no longer admitted."""
    for task in _turns(graph, graph.root, epoch_s, admits):
        if 0 < graph.spec.max_running <= graph.root.live:
            return
        yield task


def _turns(graph: Graph, node: Node, epoch_s: float, admits: Callable[[Node], bool]) -> Iterator[Node]:
    spec = node.spec
    if (spec.timer_epoch_s or 0) > epoch_s:
        return
    if not spec.is_group:
        while graph.offers(node) and not is_capped(node) and admits(node):
            yield node
        return
    rank = _RANKS[spec.strategy]
    lowest = (
        min((child.spec.dispatch_key for child in node.children), default=0) if spec.strategy == "weighted-fair" else 0
    )
    line = [(rank(child, lowest), child.index) for child in node.offering]
    heapq.heapify(line)
    begun: dict[int, Iterator[Node]] = {}
    while line and not is_capped(node):
        child = graph.nodes[heapq.heappop(line)[1]]
        own = begun.pop(child.index, None) or _turns(graph, child, epoch_s, admits)
        if task := next(own, None):
            yield task
            begun[child.index] = own
            heapq.heappush(line, (rank(child, lowest), child.index))


def is_capped(node: Node) -> bool:
    return 0 < node.spec.max_running <= node.live


def headroom(graph: Graph, task: Node) -> int:
    """How many of its commands the caps would let go now."""
    caps = [(node.spec.max_running, node.live) for node in task.lineage()] + [(graph.spec.max_running, graph.root.live)]
    return max(min([len(task.queue), *(cap - live for cap, live in caps if cap)]), 0)


def timer_of(graph: Graph, task: Node) -> float:
    """Its earliest start, by its own and its ancestors' timers and by the graph's window."""
    window_epoch_s = 0.0 if graph.record.has_begun else graph.record.start_epoch_s or 0.0
    return max(window_epoch_s, *(node.spec.timer_epoch_s or 0.0 for node in task.lineage()))
