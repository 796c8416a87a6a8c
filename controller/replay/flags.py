"""Makes a replay's cluster and policies out of the flags, the settings, a running daemon and the log, in that order."""

import dataclasses
import os
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from controller.errors import UsageError
from controller.names import MAX_NAMES, fold
from controller.replay.comparison import ALWAYS_ON, PEERS_BY_IDLE_S
from controller.replay.logs import sge, swf
from controller.replay.logs.records import JobLog
from controller.replay.site import (
    USUAL_BOOT_S,
    Policy,
    Site,
    changed,
    ideal_cluster,
    keeps_only_a_free_slot,
    numbered_groups,
    set_by_hours,
)
from controller.settings.file import DEFAULT_PATH
from controller.settings.groups import NodeGroup, WattSettings
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.values import parse_duration

T = TypeVar("T")


class Seen(NamedTuple):
    """From the status of a running daemon."""

    nodes: Mapping[str, Any] = {}
    placement: str | None = None


class SiteFlags(NamedTuple):
    """Each list has one value for all groups of nodes, or one for each."""

    nodes: Sequence[int]
    cores: Sequence[int]
    watts: Sequence[WattSettings]
    boots_s: Sequence[float]
    whole_nodes: bool
    placement: str | None = None  # the engine's: spread or packed
    packing: bool | None = None  # ours

    @classmethod
    def parse(cls, nodes: str | None, cores: str | None, watts: str | None, boot: str | None, whole: bool) -> Self:
        counts = _listed("--nodes", nodes, _parse_count), _listed("--cores-per-node", cores, _parse_count)
        return cls(*counts, _listed("--watts", watts, _parse_watts), _listed("--boot", boot, _parse_boot), whole)


class PolicyFlags(NamedTuple):
    kind: str | None  # None: compare them all
    idles_s: Sequence[float]
    budgets_s: Sequence[float]
    spare: int | None

    @classmethod
    def parse(cls, kind: str | None, idle: str | None, budget: str | None, spare: int | None) -> Self:
        idles_s, budgets_s = _listed("--idle", idle, parse_duration), _listed("--delay-budget", budget, parse_duration)
        return cls(kind, idles_s, budgets_s, spare)

    def policies(self, own: ClusterSettings | None) -> tuple[list[Policy], Policy]:
        """All that are to be shown, and the one that the events and the main figures are of."""
        own = own or ideal_cluster()
        spare = (own.spare or 0) if self.spare is None else self.spare
        free_slot = self.spare is None and keeps_only_a_free_slot(own)
        unflagged = [key for key, is_free in (("idle_s", not self.idles_s), ("spare", self.spare is None)) if is_free]
        by_hours = set_by_hours(own, unflagged)
        idles_s, budgets_s = self.idles_s or [own.idle_s], self.budgets_s or [own.delay_budget_s]
        by_kind = {
            "always-on": [ALWAYS_ON],
            "timeout": [Policy("timeout", idle_s, None, spare, by_hours, free_slot) for idle_s in idles_s],
            "adaptive": [Policy("adaptive", None, budget_s, spare, by_hours, free_slot) for budget_s in budgets_s],
        }
        if self.kind:
            return list(dict.fromkeys(by_kind[self.kind])), by_kind[self.kind][0]
        kind = "adaptive" if self.budgets_s else "timeout" if self.idles_s else own.policy
        timeouts = {Policy("timeout", idle_s) for idle_s in PEERS_BY_IDLE_S}
        timeouts.update(by_kind["timeout"] if self.idles_s or kind == "timeout" else ())
        return [ALWAYS_ON, *sorted(timeouts), *dict.fromkeys(by_kind["adaptive"])], by_kind[kind][0]

    def unused(self) -> list[str]:
        is_unused = {
            "--idle": self.idles_s and self.kind in ("always-on", "adaptive"),
            "--delay-budget": self.budgets_s and self.kind in ("always-on", "timeout"),
            "--spare": self.spare and self.kind == "always-on",
        }
        return [f"{flag} has no effect on the {self.kind} policy." for flag in is_unused if is_unused[flag]]


def _listed(flag: str, text: str | None, parse: Callable[[str], T]) -> list[T]:
    try:
        return [] if text is None else [parse(part.strip()) for part in text.split(",")]
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise ValueError(f"{text!r} is not a count; write a whole number above 0, or one for each group, as in 40,8")
    return int(text)


def _parse_watts(text: str) -> WattSettings:
    try:
        return WattSettings.model_validate(dict(zip(("idle", "busy", "off"), text.split("/"), strict=True)))
    except ValueError:
        raise ValueError(f"{text!r}: write idle/busy/off, such as 95/190/10, with off <= idle <= busy") from None


def _parse_boot(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= 86400:
        raise ValueError(f"{text!r} is not between 1s and 1d")
    return seconds


def find_cluster(
    config: Path | None, name: str | None, flags: SiteFlags
) -> tuple[Settings, ClusterSettings] | tuple[None, None]:
    """With `--nodes`, a settings file counts only if it was asked for."""
    if not (config or os.environ.get("GRIDNAP_CONFIG") or (not flags.nodes and DEFAULT_PATH.exists())):
        if name is not None:
            raise UsageError("--cluster needs a settings file; name it with --config")
        return None, None
    settings = load_settings(config)
    chosen = [own for own in settings.clusters if name in (None, own.name)]
    if len(chosen) != 1:
        known = ", ".join(own.name for own in settings.clusters)
        raise UsageError(f"choose a cluster with --cluster; the settings have {known}")
    return settings, chosen[0]


def make_site(
    flags: SiteFlags, own: ClusterSettings | None, seen: Seen, log: JobLog, *, may_guess_cores: bool
) -> tuple[Site, list[str]]:
    """Also returns what had to be assumed."""
    notes: list[str] = []
    cluster = _with_groups(own, flags, flags.nodes or ([] if own else [_nodes_in_log(log, flags, notes)]), notes)
    slots, boots_s, count = dict[str, int](), dict[str, float](), len(cluster.nodes)
    for group, cores, boot_s in zip(
        cluster.nodes, _each("--cores-per-node", flags.cores, count), _each("--boot", flags.boots_s, count), strict=True
    ):
        known = [seen.nodes[name] for name in group.names if name in seen.nodes] or list(seen.nodes.values())
        usual_cores = statistics.median_low([node["slots"] for node in known if node["slots"]] or [0])
        usual_boot_s = statistics.median([node["boot_s"] for node in known if node["boot_s"]] or [USUAL_BOOT_S])
        if own and not (cores or usual_cores):
            if not may_guess_cores:
                raise UsageError("no running daemon tells the nodes' cores; give --cores-per-node")
            notes.append("No running daemon told the nodes' cores, so each has one; --cores-per-node sets them.")
        slots |= {name: cores or seen.nodes.get(name, {}).get("slots") or usual_cores or 1 for name in group.names}
        boots_s |= dict.fromkeys(group.names, boot_s or usual_boot_s)
        notes += _doubts(group, boot_s or usual_boot_s, has_settings=own is not None)
    # The daemon packs no other engine.
    may_pack = own.engine_spreads_jobs if own else log.format in (sge.NAME, swf.NAME)
    cluster = changed(cluster, packing=cluster.packing and may_pack if flags.packing is None else flags.packing)
    site = Site(cluster, slots, boots_s, flags.whole_nodes, is_ideal=own is None)
    if site.shares_nodes:
        spreads_jobs, source = _placement(flags, own, seen, log)
        site = dataclasses.replace(site, spreads_jobs=spreads_jobs)
        way = "spread jobs over the least loaded nodes" if spreads_jobs else "pack jobs onto the fullest nodes"
        notes.append(f"The engine is taken to {way}, {source}.")
    elif flags.placement or flags.packing is not None:
        notes.append("--placement and --packing have no effect where jobs share no node.")
    return site, list(dict.fromkeys(notes))


def _placement(flags: SiteFlags, own: ClusterSettings | None, seen: Seen, log: JobLog) -> tuple[bool, str]:
    """Whether the engine spreads jobs, and how that is known."""
    flag = "; --placement sets that"
    if flags.placement:
        return flags.placement == "spread", "as --placement says"
    if seen.placement:
        return seen.placement == "spread", f"as the running daemon has found{flag}"
    if own:
        return own.engine_spreads_jobs, f"as the engine in the settings does when shipped{flag}"
    if log.format == swf.NAME:
        return False, f"since the log does not tell its engine{flag}"
    return log.format == sge.NAME, f"as the engine that wrote the log does when shipped{flag}"


def _doubts(group: NodeGroup, boot_s: float, *, has_settings: bool) -> Iterator[str]:
    if unfit := [name for name in group.names if not group.wake_methods_of(name)]:
        yield f"{fold(unfit)}: no MAC or BMC address, so no sleep."
    if group.boot_timeout_s and group.boot_timeout_s < boot_s:
        yield f"{fold(group.names)}: a boot of {boot_s:.0f}s outlasts boot_timeout, so a daemon would fail each wake."
    if "idle" not in (watts := group.watts).model_fields_set:
        mend = "`watts` in the settings" if has_settings else "--watts"
        yield f"The watts are guessed ({watts.idle:g} idle, {watts.busy:g} busy, {watts.off:g} off); {mend} sets yours."


def _with_groups(
    own: ClusterSettings | None, flags: SiteFlags, counts: Sequence[int], notes: list[str]
) -> ClusterSettings:
    if sum(counts) > MAX_NAMES:
        raise UsageError(f"{sum(counts)} nodes are more than the {MAX_NAMES} that can be replayed; check --nodes")
    cluster = own or ideal_cluster()
    groups = cluster.nodes
    sizes = [len(group.names) for group in groups]
    if own is None or list(counts) not in ([], sizes, [sum(sizes)]):
        if len(groups) not in (1, len(counts)) and not flags.watts:
            notes.append("--nodes replaces the settings' groups, and every node has the watts of the first.")
        like = groups if len(groups) == len(counts) else groups[:1] * len(counts)
        groups = numbered_groups(counts, [group.watts for group in like])
    watts = _each("--watts", flags.watts, len(groups))
    return changed(cluster, nodes=tuple(changed(g, watts=w or g.watts) for g, w in zip(groups, watts, strict=True)))


def _nodes_in_log(log: JobLog, flags: SiteFlags, notes: list[str]) -> int:
    if not log.processors or len(flags.cores) > 1:
        raise UsageError(
            "the log does not tell how large the cluster is; give --nodes and --cores-per-node, or a --config"
        )
    notes.append(f"The cluster has the {log.processors} cores that the log names; --nodes sets another size.")
    return -(-log.processors // (flags.cores[0] if flags.cores else 1))


def _each(flag: str, values: Sequence[T], groups: int) -> Sequence[T | None]:
    if len(values) not in (0, 1, groups):
        raise UsageError(f"{flag} has {len(values)} values for {groups} group{'s' * (groups > 1)} of nodes")
    return values if len(values) == groups else [values[0] if values else None] * groups
