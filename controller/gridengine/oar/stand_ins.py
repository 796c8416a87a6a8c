"""Tells whether a job would do as well on another node as on the one that OAR planned."""

import re
from collections.abc import Sequence
from functools import cached_property

from controller.gridengine.oar.filters import Filter, parse_filter
from controller.gridengine.oar.output import ListedJob, Resource
from controller.gridengine.oar.state import ClusterState, in_service

_FILTER = re.compile(r"\{([^{}]*)\}")
_SHARE_OF_NODE = ("network_address", "host", "resource_id")


class StandIns:
    def __init__(self, state: ClusterState, job: ListedJob) -> None:
        self._state = state
        self._job = job
        self._entry = state.gantt[job.id]

    @cached_property
    def _conditions(self) -> list[Filter | set[str]]:
        """Of one that is beyond us, the words."""
        texts = [self._job.properties, *_FILTER.findall(self._job.wanted)]
        return [parse_filter(text) or set(re.findall(r"\w+", text)) for text in dict.fromkeys(texts) if text.strip()]

    @cached_property
    def _levels(self) -> set[str]:
        return set(re.findall(r"/(\w+)=", _FILTER.sub("", self._job.wanted)))

    def __call__(self, booked: str, other: str) -> bool:
        own = self._state.resources_of.get(booked, [])
        planned = [resource for resource in own if resource.id in self._entry.resources]
        offered = in_service(self._state.resources_of.get(other, []))
        for test in self._conditions if planned else ():
            if isinstance(test, set):  # a node that agrees in all that it mentions will do
                words = [name for name in planned[0].properties if name in test]
                offered = [r for r in offered if all(r.properties.get(w) == planned[0].properties[w] for w in words)]
            elif test(planned[0].properties):
                offered = [resource for resource in offered if test(resource.properties)]
        # A job that asks for whole nodes takes them at any size.
        takes_whole = len(planned) == len(in_service(own)) and self._levels <= {"network_address", "host"}
        is_enough = len(offered) >= (1 if takes_whole and self._levels else len(planned))
        return bool(planned) and is_enough and all(self._keeps(level, planned, offered) for level in self._levels)

    def _keeps(self, level: str, planned: Sequence[Resource], offered: Sequence[Resource]) -> bool:
        if level in _SHARE_OF_NODE:
            return True
        wanted, found = _values(planned, level), _values(offered, level)
        others = (self._state.hosts.get(host, ()) for host in self._entry.hosts if host != planned[0].host)
        # A level that the job's nodes share, such as a switch, must stay the same; cores need only be as many.
        is_shared = any(wanted & _values(resources, level) for resources in others)
        return wanted <= found if is_shared else len(found) >= len(wanted)


def _values(resources: Sequence[Resource], level: str) -> set[str]:
    return {str(value) for resource in resources if (value := resource.properties.get(level)) is not None}
