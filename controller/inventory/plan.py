"""Asks the engine, the files and the nodes, and decides how each node is switched, or why it is left out."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from controller.errors import GridnapError, UsageError
from controller.gridengine.registry import discover
from controller.inventory.bmc_probe import Redfish, ask_bmc
from controller.inventory.files import read_inventory
from controller.inventory.node_plan import NodePlan, bmc_names
from controller.inventory.probe import Answer, ask_node
from controller.inventory.records import match_records, nodes_named
from controller.inventory.request import Request
from controller.model.findings import Finding
from controller.model.snapshot import EngineNode
from controller.names import HostIndex, expand, fold
from controller.settings.schema import Settings, SshSettings
from controller.settings.unlisted import why_never_switched
from controller.settings.values import SECRET_VARIABLE

NODES_AT_ONCE = 32
# sshd begins to drop logins when ten are under way (MaxStartups), and all of ours would pass through one.
NODES_AT_ONCE_BY_JUMP = 8
BMCS_AT_ONCE = 128
_TRUST_BMCS = "name its certificate or authority in bmc.ca_file, or set bmc.verify_tls = false"
_GIVE_LOGIN = "run init again with --bmc-user and --bmc-password-file"
_DOWN = "the engine has it as down or asleep"


@dataclass(slots=True)
class Plan:
    engine: str
    environment: dict[str, str]
    nodes: list[NodePlan] = field(default_factory=list)
    omissions: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    @property
    def switched(self) -> list[str]:
        return [node.name for node in self.nodes if not node.left_out]

    def leave_out(self, node: NodePlan, cause: str, mend: str = "", *, is_fault: bool = True) -> None:
        node.left_out = cause
        self.omissions.append(Finding(f"left out: {cause}", mend, (node.name,), is_fault))

    def note(self, problem: str, mend: str = "", nodes: Iterable[str] = ()) -> None:
        self.notes.append(Finding(problem, mend, tuple(nodes), is_fault=False))

    def merge_findings(self) -> None:
        self.omissions, self.notes = _merged(self.omissions), _merged(self.notes)


def make_plan(request: Request, tell_progress: Callable[[str], None]) -> Plan:
    inventory = read_inventory(request.inventory)
    plan, seen = _ask_engine(request)
    names = nodes_named(inventory) if request.is_offline else sorted(seen)
    wanted = _without_protected(plan, request, within_range(plan, request, names), seen)
    records = match_records(inventory, names, set(wanted))
    plan.notes += inventory.notes
    if not names:
        plan.note(f"the {'inventory' if request.is_offline else 'engine'} lists no node")

    nodes = [NodePlan(name, records.get(name, [])) for name in wanted]
    if (ssh := request.ssh) and not request.is_offline:
        ask_nodes(ssh, nodes, seen, tell_progress)
    drop_shared_devices(nodes)
    choose_methods(plan, request, nodes)
    if ssh and ssh.user != "root" and plan.switched:
        plan.note(f"{ssh.user} is not root, so sleep_command uses sudo", "let it run that command without a password")
    plan.merge_findings()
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


def within_range(plan: Plan, request: Request, nodes: list[str]) -> list[str]:
    source = "the inventory" if request.is_offline else "the engine"
    if not nodes or request.nodes is None:
        return nodes
    index = HostIndex(nodes)
    found = {name: index.find(name) for name in expand(request.nodes)}
    if not any(found.values()):
        raise UsageError(f"--nodes: {source} lists none of {fold(found)}; it has {fold(nodes)}")
    if unknown := [name for name, node in found.items() if not node]:
        plan.note(f"in --nodes, but not listed by {source}", "write the full name if the short is ambiguous", unknown)
    return sorted(set(filter(None, found.values())))


def _without_protected(plan: Plan, request: Request, nodes: list[str], seen: Mapping[str, EngineNode]) -> list[str]:
    wanted, ssh = [], request.ssh
    for node in nodes:
        if cause := why_never_switched(node, seen.get(node), request.master, ssh):
            plan.nodes.append(NodePlan(node))
            plan.leave_out(plan.nodes[-1], cause, is_fault=False)
        else:
            wanted.append(node)
    return wanted


def ask_nodes(
    ssh: SshSettings, nodes: list[NodePlan], seen: Mapping[str, EngineNode], tell_progress: Callable[[str], None]
) -> None:
    if awake := [node.name for node in nodes if seen[node.name].responding and seen[node.name].mark is None]:
        tell_progress(f"Asking {len(awake)} node{'s' * (len(awake) > 1)} over SSH...")
    with ThreadPoolExecutor(NODES_AT_ONCE_BY_JUMP if ssh.jump else NODES_AT_ONCE) as pool:
        answers = dict(zip(awake, pool.map(lambda name: ask_node(ssh, name), awake), strict=True))
    names = bmc_names({name: one.bmc for name, one in answers.items() if isinstance(one, Answer) and one.bmc})
    for node in nodes:
        if isinstance(answer := answers.get(node.name, _DOWN), Answer):
            node.take_answer(answer, names.get(node.name, ""))
        else:
            node.why_no_answer = answer


def drop_shared_devices(nodes: list[NodePlan], settings: Settings | None = None) -> None:
    """Cloned images share a MAC, and new BMCs their maker's address. Either would switch the wrong machine."""
    macs, bmcs = Counter(node.mac for node in nodes), Counter(node.reported_bmc or node.bmc for node in nodes)
    for name, group in (pair for cluster in (settings.clusters if settings else ()) for pair in cluster.groups.items()):
        macs[group.mac_of(name) or ""] += 1
        if address := group.bmc_of(name):
            bmcs.update([address.host, f"{address.host}:{address.port}"])
    for node in nodes:
        if node.mac and macs[node.mac] > 1:
            node.mac, node.why_no_mac = "", f"the MAC {node.mac} is shared by several nodes"
            node.tell(f"{node.why_no_mac}, and so not used", "give each its own")
        if (bmc := node.reported_bmc or node.bmc) and bmcs[bmc] > 1:
            node.bmc, node.why_no_bmc = "", f"the BMC {bmc} is shared by several nodes"
            node.tell(f"{node.why_no_bmc}, and so not used", "give each its own", about="bmc")


def choose_methods(plan: Plan, request: Request, nodes: list[NodePlan]) -> None:
    with_bmc = [node for node in nodes if node.bmc and not request.is_offline]
    with ThreadPoolExecutor(BMCS_AT_ONCE) as pool:
        for node, redfish in zip(with_bmc, pool.map(ask_bmc, [node.bmc for node in with_bmc]), strict=True):
            node.redfish = redfish
    for node in nodes:
        _choose_methods(plan, request, node)
    plan.nodes += nodes


def _choose_methods(plan: Plan, request: Request, node: NodePlan) -> None:
    by_ssh = ("ssh",) * (request.ssh_keys is not None)
    by_wol = ("wol",) * node.wakes_on_lan
    if node.mac and not (by_wol or node.bmc):
        # Some drivers deny what the card can do, and the node's first sleep is a proof.
        by_wol, mend = ("wol",), "before the dry run ends, give it another way to wake, or take it out of the settings"
        node.tell(f"{node.why_no_mac}, and {node.why_no_bmc}, so it may not wake", mend, is_fault=True)
    unknown = "its BMC offers Redfish with a certificate that this host does not trust"
    if node.redfish is Redfish.UNTRUSTED_ALONE:
        node.tell(f"{unknown}, and no IPMI", _TRUST_BMCS, is_fault=bool(request.bmc_user), about="bmc")
    elif node.redfish is Redfish.UNTRUSTED:
        node.tell(f"{unknown}, so IPMI is used", f'for Redfish, write "redfish" for "ipmi"; {_TRUST_BMCS}', about="bmc")
    plan.notes += [finding for _, finding in node.findings]
    if by_ssh and by_wol and not (node.bmc and request.bmc_user):
        node.sleep, node.wake = by_ssh, by_wol
        if node.bmc:
            plan.note("its BMC is commented out, for want of a login", f"fill it in, or {_GIVE_LOGIN}", [node.name])
    elif node.bmc:
        node.sleep, node.wake = (*by_ssh, node.bmc_method), (*by_wol, node.bmc_method)
        if not request.bmc_user:
            cause = f"only its BMC can {'wake it' if by_ssh else 'switch it'}, and that needs a login"
            plan.leave_out(node, cause, _GIVE_LOGIN)
    else:
        plan.leave_out(node, *_what_it_lacks(node, has_ssh=bool(by_ssh)))
    if node.why_no_answer and not node.left_out:
        plan.note(f"taken from the inventory untested, since {node.why_no_answer}", nodes=[node.name])


def _what_it_lacks(node: NodePlan, *, has_ssh: bool) -> tuple[str, str]:
    """And how to mend that."""
    if not has_ssh:
        return f"without SSH only a BMC can put it to sleep, and {node.why_no_bmc}", "add one, or drop --no-ssh"
    if node.why_no_answer == _DOWN:
        return node.why_no_answer, "start it (`gridnap release` wakes our sleepers), or give its MAC with --inventory"
    if node.why_no_answer:
        login = "check --ssh-user and --ssh-key, and that --ssh-known-hosts has its host key (ssh-keyscan)"
        return node.why_no_answer, f"{login}; or give its MAC with --inventory"
    mend = 'give its BMC or the right MAC with --inventory, or add it with wake = ["command"]'
    return f"nothing can wake it: {node.why_no_mac}, and {node.why_no_bmc}", mend


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    nodes: dict[Finding, list[str]] = defaultdict(list)
    for finding in findings:
        nodes[dataclasses.replace(finding, nodes=())] += finding.nodes
    return [dataclasses.replace(kind, nodes=tuple(listed)) for kind, listed in nodes.items()]
