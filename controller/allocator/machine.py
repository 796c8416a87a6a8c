"""Feeds readings and outcomes to the nodes, and moves each as far as it can go."""

from collections.abc import Callable

from controller.allocator import (
    cordons,
    hooks,
    maintenance,
    old_disables,
    opening,
    outlets,
    own_switch,
    ownership,
    parking,
    resting,
    sleeping,
    waking,
)
from controller.allocator.cluster import Cluster
from controller.allocator.node import Attempt, Node
from controller.allocator.phases import OPEN_PHASES, Move, Phase
from controller.allocator.placement import lending
from controller.allocator.repair import faults, remedies
from controller.allocator.roster import in_order
from controller.model.actions import (
    CutOutlets,
    Drain,
    EnterStandby,
    ExcludeFromScheduling,
    Hook,
    KeepDisable,
    Lend,
    Outcome,
    Probe,
    RequestPowerUp,
    Restore,
    RestoreSwitch,
    UndoOldDisables,
    Undrain,
)
from controller.model.snapshot import EngineNode, Reading


def resume(cluster: Cluster, node: Node) -> None:
    """Picks a node up after a restart or a hold. Deadlines begin anew, so neither counts as a failure."""
    if node.is_acting:
        return
    node.attempt, node.in_flight = Attempt(cluster.now), None
    node.engine_changed_at, node.wake_began_at = max(node.engine_changed_at, cluster.now), None
    if node.phase is Phase.HALTING:
        sleeping.resume_halting(node)
    elif node.phase is Phase.GUARDING:
        cluster.move(node, Move.CANCEL_WAKE, "its wake was interrupted before the signal")
    elif node.phase is Phase.CHECKING:
        sleeping.roll_back(cluster, node, "its sleep was interrupted")
    elif node.phase is Phase.REPAIRING:
        cluster.move(node, Move.END_REPAIR)


def absorb(cluster: Cluster, outcome: Outcome) -> None:
    if isinstance(outcome.action, RestoreSwitch):
        own_switch.note_restoring(cluster, outcome)
        return
    node = cluster.nodes[outcome.action.node]
    action, attempt = outcome.action, node.attempt
    if action is not node.in_flight:
        return  # a probe that was abandoned
    node.in_flight = None
    cluster.roster.touched[node.name] = node
    if isinstance(action, Probe):
        attempt.note_probe(action, outcome, is_waking=node.phase is Phase.WAKING)
        node.is_silent = not attempt.answers if outcome.probe_result else node.is_silent
        return
    if isinstance(
        action,
        Drain
        | Undrain
        | EnterStandby
        | RequestPowerUp
        | ExcludeFromScheduling
        | KeepDisable
        | Restore
        | Lend
        | UndoOldDisables,
    ):
        node.engine_changed_at = outcome.finished_at
    # These go on beside a phase, which knows nothing of them.
    if isinstance(action, Lend):
        lending.note_loan(cluster, node, action, outcome)
    elif isinstance(action, UndoOldDisables):
        old_disables.note_undoing(cluster, node, outcome)
    elif isinstance(action, KeepDisable):
        parking.note_kept_disable(cluster, node, outcome)
    elif isinstance(action, CutOutlets):
        outlets.note_cut(cluster, node, outcome)
    elif isinstance(action, Hook) and not action.is_before_sleep:
        hooks.note_after_wake(cluster, node, outcome)
    else:
        attempt.result = outcome
    cluster.switching_off.discard(node.name)
    if isinstance(action, ExcludeFromScheduling):
        node.record.closed -= outcome.not_ours
        node.record.shelved = not (outcome.error or outcome.not_ours)
    elif isinstance(action, Drain):
        node.record.closed -= outcome.not_ours
        if not outcome.error:
            node.usable_queues -= outcome.not_ours
    elif isinstance(action, Undrain) and not outcome.error:
        node.record.closed -= action.queues
        node.record.shelved, attempt.next_shelving_at = False, 0.0


def observe(cluster: Cluster, reading: Reading | None) -> None:
    roster, before, was_blind = cluster.roster, cluster.snapshot, bool(cluster.engine_error)
    is_new = reading is not None and reading is not cluster.reading
    cluster.take_reading(reading)
    if was_blind != bool(cluster.engine_error):
        roster.touched |= cluster.nodes
    if reading is None or not is_new or (snapshot := reading.snapshot) is None:
        return
    if snapshot.changes is None or before is None:
        cluster.slowest_boot_s = max(node.expected_boot_s for node in cluster.nodes.values())
        roster.forget_classes()
        unseen = cluster.nodes
    else:
        changed = () if snapshot is before else snapshot.changes.nodes
        unseen = roster.unseen | roster.touched | {name: cluster.nodes[name] for name in changed}
    roster.unseen = {}
    for name, node in unseen.items():
        _see(cluster, node, snapshot.nodes.get(name))


def _see(cluster: Cluster, node: Node, seen: EngineNode | None) -> None:
    record, is_first_sight = node.record, not node.was_listed
    if seen is not node.seen:
        node.seen, cluster.roster.touched[node.name] = seen, node
    if seen is None:
        return
    node.was_listed = True
    record.is_others = bool(seen.disabled) and not (seen.dropped or seen.suspected or node.power_up_requested)
    if seen.responding and not (node.was_heard or seen.suspected):
        node.was_heard = record.was_up = cluster.has_heard_a_node = True
    # A reading from before our last change would show our own close as an admin's.
    if not (is_first_sight or cluster.current_view(node)):
        cluster.roster.unseen[node.name] = node
        return
    old_disables.reconcile(cluster, node, seen, is_first_sight=is_first_sight)
    ownership.reconcile(cluster, node, seen, is_first_sight=is_first_sight)
    usable_queues = ownership.usable_queues(node, seen)
    if seen.has_jobs:
        record.brought_back = False
    elif usable_queues and not (node.usable_queues or is_first_sight) and record.phase in OPEN_PHASES:
        record.brought_back = True
    if usable_queues != node.usable_queues:
        node.usable_queues, cluster.roster.touched[node.name] = usable_queues, node


def _up(cluster: Cluster, node: Node) -> None:
    record = node.record
    if record.owes_outlets and outlets.refeed(cluster, node):
        return
    ownership.heed_mark(cluster, node)
    if node.phase is not Phase.UP:
        return
    if node.is_cordoned and not (record.maintenance_due and maintenance.must_be_woken(node)):
        cluster.move(node, Move.CORDON, cordons.reason_of(cluster, node))
    elif record.owes_hook:
        hooks.after_wake(cluster, node)
    elif cluster.settings.repair.is_on:
        faults.watch(cluster, node)


_HANDLERS: dict[Phase, Callable[[Cluster, Node], None]] = {
    Phase.UP: _up,
    Phase.VETTING: sleeping.vetting,
    Phase.CLOSING: sleeping.closing,
    Phase.CHECKING: sleeping.checking,
    Phase.PARKING: parking.parking,
    Phase.HALTING: sleeping.halting,
    Phase.ASLEEP: resting.asleep,
    Phase.GUARDING: waking.guarding,
    Phase.WAKING: waking.waking,
    Phase.OPENING: opening.opening,
    Phase.LOST: resting.asleep,
    Phase.REPAIRING: remedies.repairing,
    Phase.CORDONED: cordons.cordoned,
}


def advance(cluster: Cluster) -> None:
    """The restless nodes; for the others there would be nothing to do."""
    roster = cluster.roster
    for node in in_order(roster.restless):
        _advance(cluster, node)
    roster.touched |= roster.restless


def _advance(cluster: Cluster, node: Node) -> None:
    parking.note_shelving(cluster, node)
    parking.keep_disable(cluster, node)
    if node.record.maintenance:
        maintenance.end_if_over(cluster, node)
    if node.is_held:
        opening.finish_if_open(cluster, node)
        parking.shelve_if_held(cluster, node)
    elif node.has_old_traces:
        old_disables.undo(cluster, node)
    record = node.record
    for _ in _HANDLERS:
        phase = record.phase
        # Nothing moves before the first reading, good or bad: only a reading tells the engine's name for a node.
        if node.is_acting or node.is_held or cluster.reading is None:
            return
        _HANDLERS[phase](cluster, node)
        if record.phase is phase:
            return
