"""A pool as the engine's last reading shows it, and whether it can meet a task's needs."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from controller.dispatch.core.spec import Needs, Requirement
from controller.errors import GridnapError
from controller.model.launching import Launcher, Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings


class ClusterView(NamedTuple):
    snapshot: Snapshot | None  # the last good one
    read_at: float  # when that reading began
    engine_error: str
    horizon_s: float
    closed_for_packing: frozenset[str] = frozenset()  # they run, and open for any job


class Pool:
    def __init__(self, settings: PoolSettings, cluster: ClusterSettings, launcher: Launcher) -> None:
        self.name, self.settings, self.cluster = settings.name, settings, cluster
        self.nodes: Mapping[str, int] = {}
        self.slots = self.awake_free_slots = 0
        self.fault = "the engine has not been read yet"
        self.engine_error = ""
        self.shares: dict[int, int] = {}  # by graph
        self.held_back = ""  # why no more is released
        self._launcher = launcher
        self.snapshot: Snapshot | None = None
        self._shapes: dict[Needs, Shape | str] = {}
        self._awake_with_room: set[str] = set()
        self._jobs_per_node: dict[Shape, Mapping[str, int] | None] = {}
        self._has_awake_node: dict[Shape, bool] = {}

    @property
    def has_been_read(self) -> bool:
        return self.snapshot is not None

    def update(self, view: ClusterView) -> None:
        self.engine_error = view.engine_error
        if (snapshot := view.snapshot) is None or snapshot is self.snapshot:
            return
        self.snapshot = snapshot
        self._shapes, self._jobs_per_node, self._has_awake_node = {}, {}, {}
        try:
            self.nodes, self.fault = self._launcher.queue_nodes(snapshot, self.settings), ""
        except GridnapError as error:
            self.nodes, self.fault = {}, str(error)
        self.slots = self.settings.slots or sum(self.nodes.values())
        seen = ((snapshot.nodes[name], slots) for name, slots in self.nodes.items())
        free = {
            node.name: min(slots, max(node.slots - node.slots_used, 0))
            for node, slots in seen
            if node.responding and (node.open_queues or node.name in view.closed_for_packing)
        }
        self.awake_free_slots, self._awake_with_room = sum(free.values()), {node for node in free if free[node]}

    def shape_for(self, needs: Needs) -> Shape | str:
        """Or why this pool cannot run it."""
        if needs not in self._shapes:
            self._shapes[needs] = self.fault or self._shape_for(needs)
        return self._shapes[needs]

    def shape_ever_for(self, needs: Needs) -> Shape | str:
        """As if every node were in service; or why it could not run even then."""
        assert self.snapshot
        return self._shape_on(self.snapshot.nodes.keys(), needs)

    def jobs_per_node(self, shape: Shape) -> Mapping[str, int] | None:
        """For a shape that this pool has given. None if only cores matter."""
        if self.snapshot and shape not in self._jobs_per_node:
            self._jobs_per_node[shape] = self._launcher.jobs_per_node(self.snapshot, self.settings, shape)
        return self._jobs_per_node.get(shape)

    def has_awake_node_for(self, shape: Shape) -> bool:
        if shape not in self._has_awake_node:
            self._has_awake_node[shape] = not self._awake_with_room.isdisjoint(self._suitable(shape))
        return self._has_awake_node[shape]

    def _suitable(self, shape: Shape) -> list[str]:
        """Of the nodes in service."""
        offering = self.jobs_per_node(shape)
        large = (node for node in shape.only_on or self.nodes if self.nodes.get(node, 0) >= shape.cores)
        return [node for node in large if offering is None or node in offering]

    def _shape_for(self, needs: Needs) -> Shape | str:
        if not self.nodes:
            return "it has no node in service"
        shape = self._shape_on(self.nodes.keys(), needs)
        if isinstance(shape, Shape) and len(self._suitable(shape)) < shape.nodes:
            size = f" of {shape.cores} cores" * (shape.cores > 1)
            return f"it does not have {shape.nodes} suitable node{'s' * (shape.nodes > 1)}{size} in service"
        return shape

    def _shape_on(self, nodes: Collection[str], needs: Needs) -> Shape | str:
        assert self.snapshot
        asked = dict(needs.requirements)
        try:
            words = _request_words(asked, self.settings.requests)
        except GridnapError as error:
            return str(error)
        own = {key: value for key, value in asked.items() if key not in self.settings.requests}
        matching, unmet = self._matching(nodes, own)
        if not matching:
            return f"no node has {unmet}"
        only_on = tuple(matching) if unmet else None
        shape = Shape(*needs.shape, only_on, words, gpus=needs.gpus, project=needs.project, resources=needs.resources)
        return self._launcher.refusal(self.snapshot, self.settings, with_least_time(shape, needs)) or shape

    def _matching(self, nodes: Collection[str], asked: Mapping[str, Requirement]) -> tuple[list[str], str]:
        """The nodes, and something that the others lack."""
        common = self.settings.characteristics
        lacks = {id(group): _first_unmet(asked, common | group.characteristics) for group in self.cluster.nodes}
        lacks[id(None)] = _first_unmet(asked, common)
        by_node = {node: lacks[id(self.cluster.groups.get(node))] for node in nodes}
        return [node for node, lack in by_node.items() if not lack], next(filter(None, by_node.values()), "")


def with_least_time(shape: Shape, needs: Needs) -> Shape:
    """The shortest job that would do."""
    if shape.walltime_s or not needs.command_s:
        return shape
    return dataclasses.replace(shape, walltime_s=needs.command_s, least_walltime_s=needs.command_s)


def _first_unmet(asked: Mapping[str, Requirement], offered: Mapping[str, object]) -> str:
    unmet = (key for key, wanted in asked.items() if not _meets(offered.get(key), wanted))
    return next((f"{key} = {json.dumps(asked[key])} among its characteristics" for key in unmet), "")


def _meets(offered: object, wanted: Requirement) -> bool:
    """By Puli's rules."""
    if isinstance(wanted, bool | str):
        return type(offered) is type(wanted) and offered == wanted
    if isinstance(wanted, tuple) and all(isinstance(item, str) for item in wanted):
        return set(wanted) <= set(offered if isinstance(offered, tuple) else [offered])
    if isinstance(offered, bool) or not isinstance(offered, int | float):
        return False
    return float(wanted[0]) < offered < float(wanted[1]) if isinstance(wanted, tuple) else offered >= wanted


def _request_words(asked: Mapping[str, Requirement], requests: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """For the requirements that the pool leaves to its engine."""
    words: list[str] = []
    for key in sorted(asked.keys() & requests.keys()):
        value = str(asked[key]).lower() if isinstance(asked[key], bool) else str(asked[key])
        if not re.fullmatch(r"\w[\w.+-]{0,99}", value, re.ASCII):
            raise GridnapError(f"the requirement {key} goes to the engine, so it must be one plain word or number")
        words += (word.replace("{value}", value) for word in requests[key])
    return tuple(words)
