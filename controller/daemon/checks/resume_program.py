"""Proves that an engine's wake program works with no daemon, by running it as the engine's user. Switches nothing."""

import contextlib
import json
import os
import socket
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from controller import names
from controller.allocator.node.node import UNMEASURED_BOOT_S
from controller.daemon.client import WAKE_LIST_NAME
from controller.daemon.command_trials import CommandTrials
from controller.daemon.wake_list import WakeList
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import ResumeProgram, longer_lead
from controller.model.findings import Finding
from controller.power.hardware import BMC_METHODS, RealHardware
from controller.power.redfish_http import log_out_of_all
from controller.runner.local import may_become, run_as_account
from controller.settings.file import read_secret
from controller.settings.groups import NodeGroup
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings
from controller.state.store import StateStore

NODES_AT_ONCE = 32
CHECK_TIMEOUT_S = 300.0
BOOT_MARGIN = 1.25


def check_resume_program(
    settings: Settings,
    cluster: ClusterSettings,
    program: ResumeProgram,
    nodes: Collection[str],
    boots_s: Mapping[str, float],
    timeout_s: float = CHECK_TIMEOUT_S,
) -> Iterator[Finding]:
    """A finding that names no node holds for all of them."""
    user, title, otherwise = program.user, f"{program.engine}'s {program.title}", program.otherwise
    if not program.is_nudge:
        yield Finding(f"{title} {program.why_not_nudge}, so {otherwise}", program.set_up, is_fault=False)
    elif not (program.host == "localhost" or names.same_host(program.host, socket.gethostname())):
        problem = f"{title} runs on {program.host}, where it cannot know of holds, so {otherwise}"
        yield Finding(problem, "run gridnap on that host", is_fault=False)
    elif not may_become(user):
        yield Finding(f"{title} cannot be tested, so {otherwise}", f"run gridnap as root or {user}", is_fault=False)
    else:
        if checked := [n for n in nodes if cluster.groups[n].health_command or cluster.groups[n].commands.health]:
            problem = f"{title} cannot be relied on for a health command, so {otherwise}"
            yield Finding(problem, "", tuple(checked), is_fault=False)
        needs_s = {node: BOOT_MARGIN * boots_s.get(node, UNMEASURED_BOOT_S) for node in nodes}
        if slow := tuple(node for node in nodes if needs_s[node] > program.lead_s):
            problem = f"{title} is run too late for it to boot by a reservation's start, so {otherwise}"
            yield Finding(problem, longer_lead(max(needs_s.values())), slow, is_fault=False)
        mend = f"give {user} that right, and nobody else; until then, {otherwise}"
        try:
            problems = _run_self_test(settings, program, nodes, timeout_s)
            yield from _check_site_commands(settings, cluster, program, set(nodes) - problems.keys())
        except GridnapError as error:
            yield Finding(f"{title} cannot wake nodes as {user}: {error}", mend)
            return
        for node, problem in problems.items():
            yield Finding(f"{title} cannot wake it as {user}: {problem}", mend, (node,))


def _run_self_test(
    settings: Settings, program: ResumeProgram, nodes: Collection[str], timeout_s: float
) -> dict[str, str]:
    words = [*program.words, "--self-test", names.fold(nodes)]
    result = run_as_account(program.user, words, program.environment, timeout_s)
    if result.status:
        raise GridnapError(f"{words[0]} gave {result.complaint}")
    try:
        answer = json.loads(result.stdout)
        state_dir, problems = Path(answer["state_dir"]), dict(answer["problems"])
    except (ValueError, TypeError, KeyError):
        raise GridnapError(f"{words[0]} does not answer as this version's gridnap-nudge does") from None
    if state_dir != settings.state_dir.resolve():
        raise GridnapError(f"it reads other settings, whose state_dir is {state_dir}")
    if answer.get("dry_run") and not settings.dry_run:
        raise GridnapError("the settings that it reads say dry_run")
    return problems


def _check_site_commands(
    settings: Settings, cluster: ClusterSettings, program: ResumeProgram, nodes: set[str]
) -> Iterator[Finding]:
    for group in cluster.nodes:
        own = tuple(node for node in group.names if node in nodes and "command" in group.wake_methods_of(node))
        verdict = _last_trial(settings, program, group) if own else ""
        if verdict is None:
            problem = f"commands.wake has not been tried as {program.user} yet; the daemon does that at the next wake"
            yield Finding(problem, "", own, is_fault=False)
        elif verdict:
            mend = f"let it work for {program.user}, with no login's variables; the daemon tries again at the next wake"
            yield Finding(f"{program.engine}'s {program.title} cannot wake it as {program.user}: {verdict}", mend, own)


def _last_trial(settings: Settings, program: ResumeProgram, group: NodeGroup) -> str | None:
    if not StateStore.exists(settings.state_dir):
        return None
    with contextlib.closing(StateStore(settings.state_dir)) as store:
        return CommandTrials(store).verdict(program, group)


def answer_self_test(config: Path | None, ranges: str) -> dict[str, Any]:
    """The other side, as the engine's user: does all that a wake by itself would, but the switching."""
    settings = load_settings(config)
    problems: dict[str, str] = {}
    folder = next(path for path in (settings.state_dir, *settings.state_dir.parents) if os.access(path, os.F_OK))
    if not os.access(folder, os.X_OK):
        raise GridnapError(f"cannot enter {folder}")
    if os.access(settings.state_dir / WAKE_LIST_NAME, os.F_OK):
        WakeList(settings.state_dir).read()
    named = set(names.expand(ranges))
    if unknown := named.difference(*(cluster.groups for cluster in settings.clusters)):
        raise GridnapError(f"the settings that it reads do not name {names.fold(unknown)}")
    for cluster in settings.clusters:
        if groups := {node: group for node, group in cluster.groups.items() if node in named}:
            open_engine(cluster, settings.ssh_of(cluster)).read()
            hardware = RealHardware(cluster, settings.ssh_of(cluster), settings, dry_run=True)
            with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
                tries = {node: pool.submit(_try_methods, settings, hardware, node, groups[node]) for node in groups}
            problems |= {node: problem for node, tried in tries.items() if (problem := tried.result())}
    log_out_of_all()
    return {"state_dir": str(settings.state_dir.resolve()), "dry_run": settings.dry_run, "problems": problems}


def _try_methods(settings: Settings, hardware: RealHardware, node: str, group: NodeGroup) -> str:
    """Returns the first problem, if any."""
    methods, is_cut = group.wake_methods_of(node), False
    try:
        if "pdu" in methods:
            is_cut = hardware.outlets(node).are_off()  # and then its BMC is dead
            for pdu in settings.pdus:
                if pdu.snmp.write_community_file and any(outlet.pdu == pdu.name for outlet in group.outlets_of(node)):
                    read_secret(pdu.snmp.write_community_file)
        for method in set(methods).intersection(BMC_METHODS):
            if not is_cut:
                hardware.bmc(node, method).power()
            elif group.bmc and group.bmc.password_file:
                read_secret(group.bmc.password_file)
        if "wol" in methods and group.wol_from and (problem := hardware.relay_problem(group.wol_from)):
            return f"wol_from: {problem}"
    except GridnapError as error:
        return str(error)
    return ""
