"""Files the touched nodes in the roster."""

import heapq
import math

from controller.allocator import ownership, parking, resting
from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import COMING_PHASES, OPEN_PHASES, Phase
from controller.allocator.repair import faults
from controller.allocator.roster import Filing, NodeClass, Nodes, Roster, in_order
from controller.model.actions import Power
from controller.model.snapshot import EngineNode

_NOW = -math.inf


def take(cluster: Cluster) -> None:
    roster, now = cluster.roster, cluster.now
    while roster.alarms and roster.alarms[0][0] <= now:
        moment, name = heapq.heappop(roster.alarms)
        if roster.filings[name].alarm_at == moment:
            roster.touched[name], roster.filings[name].alarm_at = cluster.nodes[name], math.inf
    if not (touched := roster.touched):
        return
    for node in in_order(touched):
        name, filing = node.name, roster.filings[node.name]
        if node.record.phase in OPEN_PHASES:
            is_idle = node.is_free and not cluster.engine_error
            node.idle_since = None if not is_idle else now if node.idle_since is None else node.idle_since
        if not filing.is_class_sure and node.seen:
            _classify(roster, node, node.seen, filing)
        if filing.own:
            _file(node, filing, filing.own, now)
        settled_until = _settled_until(cluster, node)
        if settled_until <= now:
            roster.restless[name] = node
        else:
            roster.restless.pop(name, None)
            if settled_until < filing.alarm_at:
                filing.alarm_at = settled_until
                heapq.heappush(roster.alarms, (settled_until, name))
    roster.unseen |= touched
    roster.unplanned |= touched
    roster.unmetered |= touched
    roster.touched = {}


def _classify(roster: Roster, node: Node, seen: EngineNode, filing: Filing) -> None:
    """A node that shows no gate, as a disabled one may, stays in the class that it had."""
    if not (queues := seen.open_queues | seen.closed_queues):
        return
    watts, name, filing.is_class_sure = node.group.watts, node.name, True
    key = seen.slots, queues, seen.kind, watts.idle, watts.off
    own = roster.classes.get(key) or roster.classes.setdefault(key, NodeClass(max(seen.slots, 1)))
    if own is filing.own:
        return
    if former := filing.own:
        for nodes in (former.members, former.idle, filing.shelf or {}):
            nodes.pop(name, None)
        former.former_members.add(name)
        former.leftover_slots -= filing.leftover_slots
        roster.classes = {key: kept for key, kept in roster.classes.items() if kept.members or kept is own}
    own.members[name] = node
    filing.own, filing.shelf, filing.idle_since, filing.leftover_slots = own, None, None, 0


def _file(node: Node, filing: Filing, own: NodeClass, now: float) -> None:
    name, seen, is_open = node.name, node.seen, node.record.phase in OPEN_PHASES
    if (shelf := _shelf(node, own, now)) is not filing.shelf:
        if filing.shelf is not None:
            del filing.shelf[name]
        if shelf is not None:
            shelf[name] = node
        filing.shelf = shelf
    if (idle_since := node.idle_since if is_open else None) != filing.idle_since:
        filing.idle_since = idle_since
        own.idle.pop(name, None)
        if idle_since is not None:
            own.idle[name] = node
            if idle_since < now:  # it has come from another class
                own.idle = dict(sorted(own.idle.items(), key=lambda item: item[1].idle_since or 0.0))
    has_room = is_open and seen and seen.has_jobs and seen.responding and node.usable_queues
    leftover_slots = max(seen.slots - seen.slots_used, 0) if seen and has_room else 0
    own.leftover_slots += leftover_slots - filing.leftover_slots
    filing.leftover_slots = leftover_slots


def _shelf(node: Node, own: NodeClass, now: float) -> Nodes | None:
    seen, record = node.seen, node.record
    phase = record.phase
    if seen is None or seen.trouble or not node.usable_queues or record.maintenance or record.shed:
        return None
    if phase in (Phase.UP, Phase.REPAIRING):
        return None if seen.has_jobs else own.up if seen.responding else own.coming if node.is_settling(now) else None
    if record.hold and node.is_held:
        return None
    if phase in COMING_PHASES:
        return None if node.is_late(now) else own.coming
    if phase is Phase.ASLEEP:
        return None if record.quarantine or node.wake_blocked_by or node.attempt.power is Power.ON else own.resting
    return None if phase in (Phase.LOST, Phase.CORDONED) else own.leaving


def _settled_until(cluster: Cluster, node: Node) -> float:
    """Until when, if nothing touches it, its phase's handler has nothing to do. If in doubt: not at all."""
    record, seen, attempt = node.record, node.seen, node.attempt
    if node.is_acting:
        return math.inf
    if record.order or attempt.result or record.maintenance or record.shed or record.cycling:
        return _NOW
    phase = record.phase
    if phase is Phase.UP:
        is_plain = seen is None or (seen.mark is None and (seen.responding or not node.is_settling(cluster.now)))
        is_plain &= not (record.owes_hook or record.owes_outlets or record.old_disables)
        if is_plain and cluster.settings.repair.is_on:
            return _NOW if faults.needs_watching(cluster, node) else faults.probe_due_at(cluster, node)
        return math.inf if is_plain else _NOW
    if seen is None or record.hold or attempt.answers or attempt.power is Power.ON or seen.may_lose_disable:
        return _NOW
    if phase is Phase.ASLEEP and not (record.proving or seen.responding or seen.has_jobs or node.has_old_traces):
        is_change_due = record.closed or seen.mark if cluster.has_standby else ownership.unclosed_queues(seen)
        if record.cut_due or is_change_due or parking.must_be_shelved(cluster, node):
            return _NOW
        overslept_at = record.since + (cluster.settings.max_asleep_s or math.inf)
        return min(overslept_at, math.inf if node.in_flight else resting.routine_probe_at(cluster, node))
    if phase is Phase.WAKING and node.in_flight and not cluster.has_standby:
        return node.late_at
    return _NOW
