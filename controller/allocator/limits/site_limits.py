"""All limits of the site. One is shared by its clusters, as a circuit or a room may be."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from controller.allocator.cluster import Cluster
from controller.allocator.limits import node_watts, shedding, wake_blocking
from controller.allocator.limits.kinds import Member, Trip, WattLimit, limits_of
from controller.allocator.node.node import Node
from controller.allocator.node.states import WAKING, Asleep
from controller.model.measurement import Measurement
from controller.names import fold
from controller.settings.schema import Settings

RECENT_S = 3600.0
NODES_PER_S = 1000  # the sums are made anew no faster; `admit` keeps count in between


class SiteLimits:
    def __init__(self, settings: Settings, clusters: Mapping[str, Cluster], now: float) -> None:
        self._clusters = list(clusters.values())
        self.watt_limits, self.trips = limits_of(settings, clusters, now)
        self._over: dict[Node, list[WattLimit]] = {}
        for limit in self.watt_limits:
            for _, node in limit.members:
                self._over.setdefault(node, []).append(limit)
        self._trips_of: dict[Node, list[Trip]] = {}
        for trip in self.trips:
            for _, node in trip.members:
                self._trips_of.setdefault(node, []).append(trip)
        self._summed_at = -math.inf
        self._forget_limits_that_have_gone()

    def _forget_limits_that_have_gone(self) -> None:
        tripping = {trip.name for trip in self.trips}
        for cluster in self._clusters:
            cluster.record.tripped = {name: why for name, why in cluster.record.tripped.items() if name in tripping}
        kept = {(n, limit.name) for limit in self.watt_limits for _, n in limit.members}
        kept |= {(n, trip.name) for trip in self.trips for _, n in trip.members}
        for node in (node for cluster in self._clusters for node in cluster.nodes.values() if node.intent.shed_for):
            node.intent.shed_for = node.intent.shed_for if (node, node.intent.shed_for) in kept else ""

    def apply(self, measurements: Iterable[Measurement], now: float) -> None:
        if not (self.watt_limits or self.trips):
            return
        for measurement in measurements:
            for trip in self.trips if measurement.source.kind != "node" else ():
                if trip.source == measurement.source:
                    trip.take(measurement.telemetry, now)
        if now - self._summed_at < max(len(self._over), len(self._trips_of)) / NODES_PER_S:
            return
        self._summed_at = now
        for trip in self.trips:
            shedding.shed_for(trip, now)
        for limit in self.watt_limits:
            limit.watts = limit.allowed() or math.inf
            limit.drawn_watts = sum(map(node_watts.present_watts, limit.members))
            limit.boots = sum(isinstance(node.state, WAKING) and not node.is_held for _, node in limit.members)
            shedding.shed_to_watts(limit)
        wake_blocking.block(self._clusters, self.watt_limits, self.trips, self._over)

    def admit(self, cluster: Cluster, node: Node, *, is_ordered: bool, has_job: bool) -> str:
        """Why the node may not boot now. If it may, the caller must begin its wake."""
        must_boot = is_ordered or has_job
        block = node.wake_blocked_by or next((str(trip) for trip in self._trips_of.get(node, ()) if trip.cause), "")
        if block and not must_boot:
            return f"{block} holds wakes back"
        limits = self._over.get(node, ())
        adds = limits and max(node_watts.boot_watts(node) - node_watts.present_watts(Member(cluster, node)), 0.0)
        for limit in limits:
            is_exempt = (must_boot and not limit.boots) or (is_ordered and not limit.binds_orders)
            if adds and limit.drawn_watts + adds > limit.watts and not is_exempt:
                return f"{limit} has no room for another boot yet"
        for limit in limits:
            limit.drawn_watts += adds or 0.0
            limit.boots += 1
        return ""

    def describe(self, name: str) -> str:
        limits: list[WattLimit | Trip] = [*self.watt_limits, *self.trips]
        return next((str(limit) for limit in limits if limit.name == name), name)

    def was_on_battery(self, node: Node, now: float) -> bool:
        trips = self._trips_of.get(node, ())
        return any(trip.source.kind == "ups" and (trip.cause or now - trip.ended_at < RECENT_S) for trip in trips)

    def troubles(self, now: float) -> Iterator[tuple[str, str, str]]:
        """Each as a key that lasts as long as it does, a title, and a sentence."""
        for trip in self.trips:
            if trip.cause:
                yield trip.name, trip.alert_title, f"{trip} holds wakes back and sheds nodes"
            if trip.is_silent(now):
                fate = "its limit stays tripped" if trip.cause else "its limit cannot trip"
                text = f"{trip.name} gives no reading, so {fate}: {trip.error or 'no answer'}"
                yield f"{trip.name} silent", f"{trip.name} is silent", text

    def stalled_wakes(self) -> Iterator[str]:
        """Those that no job waits for, so that nobody would ask. While a node boots, they only wait their turn."""
        stalled = defaultdict(list)
        for cluster in self._clusters:
            for node in cluster.unwoken:
                is_owed = node.name in cluster.index.needs_step and node.name not in cluster.demands  # and is no spare
                if is_owed and node.wake_blocked_by and not any(limit.boots for limit in self._over.get(node, ())):
                    stalled[node.wake_blocked_by, node.sleep.is_wake_test].append(node.name)
        for (limit, is_proof), nodes in stalled.items():
            what = "the wake that would prove that it wakes" if is_proof else "a wake that is due"
            yield f"{fold(nodes)}: {limit} leaves no room for {what}; `gridnap wake` overrides the limit"

    def excesses(self) -> Iterator[str]:
        for limit in self.watt_limits:
            if limit.drawn_watts > limit.watts and any(not isinstance(node.state, Asleep) for _, node in limit.members):
                yield f"{limit} is exceeded: its nodes draw {limit.drawn_watts:.0f} W"
