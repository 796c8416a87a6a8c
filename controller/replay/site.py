"""The cluster that a log is replayed on, and the policy that runs it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from controller.clock import format_duration
from controller.names import same_host
from controller.settings.groups import NodeGroup, WattSettings
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.values import Table
from controller.settings.wiring import shared_devices

USUAL_BOOT_S = 150.0
HALT_S = 10.0
IDEAL_TICK_S = 30.0
_UNLIMITED = 10**9
# The replay stands in for the commands; `false` is never run.
_MEANS = {"sleep": "command", "wake": "command", "commands": {"sleep": ["false"], "wake": ["false"]}}

SomeTable = TypeVar("SomeTable", bound=Table)


class Policy(NamedTuple):
    kind: str  # always-on, timeout or adaptive
    idle_s: float | None = None
    delay_budget_s: float | None = None
    spare: int = 0
    by_hours: tuple[str, ...] = ()  # of `idle_s` and `spare`, those that the settings' hours may replace
    free_slot: bool = False  # is kept for interactive jobs

    @property
    def label(self) -> str:
        spares = f", {self.spare} spare{'s' * (self.spare > 1)}" if self.spare else ""
        spares += ", a free slot" * self.free_slot
        spares += ", and your hours" if self.by_hours else ""
        if self.kind == "timeout":
            return f"timeout {format_duration(self.idle_s or 0)}{spares}"
        if self.kind == "adaptive":
            return f"adaptive, budget {round(self.delay_budget_s or 0, 1):g}s{spares}"
        return "always on"


@dataclass(frozen=True)
class Site:
    cluster: ClusterSettings
    slots: Mapping[str, int]
    boots_s: Mapping[str, float]
    whole_nodes: bool = False
    is_ideal: bool = False  # no rate limit, poll lag or proof
    spreads_jobs: bool = False  # the engine gives a job the least loaded node, and not the fullest

    @property
    def tick_s(self) -> float:
        return IDEAL_TICK_S if self.is_ideal else self.cluster.poll_s

    @property
    def shares_nodes(self) -> bool:
        return not self.whole_nodes and max(self.slots.values()) > 1

    @property
    def is_packed_by_us(self) -> bool:
        return self.spreads_jobs and self.cluster.packing

    @cached_property
    def never_asleep(self) -> frozenset[str]:
        """The nodes that the daemon would not switch off."""
        own, findings = self.cluster, shared_devices(Settings.model_construct(clusters=(self.cluster,)))
        hosts = [name for name in own.groups if name == "localhost" or (own.master and same_host(name, own.master))]
        unwakeable = [name for name, group in own.groups.items() if not group.wake_methods_of(name)]
        return frozenset([*hosts, *unwakeable, *(name for finding in findings for name in finding.nodes)])

    def without_packing(self) -> "Site":
        return dataclasses.replace(self, cluster=changed(self.cluster, packing=False))

    def settings_for(self, policy: Policy) -> Settings:
        given = {"idle_s": policy.idle_s, "delay_budget_s": policy.delay_budget_s}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        fixed = {key: None for key in ("idle_s", "spare") if key not in policy.by_hours}
        # The simulated engine would go on booking the nodes that a cap bars, and nothing in it fails.
        changes |= {"power_cap_watts": None, "lending": (), "repair": ideal_cluster().repair}
        hours = tuple(changed(window, power_cap_watts=None, **fixed) for window in self.cluster.hours)
        spare = None if policy.free_slot else policy.spare
        cluster = changed(self.cluster, policy=policy.kind, spare=spare, hours=hours, **changes)
        return Settings.model_construct(clusters=(cluster,))

    def in_zone(self, zone: tzinfo | None) -> "Site":
        """The log's zone comes first: only in that one do its times give the hours that its users kept."""
        return dataclasses.replace(self, cluster=changed(self.cluster, timezone=zone or self.cluster.timezone))


def keeps_only_a_free_slot(cluster: ClusterSettings) -> bool:
    return cluster.engine == "sge" and cluster.spare is None


def set_by_hours(cluster: ClusterSettings, keys: Iterable[str] = ("idle_s", "spare")) -> tuple[str, ...]:
    return tuple(key for key in keys if any(getattr(window, key) is not None for window in cluster.hours))


def changed(table: SomeTable, **changes: Any) -> SomeTable:
    """Unlike `model_copy`, this leaves cached properties behind."""
    fields = {name: getattr(table, name) for name in type(table).model_fields}
    return type(table).model_construct(table.model_fields_set | changes.keys(), **(fields | changes))


def ideal_cluster() -> ClusterSettings:
    limits = {"min_on": "0", "wakes_per_minute": _UNLIMITED, "sleeps_per_minute": _UNLIMITED}
    return ClusterSettings.model_validate({"engine": "slurm", "nodes": {"names": "node1", **_MEANS}, **limits})


def numbered_groups(counts: Sequence[int], watts: Sequence[WattSettings]) -> tuple[NodeGroup, ...]:
    model, digits = NodeGroup.model_validate({"names": "node1", **_MEANS}), len(str(sum(counts)))
    numbers = iter(range(1, sum(counts) + 1))
    return tuple(
        changed(model, names=tuple(f"node{next(numbers):0{digits}}" for _ in range(count)), watts=own)
        for count, own in zip(counts, watts, strict=True)
    )
