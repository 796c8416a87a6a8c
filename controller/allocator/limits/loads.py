"""What a node counts for against a limit in watts."""

import math

from controller.allocator import draws
from controller.allocator.limits.kinds import Member
from controller.allocator.node import Node
from controller.allocator.phases import COMING_PHASES, DRAINING_PHASES, SLEEPING_PHASES, WAKING_PHASES, Phase


def is_off(node: Node) -> bool:
    """Or about to be, so that it would take a wake."""
    return node.phase in SLEEPING_PHASES or node.phase is Phase.LOST or node.record.power_on_due


def present_watts(member: Member) -> float:
    """A silent node that we did not switch off may well be on."""
    cluster, node = member
    watts = draws.watts_of(node)
    if node.phase in WAKING_PHASES:
        return boot_watts(node)
    if (measured := draws.measured_watts(node, cluster.now)) is not None:
        return measured
    if node.phase is Phase.HALTING:
        return watts.halt
    return watts.off if is_off(node) else watts.busy if node.seen and node.seen.has_jobs else watts.idle


def promised_watts(member: Member) -> float:
    """Once the boots under way are over, and the jobs that we expect have begun."""
    cluster, node = member
    watts = draws.watts_of(node)
    if is_off(node):
        return watts.off
    if node.phase in WAKING_PHASES:
        return watts.off + wake_watts(member)
    # A job that has lost its plan to a limit would get the same nodes again as soon as the sleeper had room.
    was_claimed = node.idle_since is not None and node.claimed_at >= node.idle_since
    is_wanted = node.name in cluster.claims or node.phase is Phase.OPENING
    is_wanted |= was_claimed and cluster.has_standby and cluster.has_unbooked_jobs
    return max(present_watts(member), watts.busy) if is_wanted else present_watts(member)


def lasting_watts(member: Member) -> float:
    """Once all that is being shed has gone."""
    node, watts = member.node, draws.watts_of(member.node)
    if node.record.shed:
        return watts.idle if node.attempt.stays_on else watts.off
    if is_off(node) or node.phase in DRAINING_PHASES:
        return watts.off
    return watts.idle if node.phase in COMING_PHASES else present_watts(member)


def wake_watts(member: Member) -> float:
    """What a sleeper adds. An engine that calls nodes up may call all at once, and waits for only so many boots."""
    watts = draws.watts_of(member.node)
    return watts.busy - watts.off + _boot_excess_watts(member.node) / _waves(member)


def last_boot_watts(member: Member) -> float:
    """The room that must be left beside that, so that there is always room for one boot."""
    return _boot_excess_watts(member.node) * (1 - 1 / _waves(member))


def settled_watts(member: Member) -> float:
    """Once the boots under way are over, and before their jobs begin."""
    return draws.watts_of(member.node).idle if member.node.phase in WAKING_PHASES else present_watts(member)


def _boot_excess_watts(node: Node) -> float:
    return max(boot_watts(node) - draws.watts_of(node).busy, 0.0)


def _waves(member: Member) -> float:
    cluster, node = member
    limit_s = node.seen.boot_limit_s if node.seen else None
    return max(limit_s // cluster.wake_lead_s(node.expected_boot_s), 1) if limit_s else math.inf


def boot_watts(node: Node) -> float:
    """A meter's mean hides the peak, so a learned figure never lowers the one in the settings."""
    return max(draws.watts_of(node).boot, node.group.watts.boot)
