"""Tells which hosts are alike for a request: all that the matcher looks at must be in here."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from controller.gridengine.sge import expressions
from controller.gridengine.sge.qconf import assignments
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import ClusterState

MEMORY_TOTALS = {"mem_free": "mem_total", "swap_free": "swap_total", "virtual_free": "virtual_total"}
_HOST_KEYS = ("user_lists", "xuser_lists", "projects", "xprojects", "load_scaling")


@dataclass(frozen=True, eq=False)
class Likeness:
    """Of the hosts, as a request sees them. One that is left out is like no other."""

    examples: Mapping[str, str]  # by host: the first that differs from it only in name, and in what runs there
    empty_examples: Mapping[str, str]  # the same by node, for those that run no job


_NONE_ALIKE = Likeness({}, {})


class _Setup(NamedTuple):
    """Hosts that are set up alike, and whose queues are in the same states."""

    hosts: list[str]
    offered: Mapping[str, str]
    rest: Hashable


class HostKinds:
    def __init__(self, state: ClusterState, cached_load_values: Mapping[str, Mapping[str, str]]) -> None:
        self._state = state
        self._config = state.config
        self._memos = cached_load_values
        self._by_names: dict[frozenset[str], Likeness] = {}

    def likeness_for(self, request: Request) -> Likeness:
        asked = {name for name, _ in request.resources}
        places = (pattern.partition("@")[2] for pattern in (*request.queues, *request.master_queues))
        if "hostname" in asked or any(place and not place.startswith("@") for place in places):
            return _NONE_ALIKE
        read = asked | self._read_by_all
        read |= {MEMORY_TOTALS[name] for name in read & MEMORY_TOTALS.keys()}
        names = frozenset(read & self._load_names | read & self._offered_names)
        if names not in self._by_names:
            self._by_names[names] = self._likeness(names)
        return self._by_names[names]

    def _likeness(self, names: frozenset[str]) -> Likeness:
        state, load_names = self._state, names & self._load_names
        firsts: dict[Hashable, str] = {}
        examples: dict[str, str] = {}
        for hosts, offered, rest in self._setups:
            kind = rest, tuple(map(offered.get, names))
            if not load_names:
                examples |= dict.fromkeys(hosts, firsts.setdefault(kind, hosts[0]))
                continue
            for host in hosts:
                loads, cached_load_values = state.report(host).loads, self._memos.get(state.node_of[host], {})
                shown = tuple((loads.get(name), cached_load_values.get(name)) for name in load_names)
                examples[host] = firsts.setdefault((kind, shown), host)
        node_of, busy = state.node_of, state.busy_hosts
        return Likeness(examples, {node_of[host]: example for host, example in examples.items() if host not in busy})

    @functools.cached_property
    def _setups(self) -> list[_Setup]:
        state, places = self._state, self._config.host_places
        alike = defaultdict(list)
        for host, instances in state.instances.items():
            if host not in state.reserved_hosts:
                table, queues = state.host_table(host), tuple([instance.queue for instance in instances])
                if (place := places.get((host, queues))) is None:
                    place = places[host, queues] = self._place(host, queues)
                states = [(instance.state, instance.is_closed_by_us) for instance in instances]
                alike[table.get("complex_values", ""), (place, *states, *map(table.get, _HOST_KEYS))].append(host)
        return [_Setup(hosts, assignments(offered), rest) for (offered, rest), hosts in alike.items()]

    def _place(self, host: str, queues: tuple[str, ...]) -> str:
        """What queues, host groups and quotas say of the host."""
        config = self._config
        place = (
            [(queue, config.overrides(queue, host)) for queue in queues],
            [group for group in config.host_groups if config.in_host_group(host, group)],
            [expressions.matches_host(entry, host) for entry in self._hosts_in_quotas],
        )
        return repr(place)  # a string remembers its hash

    @functools.cached_property
    def _offered_names(self) -> set[str]:
        return set().union(*(setup.offered for setup in self._setups))

    @functools.cached_property
    def _load_names(self) -> set[str]:
        return set().union(*(report.loads for report in self._state.reports.values()), *self._memos.values())

    @functools.cached_property
    def _read_by_all(self) -> set[str]:
        limits = (limit for rules in self._config.quota_sets for rule in rules for limit in rule.limits.values())
        complexes = self._config.complexes.values()
        in_formulas = {name for limit in limits for name in re.findall(r"\$([^-+*]+)", limit)}
        return in_formulas | {complex_.name for complex_ in complexes if complex_.forced or complex_.consumable != "NO"}

    @functools.cached_property
    def _hosts_in_quotas(self) -> list[str]:
        scopes = (rule.filters.get("hosts", ()) for rules in self._config.quota_sets for rule in rules)
        return sorted({name for scope in scopes for entry in scope if not (name := entry.lstrip("!")).startswith("@")})
