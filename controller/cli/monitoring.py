"""A status in the terms of a Nagios plugin."""

from collections import Counter, defaultdict
from enum import IntEnum
from typing import Any

MOST_NAMED = 5


class Level(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


_LEVELS = {"down": Level.CRITICAL, "degraded": Level.WARNING, "unknown": Level.UNKNOWN}
_BY_WEIGHT = (Level.OK, Level.WARNING, Level.UNKNOWN, Level.CRITICAL)


def plain(text: str) -> str:
    """After a bar, a monitor reads figures."""
    return text.replace("|", "/")


def judge(document: dict[str, Any]) -> tuple[Level, str]:
    """Of the JSON of `status`, or of `why`."""
    from controller import names  # slow to load, and the other commands can do without

    nodes, warnings = document["nodes"], document.get("warnings", [])
    if not nodes:
        return Level.UNKNOWN, plain("; ".join(document.get("withheld", ()))) or "that is a job, not a node"
    levels = [_LEVELS.get(node["condition"], Level.OK) for node in nodes] + [Level.WARNING] * bool(warnings)
    counts = Counter(node["condition"] for node in nodes)
    alike = defaultdict(list)
    for node in nodes:
        if node["condition"] in _LEVELS or len(nodes) == 1:
            alike[node["condition"], node["reason"]].append(node["name"])
    parts = [", ".join(f"{count} {condition}" for condition, count in sorted(counts.items()))] * (len(nodes) > 1)
    parts += [f"{names.fold(listed)} is {condition}: {reason}" for (condition, reason), listed in alike.items()]
    figures = " ".join(f"{condition}={counts[condition]}" for condition in ("up", "asleep", "held", *_LEVELS))
    return max(levels, key=_BY_WEIGHT.index), f"{plain('; '.join([*parts, *warnings][:MOST_NAMED]))} | {figures}"
