"""Whether new settings may take the running ones' place.

It runs as a process of its own. So it has a deadline, leaves no thread or connection in the daemon, and tries the very
code that a reload would start.
"""

import contextlib
import json
import os
import shlex
import socket
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator

from pydantic import TypeAdapter

from controller import names
from controller.allocator.node.states import InService, is_closed_for_packing
from controller.daemon.checks.secret_files import named_files
from controller.daemon.client_reload import STATE_DIR_MOVED
from controller.daemon.journal import stored_records
from controller.daemon.leadership import ClaimedError, ClusterClaim, open_lease, this_process
from controller.daemon.notify.destinations import destinations_of
from controller.daemon.reload import Question, SettingsSource, to_json
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.ledger.database import Ledger
from controller.power.checks import check_site_commands
from controller.settings.file import read_toml
from controller.settings.schema import Settings
from controller.settings.wiring import missing_devices, shared_devices
from controller.tariffs.loading import load_rates


def main() -> None:
    """Prints JSON: the text of the objections, or else the new settings."""
    question = TypeAdapter(Question).validate_python(json.load(sys.stdin))
    running = question.running
    forces_dry_run = running.forces_dry_run if question.forces_dry_run is None else question.forces_dry_run
    try:
        source = SettingsSource(running.path, question.document or read_toml(running.path), forces_dry_run)
        verdict = "\n".join(_objections(source.settings(), running.settings(), question)) or source.document
    except GridnapError as error:
        verdict = str(error)
    sys.stdout.buffer.write(to_json(verdict))
    sys.stdout.flush()
    os._exit(0)  # an SSH connection's threads are not waited for


def _objections(new: Settings, old: Settings, question: Question) -> Iterator[str]:
    if new.state_dir.resolve() != old.state_dir.resolve():
        yield STATE_DIR_MOVED
        return
    yield from stranded_nodes(new, old, will_stop=True)
    yield from _stranded_work(new, old, question.busy_pools)
    # A fault that the daemon lives with already must not stand in the way of another's mend.
    known = set(_faults(old))
    nodes_by_fault = defaultdict(list)
    for fault, node in _faults(new):
        if (fault, node) not in known:
            nodes_by_fault[fault].append(node)
    yield from (f"{names.fold(nodes)}: {fault}" if any(nodes) else fault for fault, nodes in nodes_by_fault.items())
    yield from _unreachable(new, old)
    yield from _taken_nodes(new, old, is_trial=question.is_trial)


def stranded_nodes(new: Settings, old: Settings, *, will_stop: bool = False) -> Iterator[str]:
    """A daemon that stops reopens what packing has closed."""
    ours = {
        (cluster, name)
        for cluster, own in stored_records(old.state_dir).items()
        for name, node in own.nodes.items()
        if node.ours.loan
        or not (isinstance(node.state, InService) or (will_stop and is_closed_for_packing(node.state)))
    }
    dropped = {(cluster, name) for _, cluster, name in _wakeable(old) - _wakeable(new)}
    if lost := names.fold({name for _, name in (ours if new.dry_run else ours & dropped)}):
        cause = "a dry run" if new.dry_run else "the new settings"
        yield (
            f"{lost}: asleep, closed or lent by us, which {cause} could not undo; first run "
            f"`gridnap release {shlex.quote(lost)}`, or for dead nodes `gridnap forget {shlex.quote(lost)}`"
        )


def _taken_nodes(new: Settings, old: Settings, *, is_trial: bool) -> Iterator[str]:
    """Those that are new to us and that another daemon has. A dry run minds only those that it has put to sleep."""
    for own in new.clusters:
        added = {name for name in own.groups if (old.dry_run and not new.dry_run) or not old.node_index.find(name)}
        with contextlib.suppress(GridnapError):  # as at a start, a master that is away hinders nothing
            if added and new.dry_run:
                listed = open_engine(own, new.ssh_of(own)).read().nodes
                if marked := names.fold(name for name in added & listed.keys() if listed[name].mark is not None):
                    yield f"{marked}: closed by a gridnap, and a dry run wakes nothing; `gridnap release` there first"
            elif added:
                for rival, nodes in ClusterClaim(own, open_lease(new, own), this_process()).rivals().items():
                    if rival.is_alive() and rival.pid != os.getppid():
                        yield str(ClaimedError(rival, own.name, nodes))
                    elif rival.is_alive() is None and is_trial:  # a reload itself asks it for a sign of life
                        yield f"{rival} has claimed {names.fold(nodes)}; stop it first, if it still runs"


def _wakeable(settings: Settings) -> set[tuple[str, str, str]]:
    return {
        (cluster.engine, cluster.name, name)
        for cluster in settings.clusters
        for name, group in cluster.groups.items()
        if group.wake_methods_of(name) and not settings.dry_run
    }


def _stranded_work(new: Settings, old: Settings, busy_pools: Collection[str]) -> Iterator[str]:
    def places(settings: Settings) -> dict[str, object]:
        pools = () if settings.dry_run else settings.pools
        return {pool.name: (own.name, own.dispatch.spool) for pool in pools for own in [settings.cluster_of(pool)]}

    before, after = places(old), places(new)
    for name in busy_pools:
        if name in before and before[name] != after.get(name):
            yield f"pool {name} has unfinished graphs, so it must keep its cluster and spool, and cannot be a dry run"
    if busy_pools and old.dispatch.pilot_listen not in (None, new.dispatch.pilot_listen):
        yield "dispatch.pilot_listen cannot change while graphs are unfinished: their pilots would not find it"


def _faults(settings: Settings) -> Iterator[tuple[str, str]]:
    """Those that show without asking any other host, each with a node that has it, if any."""
    groups = [group for cluster in settings.clusters for group in cluster.nodes]
    findings = [*shared_devices(settings), *missing_devices(settings)]
    for finding in (*findings, *(found for group in groups for found in check_site_commands(group))):
        yield from ((f"{finding.problem}; {finding.mend}", node) for node in finding.nodes)
    problems = list(load_rates(settings.energy).problems)
    for key, path in named_files(settings):
        if key != "state_dir" and (path.is_dir() or not os.access(path, os.R_OK)):
            problems.append(f"{key}: {path} is not a file that the daemon can read")
    problems += destinations_of(settings.alerts)[1] if settings.alerts else ()
    yield from ((problem, "") for problem in problems)


def _unreachable(new: Settings, old: Settings) -> Iterator[str]:
    """Only what has changed is tried, so a master or a database that is away does not hinder other changes."""
    routes = [(own.engine, own.master, own.environment, old.ssh_of(own)) for own in old.clusters]
    for own in new.clusters:
        try:
            if (own.engine, own.master, own.environment, new.ssh_of(own)) not in routes:
                open_engine(own, new.ssh_of(own)).read()
        except GridnapError as error:
            yield f"{own.name}: the engine cannot be read: {error}"
    if (new.database, new.database_password_file) != (old.database, old.database_password_file):
        Ledger(new).check_login()
    held_ports = {address.port for address in (old.web.listen, old.dispatch.pilot_listen) if address}
    for key, address in ("web.listen", new.web.listen), ("dispatch.pilot_listen", new.dispatch.pilot_listen):
        try:
            if address and address.port not in held_ports:
                socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET).close()
        except OSError as error:
            yield f"{key}: {error.strerror}"
