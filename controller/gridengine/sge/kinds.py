"""Tells which empty hosts are alike for a request: all that the matcher looks at must be in here."""

import functools
import re
from collections.abc import Callable, Hashable, Mapping

from controller.gridengine.sge import values
from controller.gridengine.sge.qconf import assignments
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.state import MARK_COMPLEX, ClusterState
from controller.gridengine.sge.usage import MEMORY_TOTALS
from controller.model.demand import each_its_own

_HOST_KEYS = ("user_lists", "xuser_lists", "projects", "xprojects", "load_scaling")


class HostKinds:
    def __init__(self, state: ClusterState, memos: Mapping[str, Mapping[str, str]]) -> None:
        self._state = state
        self._config = state.config
        self._memos = memos
        self._by_loads: dict[frozenset[str], Callable[[str], Hashable]] = {}

    def kind_of_for(self, request: Request) -> Callable[[str], Hashable]:
        asked = {name for name, _ in request.resources}
        places = (pattern.partition("@")[2] for pattern in (*request.queues, *request.master_queues))
        if "hostname" in asked or any(place and not place.startswith("@") for place in places):
            return each_its_own
        read = asked | self._read_by_all
        loads = frozenset(read | {MEMORY_TOTALS[name] for name in read & MEMORY_TOTALS.keys()}) & self._load_names
        if loads not in self._by_loads:
            self._by_loads[loads] = functools.cache(functools.partial(self._kind, sorted(loads)))
        return self._by_loads[loads]

    def _kind(self, load_names: list[str], node: str) -> Hashable:
        state = self._state
        host = state.host_of.get(node)
        if host is None or host in self._in_use:
            return node
        queues = tuple((instance.queue, instance.state) for instance in state.instances[host])
        key = host, tuple(queue for queue, _ in queues)
        if key not in self._config.host_kinds:
            self._config.host_kinds[key] = self._configured_kind(*key)
        loads, memo = state.report(host).loads, self._memos.get(node, {})
        return self._config.host_kinds[key], queues, tuple((loads.get(name), memo.get(name)) for name in load_names)

    def _configured_kind(self, host: str, queues: tuple[str, ...]) -> str:
        config, table = self._config, self._state.host_table(host)
        offered = assignments(table.get("complex_values", ""))
        offered.pop(MARK_COMPLEX, None)
        kind = (
            [table.get(key) for key in _HOST_KEYS],
            offered,
            [config.overrides(queue, host) for queue in queues],
            [config.in_host_group(host, group) for group in config.host_groups],
            [values.matches_host(entry, host) for entry in self._hosts_in_quotas],
        )
        return repr(kind)  # a string remembers its hash

    @functools.cached_property
    def _in_use(self) -> set[str]:
        state = self._state
        reserved = {state.listed_name(host) for reservation in state.reservations for _, host, _ in reservation.granted}
        return reserved | {entry.host for entry in state.listing.jobs}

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
