"""How a graph has ended, which Puli's statuses do not tell: a branch for errors stays blocked after a success."""

from controller.dispatch.core.graph import FAILED_STATES, PENDING, Graph, Node
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Status

_FAILURES = {Status.ERROR, Status.CANCELED}


def outcome(graph: Graph) -> str | None:
    counts = graph.root.counts
    if graph.record.over_epoch_s is None:
        return None
    if any(counts[state] for state in FAILED_STATES):
        return "failed"
    if counts[CommandState.CANCELED]:
        return "canceled"
    if counts[PENDING]:
        unneeded = _unneeded(graph)
        if any(task.counts[PENDING] and task not in unneeded for task in graph.root.tasks()):
            return "stuck"
    return "succeeded"


def _unneeded(graph: Graph) -> set[Node]:
    """What waits for the failure of something that is done, and all that follows from it."""
    found: set[Node] = set()
    done = (node for node in graph.nodes if node.status is Status.DONE)
    work = [dependant for node in done for dependant, statuses in node.dependants if set(statuses) <= _FAILURES]
    while work:
        if (node := work.pop()) not in found:
            found.add(node)
            work += [*node.children, *(dependant for dependant, _ in node.dependants)]
    return found
