"""Leaves the sleepers so that no job dies on them while there is no daemon."""

import copy
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from controller import names
from controller.allocator.called_wakes import is_switched_on
from controller.allocator.node.node import LONGEST_BOOT_S
from controller.allocator.node.states import COMING, SLEEPING, WAKING, InService, PoweringOff
from controller.allocator.prolog import is_unchecked
from controller.allocator.records import Records
from controller.clock import Clock
from controller.daemon.checks.resume_program import check_resume_program
from controller.daemon.drivers import real_drivers
from controller.daemon.offline.packed_nodes import reopen_packed_nodes
from controller.daemon.offline.sleepers import nodes_of_other_daemons, readable_records
from controller.daemon.offline.waker import TICK_S, OfflineWaker
from controller.daemon.runtime import Daemon
from controller.daemon.wake_list import WakeList, records_of
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import (
    ResumeProgram,
    has_resume_program,
    keep_reservations_off_closed_sleepers,
    reservable_sleepers,
    reserved_sleepers,
    resume_program_of,
    undrained_sleepers,
)
from controller.model.snapshot import Snapshot, Standby
from controller.power.gauges import RealGauges
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import InUseError, own_state_dir

# With the daemon's roll-back and its last alerts, these and a boot fit the TimeoutStopSec of config/gridnap.service.
SELF_TEST_WITHIN_S = 30.0
DRAIN_WITHIN_S = 60.0
LAST_DRAINS_S = 5.0
_AWAITED = *COMING, PoweringOff

log = logging.getLogger(__name__)


def after_last_cycle(daemon: Daemon) -> set[str]:
    """Returns the sleepers that are left to ResumeProgram."""
    with daemon.state() as state:
        records = records_of(state)  # newer than a journal that cannot be written
        snapshots = {name: run.cluster.snapshot for name, run in state.items()}
    reopen_packed_nodes(daemon.settings, records)
    stop = _Stop(daemon.settings, records)
    if any(not isinstance(node.state, InService) for own in records.values() for node in own.nodes.values()):
        stop.drain_unwakeable()
        stop.wake_reserved(snapshots)
    return stop.left_to_resume_program


def after_lost_daemon(settings: Settings) -> None:
    try:
        with own_state_dir(settings.state_dir):
            records = readable_records(settings)
            is_reopened = reopen_packed_nodes(settings, records)
            stop = _Stop(settings, records)
            stop.drain_unwakeable()
            stop.wake_reserved(dict(_read_engines_without_hooks(settings)))
    except InUseError:
        log.info("A daemon is running, and wakes its sleepers.")
        return
    if not stop.is_safe:
        raise GridnapError("a job that is given a sleeper may fail; start the daemon, or run `gridnap release`")
    if not is_reopened:
        raise GridnapError("running nodes are still closed to jobs; start the daemon, or run `gridnap release`")


def _read_engines_without_hooks(settings: Settings) -> Iterator[tuple[str, Snapshot]]:
    for cluster in itertools.filterfalse(has_resume_program, settings.clusters):
        try:
            yield cluster.name, open_engine(cluster, settings.ssh_of(cluster)).read()
        except GridnapError as error:
            log.error("%s: its reserved sleepers stay asleep: %s", cluster.name, error)


class _Stop:
    """The caller owns the state folder. The drains are marked as ours, so the next daemon or release ends them."""

    def __init__(self, settings: Settings, records: Mapping[str, Records]) -> None:
        self._settings, self._records = settings, records
        self._clusters = () if settings.dry_run else settings.clusters
        self._known = {own.name: (records.get(own.name) or Records()).nodes for own in self._clusters}
        self._wake_list_owner = ""
        self.is_safe = True
        self.left_to_resume_program: set[str] = set()

    def drain_unwakeable(self) -> None:
        """Drains the sleepers that ResumeProgram cannot wake, and switches on those that a job waits for."""
        to_drain: set[str] = set()
        closed: set[str] = set()
        clusters: list[str] = []
        self._close_unchecked(Standby.NO)  # first, since a prolog that has lost its daemon soon lets its job start
        for cluster in filter(has_resume_program, self._clusters):
            try:
                snapshot = open_engine(cluster, self._settings.ssh_of(cluster)).read()
                if (program := resume_program_of(snapshot)) and (sleepers := self._own_sleepers(cluster, snapshot)):
                    uncalled = {name for name in sleepers if snapshot.nodes[name].standby is not Standby.CALLED}
                    closed |= uncalled - undrained_sleepers(snapshot)
                    for reason, nodes in self._why_unwakeable(cluster, program, uncalled - closed).items():
                        said = "%s: closed to jobs until `gridnap run` or `gridnap release`: %s"
                        log.warning(said, names.fold(nodes), reason)
                        to_drain |= nodes
                    self.left_to_resume_program |= uncalled - to_drain - closed
                    clusters.append(cluster.name)
                    if reservable_sleepers(snapshot) & (to_drain | closed):
                        keep_reservations_off_closed_sleepers(cluster, self._settings.ssh_of(cluster))
            except GridnapError as error:
                log.error("%s: its sleepers stay open to jobs: %s", cluster.name, error)
                self.is_safe = False
        if clusters:
            self._drain_and_wake(clusters, to_drain, closed)
            # Only now that they are switched on: Slurm would set down one that never booted.
            self._close_unchecked(Standby.NO, Standby.CALLED)
        if left := self.left_to_resume_program:
            log.info("%s: left to `gridnap nudge`, which wakes within holds and limits", names.fold(left))

    def _close_unchecked(self, *standbys: Standby) -> None:
        """Drains Slurm's woken nodes that have not passed their health commands, and requeues the jobs there."""
        for cluster in self._clusters:
            known = self._known[cluster.name]
            unchecked = {n for n, group in cluster.groups.items() if n in known and is_unchecked(group, known[n].state)}
            if cluster.engine != "slurm" or not unchecked:
                continue
            engine, closed = open_engine(cluster, self._settings.ssh_of(cluster)), []
            try:
                nodes = engine.read().nodes
                for name in (nodes.keys() & unchecked) - nodes_of_other_daemons(self._settings, cluster).keys():
                    seen = nodes[name]
                    is_resumed_by_admin = seen.open_queues and known[name].ours.is_excluded
                    is_due = seen.standby in standbys and not is_resumed_by_admin
                    if is_due and engine.exclude_from_scheduling(name, is_final=True):
                        closed += [name] if seen.open_queues or seen.has_jobs else []
            except GridnapError as error:
                said = "%s: jobs may start on nodes that have not passed their health commands: %s"
                log.error(said, cluster.name, error)
                self.is_safe = False
            if closed:
                said = "%s: closed to jobs, as it has not passed its health command; those that can be are requeued"
                log.warning(said, names.fold(closed))

    def _own_sleepers(self, cluster: ClusterSettings, snapshot: Snapshot) -> set[str]:
        journalled = {
            name for name, record in self._known[cluster.name].items() if not isinstance(record.state, InService)
        }
        sleepers = (undrained_sleepers(snapshot) | reservable_sleepers(snapshot)) & cluster.groups.keys()
        ours = {name for name in sleepers if name in journalled or snapshot.nodes[name].mark is not None}
        return ours and ours - nodes_of_other_daemons(self._settings, cluster).keys()

    def _why_unwakeable(self, cluster: ClusterSettings, program: ResumeProgram, nodes: set[str]) -> dict[str, set[str]]:
        known = self._known[cluster.name]
        by_reason: dict[str, set[str]] = defaultdict(set)
        if program.is_nudge:  # the wake list has one owner, so another's test fails
            self._wake_list_owner = self._wake_list_owner or program.user
        # One that may never have been halted would need that first.
        halted = {name for name in nodes if name in known and isinstance(known[name].state, SLEEPING + WAKING)}
        if nodes - halted:
            by_reason["the journal does not show it as switched off"] = nodes - halted
        if not halted:
            return by_reason
        try:
            if program.is_nudge:
                WakeList(self._settings.state_dir).write(self._records, self._wake_list_owner)
        except GridnapError as error:
            return by_reason | {str(error): halted}
        boots_s = {name: record.history.boot_s for name, record in known.items() if record.history.boot_s}
        for finding in check_resume_program(self._settings, cluster, program, halted, boots_s, SELF_TEST_WITHIN_S):
            by_reason[finding.problem].update(finding.nodes or halted)
        return by_reason

    def _drain_and_wake(self, clusters: list[str], to_drain: set[str], closed: set[str]) -> None:
        """Slurm has run ResumeProgram for a node that it has called up, and won't again. OAR moves no reservation."""
        records, forsaken = copy.deepcopy(self._records), to_drain | closed
        waker = OfflineWaker(self._settings, records, clusters, lambda seen: reserved_sleepers(seen) & forsaken)
        deadline_s, left = time.monotonic() + DRAIN_WITHIN_S, to_drain
        awaited: set[str] = set()
        with waker.running():
            while time.monotonic() < deadline_s + (LONGEST_BOOT_S if awaited else LAST_DRAINS_S):
                if (unfinished := waker.step(to_drain, gives_up=time.monotonic() > deadline_s)) is not None:
                    booting = {node.name for node in unfinished} & waker.called
                    if booting - awaited:
                        log.info("%s: waking for a reservation; waiting for that", names.fold(booting - awaited))
                    awaited |= booting
                    left = booting | {node.name for node in unfinished if not is_switched_on(node)}
                    if waker.engine_error or not left:
                        break
                time.sleep(TICK_S)
        if left or waker.engine_error:
            log.error("%s could be neither closed nor woken. %s", names.fold(left or to_drain), waker.engine_error)
        if stranded := waker.still_needed():
            log.error("%s: reserved, but held, barred by a limit or not booting", names.fold(stranded))
        self.is_safe &= not (left or stranded or waker.engine_error)

    def wake_reserved(self, snapshots: Mapping[str, Snapshot | None]) -> None:
        """Grid Engine deletes a reservation's waiting jobs at its end, and has no wake hook.

        A daemon runs until those nodes are open, so holds, limits and health commands count as ever.
        """
        settings = self._settings
        reserved = {
            own.name: sleepers
            for own in self._clusters
            if (snapshot := snapshots.get(own.name))
            and (sleepers := _marked_and_reserved(snapshot) & own.groups.keys())
            if not own.groups.keys() & nodes_of_other_daemons(settings, own).keys()  # only that one knows its holds
        }
        if not reserved:
            return
        log.info("%s: waking for a reservation; waiting for that", names.fold(set().union(*reserved.values())))
        records, gauges = copy.deepcopy(self._records), RealGauges(settings)
        daemon = Daemon(settings, real_drivers(settings), Clock(), gauges=gauges, records=records, only=reserved)
        with daemon.state() as state:
            clusters = [state[name].cluster for name in reserved]
        for cluster in clusters:
            cluster.wakes_all_reserved = True
        nodes = [cluster.nodes[name] for cluster in clusters for name in reserved[cluster.name]]

        def is_waking() -> bool:
            is_unread = any(cluster.reading is None for cluster in clusters)
            return is_unread or any(isinstance(node.state, _AWAITED) and not node.is_held for node in nodes)

        daemon.has_work_left = is_waking
        daemon.stop(LONGEST_BOOT_S)
        daemon.run()
        if closed := [node.name for node in nodes if not isinstance(node.state, InService)]:
            log.error("%s: reserved, but held, barred by a limit or not booting", names.fold(closed))


def _marked_and_reserved(snapshot: Snapshot) -> set[str]:
    reserved = set() if snapshot.has_standby else {node for own in snapshot.reservations for node in own.nodes}
    return {name for name, seen in snapshot.nodes.items() if name in reserved and seen.mark is not None}
