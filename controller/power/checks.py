"""Tries a node's SSH login, wol_from host, BMC, outlets and site commands, and the gauges. Switches nothing."""

import shutil
from collections.abc import Iterator, Mapping

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.findings import Finding
from controller.model.measurement import Source, is_plausible_celsius
from controller.power import node_program, wol
from controller.power.bmc import NodeIds, mismatch, needs_ipmitool
from controller.power.hardware import BMC_METHODS, RealHardware
from controller.power.node_program import OutdatedError, RefusedError, Survey, ask
from controller.power.protocol import Gauges
from controller.power.redfish import RedfishBmc
from controller.runner.remote import SshShell
from controller.settings.groups import NodeGroup
from controller.settings.schema import Settings

_ALLOW_IT = "allow it on the node; docs/security.md names the files"


def check_logins_are_seen(settings: Settings) -> Iterator[Finding]:
    groups = [group for cluster in settings.clusters if not settings.ssh_of(cluster) for group in cluster.nodes]
    if nodes := tuple(node for group in groups if not group.commands.veto for node in group.names):
        problem = "without [ssh], gridnap sees no logins and no work outside the engine, and a sleep cuts them off"
        mend = 'add an [ssh] table, or a commands.veto; commands.veto = ["true"] accepts the risk'
        yield Finding(problem, mend, nodes, is_fault=False)


def check_site_commands(group: NodeGroup) -> Iterator[Finding]:
    for key, argv in group.commands:
        if isinstance(argv, tuple) and "{name}" not in argv[0] and not shutil.which(argv[0]):
            yield Finding(f"commands.{key}: {argv[0]} is not a program on PATH", "write its full path", group.names)


def check_node(
    hardware: RealHardware, node: str, group: NodeGroup, *, uses_ssh: bool, is_up: bool | None
) -> Iterator[Finding]:
    """`is_up` is None where the engine could not be asked."""
    ids = NodeIds()
    if uses_ssh and is_up is not False:
        try:
            with hardware.login(node) as shell:
                survey = node_program.survey(shell, group.inhibit_file)
                ids = survey.ids
                yield from _check_lines(shell, node, hardware.lines_run_on(node))
                yield from _check_cards(shell, node, group, survey)
        except OutdatedError as error:
            yield _fault(node, str(error), "install -m 755 config/node/gridnap-node /usr/local/sbin/ on the node")
        except RefusedError as error:
            yield _fault(node, str(error), _ALLOW_IT)
        except GridnapError as error:
            yield _fault(node, str(error), "check [ssh] user, key_file and known_hosts")
    if group.wol_from and "wol" in group.wake and (problem := hardware.relay_problem(group.wol_from)):
        yield Finding(f"wol_from: {problem}", "that host needs a login by [ssh], and python3 or perl", (node,))
    is_cut = False
    if group.outlets_of(node):
        try:
            if doubt := hardware.outlets(node).doubt(is_running=bool(is_up)):
                yield _fault(node, doubt, "compare `outlets` with its cables")
            is_cut = not is_up and hardware.outlets(node).are_off()
        except GridnapError as error:
            yield _fault(node, str(error), "check address, model and snmp of its [[pdu]], and `outlets`")
    if group.bmc_of(node) and not is_cut:  # without power, the BMC is dead too
        try:
            if hardware.bmc(node).power() is Power.OFF and is_up:
                yield _fault(node, "its BMC reports it off while it runs", "bmc.address names another machine's BMC")
            else:
                yield from _check_identity(node, hardware.guid_to_compare(node, ids), ids)
            yield from _check_bmc_methods(hardware, node, group)
        except GridnapError as error:
            yield _fault(node, str(error), "check bmc.address, user, password_file and protocol")
    if group.commands.status:
        mend = "it must exit with 0 for on and 1 for off"
        try:
            if hardware.own_power(node) is Power.OFF and is_up:
                yield _fault(node, "commands.status reports it off while it runs", mend)
        except GridnapError as error:
            yield _fault(node, str(error), mend)


def _check_lines(shell: SshShell, node: str, lines: Mapping[str, str]) -> Iterator[Finding]:
    for key, line in lines.items():
        try:
            ask(shell, "allows", line)
        except RefusedError as error:
            yield _fault(node, f"{key}: {error}", _ALLOW_IT)


def _check_cards(shell: SshShell, node: str, group: NodeGroup, survey: Survey) -> Iterator[Finding]:
    mac = group.mac_of(node)
    if mac and survey.macs and mac not in survey.macs:
        yield _fault(node, f"it has no network card with the MAC {mac}", "`ip link` on the node lists them")
    for card in wol.unarmed_cards(shell, survey.cards_with(mac)) if "wol" in group.wake else ():
        problem = f"{card} has wake-on-LAN off; gridnap tries to turn it on before each sleep"
        yield Finding(problem, f"`ethtool -s {card} wol g` at every boot", (node,), is_fault=False)


def _check_identity(node: str, guid: bytes | None, ids: NodeIds) -> Iterator[Finding]:
    if problem := mismatch(guid, ids):
        yield _fault(node, problem, "correct bmc.address; if it is right, set bmc.check_identity = false")
    elif needs_ipmitool(guid, ids):
        problem = "its Supermicro BMC does not tell the node's UUID, so a wrong bmc.address would go unseen"
        yield Finding(problem, "make `ipmitool mc guid` work on the node", (node,), is_fault=False)


def _check_bmc_methods(hardware: RealHardware, node: str, group: NodeGroup) -> Iterator[Finding]:
    for method in [method for method in BMC_METHODS if method in group.sleep + group.wake]:
        if (bmc := hardware.bmc(node, method)) is not hardware.bmc(node):
            bmc.power()
        if isinstance(bmc, RedfishBmc):
            needs = {"on": method in group.wake, "soft_off": method in group.sleep, "hard_off": group.hard_off}
            for problem in bmc.reset_problems(**needs):
                yield _fault(node, problem, "give bmc.user the right, or choose another method")


def check_gauge(gauges: Gauges, source: Source, *, may_be_cut: bool = False) -> Iterator[Finding]:
    """With `may_be_cut`, the node's outlets may be off, and its BMC with them."""
    reading = gauges.read(source)
    if source.kind == "node":
        if reading.error:
            yield Finding(f"its meter: {reading.error}", "its energy may be estimated", (source.name,), is_fault=False)
        elif not (reading.watts or may_be_cut or reading.watts_from == "pdu"):
            problem = "its BMC gives no watts, so its energy is estimated"
            mend = "if it is on and has a sensor for the whole node, name that in bmc.watts_sensor; or set `watts`"
            yield Finding(problem, mend, (source.name,), is_fault=False)
    elif reading.error:
        yield Finding(reading.error, f"check address, snmp and the OID of that [[{source.kind}]]")
    elif reading.on_battery:
        yield Finding(f"the UPS {source.name} is on battery", "if it is not, check its model", is_fault=False)
    for celsius in reading.celsius.values() if source.kind == "sensor" else ():
        if not is_plausible_celsius(celsius):
            yield Finding(
                f"the sensor {source.name} reads {celsius:g} °C", "check its oid, scale and unit, and its probe"
            )


def _fault(node: str, problem: str, mend: str) -> Finding:
    # Without the node's name in it, a fault that a thousand nodes share is shown once.
    return Finding(problem.replace(f"SSH to {node} ", "SSH "), mend, (node,))
