"""Whether new settings may take the running ones' place.

It runs as a process of its own. So it has a deadline, leaves no thread or connection in the daemon, and tries the very
code that a reload would start.
"""

import contextlib
import os
import pickle
import socket
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from controller import names
from controller.allocator.phases import OPEN_PHASES
from controller.cli.settings_source import SettingsSource
from controller.daemon.journal import Journal
from controller.daemon.notify.destinations import destinations_of
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.ledger.database import Ledger
from controller.power.checks import check_site_commands
from controller.runner.local import LocalRunner
from controller.settings.schema import Settings
from controller.settings.wiring import missing_devices, shared_devices
from controller.state.store import StateStore
from controller.tariffs.loading import load_rates

DEADLINE_S = 120.0
# `running` is imported to prove that it can be. -P keeps the working folder off the path.
_PROGRAM = "import controller.cli.running, controller.cli.vetting; controller.cli.vetting.answer()"


def vet_file(running: SettingsSource, busy_pools: Collection[str]) -> SettingsSource:
    """Returns the file as it is now, or raises GridnapError with what is wrong with it."""
    question = pickle.dumps((running, busy_pools))
    result = LocalRunner().run([sys.executable, "-P", "-c", _PROGRAM], DEADLINE_S, question)
    if result.status:
        last_words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GridnapError(f"they could not be tried: {last_words or result.complaint}")
    verdict: SettingsSource | str = pickle.loads(result.stdout)
    if isinstance(verdict, str):
        raise GridnapError(verdict)
    return verdict


def answer() -> None:
    running, busy_pools = pickle.load(sys.stdin.buffer)
    try:
        source = SettingsSource.read(running.path, forces_dry_run=running.forces_dry_run)
        verdict = "\n".join(_objections(source.settings(), running.settings(), busy_pools)) or source
    except GridnapError as error:
        verdict = str(error)
    pickle.dump(verdict, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # an SSH connection's threads are not waited for


def _objections(new: Settings, old: Settings, busy_pools: Collection[str]) -> Iterator[str]:
    if new.state_dir.resolve() != old.state_dir.resolve():
        yield "state_dir has changed; stop the daemon, move the folder, and start it again"
        return
    yield from stranded_nodes(new, old)
    yield from _stranded_work(new, old, busy_pools)
    # A fault that the daemon lives with already must not stand in the way of another's mend.
    known = set(_faults(old))
    yield from dict.fromkeys(fault for fault, node in _faults(new) if (fault, node) not in known)
    yield from _unreachable(new, old)


def stranded_nodes(new: Settings, old: Settings) -> Iterator[str]:
    with contextlib.closing(StateStore(old.state_dir)) as store:
        records = Journal(store, "").records()
    ours = {
        (cluster, name)
        for cluster, own in records.items()
        for name, node in own.nodes.items()
        if node.phase not in OPEN_PHASES or node.loan
    }
    still_wakeable = _wakeable(new)
    if lost := [name for _, cluster, name in _wakeable(old) - still_wakeable if (cluster, name) in ours]:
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
    for name in sorted(busy_pools):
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
    problems = [*load_rates(settings.energy).problems, *_unreadable_files(settings)]
    problems += destinations_of(settings.alerts)[1] if settings.alerts else ()
    yield from ((problem, "") for problem in problems)


def _unreadable_files(table: BaseModel) -> Iterator[str]:
    for key, value in table:
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, BaseModel):
                yield from _unreadable_files(item)
            elif isinstance(item, Path) and key != "state_dir" and (item.is_dir() or not os.access(item, os.R_OK)):
                yield f"{key}: {item} is not a file that the daemon can read"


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
