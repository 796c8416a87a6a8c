"""Core binding, by which Open Cluster Scheduler places jobs from 9.1 on. No I/O.

A topology such as `SCTTCTT` has a letter for each socket, core and thread; one that is in use is in lower case.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from controller.gridengine.sge import values
from controller.gridengine.sge.qconf import Table, assignments

TOPOLOGY = "m_topology"
# From the largest down. NUMA nodes and caches are reported only by Gridware's edition.
_UNITS = {"N": "NUMA nodes", "S": "sockets", "X": "L3 caches", "Y": "L2 caches", "C": "cores", "T": "threads"}
_IF_NOT_REPORTED = {"N": "S", "X": "S", "Y": "C"}
_CORE_KINDS = {"C": "", "E": "efficiency "}


class Binding(NamedTuple):
    amount: int
    unit: str  # a key of _UNITS
    core_kind: str  # a key of _CORE_KINDS
    is_per_host: bool
    filter: str


class Pool(NamedTuple):
    """A host's units of one size."""

    label: str
    total: int
    free: int


@functools.lru_cache(maxsize=1024)
def requested(written: str) -> Binding | None:
    """From qstat's `bamount=2,bunit=C`. What older versions show there does not decide where a job runs."""
    parts = assignments(written)
    if not (amount := values.count(parts.get("bamount", ""))):
        return None
    unit, mask = parts.get("bunit", "C"), parts.get("bfilter", "NONE")
    core_kind = "E" if unit.startswith("E") else "C"
    unit = unit.removeprefix(core_kind) or "C"
    return Binding(amount, unit, core_kind, parts.get("btype") == "host", "" if mask == "NONE" else mask)


class Rules:
    """The cluster's `binding_params`."""

    def __init__(self, cluster: Table) -> None:
        params = assignments(cluster.get("binding_params", "").lower())
        self.is_enabled = params.get("enabled") not in ("false", "0")
        self.needs_topology = params.get("on_any_host") in ("false", "0")
        self._spares_first_core = params.get("filter") == "first_core"

    def usable(self, topology: str) -> str:
        if not self._spares_first_core:
            return topology
        return re.sub("(?i)[CE]T*", lambda core: core[0].lower(), topology, count=1)


def filtered(topology: str, mask: str) -> str:
    """Empty if the mask is for another kind of host."""
    # 9.1.4 wants it written as (N(S(c(t))(C(T)))), where its manual has ScC.
    topology, mask = (_with_threads(re.sub("(?i)[^SCET]", "", written)) for written in (topology, mask))
    if topology.upper() != mask.upper():
        return ""
    return "".join(masked if masked.islower() else own for own, masked in zip(topology, mask, strict=True))


@functools.lru_cache(maxsize=4096)
def pool(topology: str, unit: str, core_kind: str) -> Pool:
    """A unit is free while none of its threads is bound."""
    parts = [part for part in _parts(_with_threads(topology), unit, core_kind) if part]
    return Pool(f"{_CORE_KINDS[core_kind]}{_UNITS[unit]} to bind", len(parts), sum(part.isupper() for part in parts))


def pools(topology: str) -> Iterator[Pool]:
    return (pool(topology, unit, core_kind) for unit in _UNITS for core_kind in _CORE_KINDS)


def takes(binding: Binding, topology: str) -> list[tuple[str, float]]:
    """How many units of each size it takes: those that it asks for, and the cores and threads within them."""
    if binding.unit not in _UNITS:
        raise ValueError(f"gridnap does not know the binding unit {binding.unit!r}")
    unit = binding.unit if binding.unit in topology.upper() else _IF_NOT_REPORTED.get(binding.unit, binding.unit)
    totals = {size: pool(topology, size, binding.core_kind).total for size in (unit, *"CT"[unit == "T" :])}
    return [(size, binding.amount * (total / totals[unit] if totals[unit] else 1)) for size, total in totals.items()]


def _with_threads(topology: str) -> str:
    """A core's only thread is not written."""
    return re.sub("(?i)[CE](?!T)", lambda core: core[0] + ("T" if core[0].isupper() else "t"), topology)


def _parts(topology: str, unit: str, core_kind: str) -> list[str]:
    """The threads of each unit that has cores of this kind."""
    if unit in "CT":
        threads = re.findall(f"(?i){core_kind}(T+)", topology)
        return threads if unit == "C" else list("".join(threads))
    parts = re.findall(f"(?i){unit}([^{unit}]*)", topology)
    return [re.sub("[^Tt]", "", part) for part in parts if core_kind in part.upper()]
