"""Parses what `qconf` shows of the cluster's configuration."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from controller import names
from controller.errors import GridnapError
from controller.gridengine.unreadable import STRICT, Skipped

Table = Mapping[str, str]

_OVERRIDE = re.compile(r",?\s*\[([^=\]]+)=([^\]]*)\]")


@dataclass(frozen=True, slots=True)
class Complex:
    name: str
    type: str
    relop: str
    forced: bool
    consumable: str  # NO, YES (per slot), JOB or HOST
    default: str
    shortcut: str = ""


@dataclass(frozen=True, slots=True)
class QuotaRule:
    label: str
    filters: Mapping[str, tuple[str, ...]]  # users, projects, pes, queues, hosts
    for_each: frozenset[str]  # the filters written in braces
    limits: Table


@dataclass(eq=False)
class Configuration:
    complexes: Mapping[str, Complex]
    queues: Mapping[str, Table]
    hosts: Mapping[str, Table]
    host_groups: Mapping[str, Table]
    pes: Mapping[str, Table]
    user_sets: Mapping[str, Table]
    quota_sets: tuple[tuple[QuotaRule, ...], ...]
    scheduler: Table
    cluster: Table
    masters: tuple[str, ...] = ()
    _members: dict[str, names.HostIndex] = field(init=False, default_factory=dict)
    _instances: dict[tuple[str, str], Table] = field(init=False, default_factory=dict)
    _resolved: dict[tuple[str, tuple[tuple[str, str], ...]], Table] = field(init=False, default_factory=dict)
    _overridden_keys: dict[str, list[str]] = field(init=False, default_factory=dict)
    # Kept here to last as long
    host_places: dict[tuple[str, tuple[str, ...]], str] = field(init=False, default_factory=dict)

    @functools.cached_property
    def forced(self) -> frozenset[str]:
        """The complexes that a job must request, where they are offered."""
        return frozenset(name for name, complex_ in self.complexes.items() if complex_.forced)

    def following(self, older: "Configuration") -> "Configuration":
        """With what was worked out for the older one, if that still holds."""
        if (self.queues, self.host_groups, self.quota_sets) == (older.queues, older.host_groups, older.quota_sets):
            self._members, self._instances, self._resolved = older._members, older._instances, older._resolved
            self.host_places = older.host_places
        return self

    def in_host_group(self, host: str, group: str) -> bool:
        if group not in self._members:
            self._members[group] = names.HostIndex(m for m in self.with_members([group]) if not m.startswith("@"))
        return self._members[group].find(host) is not None

    def with_members(self, hostlist: list[str]) -> set[str]:
        """These hosts and host groups, and all that is in them at any depth."""
        found, new = set[str](), set(hostlist)
        while new:
            found |= new
            new = {m for name in new for m in words(self.host_groups.get(name, {}).get("hostlist", ""))} - found
        return found

    def in_user_set(self, pattern: str, user: str, group: str) -> bool:
        return any(
            not {user, f"@{group}"}.isdisjoint(words(self.user_sets[name].get("entries", "")))
            for name in fnmatch.filter(self.user_sets, pattern)
            if "ACL" in self.user_sets[name].get("type", "ACL")  # the scheduler ignores a mere department here
        )

    def instance(self, queue: str, host: str) -> Table:
        """The queue's settings on one host, with overrides such as `1,[@big=2]` resolved."""
        if (queue, host) not in self._instances:
            key = queue, self.overrides(queue, host)
            if key not in self._resolved:  # like hosts share one table
                self._resolved[key] = {**self.queues.get(queue, {}), **dict(key[1])}
            self._instances[queue, host] = self._resolved[key]
        return self._instances[queue, host]

    def overrides(self, queue: str, host: str) -> tuple[tuple[str, str], ...]:
        table = self.queues.get(queue, {})
        if queue not in self._overridden_keys:
            self._overridden_keys[queue] = [key for key, written in table.items() if "[" in written]
        return tuple((key, self._value_on(host, table[key])) for key in self._overridden_keys[queue])

    def _value_on(self, host: str, written: str) -> str:
        overrides: list[tuple[str, str]] = _OVERRIDE.findall(written)
        own = [value for name, value in overrides if names.same_host(name, host)]
        of_groups = [value for name, value in overrides if name.startswith("@") and self.in_host_group(host, name)]
        return (own or of_groups or [_OVERRIDE.sub("", written)])[0].strip()


def by_place(written: str) -> dict[str, str]:
    """A queue's setting under "", and each override of it under its host or host group."""
    return {"": _OVERRIDE.sub("", written).strip(), **dict(_OVERRIDE.findall(written))}


def words(written: str) -> list[str]:
    return [] if written.upper() == "NONE" else written.replace(",", " ").split()


def assignments(written: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in written.split(","))
    return {name.strip(): value.strip() for name, sign, value in pairs if sign}


def complex_values(table: Table) -> dict[str, str]:
    return assignments(table.get("complex_values", ""))


def read_queues(show: Callable[..., str]) -> dict[str, Table]:
    """Not by name: qconf reads queue names as expressions."""
    return parse_tables(show("-sq", "*") if show("-sql") else "", "qname")


def _lines(output: str) -> list[str]:
    # A value may end in a backslash too, but only a continued line is indented.
    joined = re.sub(r"\\\r?\n[ \t]+", " ", output)
    return [line.strip() for line in joined.split("\n") if line.strip() and not line.lstrip().startswith("#")]


def parse_table(output: str) -> dict[str, str]:
    return dict(_pairs(output))


def parse_tables(output: str, name_key: str) -> dict[str, Table]:
    """Several objects printed one after another, each beginning with `name_key`."""
    tables: dict[str, Table] = {}
    current: dict[str, str] = {}
    for key, value in _pairs(output):
        if key == name_key:
            current = tables[value] = {}
        current[key] = value
    return tables


def _pairs(output: str) -> Iterator[tuple[str, str]]:
    for line in _lines(output):
        key, *value = line.split(maxsplit=1)
        yield key, "".join(value)


def parse_complexes(output: str, skipped: Skipped = STRICT) -> dict[str, Complex]:
    complexes = {}
    for line in _lines(output):
        columns = line.split()
        if len(columns) < 8:
            if output.rstrip(" ").endswith(line):
                raise GridnapError("the output of qconf -sc is cut short")
            problem = f"it has {len(columns)} of the 8 columns"
            skipped.record(f"complex {columns[0]}", problem, "a job that asks for it wakes nothing")
            continue
        name, shortcut, kind, relop, requestable, consumable, default = columns[:7]
        complexes[name] = Complex(name, kind, relop, requestable == "FORCED", consumable, default, shortcut)
    if not complexes:
        raise GridnapError("qconf -sc lists no complex")
    return complexes


def parse_quota_sets(output: str, skipped: Skipped = STRICT) -> tuple[tuple[QuotaRule, ...], ...]:
    """The enabled sets, each with its rules in order."""
    sets = []
    for block in (blocks := "\n".join(_lines(output)).split("\n}")):
        pairs = list(_pairs(block))
        head = dict(pairs)
        if head.get("enabled", "").upper() in ("TRUE", "1"):
            written = [value for key, value in pairs if key == "limit"]
            name = head.get("name", "")
            try:
                sets.append(tuple(_quota_rule(name, n, rule) for n, rule in enumerate(written, start=1)))
            except ValueError as error:
                if block is blocks[-1]:
                    raise GridnapError("the output of qconf -srqs is cut short") from None
                # All of it goes, since a later rule applies only where no earlier one does.
                skipped.record(f"quota set {name}", error, "jobs wake nodes as if it were not there")
    return tuple(sets)


def _quota_rule(set_name: str, number: int, written: str) -> QuotaRule:
    tokens = re.sub(r"\s*,\s*", ",", written).split()
    parts = dict(zip(tokens[::2], tokens[1::2], strict=False))
    if "to" not in parts:
        raise ValueError(f"rule {number} sets no limit: {written[:60]!r}")
    label, limits = f"{set_name}/{parts.pop('name', number)}", assignments(parts.pop("to"))
    filters = {kind: tuple(scope.strip("{}").split(",")) for kind, scope in parts.items()}
    return QuotaRule(label, filters, frozenset(kind for kind in parts if parts[kind].startswith("{")), limits)
