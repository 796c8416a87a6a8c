"""Learns what a node draws in each mode: a running mean of the medians of small batches, so spikes do not count."""

import statistics
from collections.abc import Collection

from controller.allocator import draws, plausibility
from controller.allocator.gauge import Figure, Gauge, Mode
from controller.allocator.node import Node
from controller.settings.groups import WattSettings

BATCH_READINGS = 5
BRIEF_BATCH_READINGS = 3  # a boot or a halt gives one or two
REMEMBERED_BATCHES = 24
# Less change than this is not worth a journal write and a new span.
NOTABLE_SHARE, NOTABLE_WATTS = 0.02, 0.5


def learn(node: Node, gauge: Gauge, watts: float, now: float) -> None:
    mode = gauge.mode
    if not _is_typical(node, mode, watts, now):
        return
    kept_watts, kept_batches = node.record.watts.get(mode, (0.0, 0))
    figure = gauge.figures.setdefault(mode, Figure(kept_watts, kept_batches))
    figure.batch.append(watts)
    if len(figure.batch) < (BRIEF_BATCH_READINGS if mode in ("boot", "halt") else BATCH_READINGS):
        return
    figure.batches = min(figure.batches + 1, REMEMBERED_BATCHES)
    figure.watts += (statistics.median(figure.batch) - figure.watts) / figure.batches
    figure.batch.clear()
    has_moved = abs(figure.watts - kept_watts) > max(NOTABLE_SHARE * kept_watts, NOTABLE_WATTS)
    if has_moved or figure.batches >= 2 * kept_batches:
        node.record.watts = {**node.record.watts, mode: (round(figure.watts, 1), figure.batches)}
        adopt(node)


def _is_typical(node: Node, mode: Mode, watts: float, now: float) -> bool:
    if not mode or node.record.hold or node.record.quarantine or node.is_disabled:
        return False  # a person may be at work on it
    if mode == "off":
        return not plausibility.looks_running(node, watts)  # it may have hung on its way down
    if mode == "boot":
        return not node.is_late(now) and watts > 2 * draws.watts_of(node).off  # it may have missed the signal
    return True


def adopt(node: Node) -> None:
    """Learned figures go before those of the settings, and the rest are scaled from both."""
    if not node.record.watts:
        return
    given = node.group.watts
    figures = {name: getattr(given, name) for name in given.model_fields_set}
    figures |= {name: watts for name, (watts, _) in node.record.watts.items() if name in WattSettings.model_fields}
    if "busy" in node.record.watts and "idle" not in node.record.watts:
        figures["idle"] = min(given.idle, figures["busy"])  # a guess gives way to what was seen
    idle = figures.setdefault("idle", given.idle)
    for name, keep_order in (("off", min), ("busy", max)):
        if name in figures:
            figures[name] = keep_order(figures[name], idle)
    node.learned_watts = WattSettings.model_validate(figures)


def typical(nodes: Collection[Node]) -> WattSettings:
    """For a class, whose nodes have the same figures in the settings."""
    learned = [node.learned_watts for node in nodes if node.learned_watts]
    if not learned:
        return next(iter(nodes)).group.watts
    medians = {name: statistics.median(getattr(own, name) for own in learned) for name in WattSettings.model_fields}
    return WattSettings.model_validate(medians)
