"""Tells which hosts are alike: for a request, and for `qrsh`, `qlogin` and `qsub -now y`. No I/O."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from controller.gridengine.parsing import grouped
from controller.gridengine.sge import binding, values
from controller.gridengine.sge.qconf import Table, assignments, complex_values, words
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import ClusterState
from controller.model.demand import InteractiveQueue
from controller.model.jobs import Job
from controller.model.snapshot import Snapshot
from controller.names import short

MEMORY_TOTALS = {"mem_free": "mem_total", "swap_free": "swap_total", "virtual_free": "virtual_total"}
_ACCESS_KEYS = ("user_lists", "xuser_lists", "projects", "xprojects")
_HOST_KEYS = (*_ACCESS_KEYS, "load_scaling")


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
    """All that the matcher looks at must be in here."""

    def __init__(self, state: ClusterState, cached_load_values: Mapping[str, Mapping[str, str]]) -> None:
        self._state = state
        self._config = state.config
        self._cached_load_values = cached_load_values
        self._written_loads = functools.cache(self._load_values)
        self.load_numbers = functools.cache(self._load_numbers)
        self._likeness_in = functools.cache(self._likeness)

    def likeness_for(
        self, request: Request, settled: frozenset[str] = frozenset(), *, are_places_settled: bool = False
    ) -> Likeness:
        """Among the hosts that are known to meet what it asks of the `settled` resources, if they report them."""
        asked, queues = request.resource_names, (*request.queues, *request.master_queues, *request.slave_queues)
        places = () if are_places_settled else (pattern.partition("@")[2] for pattern in queues)
        by_value = asked - settled
        if bound := binding.requested(request.binding):
            by_value.add("hostname" if bound.filter else binding.TOPOLOGY)  # what a filter leaves differs on each host
        if "hostname" in by_value or any(place and not place.startswith("@") for place in places):
            return _NONE_ALIKE
        by_value |= self._read_by_all
        by_value |= {MEMORY_TOTALS[name] for name in by_value & MEMORY_TOTALS.keys()}
        by_presence = {*settled, *self._config.forced, *self._taken_by_default}
        offered = (asked | by_value | by_presence | self._consumables) & self._offered_names
        loads = by_value & self.load_names
        partly_reported = filter(self._is_partly_reported, by_presence & self.load_names - loads)
        return self._likeness_in(frozenset(offered), frozenset(loads), frozenset(partly_reported))

    def _likeness(self, names: frozenset[str], load_names: frozenset[str], reported_names: frozenset[str]) -> Likeness:
        state, reporting = self._state, [self._written_loads(name) for name in reported_names]
        firsts: dict[Hashable, str] = {}
        examples: dict[str, str] = {}
        for hosts, offered, rest in self._setups:
            kind = rest, tuple(map(offered.get, names))
            if not (load_names or reporting):
                examples |= dict.fromkeys(hosts, firsts.setdefault(kind, hosts[0]))
                continue
            for host in hosts:
                loads, cached = state.report(host).loads, self._cached_load_values.get(state.node_of[host], {})
                shown = tuple((loads.get(name), cached.get(name)) for name in load_names)
                examples[host] = firsts.setdefault((kind, shown, *(host in own for own in reporting)), host)
        node_of, busy = state.node_of, state.busy_hosts
        return Likeness(examples, {node_of[host]: example for host, example in examples.items() if host not in busy})

    def loads(self, host: str) -> Mapping[str, str]:
        """As the scheduler would see them if the host were awake."""
        state = self._state
        loads = state.report(host).loads
        if any("u" in instance.state for instance in state.hosts.get(host, ())):
            at_best = {free: loads[total] for free, total in MEMORY_TOTALS.items() if total in loads}
            loads = {**at_best, **loads, **self._cached_load_values.get(state.node_of[host], {})}
        for name, factor in assignments(state.host_table(host).get("load_scaling", "")).items():
            if name in loads:
                loads = loads | {name: repr(values.number_or_zero(loads[name]) * values.number_or_zero(factor))}
        return loads

    def _load_values(self, name: str) -> dict[str, str]:
        """By host, of those that report it."""
        return {host: value for host in self._state.hosts if (value := self.loads(host).get(name)) is not None}

    def _load_numbers(self, name: str) -> dict[str, float] | None:
        """None if one is no number."""
        written = self._written_loads(name)
        try:
            return dict(zip(written, map(values.number, written.values()), strict=True))
        except ValueError:
            return None

    def _is_partly_reported(self, name: str) -> bool:
        return 0 < len(self._written_loads(name)) < len(self._state.hosts)

    @functools.cached_property
    def measured(self) -> dict[str, dict[str, float]]:
        """The consumables that hosts also report, such as `mem_free`, by host. Like hosts may differ in these."""
        complexes, reported = self._config.complexes, sorted(self._consumables & self._offered_names & self.load_names)
        return {name: own for name in reported if complexes[name].relop == "<=" and (own := self.load_numbers(name))}

    def measured_for(self, request: Request) -> set[str]:
        return self.measured.keys() & (request.resource_names | self._taken_by_default)

    @functools.cached_property
    def _setups(self) -> list[_Setup]:
        state, places = self._state, self._config.host_places
        alike = defaultdict(list)
        for host, instances in state.hosts.items():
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
            self._groups_of.get(host),
            [values.matches_host(entry, host) for entry in self._hosts_in_quotas],
        )
        return repr(place)  # a string remembers its hash

    @functools.cached_property
    def _groups_of(self) -> dict[str, list[str]]:
        """By host. A large cluster has many groups, and most leave out most hosts."""
        config, by_short_name = self._config, self.by_short_name
        groups = defaultdict[str, list[str]](list)
        for group in config.host_groups:
            for member in config.with_members([group]):
                for host in by_short_name.get(short(member), ()):
                    if config.in_host_group(host, group) and group not in groups[host]:
                        groups[host].append(group)
        return groups

    @functools.cached_property
    def by_short_name(self) -> dict[str, list[str]]:
        return grouped(self._state.hosts, short)

    @functools.cached_property
    def _offered_names(self) -> set[str]:
        return set().union(*(setup.offered for setup in self._setups))

    @functools.cached_property
    def load_names(self) -> set[str]:
        reported = (report.loads for report in self._state.reports.values())
        return set().union(*reported, *self._cached_load_values.values())

    @functools.cached_property
    def _read_by_all(self) -> set[str]:
        limits = (limit for rules in self._config.quota_sets for rule in rules for limit in rule.limits.values())
        in_formulas = {name for limit in limits for name in re.findall(r"\$([^-+*]+)", limit)}
        return {*in_formulas, *(self._taken_by_default - self.measured.keys()), "slots"}

    @functools.cached_property
    def _taken_by_default(self) -> set[str]:
        return {name for name in self._consumables if values.number_or_zero(self._config.complexes[name].default)}

    @functools.cached_property
    def _consumables(self) -> set[str]:
        return {complex_.name for complex_ in self._config.complexes.values() if complex_.consumable != "NO"}

    @functools.cached_property
    def _hosts_in_quotas(self) -> list[str]:
        scopes = (rule.filters.get("hosts", ()) for rules in self._config.quota_sets for rule in rules)
        return sorted({name for scope in scopes for entry in scope if not (name := entry.lstrip("!")).startswith("@")})


class _Terms(NamedTuple):
    """What a job must meet to run in a queue instance."""

    queue: str
    forced: frozenset[str]  # complexes that it must request
    access: frozenset[tuple[str, frozenset[str]]]  # a key, and the lists or projects that it names

    def admits_all_of(self, other: "_Terms") -> bool:
        return (self.queue, self.forced) == (other.queue, other.forced) and self.access <= other.access


def interactive_queues(snapshot: Snapshot) -> tuple[InteractiveQueue, ...]:
    """A queue comes once for each set of terms that its hosts have, with all the nodes that admit those jobs."""
    nodes = _nodes_by_terms(ClusterState.of(snapshot))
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
    config, forced = state.config, state.config.forced
    known: dict[object, _Terms | None] = {}  # like hosts share their queue's table
    nodes = defaultdict(list)
    for instance in state.listing.queues:
        queue, host = config.instance(instance.queue, instance.host), state.host_table(instance.host)
        offered = forced and forced.intersection(complex_values(host))
        if (key := (id(queue), offered, *map(host.get, _ACCESS_KEYS))) not in known:
            offered |= forced.intersection(complex_values(queue))
            terms = _Terms(instance.queue, offered, frozenset((*_access(queue), *_access(host))))
            known[key] = terms if "INTERACTIVE" in words(queue.get("qtype", "")) else None
        if own := known[key]:
            nodes[own].append(state.node_of[instance.host])
    return nodes


def _access(table: Table) -> Iterator[tuple[str, frozenset[str]]]:
    return ((key, frozenset(named)) for key in _ACCESS_KEYS if (named := words(table.get(key, ""))))
