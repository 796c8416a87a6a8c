"""One reading of Slurm, and what it means in the words that the allocator knows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from controller import names
from controller.gridengine.listings import NO_QUEUES, WHOLE_NODE
from controller.gridengine.parsing import epoch_s, understanding
from controller.gridengine.slurm.config import Configuration
from controller.gridengine.slurm.privacy import privacy_of
from controller.gridengine.slurm.reasons import MARK, OUR_REASONS, as_meant, corrections, is_machine_made
from controller.gridengine.slurm.records import JobRow, ListedNode, host_list
from controller.model.jobs import Booking, Job, JobState, Tasks
from controller.model.snapshot import EngineNode, Reservation, Snapshot, Standby

SCHEDULE_INTERVAL_S = 30.0
LONGEST_RESERVED_WAKE_S = 86400.0  # in a standing reservation, jobs wake their nodes like any others

_POWER_FLAGS = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN", "POWER_UP", "POWERING_UP"}
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_OTHERS_DOING = {
    "EXTERNAL": "it is an external node, with no slurmd",
    "FAIL": "an admin has set it to fail",
    "FUTURE": "it is not in service yet",
    "MAINTENANCE": "it is reserved for maintenance",
    "REBOOT_REQUESTED": "an admin has asked for its reboot",
    "REBOOT_ISSUED": "an admin has asked for its reboot",
    "INVALID_REG": "Slurm has refused its registration",
}
_KNOWN_STATES = {*_POWER_FLAGS, *_BUSY, *_OTHERS_DOING, "IDLE", "DOWN", "UNKNOWN", "DRAIN", "NOT_RESPONDING"}
_KNOWN_STATES |= {"RESERVED", "PLANNED", "BLOCKED", "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}
# A flag, where the JSON gives one, says more than the base state beside it.
_JOB_STATES = {
    **dict.fromkeys(("COMPLETING", "STAGE_OUT", "EXPEDITING"), JobState.ENDING),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), JobState.HELD),
    **dict.fromkeys(("CONFIGURING", "POWER_UP_NODE", "PENDING", "REQUEUED", "REQUEUE_FED"), JobState.WAITING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), JobState.RUNNING),
}
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "REVOKED"}
_ENDED |= {"OUT_OF_MEMORY"}


@dataclass
class ClusterState:
    nodes: Sequence[ListedNode]
    rows: Sequence[JobRow]
    reservations: Sequence[Mapping[str, str]] = ()
    config: Configuration = field(default_factory=Configuration)
    controlled: Sequence[str] = ()
    epoch_s: float = 0.0

    @cached_property
    def node_of(self) -> dict[str, str]:
        """For each NodeName, its name in the settings, or else its own."""
        index = names.HostIndex({node.name for node in self.nodes})
        known = {found: node for node in self.controlled if (found := index.find(node))}
        return {node.name: known.get(node.name, node.name) for node in self.nodes}

    @cached_property
    def listed(self) -> dict[str, ListedNode]:
        return {self.node_of[node.name]: node for node in self.nodes}

    def nodes_of(self, listed: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({self.node_of.get(name, name) for name in listed}))


def to_snapshot(state: ClusterState) -> Snapshot:
    rows = [row for row in state.rows if not has_ended(row)]
    in_use = {node for row in rows if not awaits_nodes(row) for node in row.nodes}
    by_job = defaultdict(list)
    for row in rows:
        by_job[row.id].append(row)
    unknown = {"+".join(sorted(row.states)): row.id for row in rows if job_state(row) is JobState.UNKNOWN}
    warnings = [f"job {job} has the state {s!r}, which gridnap does not know" for s, job in unknown.items()]
    if doubted := [name for name in state.controlled if name in state.listed and state.listed[name].is_in_doubt]:
        warnings.append(f"{names.fold(doubted)}: left down, as an admin may have closed it; see `gridnap why`")
    return Snapshot(
        nodes={name: _node(state, name, node, node.name in in_use) for name, node in state.listed.items()},
        jobs=tuple(_job(state, own) for own in by_job.values()),
        reservations=reservations_of(state),
        schedule_interval_s=SCHEDULE_INTERVAL_S,
        has_standby=True,
        needs_boot=True,
        brake=next((f"{danger.problem}; {danger.mend}" for danger in state.config.dangers()), ""),
        warnings=tuple(warnings),
        detail=state,
        privacy=privacy_of(state.config),
    )


def is_our_drain(node: ListedNode) -> bool:
    """An admin who drains the node after us replaces our reason."""
    return "DRAIN" in node.states and node.reason in OUR_REASONS


def is_dropped(node: ListedNode) -> bool:
    """Slurm may keep a reason that the node had already."""
    is_down = "DOWN" in node.states and node.states <= _KNOWN_STATES and not node.is_in_doubt
    return is_down and is_machine_made(node.reason) and ("DRAIN" not in node.states or is_our_drain(node))


def has_lost_a_drain(node: ListedNode) -> bool:
    """As it begins our power-down, Slurm clears any drain, but not its reason."""
    is_going_off = standby_of(node) is Standby.PARKED and not node.states & {"DRAIN", "DOWN"}
    return is_going_off and bool(node.reason) and not is_machine_made(node.reason)


def others_doing(node: ListedNode) -> str:
    reason = f" ({node.reason})" if node.reason else ""
    if "DRAIN" in node.states and not is_our_drain(node):
        if not node.reason or is_machine_made(node.reason):
            return f"it is drained, and Slurm has lost the reason, which told by whom{reason}; State=RESUME opens it"
        return f"someone else has drained it{reason}"
    if node.is_in_doubt:
        return (
            f"it is down{reason}, and gridnap did not see whether an admin had closed it before Slurm wrote that "
            f"reason; if nobody had, run `scontrol update NodeName={node.name} State=RESUME`"
        )
    if "DOWN" in node.states and not is_dropped(node):
        return f"someone else has set it down{reason}"
    return next((said for flag, said in _OTHERS_DOING.items() if flag in node.states), "")


def standby_of(node: ListedNode) -> Standby:
    states = node.states
    # A job is given its nodes before they are set powering up. A boot in between is "unexpected", and kills it.
    if states & {"POWERING_DOWN", "POWERED_DOWN"}:
        return Standby.PARKED
    if "POWERING_UP" in states:
        return Standby.CALLED
    return Standby.PENDING if "POWER_DOWN" in states else Standby.NO


def _node(state: ClusterState, name: str, shown: ListedNode, is_in_use: bool) -> EngineNode:
    node = as_meant(shown)
    states, standby, config = node.states, standby_of(node), state.config
    disabled, dropped = others_doing(node), is_dropped(node)
    is_closed = dropped or bool(states & {"DRAIN", "POWER_DOWN", "POWERING_DOWN"})
    is_off = standby in (Standby.PARKED, Standby.CALLED)
    is_master = any(names.same_host(own, master) for master in config.masters for own in {node.name, node.host_name})
    # A suspended job leaves its node IDLE, but keeps its memory where Slurm counts that.
    is_allocated = bool(states & _BUSY or node.cpus_used or node.memory_used_mb)
    trouble = ""
    if unknown := states - _KNOWN_STATES or ({""} if not states else None):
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
        protected="it is a master of the engine" if is_master else config.why_excluded(node),
        mark=(WHOLE_NODE if is_closed else NO_QUEUES) if node.comment == MARK or is_our_drain(node) else None,
        load_per_core=node.load / node.cpus if node.load is not None and node.cpus else None,
        standby=Standby.NO if unknown else standby,
        disabled=trouble if unknown else disabled or (f"Slurm has set it down ({node.reason})" if dropped else ""),
        dropped=dropped and not disabled,
        suspected=dropped and not disabled,
        has_others_reason=has_lost_a_drain(node),
        may_lose_disable=bool(corrections(shown)),
        boot_limit_s=config.resume_timeout_s(node.partitions),
        kind=",".join(sorted(node.partitions)),
    )


def has_ended(row: JobRow) -> bool:
    """Only the JSON lists such jobs."""
    return bool(row.states & _ENDED) and job_state(row) is JobState.UNKNOWN


def awaits_nodes(row: JobRow) -> bool:
    return job_state(row) in (JobState.WAITING, JobState.HELD)


def job_state(row: JobRow) -> JobState:
    state = next((state for word, state in _JOB_STATES.items() if word in row.states), JobState.UNKNOWN)
    is_held = "PENDING" in row.states and re.match(r"JobHeld|Dependency|.*\bheld\b|JobHoldMax", row.reason)
    return JobState.HELD if is_held else state


def _job(state: ClusterState, rows: Sequence[JobRow]) -> Job:
    counts, nodes = Counter[JobState](), defaultdict[JobState, set[str]](set)
    for row in rows:
        counts[job_state(row)] += row.task_count
        nodes[job_state(row)].update(() if awaits_nodes(row) else row.nodes)
    first = next(filter(awaits_nodes, rows), rows[0])
    return Job(
        id=first.id,
        name=first.name,
        user=first.user,
        pool=first.partition,
        tasks=tuple(Tasks(kind, count, state.nodes_of(nodes[kind])) for kind, count in counts.items()),
        request=first.reason,
        depends_on=tuple(dict.fromkeys(re.findall(r":(\d+)", first.dependency))),
        submitted_epoch_s=first.submitted_epoch_s,
        booking=_booking(state, [row for row in rows if job_state(row) is JobState.WAITING]),
        slots=first.cpus,
        limit_s=first.limit_s,
    )


def _booking(state: ClusterState, waiting: Sequence[JobRow]) -> Booking | None:
    granted = [node for row in waiting if "PENDING" not in row.states for node in row.nodes]
    starts = dict.fromkeys(state.nodes_of(granted), state.epoch_s)
    for start_epoch_s, nodes in sorted((row.start_epoch_s, row.planned_nodes) for row in waiting if row.start_epoch_s):
        starts = dict.fromkeys(state.nodes_of(nodes), start_epoch_s) | starts
    return Booking(starts, is_granted=bool(granted)) if starts else None


def reservations_of(state: ClusterState) -> tuple[Reservation, ...]:
    found = []
    with understanding("the output of scontrol show reservations"):
        for shown in state.reservations:
            start_s, end_s = epoch_s(shown["StartTime"]), epoch_s(shown["EndTime"])
            # Maintenance is a time when the admin wants no jobs, and the nodes left as they are.
            if start_s and "MAINT" not in shown.get("Flags", "").split(","):
                nodes = frozenset(state.nodes_of(host_list(shown["Nodes"])))
                last_s = start_s + LONGEST_RESERVED_WAKE_S
                found.append(Reservation(shown["ReservationName"], nodes, start_s, min(end_s or last_s, last_s)))
    return tuple(found)
