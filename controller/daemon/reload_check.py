"""Whether new settings may take the running ones' place.

It runs as a process of its own. So it has a deadline, leaves no thread or connection in the daemon, and tries the very
code that a reload would start.
"""

import json
import os
import socket
import sys
from collections.abc import Collection, Iterator

from pydantic import TypeAdapter

from controller import names
from controller.allocator.node.states import InService, is_closed_for_packing
from controller.daemon.checks.secret_files import named_files
from controller.daemon.journal import stored_records
from controller.daemon.notify.destinations import destinations_of
from controller.daemon.reload import SettingsSource, to_json
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.ledger.database import Ledger
from controller.power.checks import check_site_commands
from controller.settings.schema import Settings
from controller.settings.wiring import missing_devices, shared_devices
from controller.tariffs.loading import load_rates


def main() -> None:
    """Prints JSON: the text of the objections, or else the new settings."""
    running, busy_pools = TypeAdapter(tuple[SettingsSource, list[str]]).validate_python(json.load(sys.stdin))
    try:
        source = SettingsSource.read(running.path, forces_dry_run=running.forces_dry_run)
        verdict = "\n".join(_objections(source.settings(), running.settings(), busy_pools)) or source.document
    except GridnapError as error:
        verdict = str(error)
    sys.stdout.buffer.write(to_json(verdict))
    sys.stdout.flush()
    os._exit(0)  # an SSH connection's threads are not waited for


def _objections(new: Settings, old: Settings, busy_pools: Collection[str]) -> Iterator[str]:
    if new.state_dir.resolve() != old.state_dir.resolve():
        yield "state_dir has changed; stop the daemon, move the folder, and start it again"
        return
    yield from stranded_nodes(new, old, will_stop=True)
    yield from _stranded_work(new, old, busy_pools)
    # A fault that the daemon lives with already must not stand in the way of another's mend.
    known = set(_faults(old))
    yield from dict.fromkeys(fault for fault, node in _faults(new) if (fault, node) not in known)
    yield from _unreachable(new, old)


def stranded_nodes(new: Settings, old: Settings, *, will_stop: bool = False) -> Iterator[str]:
    """A daemon that stops reopens what packing has closed."""
    ours = {
        (cluster, name)
        for cluster, own in stored_records(old.state_dir).items()
        for name, node in own.nodes.items()
        if node.ours.loan
        or not (isinstance(node.state, InService) or (will_stop and is_closed_for_packing(node.state)))
    }
    if lost := [name for _, cluster, name in _wakeable(old) - _wakeable(new) if (cluster, name) in ours]:
        cause = "a dry run" if new.dry_run else "the new settings"
        yield f"{names.fold(lost)}: asleep, closed or lent by us, which {cause} could not undo; `gridnap release` first"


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
