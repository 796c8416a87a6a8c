"""Makes the cluster of a replay out of the flags, the settings, a running daemon and the log, in that order."""

import os
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.names import MAX_NAMES, fold
from controller.replay.logs.records import JobLog
from controller.replay.site import USUAL_BOOT_S, Site, changed, ideal_cluster, numbered_groups
from controller.settings.file import DEFAULT_PATH
from controller.settings.groups import NodeGroup, WattSettings
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.values import parse_duration

STATUS_TIMEOUT_S = 10.0

T = TypeVar("T")


@dataclass(frozen=True)
class SiteFlags:
    """Each list has one value for all groups of nodes, or one for each."""

    nodes: Sequence[int]
    cores: Sequence[int]
    watts: Sequence[WattSettings]
    boots_s: Sequence[float]
    whole_nodes: bool


def listed(flag: str, text: str | None, parse: Callable[[str], T]) -> list[T]:
    try:
        return [] if text is None else [parse(part.strip()) for part in text.split(",")]
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise ValueError(f"{text!r} is not a count; write a whole number above 0, or one for each group, as in 40,8")
    return int(text)


def parse_watts(text: str) -> WattSettings:
    try:
        return WattSettings.model_validate(dict(zip(("idle", "busy", "off"), text.split("/"), strict=True)))
    except (ValidationError, ValueError):
        raise ValueError(f"{text!r}: write idle/busy/off, such as 95/190/10, with off <= idle <= busy") from None


def parse_boot(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= 86400:
        raise ValueError(f"{text!r} is not between 1s and 1d")
    return seconds


def find_settings(config: Path | None, flags: SiteFlags) -> Settings | None:
    """With `--nodes`, a file counts only if it was asked for."""
    is_asked_for = config or os.environ.get("GRIDNAP_CONFIG")
    return load_settings(config) if is_asked_for or (not flags.nodes and DEFAULT_PATH.exists()) else None


def choose_cluster(settings: Settings | None, name: str | None) -> ClusterSettings | None:
    clusters = {cluster.name: cluster for cluster in settings.clusters} if settings else {}
    if name in clusters or (name is None and len(clusters) <= 1):
        return clusters[name] if name else next(iter(clusters.values()), None)
    if not clusters:
        raise UsageError("--cluster needs a settings file; name it with --config")
    raise UsageError(f"choose a cluster with --cluster; the settings have {', '.join(clusters)}")


def make_site(
    flags: SiteFlags, settings: Settings | None, own: ClusterSettings | None, log: JobLog, *, may_guess_cores: bool
) -> tuple[Site, list[str]]:
    """Also returns what had to be assumed."""
    notes: list[str] = []
    cluster = _with_groups(own, flags, flags.nodes or ([] if own else [_nodes_in_log(log, flags, notes)]), notes)
    seen = _seen_by_daemon(settings, cluster) if settings else {}
    slots, boots_s, count = dict[str, int](), dict[str, float](), len(cluster.nodes)
    for group, cores, boot_s in zip(
        cluster.nodes, _each("--cores-per-node", flags.cores, count), _each("--boot", flags.boots_s, count), strict=True
    ):
        known = [seen[name] for name in group.names if name in seen] or list(seen.values())
        usual_cores = statistics.median_low([node["slots"] for node in known if node["slots"]] or [0])
        usual_boot_s = statistics.median([node["boot_s"] for node in known if node["boot_s"]] or [USUAL_BOOT_S])
        if own and not (cores or usual_cores):
            if not may_guess_cores:
                raise UsageError("no running daemon tells the nodes' cores; give --cores-per-node")
            notes.append("No running daemon told the nodes' cores, so each has one; --cores-per-node sets them.")
        slots |= {name: cores or seen.get(name, {}).get("slots") or usual_cores or 1 for name in group.names}
        boots_s |= dict.fromkeys(group.names, boot_s or usual_boot_s)
        notes += _doubts(group, boot_s or usual_boot_s, has_settings=own is not None)
    return Site(cluster, slots, boots_s, flags.whole_nodes, is_ideal=own is None), list(dict.fromkeys(notes))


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


def _seen_by_daemon(settings: Settings, cluster: ClusterSettings) -> dict[str, dict[str, Any]]:
    try:
        nodes = client.call(settings.state_dir, "status", STATUS_TIMEOUT_S)["nodes"]
    except GridnapError:
        return {}
    return {node["name"]: node for node in nodes if node["cluster"] == cluster.name}
