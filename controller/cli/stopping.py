"""Leaves Slurm's sleepers so that no job dies on them while there is no daemon."""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from controller import names
from controller.allocator.phases import OPEN_PHASES, SLEEPING_PHASES, WAKING_PHASES
from controller.cli.outside import real_outside
from controller.cli.resume_check import check_resume_program
from controller.cli.unattended import nodes_of_other_daemons, readable_records
from controller.cli.waking_alone import TICK_S, LoneWaker, is_switched_on
from controller.cycle import Records
from controller.daemon.loop import Daemon
from controller.daemon.wake_list import WakeList, records_of
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import has_resume_program, resume_program_of, undrained_sleepers
from controller.model.snapshot import Snapshot, Standby
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import InUseError, own_state_dir

# With the daemon's roll-back and its last alerts, these fit the TimeoutStopSec of config/gridnap.service.
SELF_TEST_WITHIN_S = 30.0
DRAIN_WITHIN_S = 60.0
LAST_DRAINS_S = 5.0

log = logging.getLogger(__name__)


class Leaving(NamedTuple):
    is_safe: bool
    left_to_resume_program: set[str]


def leave_sleepers_of(daemon: Daemon) -> set[str]:
    """After its last cycle. Returns those that are left to ResumeProgram."""
    with daemon.state() as state:
        records = records_of(state)  # newer than a journal that cannot be written
    if all(node.phase in OPEN_PHASES for own in records.values() for node in own.nodes.values()):
        return set()
    return _leave(daemon.settings, records).left_to_resume_program


def after_lost_daemon(settings: Settings) -> None:
    try:
        with own_state_dir(settings.state_dir):
            is_safe = _leave(settings, readable_records(settings)).is_safe
    except InUseError:
        log.info("A daemon is running, and wakes its sleepers.")
        return
    if not is_safe:
        raise GridnapError("a job that Slurm gives a sleeper may fail; start the daemon, or run `gridnap release`")


def _leave(settings: Settings, records: Mapping[str, Records]) -> Leaving:
    """Drains those that ResumeProgram cannot wake, and switches on those that a job waits for.

    The caller owns the state folder. The drains are marked as ours, so the next daemon or release ends them.
    """
    to_drain: set[str] = set()
    left: set[str] = set()
    has_sleepers, is_safe = False, True
    for cluster in () if settings.dry_run else filter(has_resume_program, settings.clusters):
        try:
            snapshot = open_engine(cluster, settings.ssh_of(cluster)).read()
            if sleepers := _own_sleepers(settings, cluster, snapshot, records.get(cluster.name) or Records()):
                uncalled = {name for name in sleepers if snapshot.nodes[name].standby is not Standby.CALLED}
                to_drain |= set(_unwakeable(settings, cluster, snapshot, records, uncalled))
                left |= uncalled - to_drain
                has_sleepers = True
        except GridnapError as error:
            log.error("%s: its sleepers stay open to jobs, since the engine cannot be read: %s", cluster.name, error)
            is_safe = False
    if has_sleepers:
        is_safe &= _drain_and_wake(settings, records, to_drain)
    if left:
        log.info("%s: left to Slurm's ResumeProgram, which wakes within holds and limits", names.fold(left))
    return Leaving(is_safe, left)


def _own_sleepers(settings: Settings, cluster: ClusterSettings, snapshot: Snapshot, records: Records) -> set[str]:
    journalled = {name for name, record in records.nodes.items() if record.phase not in OPEN_PHASES}
    sleepers = {
        name
        for name in undrained_sleepers(snapshot) & cluster.groups.keys()
        if name in journalled or snapshot.nodes[name].mark is not None
    }
    return sleepers and sleepers - nodes_of_other_daemons(settings, cluster).keys()


def _unwakeable(
    settings: Settings, cluster: ClusterSettings, snapshot: Snapshot, records: Mapping[str, Records], sleepers: set[str]
) -> Iterator[str]:
    def because(nodes: Collection[str], reason: str) -> Collection[str]:
        if nodes:
            log.warning("%s: drained until `gridnap run` or `gridnap release`: %s", names.fold(nodes), reason)
        return nodes

    program, known = resume_program_of(snapshot), (records.get(cluster.name) or Records()).nodes
    if program is None:
        return
    # One that may never have been halted would need that first.
    halted = {name for name in sleepers if name in known and known[name].phase in SLEEPING_PHASES | WAKING_PHASES}
    yield from because(sleepers - halted, "the journal does not show it as switched off")
    if not halted:
        return
    try:
        if program.is_nudge:
            WakeList(settings.state_dir).write(records, program.user)
    except GridnapError as error:
        yield from because(halted, str(error))
        return
    by_problem: dict[str, set[str]] = defaultdict(set)
    for finding in check_resume_program(settings, cluster, program, halted, SELF_TEST_WITHIN_S):
        by_problem[finding.problem].update(finding.nodes or halted)
    for problem, nodes in by_problem.items():
        yield from because(nodes, problem)


def _drain_and_wake(settings: Settings, records: Mapping[str, Records], to_drain: set[str]) -> bool:
    """Slurm has run ResumeProgram for a node that it has called up, and will not again."""
    waker = LoneWaker(settings, copy.deepcopy(records), real_outside(settings))
    deadline_s, left = time.monotonic() + DRAIN_WITHIN_S, to_drain
    with waker.running():
        while time.monotonic() < deadline_s + LAST_DRAINS_S:
            if (unfinished := waker.step(to_drain, gives_up=time.monotonic() > deadline_s)) is not None:
                left = {node.name for node in unfinished if not is_switched_on(node)}
                if waker.blindness or not left:
                    break
            time.sleep(TICK_S)
    if left or waker.blindness:
        log.error("%s could be neither drained nor switched on. %s", names.fold(left or to_drain), waker.blindness)
    return not (left or waker.blindness)
