"""A pool as the engine's last reading shows it, and what a task would ask of it."""

import functools
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from controller.dispatch.core.requirements import first_unmet, request_words
from controller.dispatch.core.spec import NodeSpec, Requirement
from controller.errors import GridnapError
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings


class ClusterView(NamedTuple):
    snapshot: Snapshot | None  # the last good one
    read_at: float  # when that reading began
    engine_error: str
    horizon_s: float


class Queues(Protocol):
    """The part of a Launcher that does no I/O."""

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]: ...

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str: ...


class Want(NamedTuple):
    """Tasks that want the same can share pilots."""

    shape: Shape
    requirements: tuple[tuple[str, Requirement], ...]
    data: str
    is_for_pilot: bool


def want_of(task: NodeSpec) -> Want:
    wanted = task.cores, task.most_cores, task.nodes, task.memory_mb, None if task.pilot else task.walltime_s
    return _want(wanted, task.best_effort, tuple(task.requirements.items()), task.data, task.pilot)


@functools.lru_cache(4096)
def _want(
    wanted: tuple[int, int, int, int, float | None],
    best_effort: bool,
    requirements: tuple[tuple[str, Requirement], ...],
    data: str,
    is_for_pilot: bool,
) -> Want:
    return Want(Shape(*wanted, best_effort), requirements, data, is_for_pilot)


class Pool:
    def __init__(self, settings: PoolSettings, cluster: ClusterSettings, queues: Queues) -> None:
        self.name, self.settings, self.cluster = settings.name, settings, cluster
        self.nodes: Mapping[str, int] = {}
        self.slots = self.awake_free_slots = 0
        self.fault = "the engine has not been read yet"
        self.engine_error = ""
        self.shares: dict[int, int] = {}  # by graph
        self.held_back = ""  # why no more is released
        self.has_been_read = False
        self._queues = queues
        self._snapshot: Snapshot | None = None
        self._shapes: dict[Want, Shape | str] = {}

    def see(self, view: ClusterView) -> None:
        self.engine_error = view.engine_error
        if (snapshot := view.snapshot) is None or snapshot is self._snapshot:
            return
        self._snapshot, self._shapes, self.has_been_read = snapshot, {}, True
        try:
            self.nodes, self.fault = self._queues.queue_nodes(snapshot, self.settings), ""
        except GridnapError as error:
            self.nodes, self.fault = {}, str(error)
        self.slots = self.settings.slots or sum(self.nodes.values())
        seen = ((snapshot.nodes[name], slots) for name, slots in self.nodes.items())
        self.awake_free_slots = sum(
            min(slots, max(node.slots - node.slots_used, 0))
            for node, slots in seen
            if node.responding and node.open_queues
        )

    def shape_for(self, want: Want) -> Shape | str:
        """Or why this pool cannot run it."""
        if want not in self._shapes:
            self._shapes[want] = self.fault or self._shape_for(want)
        return self._shapes[want]

    def _shape_for(self, want: Want) -> Shape | str:
        shape, asked = want.shape, dict(want.requirements)
        try:
            words = request_words(asked, self.settings.requests)
        except GridnapError as error:
            return str(error)
        nodes, unmet = self._matching({key: value for key, value in asked.items() if key not in self.settings.requests})
        if not nodes:
            return f"no node has {unmet}" if unmet else "it has no node in service"
        if sum(self.nodes[node] >= shape.cores for node in nodes) < shape.nodes:
            return f"it does not have {shape.nodes} suitable node{'s' * (shape.nodes > 1)} of {shape.cores} cores"
        sizes = shape.cores, shape.most_cores, shape.nodes, shape.memory_mb, shape.walltime_s, shape.best_effort
        shape = Shape(*sizes, only_on=tuple(nodes) if unmet else None, words=words)
        return (self._snapshot and self._queues.refusal(self._snapshot, self.settings, shape)) or shape

    def _matching(self, asked: Mapping[str, Requirement]) -> tuple[list[str], str]:
        """The nodes, and something that the others lack."""
        common = self.settings.characteristics
        lacks = {id(group): first_unmet(asked, common | group.characteristics) for group in self.cluster.nodes}
        lacks[id(None)] = first_unmet(asked, common)
        by_node = {node: lacks[id(self.cluster.groups.get(node))] for node in self.nodes}
        return [node for node, lack in by_node.items() if not lack], next(filter(None, by_node.values()), "")
