"""How long the queues let a submitted job run."""

import math

from controller.gridengine.sge import values
from controller.gridengine.sge.state import ClusterState
from controller.gridengine.submitter import Queue
from controller.gridengine.time_limits import TimeLimits
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings


def time_limits(snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> TimeLimits:
    state = ClusterState.of(snapshot)
    name = None if "-q" in (*(pool.options or ()), *shape.words) else queue.name  # each -q adds queues
    nodes = set(queue.slots if shape.only_on is None else shape.only_on)
    written = {
        state.config.instance(own.queue, own.host).get("h_rt", "")
        for own in state.listing.queues
        if own.slots and name in (None, own.queue) and state.node_of[own.host] in nodes
    }
    return TimeLimits({values.number_or_zero(limit) or math.inf for limit in written} or {math.inf})
