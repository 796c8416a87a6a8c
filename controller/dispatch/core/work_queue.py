"""All submitted work, and the pools that run it. No I/O: the service stores what is marked as changed."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from controller.clock import backoff_s
from controller.dispatch.core.graph import Graph, Node
from controller.dispatch.core.pools import ClusterView, Pool
from controller.dispatch.core.records import (
    CancelReason,
    CommandState,
    DataRecord,
    GraphRecord,
    PriorityRecord,
    RaisedRecord,
    RunRecord,
    WorkQueueRecord,
)
from controller.dispatch.core.spec import Needs
from controller.model.jobs import Job
from controller.model.launching import CommandText, Launcher, RunId, Trace
from controller.settings.schema import Settings
from controller.state.store import Key

FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 10.0, 600.0
CLOCK_SLACK_S = 5.0


class Lane(NamedTuple):
    """One action of each lane is under way at a time."""

    kind: Literal["submit", "look", "cancel", "revoke", "stage", "priority", "licence"]
    cluster: str
    name: str = ""  # of a user, or of a licence


class DispatchAction(NamedTuple):
    """I/O for the service to do. `call` runs in a thread of its own, and must leave the work queue alone.

    A later pass gives its result, or the text of its error, to one of the other two.
    """

    lane: Lane
    call: Callable[[], Any]
    on_result: Callable[[Any], object]
    on_error: Callable[[str], object]


@dataclass(eq=False, slots=True)
class Run:
    """A live try of a command, or a live pilot."""

    id: RunId
    record: RunRecord
    graph: Graph
    task: Node
    changed_at: float
    may_be_submitted: bool = False  # by the daemon before us, though its stage is "new"
    is_being_submitted: bool = False
    settled_at: float = 0.0  # only a reading that began later tells that its job is not there
    job: Job | None = None  # as last listed
    in_error_since: float | None = None
    missed: tuple[float, float] | None = None  # the first and the last reading without it
    trace: Trace = field(default_factory=Trace)
    spool_read_at: float = -math.inf  # when the last reading began
    spool_error: str = ""
    ended_at: float | None = None  # when we learned that
    canceled_at: float = -math.inf
    working_on: "Run | None" = None  # of a pilot
    last_frame_done_s: float = 0.0  # how long it had run when its last frame was seen to be done
    walltime_step: int | None = None  # if its walltime comes from its timeout: how many longer ones were refused
    node: str = ""  # that the engine first gave it
    renewed_at: float = math.inf  # when we last saw its lease renewed, or could not have
    revoke_asked_at: float = -math.inf
    revoked_at: float | None = None  # when we first saw that
    unstarted_since: float | None = None  # on a node that the engine has lost
    was_ended_on_node: bool = False  # its job has gone while the engine was in touch with its node
    was_silent: bool = False  # while its job was still listed
    outlives_job: bool = False  # its lease was renewed after its job had gone

    @property
    def is_silent(self) -> bool:
        own = self.trace.lease
        return bool(own and not self.trace.ending and self.spool_read_at - self.renewed_at >= own.seconds)

    @property
    def owner(self) -> str:
        return self.graph.record.owner

    @property
    def cancel_reason(self) -> CancelReason:
        return self.record.doom

    @property
    def backoff_key(self) -> Hashable:
        """What an engine refuses for one job, it is likely to refuse for all that share this."""
        return self.graph, self.record.pool, self.task.spec.needs

    @property
    def nodes(self) -> list[str]:
        return [node for tasks in self.job.tasks for node in tasks.nodes] if self.job else []

    def command_text(self, number: int) -> CommandText:
        graph, task = self.graph, self.task.spec
        command = graph.command(number)
        environment = {"PULI_USER": self.owner, "PULI_ALLOCATED_MEMORY": str(task.memory_mb)}
        for node in reversed(list(self.task.lineage())):
            environment |= node.spec.environment
        environment |= command.environment or {}
        environment |= {"PULI_COMMAND_ID": str(number), "PULI_TASK_ID": str(graph.id + self.task.index)}
        environment |= {"PULI_TASK_NAME": task.name, "GRIDNAP_ATTEMPT": str(graph.commands[number].failures + 1)}
        limits, carried = (command.start, command.end, command.timeout_s), graph.spec.carried_environment
        return CommandText(command.line, *limits, self.record.directory, environment, task.cores, carried)


class Backoff(NamedTuple):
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
    planned_with: int = 0  # the next graph's id then
    load: Mapping[str, float] = field(default_factory=dict)  # its remaining work, as other graphs' plans need it
    load_at: float = -math.inf
    licences_held: Counter[str] = field(default_factory=Counter)
    licensed_at: dict[str, float] = field(default_factory=dict)
    walltime_steps: dict[Hashable, int] = field(default_factory=dict)  # for the next of some like commands
    refused_times: dict[tuple[str, Needs], tuple[float, str]] = field(default_factory=dict)  # seconds, and the cause


@dataclass(eq=False)
class WorkQueue:
    settings: Settings
    record: WorkQueueRecord
    launchers: Mapping[str, Launcher]  # by cluster
    now: float = 0.0
    epoch_s: float = 0.0
    views: Mapping[str, ClusterView] = field(default_factory=dict)
    tracked_at: dict[str, float] = field(default_factory=dict)  # by cluster: the reading that its runs have met
    records: dict[int, GraphRecord] = field(default_factory=dict)  # by rising id, archived ones too
    graphs: dict[int, Graph] = field(default_factory=dict)
    active: dict[Graph, Progress] = field(default_factory=dict)  # those that are not over
    runs: dict[str, Run] = field(default_factory=dict)  # by tag
    strays: dict[str, dict[tuple[str, str], float]] = field(default_factory=dict)  # by cluster, user and job: since
    data: dict[str, DataRecord] = field(default_factory=dict)  # by key
    priorities: dict[str, PriorityRecord] = field(default_factory=dict)
    raised: dict[tuple[str, str], RaisedRecord] = field(default_factory=dict)
    licences_held: Counter[str] = field(default_factory=Counter)
    licences_elsewhere: dict[str, int | str] = field(default_factory=dict)  # or why that is not known
    licence_takers: dict[str, set[Graph]] = field(default_factory=dict)  # that could use one now
    backoffs: dict[Hashable, Backoff] = field(default_factory=dict)
    busy_lanes: set[Lane] = field(default_factory=set)
    past_durations_s: dict[tuple[str, str, str], float] = field(default_factory=dict)  # by `Graph.likeness`
    archives_grown: set[str] = field(default_factory=set)  # users
    purge_backlog: dict[int, int] = field(default_factory=dict)  # by graph: the commands that may still be stored
    changed: dict[Key, object | None] = field(default_factory=dict)  # None deletes the record
    events: list[tuple[str, str]] = field(default_factory=list)  # for the event log: an action and its reason
    wants_reading: set[str] = field(default_factory=set)  # clusters

    def __post_init__(self) -> None:
        self.pools = {
            own.name: Pool(own, cluster, self.launchers[cluster.name])
            for own in self.settings.pools
            for cluster in [self.settings.cluster_of(own)]
        }
        self.licences = {own.name: own for own in self.settings.licences}
        self.clusters = {own.name: own for own in self.settings.clusters}

    def add_graph(self, graph: Graph) -> None:
        self.records[graph.id], self.graphs[graph.id] = graph.record, graph
        if graph.record.over_epoch_s is None:
            self.active[graph] = Progress(moved_at=self.now)

    def record_with(self, node_id: int) -> GraphRecord | None:
        """The only graph that may have this node."""
        ids = list(self.records)
        return self.records[ids[place - 1]] if (place := bisect.bisect(ids, node_id)) else None

    def runs_of(self, graph: Graph) -> Collection[Run]:
        return self.active[graph].runs.values() if graph in self.active else ()

    def pools_of(self, graph: Graph) -> list[Pool]:
        return [self.pools[name] for name in graph.spec.pools if name in self.pools]

    def save_graph(self, graph: Graph) -> None:
        self.changed[Key("graph", "", str(graph.id))] = graph.record

    def save_run(self, run: Run) -> None:
        self.changed[Key("run", "", run.id.tag)] = run.record

    def save_command(self, graph: Graph, number: int) -> None:
        self.changed[Key("command", str(graph.id), str(number))] = graph.commands[number]

    def set_state(self, graph: Graph, number: int, state: CommandState, note: str = "", after_s: float = 0.0) -> None:
        graph.set_state(number, state, after_s and self.epoch_s + after_s).note = note
        self.save_command(graph, number)

    def set_cancel_reason(self, run: Run, reason: CancelReason) -> None:
        run.record.doom = reason
        self.save_run(run)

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
        self.changed[Key("run", "", run.id.tag)] = None
        if (pilot := self.runs.get(run.record.in_pilot)) and pilot.working_on is run:
            pilot.working_on = None

    def elapsed_s(self, run: Run) -> float:
        return max(self.epoch_s - (run.record.started_epoch_s or self.epoch_s), 0.0)

    def typical_s(self, graph: Graph, task: Node) -> float | None:
        """How long one of its commands takes, as far as can be told."""
        count, seconds = task.timed
        return seconds / count if count else task.spec.estimate_s or self.past_durations_s.get(graph.likeness(task))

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

    def startable(self, graph: Graph, task: Node) -> int:
        """How many of its commands the caps and the licences would let go now."""
        return min(graph.headroom(task), self.free_licences(task)[0])

    def priority_until(self, graph: Graph) -> float | None:
        given = (self.priorities.get(subject) for subject in (f"user {graph.record.owner}", f"graph {graph.id}"))
        return max((own.until_epoch_s for own in given if own), default=None)

    def back_off(self, key: Hashable, reason: str) -> None:
        """Failures that come together count once."""
        last = self.backoffs.get(key, Backoff(0, -math.inf, ""))
        if self.now >= last.until:
            wait_s = backoff_s(last.failures, FIRST_BACKOFF_S, LONGEST_BACKOFF_S)
            last = Backoff(last.failures + 1, self.now + wait_s, "")
        self.backoffs[key] = last._replace(reason=reason)

    def drop_backoffs(self, graph: Graph) -> None:
        self.backoffs = {
            key: own for key, own in self.backoffs.items() if not (isinstance(key, tuple) and graph in key)
        }

    def backoff_reason(self, key: Hashable) -> str:
        """Why this may not be tried just now."""
        return own.reason if (own := self.backoffs.get(key)) and self.now < own.until else ""
