"""The OAR adapter. It closes nodes by available_upto, and a property of each resource says what is ours."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from controller.errors import GridnapError
from controller.gridengine.listings import left_to_engine
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.conditions import ALIVE, IN_MAINTENANCE, all_unused, among, marked
from controller.gridengine.oar.config import WAKE_HOOK
from controller.gridengine.oar.lease import OarLease
from controller.gridengine.oar.output import MARK_PREFIX, MARK_PROPERTY, ListedJob, Resource, parse_resources
from controller.gridengine.oar.reader import Reader
from controller.gridengine.oar.stand_ins import StandIns
from controller.gridengine.oar.state import (
    ABSENT,
    CLOSED,
    CLOSED_UPTO,
    DRAINED,
    FORMER,
    OTHERS_STANDBY,
    SHELVED,
    UNTIL,
    ClusterState,
    by_former_upto,
    has_earlier_close,
    in_service,
    is_closed_by_us,
    kept_number,
    marks_of,
    opens_after_maintenance,
    to_snapshot,
    why_unbooked,
)
from controller.gridengine.protocol import DrainResult
from controller.model.demand import Demand, Matcher
from controller.model.findings import Finding
from controller.model.jobs import Job
from controller.model.snapshot import Snapshot
from controller.settings.schema import ClusterSettings, SshSettings

HOOK_USER = "oar"
_NO_MARK = f"{MARK_PROPERTY}="
DUE_SOON_S = 20
_IS_CLOSED = f"{marked(CLOSED)} AND available_upto = {CLOSED_UPTO}"
_STAYS_OUT = "state <> 'Alive' AND next_state <> 'Alive'"


class Oar:
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._cluster = cluster
        self._commands = Commands(cluster, ssh)
        self.lease = OarLease(self._commands)
        self._reader = Reader(self._commands, cluster)
        self._state: ClusterState | None = None
        self._property_lock = threading.Lock()

    def read(self) -> Snapshot:
        state = self._reader.read()
        snapshot, self._state = to_snapshot(state), state
        return self._reader.skipped.told_in(snapshot)

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        state = cast(ClusterState, snapshot.detail)

        def demand(job: Job) -> Demand:
            listed = cast(ListedJob, job.request)
            if job.booking and job.id in state.gantt and not listed.is_reservation:
                return Demand((), str, can_stand_in=StandIns(state, listed))
            return left_to_engine(why_unbooked(state, listed))

        return demand

    def drain(self, node: str, queues: frozenset[str]) -> DrainResult:
        resources = in_service(self._known(node))
        if self._state and self._state.config.ignores_sleepers:
            raise GridnapError(f"OAR ignores available_upto until {WAKE_HOOK} is set; see `gridnap check`")
        self._add_mark_property(node)
        if not self._switch_closed(resources, f"{ALIVE} AND drain = 'NO'"):
            return DrainResult(queues)
        # The barrier. A round that began before the close can still start a job; a state is applied only after it.
        if not self._commands.change(f"{among(resources)} AND {ALIVE}", "--state", "Alive"):
            raise GridnapError("someone has changed its state")
        return DrainResult(frozenset())

    def _switch_closed(self, resources: Sequence[Resource], condition: str, *parts: str) -> bool:
        """True if any is closed now, perhaps by an earlier try whose answer was lost."""
        by_upto, is_closed = defaultdict(list), any(map(is_closed_by_us, resources))
        for resource in (resource for resource in resources if not is_closed_by_us(resource)):
            by_upto[resource.available_upto].append(resource)
        for upto, alike in by_upto.items():
            changes = "-p", _mark(CLOSED, f"{UNTIL}{upto}", *parts), "-p", f"available_upto={CLOSED_UPTO}"
            is_closed |= self._commands.change(f"{among(alike)} AND {condition} AND available_upto = {upto}", *changes)
        return is_closed

    def enter_standby(self, node: str) -> None:
        resources = in_service(self._known(node))
        # Absent kills a node's jobs, so the last look and the change are one command.
        is_empty = all_unused(resources, time.time() + DUE_SOON_S)
        for upto, alike in by_former_upto(resources).items():
            is_ours = f"{among(alike)} AND {_IS_CLOSED} AND drain = 'NO' AND {ALIVE}"
            changes = "--state", "Absent", "-p", _mark(CLOSED, f"{UNTIL}{upto}", ABSENT)
            if not self._commands.change(f"{is_ours} AND {is_empty}", *changes):
                raise GridnapError("it has gained a job, or someone has changed it")

    def request_power_up(self, node: str) -> None:
        """OAR need not know of a boot until it is over."""

    def keep_disable(self, node: str) -> None:
        """An admin's `-m off` sets Alive and brings back last_available_upto, so our close waits for it there."""
        resources, state = self._known(node), cast(ClusterState, self._state)
        if DRAINED in (marks_of(resources) or ()):
            self._undrain_parked(among(resources))
        by_last = defaultdict(list)
        for resource in (resource for resource in resources if opens_after_maintenance(resource, state)):
            by_last[resource.last_available_upto].append(resource)
        for last, alike in by_last.items():
            changes = "-p", _mark(CLOSED, f"{UNTIL}{last}", ABSENT), "-p", f"last_available_upto={CLOSED_UPTO}"
            self._commands.change(f"{among(alike)} AND {marked(ABSENT)} AND {_has_uptos(0, last)}", *changes)

    def exclude_from_scheduling(self, node: str, *, is_final: bool) -> bool:
        resources = in_service(self._fetch(node))
        if has_earlier_close(resources):
            return True
        return self._switch_closed(resources, f"{marked(ABSENT)} AND available_upto > 0", ABSENT)

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        resources = self._fetch(node)
        own, marks = among(resources), marks_of(resources)
        if marks is None:
            return
        if SHELVED in marks:
            self._unshelve(resources)
        if CLOSED in marks and (queues or not keep_mark):
            self._switch_open(resources, is_up=not keep_mark)
        if keep_mark:
            if DRAINED in marks and not self._undrain_parked(own):
                self._forget_drain(resources, queues)
            return
        if ABSENT in marks:
            is_absent = "(next_state = 'Absent' OR (state = 'Absent' AND next_state = 'UnChanged'))"
            is_ours = f"{is_absent} AND {marked(ABSENT)} AND available_upto > 0"
            self._commands.change(f"{own} AND {is_ours}", "--state", "Alive")
        if DRAINED in marks and queues:  # else ours was undone, and any drain is a later one
            self._commands.change(f"{own} AND {marked(DRAINED)}", "-p", "drain=NO", "-p", _NO_MARK)
        self._commands.change(own, "-p", _NO_MARK)

    def _switch_open(self, resources: Sequence[Resource], *, is_up: bool) -> None:
        """An available_upto that someone else has set since stays."""
        marked_ones = [resource for resource in resources if CLOSED in (resource.mark or ())]
        for upto, alike in by_former_upto(marked_ones).items():
            # After an admin's `-m on`, their `-m off` brings back our close. Only a node that is down needs that.
            if any(own.last_available_upto == CLOSED_UPTO for own in alike):
                is_aside = f"{among(alike)} AND last_available_upto = {CLOSED_UPTO}"
                is_needless = is_aside if is_up else f"{is_aside} AND available_upto > 0"
                self._commands.change(is_needless, "-p", f"last_available_upto={upto}")
            may_open = _IS_CLOSED if is_up else f"{_IS_CLOSED} AND {_STAYS_OUT}"
            changes = "-p", f"available_upto={upto}", "-p", _mark(*{ABSENT} & (marks_of(alike) or set()))
            is_open = self._commands.change(f"{among(alike)} AND {may_open}", *changes)
            if not is_open and any(map(is_closed_by_us, alike)):
                raise GridnapError("someone has changed its state")

    def _forget_drain(self, resources: Sequence[Resource], queues: frozenset[str]) -> None:
        if queues and any(own.is_drained and DRAINED in (own.mark or ()) for own in resources):
            raise GridnapError("someone has changed its state")
        if not queues:  # an admin has undone it, and the mark would pass their next one off as ours
            is_undone = f"{among(resources)} AND {ALIVE} AND {marked(DRAINED)} AND drain = 'NO'"
            self._commands.change(is_undone, "-p", _mark())

    def _undrain_parked(self, own: str) -> bool:
        """Drained, it would attract no job, and nothing would ever wake it."""
        is_parked = f"state = 'Absent' AND {marked(DRAINED)} AND {marked(ABSENT)}"
        return self._commands.change(f"{own} AND {is_parked}", "-p", "drain=NO", "-p", _mark(ABSENT))

    def _unshelve(self, resources: Sequence[Resource]) -> None:
        shelved = defaultdict(list)
        for resource in (resource for resource in resources if SHELVED in (resource.mark or ())):
            shelved[resource.last_available_upto, kept_number(resource, FORMER)].append(resource)
        for (upto, last), alike in shelved.items():
            is_ours = f"{marked(SHELVED)} AND {_has_uptos(0, upto)} AND NOT {IN_MAINTENANCE}"
            changes = "-p", f"available_upto={upto}", "-p", f"last_available_upto={last}"
            self._commands.change(f"{among(alike)} AND {is_ours}", *changes)
        self._commands.change(f"{among(resources)} AND {marked(SHELVED)}", "-p", _mark(ABSENT))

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
        config = cast(ClusterState, snapshot.detail).config
        findings = [*config.dangers(), *config.advice(wakes_for_best_effort=self._cluster.wake_for_best_effort)]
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
        resources = parse_resources(self._commands.output("oarnodes", "-J", "--sql", among(self._known(node))))
        if not resources:
            raise GridnapError("OAR no longer lists it")
        return resources

    def _add_mark_property(self, node: str) -> None:
        with self._property_lock:
            if MARK_PROPERTY in self._known(node)[0].properties or MARK_PROPERTY in self._fetch(node)[0].properties:
                return
            self._commands.output("oarproperty", "--varchar", "--add", MARK_PROPERTY)


def _has_uptos(upto: int, last: int) -> str:
    return f"available_upto = {upto} AND last_available_upto = {last}"


def _mark(*parts: str) -> str:
    return f"{MARK_PROPERTY}={'%'.join([MARK_PREFIX, *parts])}"
