"""`gridnap nagios`."""

from collections import Counter, defaultdict
from enum import IntEnum
from typing import Annotated

import typer

from controller.cli.options import Config, node_names
from controller.cli.output import fold
from controller.daemon import client
from controller.errors import GridnapError
from controller.model.api import Document
from controller.settings.file import find_state_dir
from controller.text import printable

TIMEOUT_S = 9.0
MOST_NAMED = 5


class Level(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


_LEVELS = {"down": Level.CRITICAL, "degraded": Level.WARNING, "unknown": Level.UNKNOWN}
_BY_WEIGHT = (Level.OK, Level.WARNING, Level.UNKNOWN, Level.CRITICAL)


def nagios(
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="[NODES]", help="Else the whole site.", autocompletion=node_names)
    ] = None,
    config: Config = None,
) -> None:
    """A check for Nagios and its kin, which tells asleep from down. Exits with 0, 1, 2 or 3."""
    try:
        state_dir = find_state_dir(config)
        asked = {"subject": ",".join(nodes)} if nodes else {}
        level, line = judge(client.call(state_dir, "why" if nodes else "status", TIMEOUT_S, **asked))
    except GridnapError as error:
        # Nobody wakes the sleepers now; of one node, though, we simply do not know.
        is_down = isinstance(error, client.NoDaemonError) and not nodes
        level, line = Level.CRITICAL if is_down else Level.UNKNOWN, _without_bars(str(error))
    print(f"GRIDNAP {level.name} - {printable(line)}")
    raise typer.Exit(level)


def judge(document: Document) -> tuple[Level, str]:
    """Of the JSON of `status`, or of `why`."""
    nodes, warnings = document["nodes"], document.get("warnings", [])
    if not nodes:
        return Level.UNKNOWN, _without_bars("; ".join(document.get("withheld", ()))) or "that is a job, not a node"
    levels = [_LEVELS.get(node["condition"], Level.OK) for node in nodes] + [Level.WARNING] * bool(warnings)
    counts = Counter(node["condition"] for node in nodes)
    alike = defaultdict(list)
    for node in nodes:
        if node["condition"] in _LEVELS or len(nodes) == 1:
            alike[node["condition"], node["reason"]].append(node["name"])
    parts = [", ".join(f"{count} {condition}" for condition, count in sorted(counts.items()))] * (len(nodes) > 1)
    parts += [f"{fold(listed)} is {condition}: {reason}" for (condition, reason), listed in alike.items()]
    figures = " ".join(f"{condition}={counts[condition]}" for condition in ("up", "asleep", "held", *_LEVELS))
    said = _without_bars("; ".join([*parts, *warnings][:MOST_NAMED]))
    return max(levels, key=_BY_WEIGHT.index), f"{said} | {figures}"


def _without_bars(text: str) -> str:
    """After a bar, a monitor reads figures."""
    return text.replace("|", "/")
