"""The nodes that a plan may use, and how soon each could take a job."""

from operator import itemgetter

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.states import (
    KEPT_CLOSED,
    LEAVING,
    WAKING,
    Drained,
    EnteringStandby,
    InService,
    OutOfService,
    PoweringOff,
    Reopening,
    WakeFailed,
    is_closed_for_packing,
)
from controller.allocator.placement.sleepers import SLEEPER_TIERS, Candidate, Tier
from controller.model.actions import Power
from controller.model.snapshot import EngineNode, Snapshot, Standby

_Ranked = tuple[tuple[float, float], Candidate]


class Candidates:
    def __init__(self) -> None:
        self.tiers: dict[str, Tier] = {}
        self._ranked: dict[str, _Ranked | None] = {}
        self._snapshot: Snapshot | None = None
        self.blocked: dict[str, _Ranked] = {}  # those that a limit alone keeps out

    def update(self, cluster: Cluster, snapshot: Snapshot) -> bool:
        """True if any differs from before."""
        names, cluster.index.unplanned = cluster.index.unplanned.keys(), {}
        has_changed = self._snapshot is None or (snapshot is not self._snapshot and snapshot.changes is None)
        if has_changed:
            self._ranked.clear()
            self.tiers.clear()
            self.blocked.clear()
        self._snapshot = snapshot
        for name in snapshot.nodes if has_changed else names:
            if (seen := snapshot.nodes.get(name)) is None:
                continue
            earlier, ranked = self._ranked.get(name), _ranked(cluster, name, seen)
            was_blocked = self.blocked.pop(name, None)
            if ranked and ranked[1].tier in SLEEPER_TIERS and cluster.nodes[name].wake_blocked_by:
                self.blocked[name], ranked = ranked, None
            has_changed |= bool(was_blocked) != (name in self.blocked)
            has_changed |= (earlier and earlier[1]) != (ranked and ranked[1])
            self._ranked[name] = ranked
            if ranked:
                self.tiers[name] = ranked[1].tier
            elif earlier:
                del self.tiers[name]
        return has_changed

    def forget_snapshot(self) -> None:
        """The next update ranks every node anew."""
        self._snapshot = None

    def in_order(self, *, with_blocked: bool = False) -> list[Candidate]:
        """Of preference, within each tier."""
        ranked = [*filter(None, self._ranked.values()), *(self.blocked.values() if with_blocked else ())]
        return [candidate for _, candidate in sorted(ranked, key=itemgetter(0))]


def _ranked(cluster: Cluster, name: str, seen: EngineNode) -> _Ranked | None:
    node, free_slots = cluster.nodes.get(name), seen.slots - seen.slots_used
    if node and _is_opened_by_admin(cluster, node):
        node = None  # the engine uses it like one that we do not control
    elif node and (node.must_take_no_jobs or type(node.state) in KEPT_CLOSED):
        return None
    if node and is_closed_for_packing(node.state):
        return _ranked_emptying(node, seen)
    if node is None or isinstance(node.state, InService):
        queues = node.observed.usable_queues if node else seen.open_queues
        read_at = cluster.good_reading.started_at if cluster.good_reading else cluster.now
        if not (queues and (seen.responding or (node and node.is_settling(read_at)))):
            return None
        # Nodes that are busy anyway come first; then the order in which they were woken, as first planned.
        rank = not seen.has_jobs, node.wake_number if node else 0
        tier = Tier.OPEN if seen.responding else Tier.REOPENING
        return rank, Candidate(name, tier, queues, 0.0, free_slots, seen.has_jobs)
    if not (node.observed.usable_queues and (own_tier := _tier(cluster, node))):
        return None
    wear = len(node.history.halts_at) if own_tier in SLEEPER_TIERS else 0
    watts = node.group.watts.idle + node.group.watts.busy
    return (wear, node.wake_number), Candidate(name, own_tier, node.observed.usable_queues, watts, free_slots)


def _ranked_emptying(node: Node, seen: EngineNode) -> _Ranked | None:
    """The one that is furthest from its sleep comes first."""
    state, queues = node.state, node.observed.usable_queues
    if not (queues and seen.responding):
        return None
    tier = Tier.DOUBTFUL if state.error else Tier.REOPENING if isinstance(state, Reopening) else Tier.EMPTYING
    return node.opening_rank, Candidate(node.name, tier, queues, 0.0, seen.slots - seen.slots_used, seen.has_jobs)


def _is_opened_by_admin(cluster: Cluster, node: Node) -> bool:
    """Against a hold or a maintenance, which keep the node's state as it is."""
    state = node.state
    is_kept = (node.is_held and isinstance(state, OutOfService)) or (isinstance(state, Drained) and state.is_closed)
    view = cluster.current_view(node) if is_kept else None
    return bool(view and view.responding and view.open_queues and view.standby is Standby.NO)


def _tier(cluster: Cluster, node: Node) -> Tier | None:
    kind = type(node.state)
    if node.is_held:
        return None
    if kind is EnteringStandby and cluster.protocol.awaits_boot(node):
        return Tier.HALTING
    if kind in LEAVING or kind is Reopening:
        return Tier.DOUBTFUL if node.state.error else Tier.REOPENING
    if kind in WAKING:
        return Tier.DOUBTFUL if node.is_late(cluster.now) else Tier.WAKING
    if node.history.quarantine or not node.wake_methods:
        return None
    if kind is PoweringOff:
        return Tier.HALTING
    return Tier.DOUBTFUL if kind is WakeFailed or node.state.probes.power is Power.ON else Tier.ASLEEP
