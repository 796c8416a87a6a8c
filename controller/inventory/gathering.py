"""Asks the engine, the files and the nodes, and decides how each node is switched, or why it is left out."""

import dataclasses
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from controller.errors import GridnapError, UsageError
from controller.gridengine.registry import discover
from controller.inventory import lookups, probe
from controller.inventory.files import read_inventory
from controller.inventory.listing import Listed, match_records, nodes_named
from controller.inventory.means import Means, from_answer, from_files
from controller.inventory.request import Request
from controller.model.findings import Finding
from controller.model.snapshot import EngineNode
from controller.names import HostIndex, expand, fold, is_host_name, same_host
from controller.settings.values import SECRET_VARIABLE

_GIVE_LOGIN = "run init again with --bmc-user and --bmc-password-file"
_DOWN = "the engine has it as down or asleep"


@dataclass(frozen=True, slots=True)
class Entry:
    means: Means
    sleep: tuple[str, ...] = ()
    wake: tuple[str, ...] = ()
    left_out: str = ""
    awaits_bmc_login: bool = False  # nothing else keeps it out


@dataclass(slots=True)
class Plan:
    engine: str
    environment: dict[str, str]
    entries: list[Entry] = field(default_factory=list)
    omissions: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    @property
    def switched(self) -> list[str]:
        return [entry.means.node for entry in self.entries if not entry.left_out]

    def leave_out(self, entry: Entry, mend: str = "", *, is_fault: bool = True) -> None:
        self.entries.append(entry)
        self.omissions.append(Finding(f"left out: {entry.left_out}", mend, (entry.means.node,), is_fault))

    def note(self, problem: str, mend: str = "", nodes: Iterable[str] = ()) -> None:
        self.notes.append(Finding(problem, mend, tuple(nodes), is_fault=False))


def gather(request: Request, tell_progress: Callable[[str], None]) -> Plan:
    inventory = read_inventory(request.inventory)
    plan, seen = _ask_engine(request)
    nodes = nodes_named(inventory) if request.is_offline else sorted(seen)
    wanted = _without_protected(plan, request, _within_range(plan, request, nodes), seen)
    listed, notes = match_records(inventory, nodes, set(wanted))
    plan.notes += inventory.notes + notes
    if not nodes:
        plan.note(f"the {'inventory' if request.is_offline else 'engine'} lists no node")

    answers: dict[str, probe.Answer | str] = {}
    if (ssh := request.ssh) and not request.is_offline:
        answers = dict.fromkeys(wanted, _DOWN)
        if awake := [node for node in wanted if seen[node].responding and seen[node].mark is None]:
            tell_progress(f"Asking {len(awake)} node{'s' * (len(awake) > 1)} over SSH...")
            answers |= probe.ask_nodes(ssh, awake)
    for means in _find_means(wanted, listed, answers):
        answer = answers.get(means.node)
        _enter(plan, request, means, silence=answer if isinstance(answer, str) else "")
    if ssh and ssh.user != "root" and plan.switched:
        plan.note(f"{ssh.user} is not root, so sleep_command uses sudo", "let it run that command without a password")
    plan.omissions, plan.notes = _merged(plan.omissions), _merged(plan.notes)
    return plan


def _ask_engine(request: Request) -> tuple[Plan, Mapping[str, EngineNode]]:
    seen: Mapping[str, EngineNode] = {}
    if request.is_offline:
        plan = Plan(request.engine or "", dict(request.environment))
        plan.note("the engine was not asked, so its masters are not known", "`gridnap check` names any that are listed")
    else:
        try:
            engine, seen, environment = discover(request.engine, request.master, request.environment, request.ssh)
        except GridnapError as error:
            if not request.inventory:
                raise
            raise type(error)(f"{error}\nTo use the inventory alone, give --offline and --engine.") from None
        plan = Plan(engine, dict(environment))
    for name in list(filter(SECRET_VARIABLE.search, plan.environment)):
        del plan.environment[name]
        plan.note(f"{name} looks like a secret, so it is not written", "set it in the daemon's own environment")
    return plan, seen


def _within_range(plan: Plan, request: Request, nodes: list[str]) -> list[str]:
    source = "the inventory" if request.is_offline else "the engine"
    if not nodes:
        return []
    if request.nodes is None:
        return nodes
    index = HostIndex(nodes)
    found = {name: index.find(name) for name in expand(request.nodes)}
    if not any(found.values()):
        raise UsageError(f"--nodes: {source} lists none of {fold(found)}; it has {fold(nodes)}")
    if unknown := [name for name, node in found.items() if not node]:
        plan.note(f"in --nodes, but not listed by {source}", "write the full name if the short is ambiguous", unknown)
    return sorted(set(filter(None, found.values())))


def _without_protected(plan: Plan, request: Request, nodes: list[str], seen: Mapping[str, EngineNode]) -> list[str]:
    own_host, wanted = socket.gethostname(), []
    ssh = request.ssh
    for node in nodes:
        if node in seen and seen[node].protected:
            cause = seen[node].protected
        elif same_host(node, own_host):
            cause = "it is the daemon's own host"
        elif request.master and same_host(node, request.master):
            cause = "it runs the engine's commands"
        elif ssh and any(same_host(node, hop.host) for hop in ssh.jump):
            cause = "it is a jump host"
        elif not is_host_name(node):
            cause = "that is not a host name"
        else:
            wanted.append(node)
            continue
        plan.leave_out(Entry(Means(node), left_out=cause), is_fault=False)
    return wanted


def _find_means(
    nodes: list[str], listed: Mapping[str, Listed], answers: Mapping[str, probe.Answer | str]
) -> list[Means]:
    answered = {node: answer for node, answer in answers.items() if isinstance(answer, probe.Answer)}
    bmc_names = lookups.bmc_names({node: answer.bmc for node, answer in answered.items() if answer.bmc})
    found = [
        from_answer(node, listed.get(node, Listed()), answered[node], bmc_names.get(node, ""))
        if node in answered
        else from_files(node, listed.get(node, Listed()))
        for node in nodes
    ]
    # Cloned images share a MAC, and new BMCs their maker's address. Either would switch the wrong machine.
    owners: dict[tuple[str, str], list[Means]] = defaultdict(list)
    for means in found:
        owners["MAC", means.mac].append(means)
        owners["BMC", (means.node in answered and answered[means.node].bmc) or means.bmc].append(means)
    for (device, address), sharing in owners.items():
        for means in sharing if address and len(sharing) > 1 else ():
            cause = f"the {device} {address} is shared by several nodes"
            means.tell(f"{cause}, and so not used", "give each its own")
            if device == "MAC":
                means.mac, means.why_no_mac = "", cause
            else:
                means.bmc, means.why_no_bmc = "", cause
    return found


def _enter(plan: Plan, request: Request, means: Means, silence: str) -> None:
    """`silence` is why the node could not be asked."""
    by_ssh = ("ssh",) * (request.ssh_keys is not None)
    by_wol = ("wol",) * means.wakes_on_lan
    if means.mac and not (by_wol or means.bmc):
        # Some drivers deny what the card can do, and the node's first sleep is a proof.
        by_wol, mend = ("wol",), "before the dry run ends, give it another way to wake, or take it out of the settings"
        means.tell(f"{means.why_no_mac}, and {means.why_no_bmc}, so it may not wake", mend, is_fault=True)
    plan.notes += means.findings
    if means.bmc and request.bmc_user:
        plan.entries.append(Entry(means, (*by_ssh, "ipmi"), (*by_wol, "ipmi")))
    elif by_ssh and by_wol:
        plan.entries.append(Entry(means, by_ssh, by_wol))
        if means.bmc:
            plan.note("its BMC is commented out, for want of a login", f"fill it in, or {_GIVE_LOGIN}", [means.node])
    else:
        if means.bmc:
            cause = f"only its BMC can {'wake it' if by_ssh else 'switch it'}, and that needs a login"
            plan.leave_out(
                Entry(means, (*by_ssh, "ipmi"), (*by_wol, "ipmi"), cause, awaits_bmc_login=True), _GIVE_LOGIN
            )
        else:
            cause, mend = _lack(means, silence, has_ssh=bool(by_ssh))
            plan.leave_out(Entry(means, left_out=cause), mend)
        return
    if silence:
        plan.note(f"taken from the inventory untested, since {silence}", nodes=[means.node])


def _lack(means: Means, silence: str, *, has_ssh: bool) -> tuple[str, str]:
    if not has_ssh:
        return f"without SSH only a BMC can put it to sleep, and {means.why_no_bmc}", "add one, or drop --no-ssh"
    if silence == _DOWN:
        return silence, "start it (`gridnap release` wakes our sleepers), or give its MAC with --inventory"
    if silence:
        login = "check --ssh-user and --ssh-key, and that --ssh-known-hosts has its host key (ssh-keyscan)"
        return silence, f"{login}; or give its MAC with --inventory"
    mend = 'give its BMC or the right MAC with --inventory, or add it with wake = ["command"]'
    return f"nothing can wake it: {means.why_no_mac}, and {means.why_no_bmc}", mend


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    nodes: dict[Finding, list[str]] = defaultdict(list)
    for finding in findings:
        nodes[dataclasses.replace(finding, nodes=())] += finding.nodes
    return [dataclasses.replace(kind, nodes=tuple(listed)) for kind, listed in nodes.items()]
