"""One reading of Slurm, and what it means in the words that the allocator knows."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from controller import names
from controller.gridengine.adapter import EngineState
from controller.gridengine.parsing import grouped
from controller.gridengine.protocol import NO_QUEUES, WHOLE_NODE
from controller.gridengine.slurm.config import Configuration, privacy_of
from controller.gridengine.slurm.exclusions import Exclusions
from controller.gridengine.slurm.node import BUSY_STATES, KNOWN_STATES, MARK, RETIRED_REASON, ListedNode
from controller.gridengine.slurm.output import JobRow
from controller.model.findings import Finding
from controller.model.jobs import Booking, Job, JobState, Tasks, unstarted
from controller.model.snapshot import EngineNode, Reservation, Snapshot, Standby

SCHEDULE_INTERVAL_S = 30.0
_OVER_TIME_LIMIT = re.compile("PartitionTimeLimit|(QOS|Assoc)MaxWallDurationPerJobLimit")


@dataclass
class ClusterState(EngineState):
    nodes: Sequence[ListedNode]
    rows: Sequence[JobRow]
    reservations: Sequence[Reservation] = ()
    config: Configuration = field(default_factory=Configuration)
    controlled: Sequence[str] = ()
    epoch_s: float = 0.0
    failed_rows: Sequence[JobRow] = ()  # ended for a node's sake

    @cached_property
    def hosts(self) -> dict[str, ListedNode]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def listed(self) -> dict[str, ListedNode]:
        return {self.node_of[node.name]: node for node in self.nodes}

    @cached_property
    def exclusions(self) -> Exclusions:
        return Exclusions(self.config, self.nodes)

    @cached_property
    def other_nodes(self) -> list[str]:
        """Those outside our settings."""
        return sorted(self.listed.keys() - self.controlled)

    def dangers(self) -> list[Finding]:
        return [*self.config.dangers(), *self.exclusions.dangers()]


def to_snapshot(state: ClusterState) -> Snapshot:
    rows = [row for row in state.rows if not row.has_ended()]
    in_use = {node for row in rows if row.nodes and not row.awaits_nodes() for node in row.nodes}
    last_in_state = {row.states: row for row in rows}.values()
    unknown = {"+".join(sorted(row.states)): row.id for row in last_in_state if row.job_state() is JobState.UNKNOWN}
    warnings = [f"job {job} has the state {s!r}, which gridnap does not know" for s, job in unknown.items()]
    if doubted := [name for name in state.controlled if name in state.listed and state.listed[name].is_in_doubt]:
        warnings.append(f"{names.fold(doubted)}: left down, as an admin may have closed it; see `gridnap why`")
    others = {name: state.listed[name] for name in state.other_nodes}
    called = [name for name, own in others.items() if own.standby() is Standby.CALLED and own.reason != RETIRED_REASON]
    if called and state.config.resume_program and state.config.leaves_waking_to_us:
        mend = "boot or reboot it by hand before ResumeTimeout"
        warnings.append(f"{names.fold(called)}: Slurm waits for its boot, and it is not in gridnap's settings; {mend}")
    reservations = (dataclasses.replace(r, nodes=frozenset(state.nodes_of(r.nodes))) for r in state.reservations)
    return Snapshot(
        nodes={name: _node(state, name, node, node.name in in_use) for name, node in state.listed.items()},
        jobs=tuple(_job(state, own) for own in grouped(rows, lambda row: row.id).values()),
        reservations=tuple(reservations),
        schedule_interval_s=SCHEDULE_INTERVAL_S,
        spreads_jobs=state.config.spreads_jobs,
        has_standby=True,
        needs_boot=True,
        brake=next((f"{danger.problem}; {danger.mend}" for danger in state.dangers()), ""),
        warnings=tuple(warnings),
        detail=state,
        privacy=privacy_of(state.config),
        failed_boots=tuple(_failed_boots(state)),
    )


def _failed_boots(state: ClusterState) -> Iterator[Job]:
    for rows in grouped(state.failed_rows, lambda row: row.id).values():
        hosts = (state.hosts[host] for row in rows for host in row.nodes if host in state.hosts)
        if nodes := state.nodes_of({host.name for host in hosts if host.has_missed_its_boot()}):
            first, tasks = rows[0], Tasks(JobState.ERROR, len(rows), nodes)
            yield Job(first.id, first.name, first.user, first.partition, (tasks,), request=first.reason)


def _node(state: ClusterState, name: str, shown: ListedNode, is_in_use: bool) -> EngineNode:
    node = shown.as_meant()
    states, standby, config = node.states, node.standby(), state.config
    disabled, dropped = node.why_disabled(), node.is_dropped()
    is_closed = dropped or bool(states & {"DRAIN", "POWER_DOWN", "POWERING_DOWN"})
    is_off = standby in (Standby.PARKED, Standby.CALLED)
    is_master = any(names.same_host(own, master) for master in config.masters for own in {node.name, node.host_name})
    # A suspended job leaves its node IDLE, but keeps its memory where Slurm counts that.
    is_allocated = bool(states & BUSY_STATES or node.cpus_used or node.memory_used_mb)
    trouble = ""
    if unknown := states - KNOWN_STATES or ({""} if not states else None):
        trouble = f"it has the state {min(unknown)!r}, which gridnap does not know"
    elif "CLOUD" in states and config.values and config.hides_cloud_nodes:
        trouble = "Slurm would hide this cloud node while it slept; in slurm.conf write PrivateData=cloud"
    return EngineNode(
        name=name,
        open_queues=NO_QUEUES if disabled or is_closed or unknown else WHOLE_NODE,
        closed_queues=WHOLE_NODE if is_closed and not (disabled or unknown) else NO_QUEUES,
        responding=not (is_off or states & {"NOT_RESPONDING", "UNKNOWN", "FUTURE"}),
        # A job that waits for the node's boot has not begun, and a halt costs it nothing.
        has_jobs=is_in_use or "COMPLETING" in states or (is_allocated and not is_off),
        slots=node.cpus,
        slots_used=0 if is_off else node.cpus_used,
        trouble=trouble,
        protected="it is a master of the engine" if is_master else state.exclusions.reason(node),
        mark=(WHOLE_NODE if is_closed else NO_QUEUES) if node.comment == MARK or node.is_our_drain() else None,
        load_per_core=node.load / node.cpus if node.load is not None and node.cpus else None,
        standby=Standby.NO if unknown else standby,
        disabled=trouble if unknown else disabled or (f"Slurm has set it down ({node.reason})" if dropped else ""),
        drained_queues=WHOLE_NODE if node.is_only_drained() else NO_QUEUES,
        dropped=dropped and not disabled,
        suspected=dropped and not disabled,
        has_others_reason=node.has_lost_a_drain(),
        may_lose_disable=bool(shown.corrections()),
        boot_limit_s=config.resume_timeout_s(node.partitions),
        boot_epoch_s=node.boot_epoch_s,
        kind=",".join(sorted(node.partitions)),
    )


def _job(state: ClusterState, rows: Sequence[JobRow]) -> Job:
    unstarted_rows, started_epoch_s = [], 0.0
    for row in rows:
        if row.awaits_nodes():
            unstarted_rows.append(row)
        else:
            started_epoch_s = max(started_epoch_s, row.start_epoch_s or 0.0)
    first = (unstarted_rows or rows)[0]
    return Job(
        id=first.id,
        name=first.name,
        user=first.user,
        pool=first.partition,
        tasks=_tasks(state, rows),
        request=first.reason,
        depends_on=tuple(dict.fromkeys(re.findall(r":(\d+)", first.dependency))) if first.dependency else (),
        submitted_epoch_s=first.submitted_epoch_s,
        booking=_booking(state, unstarted_rows),
        slots=first.cpus,
        limit_s=first.limit_s,
        started_epoch_s=started_epoch_s or None,
        # With several partitions, the reason may be that of a short one while the job waits for a long one.
        exceeds_time_limit="," not in first.partition and bool(_OVER_TIME_LIMIT.fullmatch(first.reason)),
    )


def _tasks(state: ClusterState, rows: Sequence[JobRow]) -> tuple[Tasks, ...]:
    if len(rows) == 1:
        kind, count = rows[0].job_state(), rows[0].task_count
        return (
            unstarted(kind, count) if rows[0].awaits_nodes() else (Tasks(kind, count, state.nodes_of(rows[0].nodes)),)
        )
    counts, nodes = Counter[JobState](), defaultdict[JobState, set[str]](set)
    for row in rows:
        counts[row.job_state()] += row.task_count
        nodes[row.job_state()].update(() if row.awaits_nodes() else row.nodes)
    return tuple(Tasks(kind, count, state.nodes_of(nodes[kind])) for kind, count in counts.items())


def _booking(state: ClusterState, rows: Sequence[JobRow]) -> Booking | None:
    if not (
        placed := [row for row in rows if (row.nodes or row.planned_nodes) and row.job_state() is JobState.WAITING]
    ):
        return None
    granted = [node for row in placed if "PENDING" not in row.states for node in row.nodes]
    starts = dict.fromkeys(state.nodes_of(granted), state.epoch_s)
    for start_epoch_s, nodes in sorted((row.start_epoch_s, row.planned_nodes) for row in placed if row.start_epoch_s):
        starts = dict.fromkeys(state.nodes_of(nodes), start_epoch_s) | starts
    return Booking(starts, is_granted=bool(granted)) if starts else None
