"""The nodes that are left for a request by its host names, and by the bounds that it sets on load values. No I/O.

Each host has a name and loads of its own, so such a request would otherwise be matched on every host.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from controller import names
from controller.gridengine.sge import values
from controller.gridengine.sge.like_hosts import HostKinds
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import ClusterState

BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
TEXT_TYPES = ("STRING", "CSTRING", "RESTRING", "HOST")
_PLAIN_NAMES = re.compile(r"[\w.-]+(?:\|[\w.-]+)*")


class Filtered(NamedTuple):
    nodes: frozenset[str] | None  # None: all
    settled: frozenset[str]  # the resources by which these nodes no longer differ
    are_places_settled: bool = False  # likewise, the hosts that its -q names


class HostFilters:
    def __init__(self, state: ClusterState, kinds: HostKinds) -> None:
        self._state, self._kinds = state, kinds
        self._meeting = functools.cache(self._nodes_that_meet)
        self._named = functools.cache(self._nodes_named)
        self._common = functools.cache(lambda *sets: functools.reduce(operator.and_, sets))

    def apply(self, request: Request) -> Filtered:
        scoped = {name for name, _ in (*request.master_resources, *request.slave_resources)}
        if request.pe:  # only its master task's place needs these
            scoped |= {name for name in request.resource_names if self._consumable(name) == "JOB"}
        met = [(name, self._meeting(name, asked)) for name, asked in request.resources if name not in scoped]
        sets = [nodes for _, nodes in met if nodes is not None]
        settled = {name for name, _ in met} - {name for name, nodes in met if nodes is None}
        named = self._in_places(request)
        sets += [] if named is None else [named]
        is_one_queue = len({pattern.partition("@")[0] for pattern in request.queues}) == 1
        return Filtered(self._common(*sets) if sets else None, frozenset(settled), named is not None and is_one_queue)

    def _consumable(self, name: str) -> str:
        complex_ = self._state.config.complexes.get(name)
        return complex_.consumable if complex_ else "NO"

    def _in_places(self, request: Request) -> frozenset[str] | None:
        places = tuple(pattern.partition("@")[2] for pattern in request.queues)
        if request.master_queues or request.slave_queues or not places:
            return None
        return self._named(places) if all(place and not place.startswith("@") for place in places) else None

    def _nodes_that_meet(self, name: str, asked: str) -> frozenset[str] | None:
        """None if that is left to the matcher."""
        complex_ = self._state.config.complexes.get(name)
        if complex_ is None:
            return None
        if name == "hostname":
            return self._named((asked,)) if (complex_.type, complex_.relop) == ("HOST", "==") else None
        if complex_.type in TEXT_TYPES or complex_.relop not in BOUNDS or name not in self._kinds.load_names:
            return None
        node_of, numbers = self._state.node_of, self._kinds.load_numbers(name)
        try:
            passes = functools.partial(BOUNDS[complex_.relop], values.number(asked))
        except ValueError:
            return None
        if not numbers:  # unreadable, or the cluster's own
            return None
        hosts = itertools.chain(
            node_of.keys() - numbers.keys(), itertools.compress(numbers, map(passes, numbers.values()))
        )
        return frozenset(map(node_of.__getitem__, hosts))

    def _nodes_named(self, expressions: tuple[str, ...]) -> frozenset[str] | None:
        try:
            hosts = filter(values.host_test(expressions), self._hosts_to_try(expressions))
            return frozenset(map(self._state.node_of.__getitem__, hosts))
        except ValueError:
            return None

    def _hosts_to_try(self, expressions: tuple[str, ...]) -> Iterator[str]:
        if not all(map(_PLAIN_NAMES.fullmatch, expressions)):
            return iter(self._state.hosts)
        listed = (name for expression in expressions for name in expression.split("|"))
        return (host for name in listed for host in self._kinds.by_short_name.get(names.short(name), ()))
