"""Tests the whole site, and reports all faults together."""

import dataclasses
import grp
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from controller.allocator.records import Records
from controller.daemon import client
from controller.daemon.checks.resume_program import NODES_AT_ONCE, check_resume_program
from controller.daemon.checks.secret_files import exposed_secret_files
from controller.daemon.notify.destinations import destinations_of
from controller.daemon.notify.mail_server import check_server
from controller.daemon.offline.sleepers import readable_records, unattended_sleepers
from controller.dispatch.service.launcher import RealLauncher
from controller.errors import GridnapError, NotYetError
from controller.gridengine.protocol import Engine
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import resume_program_of
from controller.ledger.database import Ledger
from controller.model.findings import Finding
from controller.model.snapshot import EngineNode, Snapshot
from controller.power.checks import check_gauge, check_logins_are_seen, check_node, check_site_commands
from controller.power.gauges import RealGauges
from controller.power.hardware import RealHardware
from controller.power.redfish_http import log_out_of_all
from controller.settings.file import HOW_TO_LIST
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.unlisted import unlisted_nodes
from controller.settings.wiring import missing_devices, shared_devices
from controller.state.lock import is_read_only
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import present_gaps

DAEMON_TIMEOUT_S = 30.0
_NOT_UP = "not up, so what needs a login was not tested"

T = TypeVar("T")


def run_checks(settings: Settings, *, asks_daemon: bool = False) -> list[Finding]:
    """With `asks_daemon`, it also tells of sleepers that no daemon would wake."""
    findings = [*_check_host(settings), *shared_devices(settings), *missing_devices(settings)]
    findings += [*check_rates(settings, time.time()), *check_mail(settings), *exposed_secret_files(settings)]
    findings += check_logins_are_seen(settings)
    records, has_daemon = readable_records(settings), True
    try:
        if asks_daemon:
            client.call(settings.state_dir, "status", DAEMON_TIMEOUT_S)
    except client.NoDaemonError:
        has_daemon = False
    except GridnapError as error:
        findings.append(Finding(str(error), "see its log, and restart it if it hangs"))
    try:
        findings += _in_parallel(lambda own: _check_cluster(settings, own, records, has_daemon), settings.clusters)
        # A silent BMC has been waited for, and told of, once already.
        faulty, gauges = {n for finding in findings if finding.is_fault for n in finding.nodes}, RealGauges(settings)
        sources = [source for source in gauges.sources if source.kind != "node" or source.name not in faulty]
        down = {node for finding in findings if finding.problem == _NOT_UP for node in finding.nodes}
        cut = {n for own in settings.clusters for n, group in own.groups.items() if n in down and group.cuts_outlets(n)}
        findings += _in_parallel(lambda source: check_gauge(gauges, source, may_be_cut=source.name in cut), sources)
    finally:
        log_out_of_all()
    return sorted(_merged(findings), key=lambda finding: not finding.is_fault)


def _in_parallel(check: Callable[[T], Iterable[Finding]], subjects: Iterable[T]) -> list[Finding]:
    """One engine or device that hangs must not hold up the others."""
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        return [finding for found in pool.map(lambda subject: list(check(subject)), subjects) for finding in found]


def _check_host(settings: Settings) -> Iterator[Finding]:
    folder = next(path for path in (settings.state_dir, *settings.state_dir.parents) if os.access(path, os.F_OK))
    if is_read_only(folder):
        yield Finding(f"state_dir: {folder} is read-only, so no node can be put to sleep", "mount it for writing")
    elif not (folder.is_dir() and os.access(folder, os.W_OK)):
        yield Finding(f"state_dir: {folder} is not a folder that this user can write", "run as the daemon's user")
    try:
        if settings.admin_group:
            grp.getgrnam(settings.admin_group)
    except KeyError:
        yield Finding(
            f"admin_group: there is no group {settings.admin_group}", f"groupadd {settings.admin_group}", is_fault=False
        )
    for problem in destinations_of(settings.alerts)[1] if settings.alerts else ():
        yield Finding(f"alerts: {problem}", "`gridnap alert --test` tries each")
    try:
        Ledger(settings).check_login()
    except GridnapError as error:
        yield Finding(str(error), "check database and database_password_file")


def check_rates(settings: Settings, now_s: float) -> Iterator[Finding]:
    rates = load_rates(settings.energy)
    for problem in rates.problems:
        yield Finding(problem, "docs/tariffs.md tells what a series may look like")
    for problem, mend in present_gaps(rates, now_s):
        yield Finding(problem, mend, is_fault=False)


def check_mail(settings: Settings) -> Iterator[Finding]:
    try:
        if settings.mail:
            check_server(settings.mail)
    except GridnapError as error:
        yield Finding(f"mail: {error}", "once it is mended, `gridnap report --mail` sends a report")


def _check_cluster(
    settings: Settings, cluster: ClusterSettings, records: Mapping[str, Records], has_daemon: bool
) -> Iterator[Finding]:
    boots_s = {
        name: node.history.boot_s for own in records.values() for name, node in own.nodes.items() if node.history.boot_s
    }
    ssh = settings.ssh_of(cluster)
    engine, hardware = open_engine(cluster, ssh), RealHardware(cluster, ssh, settings, dry_run=True)
    snapshot: Snapshot | None = None
    try:
        snapshot = engine.read()
        place = f"{cluster.name}: " if len(settings.clusters) > 1 else ""
        found = engine.check(snapshot, boots_s, dry_run=settings.dry_run)
        # A program that is missing, or the site's own, has its finding from the engine.
        program = resume_program_of(snapshot)
        if program and not any(f"{program.setting}=" in own.mend for own in found):
            found += check_resume_program(settings, cluster, program, cluster.groups, boots_s)
        found += engine.try_prolog(settings, snapshot)
        for finding in found:
            yield finding if finding.nodes else dataclasses.replace(finding, problem=place + finding.problem)
        yield from _check_unlisted(settings, cluster, snapshot)
        yield from _check_pools(settings, cluster, snapshot)
        for rule in cluster.lending:
            if problem := snapshot.loans and snapshot.loans.problem(rule.queue, rule.group):
                yield Finding(f"{place}lending: {problem}", "the queue's hostlist must have that host group")
    except GridnapError as error:
        yield Finding(f"{cluster.name}: the engine cannot be read: {error}", "check its master, and `environment`")
    if not has_daemon:
        yield from unattended_sleepers(settings, cluster, snapshot, records)
    seen = snapshot.nodes if snapshot else None
    for group in cluster.nodes:
        yield from check_site_commands(group)

    def check_one(node: str) -> list[Finding]:
        view = seen.get(node) if seen else None
        # Until the engine misses a sleeper, only the mark tells that it is one.
        is_up = None if view is None else view.responding and view.mark is None
        in_engine = [] if seen is None else _check_in_engine(engine, node, view, is_up=bool(is_up))
        return [*in_engine, *check_node(hardware, node, cluster.groups[node], uses_ssh=bool(ssh), is_up=is_up)]

    yield from _in_parallel(check_one, cluster.groups)


def _check_unlisted(settings: Settings, cluster: ClusterSettings, snapshot: Snapshot) -> Iterator[Finding]:
    if nodes := unlisted_nodes(settings, cluster, snapshot.nodes):
        problem = "in the engine, but not in the settings, so never put to sleep"
        yield Finding(problem, HOW_TO_LIST, tuple(nodes), is_fault=False)


def _check_pools(settings: Settings, cluster: ClusterSettings, snapshot: Snapshot) -> Iterator[Finding]:
    if pools := [pool for pool in settings.pools if settings.cluster_of(pool) is cluster]:
        launcher = RealLauncher(settings, cluster)
        yield from launcher.check()
        for pool in pools:
            try:
                launcher.queue_nodes(snapshot, pool)
            except GridnapError as error:
                yield Finding(f"pool {pool.name}: {error}", "correct its `queue`")


def _check_in_engine(engine: Engine, node: str, view: EngineNode | None, *, is_up: bool) -> Iterator[Finding]:
    if view is None:
        yield Finding(
            "not listed by the engine", "correct `names`; write the full name if the short one is ambiguous", (node,)
        )
    elif view.protected:
        yield Finding(f"never switched, since {view.protected}", "leave it out of `names`", (node,), is_fault=False)
    elif view.trouble:
        yield Finding(f"left alone, since {view.trouble}", "", (node,), is_fault=False)
    elif not is_up:
        yield Finding(_NOT_UP, "", (node,), is_fault=False)
    else:
        try:
            problem = "" if engine.answers(node) else "the engine's daemon on it does not answer this host"
        except NotYetError:
            problem = ""  # it answers, and will take jobs in a moment
        except GridnapError as error:
            problem = str(error)
        if problem:
            yield Finding(problem, "a node that cannot be probed never sleeps; check names and firewalls", (node,))


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    nodes: dict[Finding, tuple[str, ...]] = {}
    for finding in findings:
        kind = dataclasses.replace(finding, nodes=())
        nodes[kind] = nodes.get(kind, ()) + finding.nodes
    return [dataclasses.replace(kind, nodes=listed) for kind, listed in nodes.items()]
