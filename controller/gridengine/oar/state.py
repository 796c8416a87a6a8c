"""One reading of OAR, and what it means in the words that the allocator knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from controller import names
from controller.gridengine.adapter import EngineState
from controller.gridengine.oar.config import Configuration
from controller.gridengine.oar.output import CLOSED_UPTO, GanttEntry, ListedJob, Mark, Resource
from controller.gridengine.parsing import grouped
from controller.gridengine.protocol import NO_QUEUES, WHOLE_NODE
from controller.model.jobs import Booking, Job, JobState, Tasks, unstarted
from controller.model.snapshot import EngineNode, Reservation, Snapshot, Standby

SCHEDULE_INTERVAL_S = 10.0  # a round follows each change, at least 5 s after the last
OTHERS_STANDBY = "someone else has set it Absent"
JOB_STATES = {
    **dict.fromkeys(("Waiting", "toAckReservation"), JobState.WAITING),
    **dict.fromkeys(("toLaunch", "Launching", "Running"), JobState.RUNNING),
    **dict.fromkeys(("Suspended", "Resuming"), JobState.SUSPENDED),
    **dict.fromkeys(("Finishing", "Terminated"), JobState.ENDING),
    **dict.fromkeys(("toError", "Error"), JobState.ERROR),
    "Hold": JobState.HELD,
}
ENDED = {"Terminated", "Error"}  # the Gantt also has the jobs that ended within its range
_HOLD_NOTHING = {"Waiting", "toAckReservation", "Hold", *ENDED}
_WAITING, _HOLD_NODES = JobState.WAITING, (JobState.RUNNING, JobState.SUSPENDED, JobState.ENDING)
_NOT_ALIVE = {"Absent", "Suspected", "Dead"}
_RESOURCE_STATES = {"Alive", *_NOT_ALIVE}
STARTS_ON_SLEEPERS = {"deploy=standby", "cosystem=standby", "noop=standby"}
_UNLISTED = ("nodes that OAR 3 does not list",)


@dataclass
class ClusterState(EngineState):
    epoch_s: float
    resources: Sequence[Resource]
    jobs: Sequence[ListedJob]
    gantt: Mapping[str, GanttEntry]
    config: Configuration = field(default_factory=Configuration)
    controlled: Sequence[str] = ()
    best_effort_hosts: frozenset[str] | None = None  # what the wake hook named for such jobs; None if they wake nothing
    in_maintenance: frozenset[int] = frozenset()  # of the resources that an earlier release has closed
    why_no_plan: str = ""  # if OAR 3's database cannot be read
    # Its commands tell these, and not which job they are for.
    busy_resources: frozenset[int] = frozenset()
    due_hosts: frozenset[str] = frozenset()
    reserved_hosts: frozenset[str] = frozenset()

    @cached_property
    def hosts(self) -> dict[str, list[Resource]]:
        """Licences, subnets and the like have no host."""
        on_hosts = (resource for resource in self.resources if resource.host)
        return grouped(sorted(on_hosts, key=lambda resource: resource.id), lambda resource: resource.host)

    @cached_property
    def resources_of(self) -> dict[str, list[Resource]]:
        return {self.node_of[host]: resources for host, resources in self.hosts.items()}

    @cached_property
    def partly_out(self) -> dict[str, set[int]]:
        """The ids of the resources that take no jobs, for each host that also has others."""
        out = {
            host: {r.id for r in own if r.coming_state != "Dead" and (r.state != "Alive" or r.is_drained)}
            for host, own in self.hosts.items()
        }
        return {host: ids for host, ids in out.items() if 0 < len(ids) < len(self.hosts[host])}


def to_snapshot(state: ClusterState) -> Snapshot:
    used = {resource for job in state.jobs for resource in job.resources} | state.busy_resources
    used |= {resource for e in state.gantt.values() if e.state not in _HOLD_NOTHING for resource in e.resources}
    deployed = {resource for job in state.jobs if "deploy=standby" in job.types for resource in job.resources}
    nodes = {node: _node(state, node, resources, used, deployed) for node, resources in state.resources_of.items()}
    unknown = grouped((job for job in state.jobs if job.state not in JOB_STATES), lambda job: job.state)
    due = frozenset(state.nodes_of(state.due_hosts))
    return Snapshot(
        nodes=nodes,
        jobs=tuple(_job(state, job) for job in state.jobs),
        reservations=(Reservation("in OAR's plan", due, state.epoch_s, state.epoch_s + 3600),) if due else (),
        schedule_interval_s=SCHEDULE_INTERVAL_S,
        has_standby=True,
        ignores_sleepers=state.config.ignores_sleepers,
        brake=next((f"{danger.problem}; {danger.mend}" for danger in state.config.dangers()), ""),
        warnings=tuple(f"job {js[0].id} has the state {s!r}, which gridnap does not know" for s, js in unknown.items()),
        detail=state,
    )


def in_service(resources: Sequence[Resource]) -> list[Resource]:
    """Dead resources beside live ones are the remains of removed hardware."""
    return [resource for resource in resources if resource.coming_state != "Dead"]


def marks_of(resources: Sequence[Resource]) -> frozenset[str] | None:
    marks = [resource.mark for resource in resources if resource.mark is not None]
    return frozenset().union(*marks) if marks else None


def opens_after_maintenance(resource: Resource, state: ClusterState) -> bool:
    """It is in our standby under an admin's `-m on`, and their `-m off` would send it jobs, up or not."""
    is_old = resource.has_mark(Mark.OLD_UPTO)
    is_in_maintenance = resource.id in state.in_maintenance if is_old else not resource.available_upto
    is_in_standby = resource.has_mark(Mark.ABSENT) and resource.coming_state == "Absent"
    return is_in_standby and is_in_maintenance and resource.last_available_upto != CLOSED_UPTO


def has_old_close(resources: Sequence[Resource]) -> bool:
    is_marked = bool((marks_of(resources) or NO_QUEUES) & {Mark.OLD_DRAIN, Mark.OLD_UPTO})
    return is_marked and any(resource.is_drained or not resource.available_upto for resource in resources)


def _node(state: ClusterState, name: str, every: Sequence[Resource], used: set[int], deployed: set[int]) -> EngineNode:
    resources, marks = in_service(every), marks_of(every)
    states, coming = {r.state for r in resources}, {r.coming_state for r in resources}
    slots = [resource for resource in resources if resource.properties.get("type", "default") == "default"]
    has_jobs = any(resource.id in used or resource.jobs for resource in every)
    is_absent = states == coming == {"Absent"}
    disabled = _why_disabled(resources, state)
    if is_absent and has_jobs:  # only a job that does without the node, or that boots it itself, starts on a sleeper
        has_jobs = False
        disabled = "a deploy job has taken it in standby" if any(r.id in deployed for r in every) else disabled
    has_our_switch = any(map(Resource.is_closed_by_us, resources))
    is_closed = has_our_switch or has_old_close(resources)
    is_server = any(names.same_host(every[0].host, server) for server in state.config.servers)
    return EngineNode(
        name=name,
        open_queues=NO_QUEUES if disabled or is_closed else WHOLE_NODE,
        closed_queues=WHOLE_NODE if is_closed and not disabled else NO_QUEUES,
        responding=bool(states) and states.isdisjoint(_NOT_ALIVE),  # a state that we do not know is not "down"
        has_jobs=has_jobs,
        slots=len(slots),
        slots_used=sum(bool(resource.id in used or resource.jobs) for resource in slots),
        trouble=_trouble(resources, state.epoch_s) if not disabled or (states | coming) - _RESOURCE_STATES else "",
        protected="it is a server of the engine" if is_server else "",
        mark=None if marks is None else WHOLE_NODE if is_closed or Mark.OLD_DRAIN in marks else NO_QUEUES,
        standby=Standby.PARKED if is_absent else Standby.PENDING if coming == {"Absent"} else Standby.NO,
        is_settled=all(resource.is_settled for resource in resources),
        disabled=disabled,
        drained_queues=WHOLE_NODE if _is_only_drained(resources, state) else NO_QUEUES,
        may_lose_disable=any(opens_after_maintenance(resource, state) for resource in resources),
        admits_reservations=has_our_switch and not (disabled or is_absent),
        suspected=_is_only_suspected(resources),
        kind=" ".join(str(every[0].properties.get(key) or "") for key in ("cluster", "gpu_model", "gpu_count")),
    )


def _is_only_drained(resources: Sequence[Resource], state: ClusterState) -> bool:
    if not any(own.is_drained and not own.has_mark(Mark.OLD_DRAIN) for own in resources):
        return False
    return not _why_disabled(resources, state, heeds_drain=False)


def _is_only_suspected(resources: Sequence[Resource]) -> bool:
    """No command sets that state, so it is never a person's."""
    states = {resource.coming_state for resource in resources}
    is_drained = any(resource.is_drained and not resource.has_mark(Mark.OLD_DRAIN) for resource in resources)
    return "Suspected" in states and states <= {"Suspected", "Alive"} and not is_drained


def _why_disabled(resources: Sequence[Resource], state: ClusterState, *, heeds_drain: bool = True) -> str:
    if not resources:
        return "it is Dead in OAR"
    for resource in resources:
        if resource.coming_state == "Suspected":
            return "OAR has it as Suspected"
        if heeds_drain and resource.is_drained and not resource.has_mark(Mark.OLD_DRAIN):
            return "an admin has drained it"
        has_old_upto = resource.has_mark(Mark.OLD_UPTO) and resource.id not in state.in_maintenance
        is_ours = resource.is_closed_by_us() or has_old_upto
        if resource.coming_state == "Absent" and resource.available_upto <= state.epoch_s and not is_ours:
            return "an admin has put it in maintenance in OAR"
        if resource.coming_state == "Absent" and not resource.has_mark(Mark.ABSENT):
            return OTHERS_STANDBY
    return ""


def _trouble(resources: Sequence[Resource], epoch_s: float) -> str:
    if unknown := {state for r in resources for state in (r.state, r.coming_state)} - _RESOURCE_STATES:
        return f"it has the state {min(unknown)!r}, which gridnap does not know"
    if len({resource.coming_state for resource in resources}) > 1:
        return "some of its resources are Alive and some are Absent"
    if any(r.coming_state == "Alive" and r.available_upto <= epoch_s and r.mark is None for r in resources):
        return "its available_upto has passed, so OAR would plan no job on it while it slept"
    return ""


def _job(state: ClusterState, listed: ListedJob) -> Job:
    job_state, nodes = JOB_STATES.get(listed.state) or JobState.UNKNOWN, state.nodes_of(listed.hosts)
    if job_state in _HOLD_NODES:
        nodes = nodes or _UNLISTED
    booking = _booking(state, listed) if job_state is _WAITING and not nodes else None
    planned = state.gantt.get(listed.id)
    return Job(
        id=listed.id,
        name=listed.name,
        user=listed.user,
        pool=listed.queue,
        # A job that has its resources is launching, whatever the first of OAR's queries saw.
        tasks=(Tasks(JobState.RUNNING if job_state is _WAITING else job_state, 1, nodes),)
        if nodes
        else unstarted(job_state, 1),
        request=listed,
        depends_on=listed.dependencies,
        submitted_epoch_s=listed.submitted_epoch_s,
        booking=booking,
        slots=len(listed.resources or (planned.resources if planned else ())) or listed.planned_count or 1,
        limit_s=(planned.walltime_s if planned else None) or listed.walltime_s,
        started_epoch_s=planned.start_epoch_s if planned and nodes else None,
    )


def _booking(state: ClusterState, listed: ListedJob) -> Booking | None:
    if listed.types and listed.types & STARTS_ON_SLEEPERS:
        return None
    if "besteffort" in listed.types and (state.best_effort_hosts is None or state.config.major_version < 3):
        nodes, start_epoch_s = state.nodes_of(state.best_effort_hosts or ()), state.epoch_s
    elif (entry := state.gantt.get(listed.id)) and entry.start_epoch_s:
        hosts = [host for host in entry.hosts if not _serves_in_part(state, host, entry)] if state.partly_out else []
        nodes, start_epoch_s = state.nodes_of(hosts or entry.hosts), entry.start_epoch_s
    else:
        return None
    starts = dict.fromkeys(nodes, start_epoch_s)
    return Booking(starts, is_shared="besteffort" in listed.types, is_fixed=listed.is_reservation) if nodes else None


def _serves_in_part(state: ClusterState, host: str, entry: GanttEntry) -> bool:
    """A node with some cores out is none of our business, and holds up no job that is planned on the others."""
    return host in state.partly_out and state.partly_out[host].isdisjoint(entry.resources)
