"""What keeps an idle node awake."""

import math
from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.policy import sleep_rules
from controller.clock import format_duration
from controller.model.snapshot import EngineNode, Standby

DAY_S = 86400.0


class Deferral(NamedTuple):
    reason: str
    until: float = math.inf


def forbids_sleep(cluster: Cluster, node: Node) -> str:
    """What keeps an open node awake even against an admin's `sleep`."""
    seen, boot_s = node.observed.engine, node.history.boot_s
    if seen is None:
        return cluster.engine_error or "the engine does not list it"
    if reason := node.off_limits or seen.protected or node.settings_problem or seen.trouble:
        return reason
    if node.intent.hold:
        return f"held by {node.intent.hold}"
    if node.history.quarantine and not node.is_kept_off:
        return f"quarantined, since {node.history.quarantine}"
    if node.intent.maintenance and not node.is_kept_off:
        return "it is in maintenance"
    if seen.has_jobs:
        return "it has jobs"
    if _stays_as_disabled(cluster, node):
        return node.why_disabled
    if not (seen.responding or node.runs_in_standby):
        return why_not_responding(seen)
    if seen.boot_limit_s and boot_s and boot_s + cluster.settings.poll_s > seen.boot_limit_s:
        limit = format_duration(seen.boot_limit_s)
        return f"it takes {format_duration(boot_s)} to boot, and the engine waits only {limit}; see `gridnap check`"
    if demand := cluster.demands.get(node.name):
        return f"kept for {demand.by}"
    return cluster.sleep_brake


def _stays_as_disabled(cluster: Cluster, node: Node) -> bool:
    """A maintenance may switch it off if the admin's close outlasts that."""
    may_go_off = node.goes_off_drained if cluster.protocol.has_standby else node.is_kept_off
    return node.is_disabled and not may_go_off


def why_not_responding(seen: EngineNode) -> str:
    if seen.standby is Standby.NO:
        return "the engine does not hear from it; we did not put it to sleep"
    return "the engine counts it as asleep; we did not put it to sleep"


def free_slot_purpose(cluster: Cluster, node: Node) -> str:
    return f"to keep a slot of {', '.join(cluster.free_slots[node.name])} free for interactive jobs"


def defers_sleep(cluster: Cluster, node: Node, least_idle_s: float) -> Deferral | None:
    """What the policy and the node's own history say against a sleep now."""
    history, observed, settings, now = node.history, node.observed, cluster.settings, cluster.now
    if not cluster.target.may_sleep:
        return Deferral("nothing sleeps during these hours")
    if cluster.stops.sleeps:
        return Deferral(f"sleeps are {cluster.stops.sleeps}")
    if node.name in cluster.free_slots:
        return Deferral(f"it stays on {free_slot_purpose(cluster, node)}, which cannot wait for a boot")
    if now < (until := node.intent.left_on_until):
        return Deferral(f"someone switched it on, so it stays on for another {format_duration(until - now)}", until)
    if history.fault:
        return Deferral("it is failing")
    if now < history.no_sleep_until:
        return Deferral(history.no_sleep_reason, history.no_sleep_until)
    idle_since = now if observed.idle_since is None else observed.idle_since
    # The adaptive policy may want it off at once, but whoever brought it back has a use for it.
    if node.intent.brought_back and settings.policy == "adaptive" and now < (until := idle_since + settings.idle_s):
        left = format_duration(until - now)
        return Deferral(f"someone has brought it back, so it stays on for another {left}", until)
    if now < idle_since + least_idle_s:
        reason = f"idle for {format_duration(now - idle_since)}; it may sleep after {format_duration(least_idle_s)}"
        return Deferral(reason, idle_since + least_idle_s)
    if now < (until := history.woke_at + settings.min_on_s):
        return Deferral(f"it stays on for another {format_duration(until - now)} (min_on)", until)
    if now < (until := next_cycle_at(cluster, node)):
        return Deferral("it has used up max_cycles_per_day", until)
    if node.group.max_load is not None:
        load = observed.engine.load_per_core if observed.engine else None
        if load is None:
            return Deferral("its load is unknown")
        if load > node.group.max_load:
            return Deferral(f"its load of {load:.2f} for each core is over max_load")
    return None


def next_cycle_at(cluster: Cluster, node: Node) -> float:
    return sleep_rules.next_cycle_at(cluster.settings, node.history.halts_at)


def stops_sleep_under_way(cluster: Cluster, node: Node) -> str:
    intent, seen = node.intent, node.observed.engine
    if seen is None:
        return "the engine does not list it"
    if seen.has_jobs:
        return "it has a job"
    if cluster.protocol.awaits_boot(node):  # whoever needs it, the quickest way back is now through a halt
        return ("" if seen.dropped or node.goes_off_drained else seen.disabled) or seen.trouble
    if demand := cluster.demands.get(node.name):
        return f"{demand.by} needs it"
    is_ordered = intent.order or node.is_kept_off
    if node.name in cluster.free_slots and not is_ordered:
        return "interactive jobs need a free slot on it"
    if intent.maintenance and not node.is_kept_off:
        return "it is wanted for maintenance"
    if intent.is_due_back:
        return "its maintenance is over"
    if intent.order == "wake":
        return f"{intent.ordered_by} wants it awake"
    if _stays_as_disabled(cluster, node):
        return node.why_disabled
    return seen.trouble or cluster.sleep_brake or ("" if is_ordered else cluster.stops.sleeps)
