"""Tries one node's SSH login, wol_from host, BMC and site commands, without switching anything."""

import shutil
from collections.abc import Iterator

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.findings import Finding
from controller.power.hardware import RealHardware
from controller.settings.schema import NodeGroup


def check_site_commands(group: NodeGroup) -> Iterator[Finding]:
    for key, argv in group.commands:
        if isinstance(argv, tuple) and "{name}" not in argv[0] and not shutil.which(argv[0]):
            yield Finding(f"commands.{key}: {argv[0]} is not a program on PATH", "write its full path", group.names)


def check_node(
    hardware: RealHardware, node: str, group: NodeGroup, *, uses_ssh: bool, is_up: bool | None
) -> Iterator[Finding]:
    """`is_up` is None where the engine could not be asked."""
    node_uuid = None
    if uses_ssh and is_up is not False:
        try:
            survey = hardware.survey(node)
            node_uuid, mac = survey.system_uuid, group.mac_of(node)
            if mac and survey.macs and mac not in survey.macs:
                yield _fault(node, f"it has no network card with the MAC {mac}", "`ip link` on the node lists them")
        except GridnapError as error:
            yield _fault(node, str(error), "check [ssh] user, key_file and known_hosts")
    if group.wol_from and "wol" in group.wake and (problem := hardware.relay_problem(group.wol_from)):
        yield Finding(f"wol_from: {problem}", "that host needs a login by [ssh], and python3 or perl", (node,))
    if group.bmc_of(node):
        try:
            if hardware.bmc_power(node) is Power.OFF and is_up:
                yield _fault(node, "its BMC reports it off while it runs", "bmc.address names another machine's BMC")
            elif mismatch := hardware.bmc_mismatch(node, node_uuid):
                yield _fault(node, mismatch, "correct bmc.address; if it is right, set bmc.check_identity = false")
        except GridnapError as error:
            yield _fault(node, str(error), "check bmc.address, user, password_file and protocol")
    if group.commands.status:
        mend = "it must exit with 0 for on and 1 for off"
        try:
            if hardware.power(node) is Power.OFF and is_up:
                yield _fault(node, "commands.status reports it off while it runs", mend)
        except GridnapError as error:
            yield _fault(node, str(error), mend)


def _fault(node: str, problem: str, mend: str) -> Finding:
    # Without the node's name in it, a fault that a thousand nodes share is shown once.
    return Finding(problem.replace(f"SSH to {node} ", "SSH "), mend, (node,))
