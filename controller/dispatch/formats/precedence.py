"""What must come before what, through dependencies and groups.

Point `n` is node n's start, and its end too if it is a task. A group's end is point `len(nodes) + n`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from controller.dispatch.core.spec import NodeSpec


class Precedence(NamedTuple):
    followers: dict[int, list[int]]
    order: list[int]  # without the points in a cycle or behind one
    stuck: set[int]


def precedence(nodes: Sequence[NodeSpec]) -> Precedence:
    size = len(nodes)
    ends = [size + index if node.is_group else index for index, node in enumerate(nodes)]
    followers: dict[int, list[int]] = {point: [] for point in (*range(size), *(end for end in ends if end >= size))}
    awaited = [0] * (2 * size)
    for index, node in enumerate(nodes):
        for target, _ in node.dependencies:
            followers[ends[target]].append(index)
        awaited[index] = len(node.dependencies)
        if node.is_group:
            followers[index].append(size + index)
            awaited[size + index] += 1
        if node.parent is not None:
            followers[node.parent].append(index)
            followers[ends[index]].append(size + node.parent)
            awaited[index] += 1
            awaited[size + node.parent] += 1
    order = [index for index in range(size) if not awaited[index]]
    for point in order:
        for follower in followers[point]:
            awaited[follower] -= 1
            if not awaited[follower]:
                order.append(follower)
    return Precedence(followers, order, set() if len(order) == len(followers) else followers.keys() - order)


def _only_waits_for_elder_siblings(nodes: Sequence[NodeSpec]) -> bool:
    return all(
        target < index and nodes[target].parent == node.parent
        for index, node in enumerate(nodes)
        for target, _ in node.dependencies
    )


def find_cycle(nodes: Sequence[NodeSpec]) -> list[int]:
    """Nodes of which each waits for the next, and the last for the first; or none."""
    if _only_waits_for_elder_siblings(nodes):  # the usual case, and much quicker to tell
        return []
    followers, _, stuck = precedence(nodes)
    if not stuck:
        return []
    waits_for = {follower: point for point in sorted(stuck) for follower in followers[point]}
    path: dict[int, int] = {}
    point = min(stuck)
    while point not in path:
        path[point] = len(path)
        point = waits_for[point]
    cycle = [step % len(nodes) for step in list(path)[path[point] :]]
    return [index for at, index in enumerate(cycle) if index != cycle[at - 1]] or cycle[:1]
