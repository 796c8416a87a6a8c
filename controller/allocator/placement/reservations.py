"""Has the engine try again to reserve nodes for a waiting job, once those that slept are open."""

import math
from collections.abc import Mapping

from controller import names
from controller.allocator.cluster import Cluster
from controller.allocator.node.states import InService
from controller.allocator.placement.planning import Allotment, Plan
from controller.allocator.placement.sleepers import Tier
from controller.model.actions import Outcome, RetryReservations

RETRY_S = 60.0
UNSTEADY_S = 300.0  # after a boot, a node may be unheard or over its load threshold for a while


class Reservations:
    def __init__(self) -> None:
        self._ready: set[tuple[str, bool]] = set()  # jobs whose nodes are open, and whether all are heard from
        self._asked_at = -math.inf
        self._is_asking = self._is_due = False
        self._error = ""

    def follow(self, cluster: Cluster, plan: Plan, tiers: Mapping[str, Tier]) -> None:
        earlier, self._ready = self._ready, set()
        for job_id, allotment in plan.allotments.items():
            nodes = [cluster.nodes[n] for n in allotment.nodes if n in cluster.nodes] if allotment.reserved else []
            if not nodes or any(not isinstance(node.state, InService) for node in nodes):
                continue
            self._ready.add(state := (job_id, all(tiers[node.name] is Tier.OPEN for node in nodes)))
            opened_at = max(node.observed.opened_at for node in nodes)  # 0 before this run, so each run asks once
            is_news = state not in earlier and cluster.now - opened_at < UNSTEADY_S
            self._is_due |= is_news or opened_at > self._asked_at
        is_put_off = self._is_asking or (self._error and cluster.now < self._asked_at + RETRY_S)
        if self._is_due and self._ready and not (is_put_off or cluster.stops.changes):
            self._asked_at, self._is_asking, self._is_due = cluster.now, True, False
            cluster.actions.append(RetryReservations(cluster.name, ""))

    def take_outcome(self, cluster: Cluster, outcome: Outcome) -> None:
        if not outcome.error:
            cluster.log("", "reserve", "the scheduler was told to try its reservations again")
        elif outcome.error != self._error:
            cluster.log("", "reserve-error", outcome.error)
        self._is_asking, self._error = False, outcome.error
        self._is_due |= bool(outcome.error)

    def verdict(self, allotment: Allotment) -> str:
        """Of a job whose nodes are all awake."""
        kept = f"it waits for running jobs to end; {names.fold(allotment.nodes)} is kept awake"
        if self._error:
            return f"{kept}, but the engine may reserve nothing for it, as {self._error}"
        return f"{kept} so that the engine can reserve it"
