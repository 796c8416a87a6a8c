"""Everything read from Grid Engine in one poll, and its translation into a neutral Snapshot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from controller import names
from controller.gridengine.adapter import EngineState
from controller.gridengine.parsing import grouped
from controller.gridengine.sge import switch, values
from controller.gridengine.sge.job_details import JobDetails
from controller.gridengine.sge.qconf import Configuration, by_place, complex_values, words
from controller.gridengine.sge.qhost import HostReport
from controller.gridengine.sge.qrstat import AdvanceReservation
from controller.gridengine.sge.qstat import SWITCH, JobEntry, Listing, QueueInstance, Request
from controller.model.findings import Finding
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import EngineNode, Reservation, Snapshot

CLAIM_PREFIX = "gridnap."  # of the access list that names a daemon's nodes
OLD_MARK = "gridnap"  # a complex by which version 0.1 noted its `qmod -d` on a host, as ours%QUEUE%QUEUE
FULL_MEMORY_SHARE = 0.9
_TROUBLES = {"E": "is in the error state", "s": "was suspended by an admin", "c": "has an ambiguous configuration"}


@dataclass
class KnownJobs:
    """Few jobs change from one reading to the next, and the rest need not be made again."""

    by_id: dict[str, tuple[list[JobEntry], JobDetails | None, Job]] = field(default_factory=dict)  # and from what
    context: object = None  # what else they were made from


@dataclass(frozen=True, eq=False)
class ClusterState(EngineState):
    epoch_s: float
    listing: Listing
    reports: Mapping[str, HostReport]
    details: Mapping[str, JobDetails]
    reservations: Sequence[AdvanceReservation]
    config: Configuration
    controlled: Sequence[str] = ()
    bound_topologies: Mapping[str, str] = field(default_factory=dict)  # by host, if jobs are bound to its cores

    @cached_property
    def hosts(self) -> dict[str, list[QueueInstance]]:
        return grouped(self.listing.queues, lambda instance: instance.host)

    @cached_property
    def started(self) -> list[JobEntry]:
        return [entry for entry in self.listing.jobs if entry.host]

    @cached_property
    def busy_hosts(self) -> set[str]:
        return {entry.host for entry in self.started}

    @cached_property
    def exclusively_held_hosts(self) -> set[str]:
        exclusive = {name for name, complex_ in self.config.complexes.items() if complex_.relop == "EXCL"}
        return {
            entry.host
            for entry in (self.started if exclusive else ())
            if any(name in exclusive and values.number_or_zero(value) for name, value in entry.request.resources)
        }

    @cached_property
    def reserved_hosts(self) -> set[str]:
        return {self.listed_name(host) for reservation in self.reservations for _, host, _ in reservation.granted}

    @cached_property
    def host_of(self) -> dict[str, str]:
        return {node: host for host, node in self.node_of.items()}

    def listed_name(self, host: str) -> str:
        """A host's name as qstat spells it; the other commands may spell it longer or shorter."""
        return host if host in self.hosts else self.host_index.find(host) or host

    @cached_property
    def _reports(self) -> dict[str, HostReport]:
        return {self.listed_name(host): report for host, report in self.reports.items()}

    def report(self, host: str) -> HostReport:
        return self._reports.get(host) or HostReport({}, {}, {})

    @cached_property
    def _host_tables(self) -> dict[str, Mapping[str, str]]:
        return {self.listed_name(host): table for host, table in self.config.hosts.items()}

    def host_table(self, host: str) -> Mapping[str, str]:
        return self._host_tables.get(host, {})

    def is_closed_by_us(self, host: str) -> bool:
        return SWITCH in self.report(host).remaining

    @cached_property
    def has_false_alarm(self) -> bool:
        return any(instance.has_false_alarm for instance in self.listing.queues)

    @cached_property
    def lacks_switch(self) -> bool:
        return bool(switch.places(self.config.queues, with_threshold=False))

    @cached_property
    def spreads_jobs(self) -> bool:
        """As shipped, it gives a job the least loaded host."""
        hosts = [self.host_of[node] for node in self.controlled if node in self.host_of]
        shared = [instance for host in hosts for instance in self.hosts[host] if instance.slots > 1]
        if len(hosts) < 2 or not shared:
            return False
        if self.config.scheduler.get("queue_sort_method") == "seqno":
            numbers = {(i.queue, self.config.instance(i.queue, i.host).get("seq_no")) for i in shared}
            if len(numbers) == len(shared):
                return False
        sorts_by_slots = self.config.scheduler.get("load_formula", "").lstrip("$") == "slots"
        return not (sorts_by_slots and all("slots" in complex_values(self.host_table(host)) for host in hosts))

    @cached_property
    def suspending_queues(self) -> set[str]:
        """Their jobs can suspend others on the same host, or be suspended for its load."""
        keys = "subordinate_list", "suspend_thresholds"
        return {
            name
            for name, table in self.config.queues.items()
            if any(words(written) for key in keys for written in by_place(table.get(key, "")).values())
        }

    def holds_master_task(self, entry: JobEntry) -> bool:
        details = self.details.get(entry.id)
        queue, _, host = (details.master_queue(entry) if details else "").partition("@")
        return queue == entry.queue and self.listed_name(host) == entry.host

    def request_of(self, entry: JobEntry) -> Request:
        details = self.details.get(entry.id)
        if details is None:
            return entry.request
        request = entry.request._replace(
            group=details.group,
            reservation=details.reservation,
            checkpoint=details.checkpoint,
            immediate=details.immediate,
            reserves=details.reserves,
            pe_slots=details.pe_slots or entry.request.pe_slots,
            allocation_rule=details.allocation_rules[0],
            master_allocation_rule=details.allocation_rules[1],
            slave_allocation_rule=details.allocation_rules[2],
        )
        return _shared(request)


@lru_cache(maxsize=8192)
def _shared(request: Request) -> Request:
    """Like jobs share one."""
    return request


def to_snapshot(state: ClusterState, known: KnownJobs) -> Snapshot:
    """`known` is kept up to date, for the caller to pass again."""
    return Snapshot(
        nodes={node: _node(state, host) for host, node in state.node_of.items()},
        jobs=_jobs(state, known),
        reservations=tuple(
            Reservation(
                reservation.id,
                frozenset(state.node_of.get(state.listed_name(host), host) for _, host, _ in reservation.granted),
                reservation.start_epoch_s,
                reservation.end_epoch_s,
            )
            for reservation in state.reservations
        ),
        schedule_interval_s=values.number(state.config.scheduler.get("schedule_interval", "15")),
        spreads_jobs=state.spreads_jobs,
        keeps_old_marks=OLD_MARK in state.config.complexes,
        needs_switch_restored=_needs_switch_restored(state),
        warnings=tuple(f"{stray.problem}; {stray.mend}" for stray in stray_closes(state)),
        detail=state,
    )


def stray_closes(state: ClusterState) -> list[Finding]:
    """A host that was made as a copy of a sleeper is closed too, and nobody will open it."""
    lists = (table for name, table in state.config.user_sets.items() if name.startswith(CLAIM_PREFIX))
    named = {*state.controlled, *(node for table in lists for node in words(table.get("entries", "")))}
    closed = [host for host, node in state.node_of.items() if node not in named and state.is_closed_by_us(host)]
    known = set(map(names.HostIndex(closed).find, named)) if closed else ()
    if not (strays := [host for host in closed if host not in known]):
        return []
    problem = f"{names.fold(strays)}: closed to jobs by {SWITCH}=0, but not in the settings of a running gridnap"
    mend = f"add it to the settings, or once it is up run `qconf -dattr exechost complex_values {SWITCH}=0 HOST`"
    return [Finding(problem, mend)]


def _needs_switch_restored(state: ClusterState) -> bool:
    """A queue that was made or rewritten since lacks our threshold."""
    closed = [host for node in state.controlled if (host := state.host_of.get(node)) and state.is_closed_by_us(host)]
    is_open = any(not instance.is_closed_by_us for host in closed for instance in state.hosts[host])
    return state.has_false_alarm or is_open or bool(closed and state.lacks_switch)


def _node(state: ClusterState, host: str) -> EngineNode:
    instances = state.hosts[host]
    report = state.report(host)
    old_prefix, *old_mark = report.fixed.get(OLD_MARK, "").split("%")
    ours = frozenset(instance.queue for instance in instances if instance.is_closed_by_us)
    disabled = frozenset(instance.queue for instance in instances if "d" in instance.state)
    slots = sum(instance.slots for instance in instances)
    host_slots = complex_values(state.host_table(host)).get("slots")
    is_master = any(names.same_host(host, master) for master in state.config.masters)
    load = report.loads.get("np_load_short") or report.loads.get("np_load_avg")
    # A queue that qstat was told to leave out could hold a job, and would not be closed.
    hidden = ", ".join(sorted(report.queues.difference(instance.queue for instance in instances)))
    unlisted = hidden and f"qstat does not list its queue {hidden}; does an sge_qstat file narrow the listing?"
    slots = int(min(slots, values.number(host_slots))) if host_slots else slots
    slots_used = sum(min(instance.slots_used, instance.slots) for instance in instances)
    return EngineNode(
        name=state.node_of[host],
        open_queues=frozenset(instance.queue for instance in instances) - ours - disabled,
        closed_queues=ours | disabled,
        disabled_queues=disabled,
        responding=not any("u" in instance.state and instance.is_understood for instance in instances),
        has_jobs=host in state.busy_hosts or any(instance.slots_used for instance in instances),
        slots=slots,
        slots_used=slots_used,
        packing_room=_packing_room(state, host, slots, slots_used) if state.spreads_jobs else None,
        trouble=next(filter(None, map(_trouble, instances)), unlisted),
        may_hide_jobs=bool(hidden),
        protected="it is a master of the engine" if is_master else "",
        mark=ours if ours or state.is_closed_by_us(host) or old_prefix == "ours" else None,
        old_mark=frozenset(old_mark) if old_prefix == "ours" else None,
        load_per_core=values.number_or_zero(load) if load else None,
        cached_load_values=report.loads,
        errors={instance.queue: instance.blamed_job for instance in instances if "E" in instance.state},
        full_slots=_full_slots(state, host),
    )


def _packing_room(state: ClusterState, host: str, slots: int, slots_used: int) -> int | None:
    """No running job may suffer for packing, so it fills a host no further than one queue could, or its memory."""
    instances, loads = state.hosts[host], state.report(host).loads
    if any(instance.queue in state.suspending_queues for instance in instances):
        return None
    if slots_used and "mem_used" in loads:
        total_bytes = values.number_or_zero(loads.get("mem_total", ""))
        if values.number_or_zero(loads["mem_used"]) > FULL_MEMORY_SHARE * total_bytes > 0:
            return 0
    sizes = (i.slots for i in instances if i.is_closed_by_us or not i.state)
    return max(min(max(sizes, default=0), slots) - slots_used, 0)


def _full_slots(state: ClusterState, host: str) -> int | None:
    """A job that has the host to itself may use all of it. Queues that overlap offer the same cores."""
    if host in state.exclusively_held_hosts:
        return 1
    instances = state.hosts[host]
    cores = values.number_or_zero(state.report(host).loads.get("num_proc", "")) if len(instances) > 1 else 0
    slots = [instance.slots for instance in instances]
    return int(min(max(cores, *slots), sum(slots))) if cores > 0 else None


def _trouble(instance: QueueInstance) -> str:
    if set(instance.queue) & set("!&|()*?"):
        return f"Grid Engine would read the name of queue {instance.queue} as an expression"
    if not instance.is_understood:
        return f"queue {instance.queue} has the state {instance.state!r}, which gridnap does not know"
    said = next((said for letter, said in _TROUBLES.items() if letter in instance.state), "")
    return said and f"queue {instance.queue} {said}"


def _jobs(state: ClusterState, known: KnownJobs) -> tuple[Job, ...]:
    context = state.node_of, state.config.cluster.get("max_aj_instances")
    earlier, now = known.by_id if known.context == context else {}, {}
    for job_id, entries in state.listing.by_job.items():
        details, made = state.details.get(job_id), earlier.get(job_id)
        is_same = made and made[0] == entries and made[1] == details
        now[job_id] = entries, details, made[2] if made and is_same else _job(state, entries)
    known.by_id, known.context = now, context
    return tuple([job for _, _, job in now.values()])


def _job(state: ClusterState, entries: list[JobEntry]) -> Job:
    first = entries[0]
    details = state.details.get(first.id)
    limits = []
    if first.tasks:
        limits = [details.task_limit if details else 0, values.count(state.config.cluster.get("max_aj_instances", ""))]
    return Job(
        id=first.id,
        name=first.name,
        user=first.request.owner,
        pool=next((entry.queue for entry in entries if entry.queue), "") or _pool_of(first.request.queues),
        tasks=group_tasks(entries, state.node_of),
        request=state.request_of(first),
        depends_on=first.depends_on,
        task_limit=min(filter(None, limits), default=None),
        submitted_epoch_s=None if first.host else first.time_epoch_s,
        not_before_epoch_s=details.not_before_epoch_s if details else None,
        slots=first.total_slots or 1,
        limit_s=first.request.limit_s,
        started_epoch_s=max((entry.time_epoch_s or 0.0 for entry in entries if entry.host), default=0.0) or None,
        reservation=details.reservation if details else "",
    )


def group_tasks(entries: Sequence[JobEntry], node_of: Mapping[str, str]) -> tuple[Tasks, ...]:
    if len(entries) == 1 and not entries[0].host:
        return _unstarted(entries[0].state, entries[0].task_count)
    counts: dict[tuple[JobState, bool], dict[str, int]] = defaultdict(dict)
    nodes: dict[tuple[JobState, bool], set[str]] = defaultdict(set)
    for entry in entries:
        kind = entry.state, bool(entry.host)
        counts[kind][entry.tasks] = entry.task_count  # a parallel task is listed once for each queue instance
        if entry.host:
            nodes[kind].add(node_of.get(entry.host, entry.host))
    return tuple(Tasks(kind[0], sum(count.values()), tuple(sorted(nodes[kind]))) for kind, count in counts.items())


@lru_cache(maxsize=1024)
def _unstarted(state: JobState, count: int) -> tuple[Tasks, ...]:
    return (Tasks(state, count),)


@lru_cache(maxsize=1024)
def _pool_of(asked: tuple[str, ...]) -> str:
    return ",".join(sorted({queue.partition("@")[0] for queue in asked})) or "*"
