"""All submitted work, and the pools that run it. No I/O: the daemon stores what is marked as changed."""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.pools import ClusterView, Pool, Queues
from controller.dispatch.core.records import (
    BoardRecord,
    CommandState,
    DataRecord,
    GraphRecord,
    PriorityRecord,
    RaisedRecord,
    RunRecord,
)
from controller.model.jobs import Job
from controller.model.launching import RunId, Trace
from controller.settings.schema import Settings

FIRST_SETBACK_S, LONGEST_SETBACK_S = 10.0, 600.0
CLOCK_SLACK_S = 5.0


class RecordKey(NamedTuple):
    kind: str
    group: str
    name: str


@dataclass(eq=False, slots=True)
class Run:
    id: RunId
    record: RunRecord
    graph: Graph
    task: Node
    changed_at: float
    may_be_submitted: bool = False  # by the daemon before us, though its stage is "new"
    is_being_submitted: bool = False
    settled_at: float = 0.0  # only a reading that began later tells that its job is not there
    job: Job | None = None  # as last listed
    erring_since: float | None = None
    missed: tuple[float, float] | None = None  # the first and the last reading without it
    trace: Trace = field(default_factory=Trace)
    looked_at: float = -math.inf  # when the last look began
    look_error: str = ""
    ended_at: float | None = None  # when we learned that
    canceled_at: float = -math.inf
    working_on: "Run | None" = None  # of a pilot
    framed_s: float = 0.0  # how long it had run when its last frame was seen to be done

    @property
    def owner(self) -> str:
        return self.graph.record.owner


class Setback(NamedTuple):
    failures: int
    until: float
    reason: str


@dataclass(eq=False)
class Progress:
    """What is known of a graph's work, and not worth keeping."""

    runs: dict[str, Run] = field(default_factory=dict)
    moved_at: float = -math.inf  # when it last had something submitted, started or ended
    planned_at: float = -math.inf
    window_note: str = ""
    licences_held: Counter[str] = field(default_factory=Counter)
    licensed_at: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class Board:
    settings: Settings
    record: BoardRecord
    queues: Mapping[str, Queues]  # by cluster
    now: float = 0.0
    epoch_s: float = 0.0
    views: Mapping[str, ClusterView] = field(default_factory=dict)
    records: dict[int, GraphRecord] = field(default_factory=dict)  # by rising id, archived ones too
    graphs: dict[int, Graph] = field(default_factory=dict)
    active: dict[Graph, Progress] = field(default_factory=dict)  # those that are not over
    runs: dict[str, Run] = field(default_factory=dict)  # by tag
    data: dict[str, DataRecord] = field(default_factory=dict)  # by key
    priorities: dict[str, PriorityRecord] = field(default_factory=dict)
    raised: dict[tuple[str, str], RaisedRecord] = field(default_factory=dict)
    licences_held: Counter[str] = field(default_factory=Counter)
    licences_elsewhere: dict[str, int | str] = field(default_factory=dict)  # or why that is not known
    licence_takers: dict[str, set[Graph]] = field(default_factory=dict)  # that could use one now
    setbacks: dict[Hashable, Setback] = field(default_factory=dict)
    lanes: set[Hashable] = field(default_factory=set)  # each has one errand under way
    remembered_s: dict[tuple[str, str, str], float] = field(default_factory=dict)  # how long like tasks took
    archives_grown: set[str] = field(default_factory=set)  # users
    forgetting: dict[int, int] = field(default_factory=dict)  # by graph: the commands that may still be stored
    changed: dict[RecordKey, object | None] = field(default_factory=dict)
    wants_reading: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.pools = {
            own.name: Pool(own, cluster, self.queues[cluster.name])
            for own in self.settings.pools
            for cluster in [self.settings.cluster_of(own)]
        }
        self.licences = {own.name: own for own in self.settings.licences}
        self.clusters = {own.name: own for own in self.settings.clusters}

    def adopt(self, graph: Graph) -> None:
        self.records[graph.id], self.graphs[graph.id] = graph.record, graph
        if graph.record.over_epoch_s is None:
            self.active[graph] = Progress(moved_at=self.now)

    def record_with(self, node_id: int) -> GraphRecord | None:
        """The only graph that may have this node."""
        ids = list(self.records)
        return self.records[ids[place - 1]] if (place := bisect.bisect(ids, node_id)) else None

    def runs_of(self, graph: Graph) -> Collection[Run]:
        return self.active[graph].runs.values() if graph in self.active else ()

    def save_graph(self, graph: Graph) -> None:
        self.changed[RecordKey("graph", "", str(graph.id))] = graph.record

    def save_run(self, run: Run) -> None:
        self.changed[RecordKey("run", "", run.id.tag)] = run.record

    def save_command(self, graph: Graph, number: int) -> None:
        self.changed[RecordKey("command", str(graph.id), str(number))] = graph.commands[number]

    def set_state(self, graph: Graph, number: int, state: CommandState, note: str = "", after_s: float = 0.0) -> None:
        graph.set_state(number, state, after_s and self.epoch_s + after_s).note = note
        self.save_command(graph, number)

    def admit_retries(self, graph: Graph) -> None:
        graph.admit_delayed(self.epoch_s, self.settings.dispatch.retry_after_s + CLOCK_SLACK_S)

    def add_run(self, graph: Graph, record: RunRecord) -> Run:
        item = (f"p{record.number}", 1) if record.command is None else (str(record.command), record.number)
        run = Run(RunId(self.record.site, graph.id, *item), record, graph, graph.nodes[record.task], self.now)
        progress = self.active.setdefault(graph, Progress())
        self.runs[run.id.tag] = progress.runs[run.id.tag] = run
        self.licences_held.update(record.licences)
        progress.licences_held.update(record.licences)
        progress.licensed_at |= dict.fromkeys(record.licences, self.now)
        return run

    def drop_run(self, run: Run) -> None:
        del self.runs[run.id.tag], self.active[run.graph].runs[run.id.tag]
        self.licences_held.subtract(run.record.licences)
        self.active[run.graph].licences_held.subtract(run.record.licences)
        self.changed[RecordKey("run", "", run.id.tag)] = None
        if (pilot := self.runs.get(run.record.in_pilot)) and pilot.working_on is run:
            pilot.working_on = None

    def free_licences(self, task: Node) -> tuple[int, str]:
        """How many of its commands could have theirs, and in words what limits that."""
        found = [(task.total, "")]
        for name in task.spec.licences:
            own = self.licences.get(name)
            elsewhere = (
                self.licences_elsewhere.get(name, "it is not known yet") if own and own.used_elsewhere_command else 0
            )
            if own is None:
                found.append((0, f"the licence {name} is no longer in the settings"))
            elif isinstance(elsewhere, str):
                found.append((0, f"it waits to learn how many {name} licences are free: {elsewhere}"))
            else:
                held = self.licences_held[name]
                use = f"{held} of {own.count} are in use here, and {elsewhere} elsewhere"
                found.append((max(own.count - held - elsewhere, 0), f"it waits for a {name} licence: {use}"))
        return min(found)

    def priority_until(self, graph: Graph) -> float | None:
        given = (self.priorities.get(subject) for subject in (f"user {graph.record.owner}", f"graph {graph.id}"))
        return max((own.until_epoch_s for own in given if own), default=None)

    def set_back(self, key: Hashable, reason: str) -> None:
        """Failures that come together count once."""
        last = self.setbacks.get(key, Setback(0, -math.inf, ""))
        if self.now >= last.until:
            wait_s = min(FIRST_SETBACK_S * 2 ** min(last.failures, 10), LONGEST_SETBACK_S)
            last = Setback(last.failures + 1, self.now + wait_s, "")
        self.setbacks[key] = last._replace(reason=reason)

    def drop_setbacks(self, graph: Graph) -> None:
        self.setbacks = {
            key: own for key, own in self.setbacks.items() if not (isinstance(key, tuple) and graph in key)
        }

    def setback(self, key: Hashable) -> str:
        """Why this may not be tried just now."""
        return own.reason if (own := self.setbacks.get(key)) and self.now < own.until else ""
