"""Leaves the sleepers so that no job dies on them while there is no daemon."""

import copy
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from controller import names
from controller.allocator.called_wakes import is_switched_on
from controller.allocator.node.node import LONGEST_BOOT_S
from controller.allocator.node.states import SLEEPING, WAKING, InService
from controller.allocator.prolog import is_unchecked
from controller.allocator.records import Records
from controller.cli.reserved_wakes import wake_reserved_sleepers
from controller.cli.resume_check import check_resume_program
from controller.cli.unattended import nodes_of_other_daemons, readable_records
from controller.cli.waking_alone import TICK_S, LoneWaker
from controller.daemon.runtime import Daemon
from controller.daemon.wake_list import WakeList, records_of
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import (
    has_resume_program,
    keep_reservations_off_closed_sleepers,
    reservable_sleepers,
    reserved_sleepers,
    resume_program_of,
    undrained_sleepers,
)
from controller.model.snapshot import Snapshot, Standby
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import InUseError, own_state_dir

# With the daemon's roll-back and its last alerts, these fit the TimeoutStopSec of config/gridnap.service.
SELF_TEST_WITHIN_S = 30.0
DRAIN_WITHIN_S = 60.0
LAST_DRAINS_S = 5.0
RESERVED_BOOTS_WITHIN_S = LONGEST_BOOT_S

log = logging.getLogger(__name__)


class Leaving(NamedTuple):
    is_safe: bool
    left_to_resume_program: set[str]


def leave_sleepers_of(daemon: Daemon) -> set[str]:
    """After its last cycle. Returns those that are left to ResumeProgram."""
    with daemon.state() as state:
        records = records_of(state)  # newer than a journal that cannot be written
        snapshots = {name: run.cluster.snapshot for name, run in state.items()}
    if all(isinstance(node.state, InService) for own in records.values() for node in own.nodes.values()):
        return set()
    leaving = _leave(daemon.settings, records)
    wake_reserved_sleepers(daemon.settings, snapshots, records)
    return leaving.left_to_resume_program


def after_lost_daemon(settings: Settings) -> None:
    try:
        with own_state_dir(settings.state_dir):
            records = readable_records(settings)
            is_safe = _leave(settings, records).is_safe
            wake_reserved_sleepers(settings, dict(_read_engines_without_hooks(settings)), records)
    except InUseError:
        log.info("A daemon is running, and wakes its sleepers.")
        return
    if not is_safe:
        raise GridnapError("a job that is given a sleeper may fail; start the daemon, or run `gridnap release`")


def _read_engines_without_hooks(settings: Settings) -> Iterator[tuple[str, Snapshot]]:
    for cluster in itertools.filterfalse(has_resume_program, settings.clusters):
        try:
            yield cluster.name, open_engine(cluster, settings.ssh_of(cluster)).read()
        except GridnapError as error:
            log.error("%s: its reserved sleepers stay asleep: %s", cluster.name, error)


def _leave(settings: Settings, records: Mapping[str, Records]) -> Leaving:
    """Drains those that ResumeProgram cannot wake, and switches on those that a job waits for.

    The caller owns the state folder. The drains are marked as ours, so the next daemon or release ends them.
    """
    to_drain: set[str] = set()
    left: set[str] = set()
    closed: set[str] = set()
    clusters: list[str] = []
    # First, since a prolog that has lost its daemon soon lets its job start.
    is_safe, reader = _close_unchecked(settings, records, Standby.NO), ""
    for cluster in () if settings.dry_run else filter(has_resume_program, settings.clusters):
        try:
            snapshot = open_engine(cluster, settings.ssh_of(cluster)).read()
            if sleepers := _own_sleepers(settings, cluster, snapshot, records.get(cluster.name) or Records()):
                uncalled = {name for name in sleepers if snapshot.nodes[name].standby is not Standby.CALLED}
                closed |= uncalled - undrained_sleepers(snapshot)
                if (program := resume_program_of(snapshot)) and program.is_nudge:
                    reader = reader or program.user  # the wake list has one owner, so another's test fails
                to_drain |= set(_unwakeable(settings, cluster, snapshot, records, uncalled - closed, reader))
                left |= uncalled - to_drain - closed
                clusters.append(cluster.name)
                if reservable_sleepers(snapshot) & (to_drain | closed):
                    keep_reservations_off_closed_sleepers(cluster, settings.ssh_of(cluster))
        except GridnapError as error:
            log.error("%s: its sleepers stay open to jobs: %s", cluster.name, error)
            is_safe = False
    if clusters:
        is_safe &= _drain_and_wake(settings, records, clusters, to_drain, closed)
        # Only now that they are switched on: Slurm would set down one that never booted.
        is_safe &= _close_unchecked(settings, records, Standby.NO, Standby.CALLED)
    if left:
        log.info("%s: left to `gridnap nudge`, which wakes within holds and limits", names.fold(left))
    return Leaving(is_safe, left)


def _close_unchecked(settings: Settings, records: Mapping[str, Records], *standbys: Standby) -> bool:
    """Drains Slurm's woken nodes that have not passed their health commands, and requeues the jobs that wait there."""
    is_safe = True
    for cluster in settings.clusters:
        known = (records.get(cluster.name) or Records()).nodes
        unchecked = {n for n, group in cluster.groups.items() if n in known and is_unchecked(group, known[n].state)}
        if settings.dry_run or cluster.engine != "slurm" or not unchecked:
            continue
        engine, closed = open_engine(cluster, settings.ssh_of(cluster)), []
        try:
            nodes = engine.read().nodes
            for name in (nodes.keys() & unchecked) - nodes_of_other_daemons(settings, cluster).keys():
                seen = nodes[name]
                is_resumed_by_admin = seen.open_queues and known[name].ours.is_excluded
                if (
                    seen.standby in standbys
                    and not is_resumed_by_admin
                    and engine.exclude_from_scheduling(name, is_final=True)
                ):
                    closed += [name] if seen.open_queues or seen.has_jobs else []
        except GridnapError as error:
            log.error("%s: jobs may start on nodes that have not passed their health commands: %s", cluster.name, error)
            is_safe = False
        if closed:
            said = "%s: closed to jobs, as it has not passed its health command; those that can be are requeued"
            log.warning(said, names.fold(closed))
    return is_safe


def _own_sleepers(settings: Settings, cluster: ClusterSettings, snapshot: Snapshot, records: Records) -> set[str]:
    journalled = {name for name, record in records.nodes.items() if not isinstance(record.state, InService)}
    sleepers = {
        name
        for name in (undrained_sleepers(snapshot) | reservable_sleepers(snapshot)) & cluster.groups.keys()
        if name in journalled or snapshot.nodes[name].mark is not None
    }
    return sleepers and sleepers - nodes_of_other_daemons(settings, cluster).keys()


def _unwakeable(
    settings: Settings,
    cluster: ClusterSettings,
    snapshot: Snapshot,
    records: Mapping[str, Records],
    sleepers: set[str],
    reader: str,
) -> Iterator[str]:
    def because(nodes: Collection[str], reason: str) -> Collection[str]:
        if nodes:
            log.warning("%s: closed to jobs until `gridnap run` or `gridnap release`: %s", names.fold(nodes), reason)
        return nodes

    program, known = resume_program_of(snapshot), (records.get(cluster.name) or Records()).nodes
    if program is None:
        return
    # One that may never have been halted would need that first.
    halted = {name for name in sleepers if name in known and isinstance(known[name].state, SLEEPING + WAKING)}
    yield from because(sleepers - halted, "the journal does not show it as switched off")
    if not halted:
        return
    try:
        if program.is_nudge:
            WakeList(settings.state_dir).write(records, reader)
    except GridnapError as error:
        yield from because(halted, str(error))
        return
    boots_s = {name: record.history.boot_s for name, record in known.items() if record.history.boot_s}
    by_problem: dict[str, set[str]] = defaultdict(set)
    for finding in check_resume_program(settings, cluster, program, halted, boots_s, SELF_TEST_WITHIN_S):
        by_problem[finding.problem].update(finding.nodes or halted)
    for problem, nodes in by_problem.items():
        yield from because(nodes, problem)


def _drain_and_wake(
    settings: Settings, records: Mapping[str, Records], clusters: list[str], to_drain: set[str], closed: set[str]
) -> bool:
    """Slurm has run ResumeProgram for a node that it has called up, and will not again. OAR moves no reservation."""
    forsaken = to_drain | closed
    waker = LoneWaker(settings, copy.deepcopy(records), clusters, lambda seen: reserved_sleepers(seen) & forsaken)
    deadline_s, left = time.monotonic() + DRAIN_WITHIN_S, to_drain
    awaited: set[str] = set()
    with waker.running():
        while time.monotonic() < deadline_s + (RESERVED_BOOTS_WITHIN_S if awaited else LAST_DRAINS_S):
            if (unfinished := waker.step(to_drain, gives_up=time.monotonic() > deadline_s)) is not None:
                booting = {node.name for node in unfinished if waker.must_be_opened(node)}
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
    return not (left or stranded or waker.engine_error)
