"""The order in which a group serves its children."""

import heapq
from collections.abc import Callable, Iterator

from controller.dispatch.core.graph import Graph, Node

FEW = 100


def turns(graph: Graph, epoch_s: float, admits: Callable[[Node], bool]) -> Iterator[Node]:
    """The task to serve next, again and again. The caller serves each, so that it is at last no longer admitted."""
    for task in _turns(graph, graph.root, epoch_s, admits):
        if graph.is_capped:
            return
        yield task


def _turns(graph: Graph, node: Node, epoch_s: float, admits: Callable[[Node], bool]) -> Iterator[Node]:
    spec = node.spec
    if (spec.timer_epoch_s or 0) > epoch_s:
        return
    if not spec.is_group:
        while graph.offers(node) and not node.is_capped and admits(node):
            yield node
        return
    served = _by_assignments if spec.strategy in ("fair", "weighted-fair") else _in_line
    for task in served(node, lambda child: _turns(graph, child, epoch_s, admits)):
        if node.is_capped:
            return
        yield task


def _in_line(group: Node, turns_of: Callable[[Node], Iterator[Node]]) -> Iterator[Node]:
    line, offering = group.line, group.offering
    while offering and line[group.first_offer] not in offering:
        group.first_offer += 1
    # A few among many are found sooner by sorting them, and many by walking the line.
    places = range(group.first_offer, len(line)) if len(offering) > FEW else sorted(child.place for child in offering)
    for place in places:
        if line[place] in offering:
            yield from turns_of(line[place])


def _by_assignments(group: Node, turns_of: Callable[[Node], Iterator[Node]]) -> Iterator[Node]:
    is_weighted = group.spec.strategy == "weighted-fair"
    lowest = min((child.spec.dispatch_key for child in group.children), default=0) if is_weighted else 0

    def rank(child: Node) -> tuple[float, int]:
        return (child.assignments + 0.5) / (child.spec.dispatch_key - lowest + 1 if is_weighted else 1), child.place

    heap = list(map(rank, group.offering))
    heapq.heapify(heap)
    begun: dict[Node, Iterator[Node]] = {}
    while heap:
        child = group.line[heapq.heappop(heap)[1]]
        own = begun.pop(child, None) or turns_of(child)
        if task := next(own, None):
            yield task
            begun[child] = own
            heapq.heappush(heap, rank(child))
