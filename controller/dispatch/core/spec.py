"""A graph as it was submitted and validated. A stored format: add fields with defaults, and rename none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple


class Status(StrEnum):
    """Of a task or a group, in the order of Puli's numbers."""

    BLOCKED = "blocked"
    READY = "ready"
    RUNNING = "running"
    DONE = "done"
    ERROR = "error"
    CANCELED = "canceled"
    PAUSED = "paused"


Strategy = Literal["fifo", "as-is", "priority", "fair", "weighted-fair"]
Requirement = bool | int | float | str | tuple[str, ...] | tuple[float, float]


class CommandSpec(NamedTuple):
    """With all that it inherits."""

    description: str
    line: str
    start: int = 1
    end: int = 1
    timeout_s: float = 0.0
    environment: Mapping[str, str] | None = None  # a combination's parameters

    @property
    def frames(self) -> int:
        return self.end - self.start + 1


class Needs(NamedTuple):
    """What a task asks of a pool. Tasks that need the same can share pilots."""

    shape: tuple[int, int, int, int, float | None, bool]  # the first fields of a `Shape`, which is slower to make
    requirements: tuple[tuple[str, Requirement], ...]
    data: str
    is_for_pilot: bool
    gpus: int = 0
    project: str = ""
    resources: tuple[tuple[str, str], ...] = ()
    command_s: float = 0.0  # the time that its longest command asks for


@dataclass(slots=True)
class NodeSpec:
    """A task or a group. Only its own values, none of its ancestors'."""

    name: str
    parent: int | None = None
    is_group: bool = False
    listed_at: int = 0  # its place in the submitted list, which "fifo" goes by
    dependencies: tuple[tuple[int, tuple[Status, ...]], ...] = ()  # each target once
    environment: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    priority: int = 0
    dispatch_key: int = 0
    max_running: int = 0  # commands at once; 0 is no cap
    timer_epoch_s: float | None = None
    starts_paused: bool = False
    strategy: Strategy = "fifo"
    # Of a task
    commands: list[CommandSpec] = field(default_factory=list)
    cores: int = 1
    most_cores: int = 0
    nodes: int = 1
    memory_mb: int = 0
    walltime_s: float | None = None
    estimate_s: float | None = None  # of each command
    licences: tuple[str, ...] = ()
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    max_attempts: int = 1
    best_effort: bool = False
    pilot: bool = False
    data: str = ""  # the name of one of the owner's data sets
    gpus: int = 0  # on each node
    project: str = ""
    resources: Mapping[str, str] = field(default_factory=dict)
    longest_timeout_s: float = 0.0  # of its commands

    @property
    def needs(self) -> Needs:
        walltime_s = None if self.pilot else self.walltime_s
        shape = self.cores, self.most_cores, self.nodes, self.memory_mb, walltime_s, self.best_effort
        resources = tuple(sorted(self.resources.items())) if self.resources else ()
        requests = self.gpus, self.project, resources, self.walltime_s or self.longest_timeout_s
        return Needs(shape, tuple(self.requirements.items()), self.data, self.pilot, *requests)


@dataclass(slots=True)
class GraphSpec:
    name: str
    nodes: list[NodeSpec]  # breadth first from the root, siblings in their group's order; all references are to this
    pools: tuple[str, ...] = ("default",)
    kind: Literal["graph", "sweep"] = "graph"
    max_running: int = 0
    directory: str = ""  # absolute; empty is the owner's home
    deadline_epoch_s: float | None = None
    estimate_s: float | None = None  # of the whole
    prefer: Literal["cheap", "clean"] = "cheap"
    carried_environment: Mapping[str, str] = field(default_factory=dict, repr=False)  # of the shell that submitted it


def predecessors(nodes: Sequence[NodeSpec]) -> dict[int, list[int]]:
    """For graphlib: what each point waits for, through dependencies and groups.

    Point `n` is node n's start, and its end too if it is a task. A group's end is point `len(nodes) + n`.
    """
    ends = [len(nodes) + index if node.is_group else index for index, node in enumerate(nodes)]
    awaited = {index: [ends[target] for target, _ in node.dependencies] for index, node in enumerate(nodes)}
    for index, node in enumerate(nodes):
        if node.is_group:
            awaited[ends[index]] = [index]
        if node.parent is not None:
            awaited[index].append(node.parent)
            awaited[ends[node.parent]].append(ends[index])
    return awaited
