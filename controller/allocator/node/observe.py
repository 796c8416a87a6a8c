"""Takes the outcomes of actions and the engine's readings in. No node changes its state here."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import asleep, ownership
from controller.allocator.node.node import Node
from controller.allocator.node.parts import LEFT_OPEN_S
from controller.allocator.node.sleep_protocols import own_switch, standby
from controller.allocator.node.states import Asleep, Booting, InService
from controller.allocator.placement import lending
from controller.model.actions import (
    CutOutlets,
    Drain,
    EngineChange,
    ExcludeFromScheduling,
    Hook,
    KeepDisable,
    Lend,
    Outcome,
    Probe,
    UndoOldDisables,
    Undrain,
)
from controller.model.snapshot import EngineNode, Reading


def take_outcome(cluster: Cluster, outcome: Outcome) -> None:
    action = outcome.action
    node = cluster.nodes[action.node]
    if action is not node.in_flight:
        return  # a probe that was abandoned
    state, observed = node.state, node.observed
    node.in_flight, cluster.index.touched[node.name] = None, node
    if isinstance(action, Probe):
        state.probes.note(action, outcome, is_booting=isinstance(state, Booting))
        observed.is_silent = not state.probes.answers if outcome.probe_result else observed.is_silent
        return
    cluster.switching_off.discard(node.name)
    if isinstance(action, EngineChange):
        observed.changed_at = outcome.finished_at
    if isinstance(action, Drain):
        node.ours.closed_queues -= outcome.not_ours
        if not outcome.error:
            observed.usable_queues -= outcome.not_ours - (node.ours.old_disables or frozenset())
    elif isinstance(action, Undrain):
        if not outcome.error:
            node.ours.closed_queues, node.ours.is_excluded = node.ours.closed_queues - action.queues, False
            state.next_exclusion_at = 0.0  # so the next limit has its own try
    elif isinstance(action, ExcludeFromScheduling):
        node.ours.closed_queues -= outcome.not_ours
        node.ours.is_excluded = not (outcome.error or outcome.not_ours)
    elif _take_side_outcome(cluster, node, outcome):
        return
    state.result = outcome


def _take_side_outcome(cluster: Cluster, node: Node, outcome: Outcome) -> bool:
    """Of an action that goes on beside a state, whose handler knows nothing of it."""
    match outcome.action:
        case Lend() as action:
            lending.note_loan(cluster, node, action, outcome)
        case UndoOldDisables():
            own_switch.note_old_disables_undone(cluster, node, outcome)
        case CutOutlets() if isinstance(node.state, Asleep):
            asleep.note_cut(cluster, node, node.state, outcome)
        case KeepDisable():
            if outcome.error:
                cluster.log(node.name, "guard-error", outcome.error)
        case Hook(is_before_sleep=False):
            node.ours.owes_hook = False
            if outcome.error:
                cluster.log(node.name, "hook-error", outcome.error)
        case _:
            return False
    return True


def take_reading(cluster: Cluster, reading: Reading | None) -> None:
    index, before, was_unreadable = cluster.index, cluster.snapshot, bool(cluster.engine_error)
    is_new = reading is not None and reading is not cluster.reading
    cluster.note_reading(reading)
    if was_unreadable != bool(cluster.engine_error):
        index.touched |= cluster.nodes
    if reading is None or not is_new or (snapshot := reading.snapshot) is None:
        return
    if snapshot.changes is None or before is None:
        cluster.protocol = (
            standby.WITH_BOOT if snapshot.needs_boot else standby.PLAIN if snapshot.has_standby else own_switch.PROTOCOL
        )
        cluster.slowest_boot_s = max(node.expected_boot_s for node in cluster.nodes.values())
        index.forget_classes()
        unseen = cluster.nodes
    else:
        changed = () if snapshot is before else snapshot.changes.nodes
        unseen = index.unseen | index.touched | {name: cluster.nodes[name] for name in changed}
    index.unseen = {}
    for name, node in unseen.items():
        _see(cluster, node, snapshot.nodes.get(name))


def _see(cluster: Cluster, node: Node, seen: EngineNode | None) -> None:
    observed, history, is_first_sight = node.observed, node.history, not node.observed.was_listed
    if seen is not observed.engine:
        observed.engine, cluster.index.touched[node.name] = seen, node
    if seen is None:
        return
    observed.was_listed = True
    if is_first_sight or not seen.responding:
        observed.missed_at = cluster.now
    history.disabled_by_admin = bool(seen.disabled) and not (seen.dropped or seen.suspected or node.power_up_requested)
    if seen.responding and not (observed.was_responding or seen.suspected):
        observed.was_responding = history.was_up = cluster.has_had_responding_node = True
    # A reading from before our last change would show our own close as an admin's.
    if not (is_first_sight or cluster.current_view(node)):
        cluster.index.unseen[node.name] = node
        return
    cluster.protocol.read_mark(cluster, node, seen, is_first_sight=is_first_sight)
    usable = ownership.usable_queues(node, seen)
    if usable and not (observed.usable_queues or is_first_sight) and isinstance(node.state, InService):
        node.intent.brought_back, node.intent.left_open_until = True, cluster.now + LEFT_OPEN_S
    if seen.has_jobs:
        node.intent.brought_back = observed.awaits_first_job = False
    if usable != observed.usable_queues:
        observed.usable_queues, cluster.index.touched[node.name] = usable, node
