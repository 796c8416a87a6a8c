"""Which readings can be believed."""

from controller.allocator import draws
from controller.allocator.gauge import Mode
from controller.allocator.node import Node
from controller.model.history import Verdict
from controller.model.measurement import Telemetry

MOST_WATTS = 30_000.0  # above any one server, and below 32767 and 65535, which mean "no reading"
MOST_RPM = 60_000.0
LEAST_WATTS = 0.5
FAR_FACTOR = 10.0
NEVER_FAR_WATTS = 2000.0  # so that a figure that is too low cannot lock out the readings that would mend it
RUNNING_SHARE_OF_IDLE = 0.8


def judge_watts(node: Node, telemetry: Telemetry, mode: Mode) -> Verdict:
    """`mode` is empty if the node was changing state, when almost any power is possible."""
    watts, figures, is_outlet = telemetry.watts, draws.watts_of(node), telemetry.watts_from == "pdu"
    if watts is None:
        return "gap"
    if not 0 <= watts <= MOST_WATTS:  # NaN too
        return "absurd"
    if watts < LEAST_WATTS:
        # An outlet can truly give nothing. A BMC that answers has power.
        return "measured" if is_outlet and mode not in ("idle", "busy", "boot") else "zero"
    is_known = draws.basis_of(node, "idle") != "default"
    if is_known and watts > max(FAR_FACTOR * figures.busy, NEVER_FAR_WATTS):
        return "absurd"
    given = node.group.watts
    if mode in ("idle", "busy") and "idle" in given.model_fields_set and watts < given.idle / FAR_FACTOR:
        return "absurd"
    if mode == "off" and node.record.confirmed_off and not is_outlet and looks_running(node, watts):
        return "stale"  # some BMCs repeat the last figure from before the halt
    return "measured"


def looks_running(node: Node, watts: float) -> bool:
    return watts > RUNNING_SHARE_OF_IDLE * draws.watts_of(node).idle


def is_plausible_rpm(rpm: float) -> bool:
    """A fan that stands still is news, so 0 counts."""
    return 0 <= rpm < MOST_RPM
