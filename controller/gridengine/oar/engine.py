"""The OAR adapter. It closes nodes by available_upto, and a property of each resource says what is ours."""

import dataclasses
import functools
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from controller.errors import GridnapError, NotYetError
from controller.gridengine.adapter import Adapter, JobVariables
from controller.gridengine.oar.commands import ALIVE, IN_MAINTENANCE, Commands, all_unused, among, marked
from controller.gridengine.oar.config import HOOK_USER, WAKE_HOOK
from controller.gridengine.oar.inspection import OarInspector
from controller.gridengine.oar.lease import OarLease
from controller.gridengine.oar.matching import demand_of, parse_filter
from controller.gridengine.oar.output import CLOSED_UPTO, MARK_PREFIX, MARK_PROPERTY, ListedJob, Mark, Resource
from controller.gridengine.oar.reader import Reader
from controller.gridengine.oar.state import (
    OTHERS_STANDBY,
    ClusterState,
    has_old_close,
    in_service,
    marks_of,
    opens_after_maintenance,
)
from controller.gridengine.oar.submitter import OarSubmitter
from controller.gridengine.parsing import grouped
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.jobs import Job
from controller.model.snapshot import Snapshot
from controller.settings.schema import ClusterSettings, SshSettings

_NO_MARK = f"{MARK_PROPERTY}="
DUE_SOON_S = 20
_IS_CLOSED = f"{marked(Mark.CLOSED)} AND available_upto = {CLOSED_UPTO}"
_STAYS_OUT = "state <> 'Alive' AND next_state <> 'Alive'"
_WITHOUT_PLAN = "nodes wake up to 10 minutes early, no job gets a stand-in, and best-effort jobs wake nothing"


class Oar(Adapter):
    status_program = "oarstat"
    cluster_variables = ("OARCONFFILE",)
    job_variables = JobVariables(host_file="OAR_NODEFILE")
    submitter_class = OarSubmitter
    inspector_class = OarInspector

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands: Commands = Commands(cluster, ssh)
        self.lease = OarLease(self._commands)
        self._reader = Reader(self._commands, cluster)
        self._state: ClusterState | None = None
        self._property_lock = threading.Lock()

    def read(self) -> Snapshot:
        snapshot = self._reader.read()
        self._state = ClusterState.of(snapshot)
        return dataclasses.replace(snapshot, suitable_nodes=functools.partial(_suitable_nodes, self._state))

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        return functools.partial(demand_of, ClusterState.of(snapshot))

    def drain(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        return self._drain(node, queues, f"{ALIVE} AND drain = 'NO'")

    def drain_beside_admins(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        return self._drain(node, queues, ALIVE)

    def _drain(self, node: str, queues: frozenset[str], condition: str) -> frozenset[str]:
        resources = in_service(self._known(node))
        if self._state and self._state.config.ignores_sleepers:
            raise GridnapError(f"OAR ignores available_upto until {WAKE_HOOK} is set; see `gridnap check`")
        self._add_mark_property(node)
        if not self._switch_closed(resources, condition):
            return queues
        # The barrier. A round that began before the close can still start a job; a state is applied only after it.
        if not self._commands.change(f"{among(resources)} AND {ALIVE}", "--state", "Alive"):
            raise GridnapError("someone has changed its state")
        return frozenset()

    def _switch_closed(self, resources: Sequence[Resource], condition: str, *parts: str) -> bool:
        """True if any is closed now, perhaps by an earlier try whose answer was lost."""
        still_open = [resource for resource in resources if not resource.is_closed_by_us()]
        is_closed = len(still_open) < len(resources)
        for upto, alike in grouped(still_open, lambda resource: resource.available_upto).items():
            changes = "-p", _mark(Mark.CLOSED, f"{Mark.UNTIL}{upto}", *parts), "-p", f"available_upto={CLOSED_UPTO}"
            is_closed |= self._commands.change(f"{among(alike)} AND {condition} AND available_upto = {upto}", *changes)
        return is_closed

    def enter_standby(self, node: str, *, beside_admins: bool = False) -> None:
        resources = in_service(self._known(node))
        # Absent kills a node's jobs, so the last look and the change are one command.
        is_empty = all_unused(resources, time.time() + DUE_SOON_S)
        for upto, alike in grouped(resources, Resource.kept_upto).items():
            is_ours = f"{among(alike)} AND {_IS_CLOSED} AND {ALIVE}" + ("" if beside_admins else " AND drain = 'NO'")
            changes = "--state", "Absent", "-p", _mark(Mark.CLOSED, f"{Mark.UNTIL}{upto}", Mark.ABSENT)
            if not self._commands.change(f"{is_ours} AND {is_empty}", *changes):
                raise GridnapError("it has gained a job, or someone has changed it")

    def keep_disable(self, node: str) -> None:
        """An admin's `-m off` sets Alive and brings back last_available_upto, so our close waits for it there."""
        resources, state = self._known(node), cast(ClusterState, self._state)
        if Mark.OLD_DRAIN in (marks_of(resources) or ()):
            self._undo_old_drain(among(resources))
        at_risk = (resource for resource in resources if opens_after_maintenance(resource, state))
        for last, alike in grouped(at_risk, lambda resource: resource.last_available_upto).items():
            changes = (
                "-p",
                _mark(Mark.CLOSED, f"{Mark.UNTIL}{last}", Mark.ABSENT),
                "-p",
                f"last_available_upto={CLOSED_UPTO}",
            )
            self._commands.change(f"{among(alike)} AND {marked(Mark.ABSENT)} AND {_has_uptos(0, last)}", *changes)

    def exclude_from_scheduling(self, node: str, *, is_final: bool) -> bool:
        resources = in_service(self._fetch(node))
        if has_old_close(resources):
            return True
        return self._switch_closed(resources, f"{marked(Mark.ABSENT)} AND available_upto > 0", Mark.ABSENT)

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        resources = self._fetch(node)
        own, marks = among(resources), marks_of(resources)
        if marks is None:
            return
        if Mark.OLD_UPTO in marks:
            self._undo_old_upto(resources)
        if Mark.CLOSED in marks and (queues or not keep_mark):
            self._switch_open(resources, is_up=not keep_mark)
        if keep_mark:
            if Mark.OLD_DRAIN in marks and not self._undo_old_drain(own):
                self._forget_old_drain(resources, queues)
            return
        if Mark.ABSENT in marks:
            is_absent = "(next_state = 'Absent' OR (state = 'Absent' AND next_state = 'UnChanged'))"
            is_ours = f"{is_absent} AND {marked(Mark.ABSENT)} AND available_upto > 0"
            self._commands.change(f"{own} AND {is_ours}", "--state", "Alive")
        if Mark.OLD_DRAIN in marks and queues:  # else ours was undone, and any drain is a later one
            self._commands.change(f"{own} AND {marked(Mark.OLD_DRAIN)}", "-p", "drain=NO", "-p", _NO_MARK)
        self._commands.change(own, "-p", _NO_MARK)

    def retire(self, node: str) -> str:
        """Dead first, since OAR plans jobs on an Absent node as soon as its available_upto is back."""
        resources = self._fetch(node)
        own, live = among(resources), in_service(resources)
        is_in_maintenance = live and not (any(resource.available_upto for resource in live) or has_old_close(live))
        if live and not is_in_maintenance:
            is_empty = all_unused(resources, 0)  # Dead kills a node's jobs
            if not self._commands.change(f"{among(live)} AND {is_empty}", "--state", "Dead"):
                raise GridnapError("OAR has a job on it; try again once that job has ended")
        if not is_in_maintenance and any(resource.state != "Dead" for resource in self._fetch(node)):
            raise NotYetError("OAR has yet to set it Dead")
        if (marks := marks_of(resources)) is not None:
            if Mark.OLD_UPTO in marks:
                self._undo_old_upto(resources)
            if Mark.OLD_DRAIN in marks:
                self._commands.change(f"{own} AND {marked(Mark.OLD_DRAIN)}", "-p", "drain=NO")
            self._switch_open(resources, is_up=True)
            self._commands.change(own, "-p", _NO_MARK)
        if is_in_maintenance:
            return "it stays in maintenance in OAR"
        return "it is Dead in OAR, so that no job is planned on it"

    def _switch_open(self, resources: Sequence[Resource], *, is_up: bool) -> None:
        """An available_upto that someone else has set since stays."""
        marked_ones = [resource for resource in resources if resource.has_mark(Mark.CLOSED)]
        for upto, alike in grouped(marked_ones, Resource.kept_upto).items():
            # After an admin's `-m on`, their `-m off` brings back our close. Only a node that is down needs that.
            if any(own.last_available_upto == CLOSED_UPTO for own in alike):
                is_aside = f"{among(alike)} AND last_available_upto = {CLOSED_UPTO}"
                is_needless = is_aside if is_up else f"{is_aside} AND available_upto > 0"
                self._commands.change(is_needless, "-p", f"last_available_upto={upto}")
            may_open = _IS_CLOSED if is_up else f"{_IS_CLOSED} AND {_STAYS_OUT}"
            changes = "-p", f"available_upto={upto}", "-p", _mark(*{Mark.ABSENT} & (marks_of(alike) or set()))
            is_open = self._commands.change(f"{among(alike)} AND {may_open}", *changes)
            if not is_open and any(map(Resource.is_closed_by_us, alike)):
                raise GridnapError("someone has changed its state")

    def _forget_old_drain(self, resources: Sequence[Resource], queues: frozenset[str]) -> None:
        if queues and any(own.is_drained and own.has_mark(Mark.OLD_DRAIN) for own in resources):
            raise GridnapError("someone has changed its state")
        if not queues:  # an admin has undone it, and the mark would pass their next one off as ours
            is_undone = f"{among(resources)} AND {ALIVE} AND {marked(Mark.OLD_DRAIN)} AND drain = 'NO'"
            self._commands.change(is_undone, "-p", _mark())

    def _undo_old_drain(self, own: str) -> bool:
        """Drained, it would attract no job, and nothing would ever wake it."""
        is_in_standby = f"state = 'Absent' AND {marked(Mark.OLD_DRAIN)} AND {marked(Mark.ABSENT)}"
        return self._commands.change(f"{own} AND {is_in_standby}", "-p", "drain=NO", "-p", _mark(Mark.ABSENT))

    def _undo_old_upto(self, resources: Sequence[Resource]) -> None:
        marked_ones = (resource for resource in resources if resource.has_mark(Mark.OLD_UPTO))
        by_uptos = grouped(marked_ones, lambda own: (own.last_available_upto, own.kept_upto(Mark.OLD_LAST_UPTO)))
        for (upto, last), alike in by_uptos.items():
            is_ours = f"{marked(Mark.OLD_UPTO)} AND {_has_uptos(0, upto)} AND NOT {IN_MAINTENANCE}"
            changes = "-p", f"available_upto={upto}", "-p", f"last_available_upto={last}"
            self._commands.change(f"{among(alike)} AND {is_ours}", *changes)
        self._commands.change(f"{among(resources)} AND {marked(Mark.OLD_UPTO)}", "-p", _mark(Mark.ABSENT))

    def answers(self, node: str) -> bool:
        state = self._state
        host = self._known(node)[0].host if state and node in state.resources_of else node
        return self._commands.port_answers(host, state.config.node_port if state else 6667, is_ssh=True)

    def restore(self, node: str, queues: frozenset[str]) -> None:
        is_suspected = "state = 'Suspected' AND next_state = 'UnChanged' AND drain = 'NO'"
        self._commands.change(f"{among(self._known(node))} AND {is_suspected}", "--state", "Alive")

    def take_hint(self, nodes: Collection[str], user: str, *, is_admin: bool) -> None:
        if (is_admin or user == HOOK_USER) and (state := self._state):
            self._reader.take_hint([state.resources_of[node][0].host for node in nodes if node in state.resources_of])

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        state = ClusterState.of(snapshot)
        config = state.config
        findings = [*config.dangers(), *config.advice(wakes_for_best_effort=self._cluster.wake_for_best_effort)]
        if any("besteffort" in job.types for job in state.jobs):
            findings += config.advice_on_best_effort()
        if state.why_no_plan:
            problem = f"OAR's database cannot be read ({state.why_no_plan}), so {_WITHOUT_PLAN}"
            findings.append(Finding(problem, "run gridnap as root or as oar, where psql is installed", is_fault=False))
        if (tried := self._commands.run("oarnodesetting", "-V")).status != 0:
            problem = f"this user cannot run oarnodesetting ({tried.complaint})"
            findings.append(Finding(problem, "run gridnap as root or as oar, where the oar-server package is"))
        if absent := tuple(name for name, node in snapshot.nodes.items() if node.disabled == OTHERS_STANDBY):
            problem = f"{OTHERS_STANDBY}, so gridnap will not wake it, yet OAR plans jobs on it"
            mend = "oarnodesetting -h NODE -m on keeps jobs off it; or boot it and set it Alive"
            findings.append(Finding(problem, mend, absent, is_fault=False))
        return findings

    def _known(self, node: str) -> list[Resource]:
        if self._state is None or node not in self._state.resources_of:
            raise GridnapError("OAR does not list it")
        return self._state.resources_of[node]

    def _fetch(self, node: str) -> list[Resource]:
        resources = self._commands.select(among(self._known(node)))
        if not resources:
            raise GridnapError("OAR no longer lists it")
        return resources

    def _add_mark_property(self, node: str) -> None:
        with self._property_lock:
            if MARK_PROPERTY in self._known(node)[0].properties or MARK_PROPERTY in self._fetch(node)[0].properties:
                return
            self._commands.output("oarproperty", "--varchar", "--add", MARK_PROPERTY)


def _suitable_nodes(state: ClusterState, job: Job, nodes: Collection[str]) -> list[str]:
    """By the job's properties, unless they are beyond us."""
    if (test := parse_filter(cast(ListedJob, job.request).properties)) is None:
        return list(nodes)
    return [node for node in nodes if any(test(own.properties) for own in state.resources_of.get(node, ()))]


def _has_uptos(upto: int, last: int) -> str:
    return f"available_upto = {upto} AND last_available_upto = {last}"


def _mark(*parts: str) -> str:
    return f"{MARK_PROPERTY}={'%'.join([MARK_PREFIX, *parts])}"
