"""Which meter readings can be believed, and what is learned from them of a node's watts in each mode."""

import statistics
from collections.abc import Collection

from controller.allocator.energy import estimate
from controller.allocator.energy.node_meter import Figure, Mode, NodeMeter
from controller.allocator.node.node import Node
from controller.allocator.node.states import Asleep
from controller.model.history import Verdict
from controller.model.measurement import Telemetry
from controller.settings.groups import WattSettings

MOST_WATTS = 30_000.0  # above any one server, and below 32767 and 65535, which mean "no reading"
MOST_RPM = 60_000.0
LEAST_WATTS = 0.5
FAR_FACTOR = 10.0
NEVER_FAR_WATTS = 2000.0  # so that a figure that is too low cannot lock out the readings that would mend it
RUNNING_SHARE_OF_IDLE = 0.8


def judge_watts(node: Node, telemetry: Telemetry, mode: Mode) -> Verdict:
    """`mode` is empty if the node was changing state, when almost any power is possible."""
    watts, figures, is_outlet = telemetry.watts, node.watts, telemetry.watts_from == "pdu"
    if watts is None:
        return "gap"
    if not 0 <= watts <= MOST_WATTS:  # NaN too
        return "absurd"
    if watts < LEAST_WATTS:
        # An outlet can truly give nothing. A BMC that answers has power.
        return "measured" if is_outlet and mode not in ("idle", "busy", "boot") else "zero"
    is_known = estimate.basis_of(node, "idle") != "default"
    if is_known and watts > max(FAR_FACTOR * figures.busy, NEVER_FAR_WATTS):
        return "absurd"
    given = node.group.watts
    if mode in ("idle", "busy") and "idle" in given.model_fields_set and watts < given.idle / FAR_FACTOR:
        return "absurd"
    is_off = isinstance(node.state, Asleep) and node.state.confirmed_off
    if mode == "off" and is_off and not is_outlet and looks_running(node, watts):
        return "stale"  # some BMCs repeat the last figure from before the halt
    return "measured"


def looks_running(node: Node, watts: float) -> bool:
    return watts > RUNNING_SHARE_OF_IDLE * node.watts.idle


def is_plausible_rpm(rpm: float) -> bool:
    """A fan that stands still is news, so 0 counts."""
    return 0 <= rpm < MOST_RPM


BATCH_READINGS = 5
BRIEF_BATCH_READINGS = 3  # a boot or a halt gives one or two
REMEMBERED_BATCHES = 24
# Less change than this is not worth a journal write and a new span.
NOTABLE_SHARE, NOTABLE_WATTS = 0.02, 0.5
LEAST_LOAD_SHARE = 0.25  # the first few cores cost the most, so a line through them would end far too high


def learn(node: Node, meter: NodeMeter, watts: float, now: float) -> None:
    """A running mean of the medians of small batches, so that spikes do not count."""
    mode, share = meter.mode, meter.load_share if meter.mode == "busy" else 1.0
    if not _is_typical(node, mode, watts, now):
        return
    if share < 1:
        if share < LEAST_LOAD_SHARE or estimate.basis_of(node, "idle") == "default":
            return
        watts = node.watts.idle + max(watts - node.watts.idle, 0.0) / share
    kept_watts, kept_batches = node.history.watts.get(mode, (0.0, 0))
    figure = meter.figures.setdefault(mode, Figure(kept_watts, kept_batches, kept_batches))
    figure.batch.append((watts, share**2))  # least squares, for a line that begins at `idle`
    if len(figure.batch) < (BRIEF_BATCH_READINGS if mode in ("boot", "halt") else BATCH_READINGS):
        return
    median_watts, weight = map(statistics.median, zip(*figure.batch, strict=True))
    if figure.batches >= REMEMBERED_BATCHES:
        figure.weight *= 1 - 1 / REMEMBERED_BATCHES
    figure.batches, figure.weight = min(figure.batches + 1, REMEMBERED_BATCHES), figure.weight + weight
    figure.watts += (median_watts - figure.watts) * weight / figure.weight
    figure.batch.clear()
    has_moved = abs(figure.watts - kept_watts) > max(NOTABLE_SHARE * kept_watts, NOTABLE_WATTS)
    if has_moved or figure.batches >= 2 * kept_batches:
        node.history.watts = {**node.history.watts, mode: (round(figure.watts, 1), figure.batches)}
        adopt(node)


def _is_typical(node: Node, mode: Mode, watts: float, now: float) -> bool:
    if not mode or node.intent.hold or node.history.quarantine or node.is_disabled:
        return False  # a person may be at work on it
    if mode == "off":
        return not looks_running(node, watts)  # it may have hung on its way down
    if mode == "boot":
        return not node.is_late(now) and watts > 2 * node.watts.off  # it may have missed the signal
    return True


def adopt(node: Node) -> None:
    """Learned figures go before those of the settings, and the rest are scaled from both."""
    if not node.history.watts:
        return
    given = node.group.watts
    figures = {name: getattr(given, name) for name in given.model_fields_set}
    figures |= {name: watts for name, (watts, _) in node.history.watts.items() if name in WattSettings.model_fields}
    if "busy" in node.history.watts and "idle" not in node.history.watts:
        figures["idle"] = min(given.idle, figures["busy"])  # a guess gives way to what was seen
    idle = figures.setdefault("idle", given.idle)
    for name, keep_order in (("off", min), ("busy", max)):
        if name in figures:
            figures[name] = keep_order(figures[name], idle)
    node.watts = WattSettings.model_validate(figures)


def typical(nodes: Collection[Node]) -> WattSettings:
    """For a class, whose nodes have the same figures in the settings."""
    learned = [node.watts for node in nodes if node.has_learned_watts]
    if not learned:
        return next(iter(nodes)).group.watts
    medians = {name: statistics.median(getattr(own, name) for own in learned) for name in WattSettings.model_fields}
    return WattSettings.model_validate(medians)
