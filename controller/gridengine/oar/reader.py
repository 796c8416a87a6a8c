"""Reads OAR with a number of commands that does not grow with the cluster."""

import dataclasses
import threading
import time
from collections.abc import Collection, Mapping, Sequence

from msgspec import structs

from controller.errors import GridnapError, NoAnswerError
from controller.garbage import uncollected
from controller.gridengine.oar.commands import (
    ASSIGNED,
    IN_MAINTENANCE,
    Commands,
    marked,
    planned_before,
    reserved_before,
)
from controller.gridengine.oar.config import Configuration, read_configuration
from controller.gridengine.oar.database import parse_answer, query_database
from controller.gridengine.oar.output import (
    GanttEntry,
    ListedJob,
    Mark,
    Resource,
    parse_gantt,
    parse_jobs,
    parse_resources,
)
from controller.gridengine.oar.state import ClusterState, to_snapshot
from controller.gridengine.unreadable import Skipped
from controller.model.snapshot import Snapshot
from controller.settings.schema import ClusterSettings

CONFIG_MAX_AGE_S = 60.0
GANTT_PAST_S = 600  # allows for a master whose clock is behind ours
GANTT_FUTURE_S = 30 * 86400
HINT_MAX_AGE_S = 150.0  # the hook runs at each round, and OAR makes one at least every minute
MAX_NEW_REQUESTS = 200
DUE_LEAD_S = 600  # where OAR tells only which nodes its plan needs, and not when


class Reader:
    """`read` is used by one thread at a time."""

    def __init__(self, commands: Commands, cluster: ClusterSettings) -> None:
        self._commands = commands
        self._controlled = list(cluster.groups)
        self._wakes_for_best_effort = cluster.wake_for_best_effort
        self._config: Configuration | None = None
        self._config_read_at = 0.0
        self._skipped = Skipped()  # in the reading under way
        self._had_jobs = True
        self._last = ClusterState(0.0, (), (), {})
        self._wanted: dict[str, str] = {}
        self._hints: dict[str, float] = {}  # host: when the wake hook named it
        self._hints_lock = threading.Lock()

    def take_hint(self, hosts: Collection[str]) -> None:
        if self._wakes_for_best_effort:
            with self._hints_lock:
                self._hints.update(dict.fromkeys(hosts, time.monotonic()))

    def read(self) -> Snapshot:
        started_at, epoch_s = time.monotonic(), time.time()
        self._skipped = Skipped()
        if self._config is None or started_at - self._config_read_at > CONFIG_MAX_AGE_S:
            self._config, self._config_read_at = read_configuration(self._commands), started_at
        state = (self._read_oar_2 if self._config.major_version < 3 else self._read_oar_3)(epoch_s)
        state.config, state.controlled, self._last = self._config, self._controlled, state
        if any(resource.has_mark(Mark.OLD_UPTO) for resource in state.resources):
            # Not by their ids, which a few hundred nodes would make too long for a command line.
            state.in_maintenance = self._ids_where(f"{marked(Mark.OLD_UPTO)} AND {IN_MAINTENANCE}")
        if hosts := self._skipped.nodes:
            state.resources = [resource for resource in state.resources if resource.host not in hosts]
        self._skipped.require_some(state.resources)
        if not state.resources:
            raise GridnapError("OAR lists no resource")
        if self._wakes_for_best_effort:
            state.best_effort_hosts = self._unexplained_hints(state, started_at)
        with uncollected:
            return self._skipped.reported_in(to_snapshot(state))

    def _ids_where(self, condition: str) -> frozenset[int]:
        return frozenset(resource.id for resource in self._commands.select(condition, self._skipped))

    def _read_oar_2(self, epoch_s: float) -> ClusterState:
        # The Gantt has every resource too, from one query; oarnodes would make two for each core.
        ends = epoch_s - GANTT_PAST_S, epoch_s + GANTT_FUTURE_S
        span = ",".join(time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(end)) for end in ends)
        resources, gantt = parse_gantt(
            self._commands.output("oarstat", "-J", "-g", span), self._skipped, self._last.resources
        )
        jobs = parse_jobs(self._commands.output("oarstat", "-J"), self._skipped, self._last.jobs)
        # "No job" is no output at all, so it looks like lost output; and the Gantt omits jobs that launch or finish.
        is_draining = any(resource.is_closed_by_us() and resource.state == "Alive" for resource in resources)
        is_in_doubt = not jobs and (self._had_jobs or is_draining)
        has_unreadable_job = any(what.startswith("job ") for what in self._skipped)
        busy = self._ids_where(ASSIGNED) if is_in_doubt or has_unreadable_job else frozenset[int]()
        due = self._due_hosts(epoch_s) if has_unreadable_job else frozenset[str]()
        self._had_jobs = bool(jobs or busy)
        jobs = self._with_requests(jobs, resources, gantt)
        return ClusterState(epoch_s, resources, jobs, gantt, busy_resources=busy, due_hosts=due)

    def _due_hosts(self, epoch_s: float) -> frozenset[str]:
        return self._hosts_where(planned_before(epoch_s + DUE_LEAD_S))

    def _hosts_where(self, condition: str) -> frozenset[str]:
        return frozenset(resource.host for resource in self._commands.select(condition, self._skipped))

    def _read_oar_3(self, epoch_s: float) -> ClusterState:
        try:
            answer = query_database(self._commands)
            return ClusterState(epoch_s, *parse_answer(answer, self._skipped, self._last.resources, self._last.jobs))
        except NoAnswerError:
            raise  # its commands would wait for the same database
        except GridnapError as error:
            return dataclasses.replace(self._read_oar_3_by_commands(epoch_s), why_no_plan=str(error))

    def _read_oar_3_by_commands(self, epoch_s: float) -> ClusterState:
        """They tell which nodes are busy or needed, but not for which job."""
        resources = parse_resources(self._commands.output("oarnodes", "-J"), self._skipped, self._last.resources)
        due = self._due_hosts(epoch_s)
        jobs = parse_jobs(self._commands.output("oarstat", "-J", "-f"), self._skipped)
        state = ClusterState(epoch_s, resources, jobs, {}, busy_resources=self._ids_where(ASSIGNED), due_hosts=due)
        if any(job.is_reservation for job in jobs):
            state.reserved_hosts = self._hosts_where(reserved_before(epoch_s + GANTT_FUTURE_S))
        return state

    def _with_requests(
        self, jobs: Sequence[ListedJob], resources: Sequence[Resource], gantt: Mapping[str, GanttEntry]
    ) -> list[ListedJob]:
        """The full request costs OAR many queries, and matters only where a stand-in may be wanted."""
        others = {r.host for r in resources if r.state == "Absent" and r.mark is None}
        planned = (job.id for job in jobs if job.state == "Waiting" and job.id in gantt) if others else ()
        stuck = [job_id for job_id in planned if not others.isdisjoint(gantt[job_id].hosts)]
        self._wanted = {job.id: self._wanted[job.id] for job in jobs if job.id in self._wanted}
        if new := [job for job in stuck if job not in self._wanted][:MAX_NEW_REQUESTS]:
            listing = self._commands.output("oarstat", "-J", "-f", *(word for job in new for word in ("-j", job)))
            self._wanted.update((job.id, job.wanted) for job in parse_jobs(listing, self._skipped))
        return [structs.replace(j, wanted=self._wanted[j.id]) if j.id in self._wanted else j for j in jobs]

    def _unexplained_hints(self, state: ClusterState, started_at: float) -> frozenset[str]:
        """The hook names the nodes of all jobs that are due. Those that the Gantt does not explain are best-effort."""
        soon_s = state.epoch_s + state.config.hook_lead_s + 60
        soon = (e for e in state.gantt.values() if e.state == "Waiting" and (e.start_epoch_s or 0) < soon_s)
        explained = {host for entry in soon for host in entry.hosts} | state.due_hosts
        has_work = any(job.state == "Waiting" and "besteffort" in job.types for job in state.jobs)
        open_hosts = {r.host for r in state.resources if r.state == "Absent"} - explained if has_work else set()
        with self._hints_lock:
            self._hints = {
                host: at
                for host, at in self._hints.items()
                if at > started_at or (host in open_hosts and at > started_at - HINT_MAX_AGE_S)
            }
            return frozenset(host for host, at in self._hints.items() if at <= started_at)
