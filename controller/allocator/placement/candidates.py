"""The nodes that a plan may use, and how soon each could take a job."""

from operator import itemgetter

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.allocator.phases import DRAINING_PHASES, OPEN_PHASES, WAKING_PHASES, Phase
from controller.allocator.placement.tiers import Candidate, Tier
from controller.model.actions import Power
from controller.model.snapshot import EngineNode, Snapshot

_Ranked = tuple[tuple[int, int], Candidate]


class Candidates:
    def __init__(self) -> None:
        self.tiers: dict[str, Tier] = {}
        self._ranked: dict[str, _Ranked | None] = {}
        self._snapshot: Snapshot | None = None
        self.barred: dict[str, _Ranked] = {}  # those that a limit alone keeps out

    def update(self, cluster: Cluster, snapshot: Snapshot) -> bool:
        """True if any differs from before."""
        names, cluster.roster.unplanned = cluster.roster.unplanned.keys(), {}
        has_changed = self._snapshot is None or (snapshot is not self._snapshot and snapshot.changes is None)
        if has_changed:
            self._ranked.clear()
            self.tiers.clear()
            self.barred.clear()
        self._snapshot = snapshot
        for name in snapshot.nodes if has_changed else names:
            if (seen := snapshot.nodes.get(name)) is None:
                continue
            earlier, ranked = self._ranked.get(name), _ranked(cluster, name, seen)
            was_barred = self.barred.pop(name, None)
            if ranked and ranked[1].tier >= Tier.ASLEEP and cluster.nodes[name].wake_blocked_by:
                self.barred[name], ranked = ranked, None
            has_changed |= bool(was_barred) != (name in self.barred)
            has_changed |= (earlier and earlier[1]) != (ranked and ranked[1])
            self._ranked[name] = ranked
            if ranked:
                self.tiers[name] = ranked[1].tier
            elif earlier:
                del self.tiers[name]
        return has_changed

    def in_order(self, *, with_barred: bool = False) -> list[Candidate]:
        """Of preference, within each tier."""
        ranked = [*filter(None, self._ranked.values()), *(self.barred.values() if with_barred else ())]
        return [candidate for _, candidate in sorted(ranked, key=itemgetter(0))]


def _ranked(cluster: Cluster, name: str, seen: EngineNode) -> _Ranked | None:
    node, free_slots = cluster.nodes.get(name), seen.slots - seen.slots_used
    if node and (node.is_cordoned or node.record.phase is Phase.CORDONED):
        return None
    if node is None or node.record.phase in OPEN_PHASES:
        queues = node.usable_queues if node else seen.open_queues
        if not (queues and (seen.responding or (node and node.is_settling(cluster.now)))):
            return None
        # Nodes that are busy anyway come first; then the order in which they were woken, as first planned.
        rank = not seen.has_jobs, node.wake_number if node else 0
        tier = Tier.OPEN if seen.responding else Tier.REOPENING
        return rank, Candidate(name, tier, queues, 0.0, free_slots, seen.has_jobs)
    if not (node.usable_queues and (own_tier := _tier(cluster, node))):
        return None
    wear = len(node.record.halts_at) if own_tier >= Tier.ASLEEP else 0
    watts = node.group.watts.idle + node.group.watts.busy
    return (wear, node.wake_number), Candidate(name, own_tier, node.usable_queues, watts, free_slots)


def _tier(cluster: Cluster, node: Node) -> Tier | None:
    phase = node.phase
    if node.is_held:
        return None
    if phase is Phase.PARKING and cluster.awaits_boot(node):
        return Tier.HALTING
    if phase in DRAINING_PHASES or phase is Phase.OPENING:
        return Tier.DOUBTFUL if node.attempt.error else Tier.REOPENING
    if phase in WAKING_PHASES:
        return Tier.DOUBTFUL if node.is_late(cluster.now) else Tier.WAKING
    if node.record.quarantine or not node.wake_methods:
        return None
    if phase is Phase.HALTING:
        return Tier.HALTING
    return Tier.DOUBTFUL if phase is Phase.LOST or node.attempt.power is Power.ON else Tier.ASLEEP
