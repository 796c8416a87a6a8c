"""Where `qrsh`, `qlogin` and `qsub -now y` may run, and for whom. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

from controller.gridengine.sge.qconf import Table, assignments, words
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import ClusterState
from controller.model.demand import InteractiveQueue
from controller.model.jobs import Job
from controller.model.snapshot import Snapshot

_ACCESS_KEYS = ("user_lists", "xuser_lists", "projects", "xprojects")


class _Terms(NamedTuple):
    """What a job must meet to run in a queue instance."""

    queue: str
    forced: frozenset[str]  # complexes that it must request
    access: frozenset[tuple[str, frozenset[str]]]  # a key, and the lists or projects that it names

    def admits_all_of(self, other: "_Terms") -> bool:
        return (self.queue, self.forced) == (other.queue, other.forced) and self.access <= other.access


def interactive_queues(snapshot: Snapshot) -> tuple[InteractiveQueue, ...]:
    """A queue comes once for each set of terms that its hosts have, with all the nodes that admit those jobs."""
    nodes = _nodes_by_terms(cast(ClusterState, snapshot.detail))
    return tuple(
        InteractiveQueue(
            terms.queue,
            frozenset().union(*(own for other, own in nodes.items() if other.admits_all_of(terms))),
            Job("", "", "", terms.queue, (), Request("", queues=(terms.queue,), immediate=True)),
        )
        for terms in nodes
    )


def is_any_users(request: Request) -> bool:
    """It stands for the job of whoever meets the terms."""
    return request.immediate and not request.owner


def _nodes_by_terms(state: ClusterState) -> dict[_Terms, list[str]]:
    config = state.config
    forced = frozenset(name for name, complex_ in config.complexes.items() if complex_.forced)
    known: dict[object, _Terms | None] = {}  # like hosts share their queue's table
    nodes = defaultdict(list)
    for instance in state.listing.queues:
        queue, host = config.instance(instance.queue, instance.host), state.host_table(instance.host)
        offered = forced and forced.intersection(assignments(host.get("complex_values", "")))
        if (key := (id(queue), offered, *map(host.get, _ACCESS_KEYS))) not in known:
            offered |= forced.intersection(assignments(queue.get("complex_values", "")))
            terms = _Terms(instance.queue, offered, frozenset((*_access(queue), *_access(host))))
            known[key] = terms if "INTERACTIVE" in words(queue.get("qtype", "")) else None
        if own := known[key]:
            nodes[own].append(state.node_of[instance.host])
    return nodes


def _access(table: Table) -> Iterator[tuple[str, frozenset[str]]]:
    return ((key, frozenset(named)) for key in _ACCESS_KEYS if (named := words(table.get(key, ""))))
