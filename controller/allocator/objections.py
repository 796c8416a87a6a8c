"""What keeps an idle node awake."""

import math
from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.sleeping import DAY_S
from controller.clock import format_duration
from controller.model.snapshot import EngineNode, Standby


class Deferral(NamedTuple):
    reason: str
    until: float = math.inf


def forbids_sleep(cluster: Cluster, node: Node) -> str:
    """What keeps an open node awake even against an admin's `sleep`."""
    seen = node.seen
    if seen is None:
        return cluster.engine_error or "the engine does not list it"
    if reason := node.off_limits or seen.protected or node.unfit or seen.trouble:
        return reason
    if node.record.hold:
        return f"held by {node.record.hold}"
    if node.record.quarantine:
        return f"quarantined, since {node.record.quarantine}"
    if node.record.maintenance:
        return "it is in maintenance"
    if seen.has_jobs:
        return "it has jobs"
    if node.is_disabled:
        return seen.disabled or "an admin has disabled it"
    if not seen.responding:
        return why_unheard(seen)
    if seen.boot_limit_s and (boot_s := node.record.boot_s) and boot_s + cluster.settings.poll_s > seen.boot_limit_s:
        limit = format_duration(seen.boot_limit_s)
        return f"it takes {format_duration(boot_s)} to boot, and the engine waits only {limit}; see `gridnap check`"
    if claim := cluster.claims.get(node.name):
        return f"kept for {claim.by}"
    return cluster.sleep_brake


def why_unheard(seen: EngineNode) -> str:
    if seen.standby is Standby.NO:
        return "the engine does not hear from it; we did not put it to sleep"
    return "the engine counts it as asleep; we did not put it to sleep"


def free_slot_purpose(cluster: Cluster, node: Node) -> str:
    return f"to keep a slot of {', '.join(cluster.free_slots[node.name])} free for interactive jobs"


def defers_sleep(cluster: Cluster, node: Node, least_idle_s: float) -> Deferral | None:
    """What the policy and the node's own history say against a sleep now."""
    record, settings, now = node.record, cluster.settings, cluster.now
    if not cluster.target.may_sleep:
        return Deferral("nothing sleeps during these hours")
    if cluster.record.pause:
        return Deferral(f"sleeps are {cluster.pause_note}")
    if node.name in cluster.free_slots:
        return Deferral(f"it stays on {free_slot_purpose(cluster, node)}, which cannot wait for a boot")
    if now < (until := record.left_on_until):
        return Deferral(f"someone switched it on, so it stays on for another {format_duration(until - now)}", until)
    if record.failing_since:
        return Deferral("it is failing")
    if now < record.no_sleep_until:
        return Deferral(record.no_sleep_reason, record.no_sleep_until)
    idle_since = now if node.idle_since is None else node.idle_since
    # The adaptive policy may want it off at once, but whoever brought it back has a use for it.
    if record.brought_back and settings.policy == "adaptive" and now < (until := idle_since + settings.idle_s):
        return Deferral(
            f"someone has brought it back, so it stays on for another {format_duration(until - now)}", until
        )
    if now < idle_since + least_idle_s:
        reason = f"idle for {format_duration(now - idle_since)}; it may sleep after {format_duration(least_idle_s)}"
        return Deferral(reason, idle_since + least_idle_s)
    if now < (until := record.woke_at + settings.min_on_s):
        return Deferral(f"it stays on for another {format_duration(until - now)} (min_on)", until)
    most = settings.max_cycles_per_day
    if most and len(record.halts_at) >= most and now < (until := record.halts_at[-most] + DAY_S):
        return Deferral("it has used up max_cycles_per_day", until)
    if node.group.max_load is not None:
        load = node.seen.load_per_core if node.seen else None
        if load is None:
            return Deferral("its load is unknown")
        if load > node.group.max_load:
            return Deferral(f"its load of {load:.2f} for each core is over max_load")
    return None
