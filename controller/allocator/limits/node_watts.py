"""What a node counts for against a limit in watts."""

import math

from controller.allocator.energy import estimate
from controller.allocator.limits.kinds import Member
from controller.allocator.node.node import Node
from controller.allocator.node.states import (
    COMING,
    LEAVING,
    SLEEPING,
    WAKING,
    Drained,
    PoweringOff,
    Reopening,
    WakeFailed,
)

KEPT_FOR_JOB_S = 600.0


def is_off(node: Node) -> bool:
    """Or about to be, so that it would take a wake."""
    return isinstance(node.state, (*SLEEPING, WakeFailed)) or node.wants_power_on


def present_watts(member: Member) -> float:
    """A silent node that we did not switch off may well be on."""
    cluster, node = member
    watts = node.watts
    if isinstance(node.state, WAKING):
        return boot_watts(node)
    if (measured := estimate.measured_watts(node, cluster.now)) is not None:
        return measured
    if isinstance(node.state, PoweringOff):
        return watts.halt
    return watts.off if is_off(node) else watts.busy if node.has_jobs else watts.idle


def promised_watts(member: Member) -> float:
    """Once the boots under way are over, and the jobs that we expect have begun."""
    cluster, node = member
    watts = node.watts
    if is_off(node):
        return watts.off
    if isinstance(node.state, WAKING):
        return watts.off + wake_watts(member)
    is_wanted = node.name in cluster.demands or isinstance(node.state, Reopening)
    # A job that has lost its plan to a limit would get the same nodes again as soon as the sleeper had room.
    was_needed = node.observed.idle_since is not None and node.needed_at >= node.observed.idle_since
    is_wanted |= (
        was_needed
        and cluster.now < node.needed_at + KEPT_FOR_JOB_S
        and cluster.protocol.has_standby
        and cluster.has_unbooked_jobs
    )
    return max(present_watts(member), watts.busy) if is_wanted else present_watts(member)


def lasting_watts(member: Member) -> float:
    """Once all that is being shed has gone."""
    node, watts = member.node, member.node.watts
    if node.intent.shed_for:
        return watts.idle if isinstance(node.state, Drained) and node.state.stays_on else watts.off
    if is_off(node) or isinstance(node.state, LEAVING):
        return watts.off
    return watts.idle if isinstance(node.state, COMING) else present_watts(member)


def wake_watts(member: Member) -> float:
    """What a sleeper adds. An engine that calls nodes up may call all at once, and waits for only so many boots."""
    watts = member.node.watts
    return watts.busy - watts.off + _boot_excess_watts(member.node) / _waves(member)


def last_boot_watts(member: Member) -> float:
    """The room that must be left beside that, so that there is always room for one boot."""
    return _boot_excess_watts(member.node) * (1 - 1 / _waves(member))


def settled_watts(member: Member) -> float:
    """Once the boots under way are over, and before their jobs begin."""
    return member.node.watts.idle if isinstance(member.node.state, WAKING) else present_watts(member)


def _boot_excess_watts(node: Node) -> float:
    return max(boot_watts(node) - node.watts.busy, 0.0)


def _waves(member: Member) -> float:
    cluster, node = member
    limit_s = node.observed.engine.boot_limit_s if node.observed.engine else None
    return max(limit_s // cluster.wake_lead_s(node.expected_boot_s), 1) if limit_s else math.inf


def boot_watts(node: Node) -> float:
    """A meter's mean hides the peak, so a learned figure never lowers the one in the settings."""
    return max(node.watts.boot, node.group.watts.boot)
