"""Chooses, for each node and method, the driver that its settings name."""

import contextlib
import time

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import HARD_OFF, Power
from controller.power import on_node, wol
from controller.power.ipmi import IpmiBmc as Bmc
from controller.power.wol_relay import WolRelay
from controller.runner.local import LocalRunner, Result
from controller.runner.remote import Shell, open_shell
from controller.settings.schema import ClusterSettings, SshSettings

LOGIN_WAIT_S = 20.0
SLEEP_COMMAND_WAIT_S = 5.0


class RealHardware:
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._groups = cluster.groups
        self._ssh = ssh
        self._local = LocalRunner()
        self._bmcs = {
            node: Bmc(address, group.bmc)
            for node, group in cluster.groups.items()
            if group.bmc and (address := group.bmc_of(node))
        }
        relay_hosts = {group.wol_from for group in cluster.nodes if group.wol_from}
        self._relays = {host: WolRelay(host, self._shell(host, keep=True)) for host in relay_hosts}

    def switch_off(self, node: str, method: str) -> None:
        group = self._groups[node]
        if method == "ipmi":
            self._bmc(node).soft_off()
        elif method == HARD_OFF:
            self._bmc(node).hard_off()
        elif method == "ssh":
            self._run_sleep_command(node)
        else:
            with contextlib.suppress(NoAnswerError):  # it may yet have worked; the probes will tell
                _require_success("commands.sleep", self._site_command(node, group.commands.sleep))

    def switch_on(self, node: str, method: str) -> None:
        group = self._groups[node]
        if method == "ipmi":
            self._bmc(node).power_on()
        elif method == "wol":
            send = self._relays[group.wol_from].send_magic_packet if group.wol_from else wol.send_magic_packet
            send(node, group.mac_of(node) or "", group.broadcast)
        else:
            _require_success("commands.wake", self._site_command(node, group.commands.wake))

    def power(self, node: str) -> Power:
        status_command = self._groups[node].commands.status
        if not status_command:
            return self._bmcs[node].power() if node in self._bmcs else Power.UNKNOWN
        result = self._site_command(node, status_command)
        if result.status not in (0, 1):
            raise GridnapError(f"commands.status gave {result.complaint}")
        return Power.ON if result.status == 0 else Power.OFF

    def veto(self, node: str) -> str:
        group = self._groups[node]
        if self._ssh:
            survey = self.survey(node)
            if veto := survey.veto or self._doubt_about_bmc(node, survey.system_uuid):
                return veto
        if group.commands.veto and (result := self._site_command(node, group.commands.veto)).status != 0:
            return f"commands.veto gave {result.complaint}"
        return ""

    def health(self, node: str) -> str:
        group = self._groups[node]
        if group.health_command:
            result = self._shell(node).run_line(group.health_command, group.commands.timeout_s)
            if result.status != 0:
                return f"health_command gave {result.complaint}"
        if group.commands.health and (result := self._site_command(node, group.commands.health)).status != 0:
            return f"commands.health gave {result.complaint}"
        return ""

    def survey(self, node: str) -> on_node.Survey:
        return on_node.survey(self._shell(node), self._groups[node].inhibit_file)

    def relay_problem(self, host: str) -> str:
        return self._relays[host].problem()

    def bmc_power(self, node: str) -> Power:
        return self._bmc(node).power()

    def bmc_mismatch(self, node: str, node_uuid: bytes | None) -> str:
        """Empty unless both sides name a machine, and not the same one."""
        settings = self._groups[node].bmc
        if not (settings and settings.check_identity and node in self._bmcs and _is_real_id(node_uuid)):
            return ""
        guid = self._bmcs[node].system_guid()
        # Makers disagree about the order of the bytes, but not about the bytes.
        if not _is_real_id(guid) or sorted(guid or b"") == sorted(node_uuid or b""):
            return ""
        return f"the identity of its BMC differs from its own: GUID {(guid or b'').hex()}, {(node_uuid or b'').hex()}"

    def _doubt_about_bmc(self, node: str, node_uuid: bytes | None) -> str:
        try:
            return self.bmc_mismatch(node, node_uuid)
        except GridnapError:
            if "ipmi" in self._groups[node].sleep:
                raise  # it could switch off another machine
            return ""

    def _bmc(self, node: str) -> Bmc:
        if node not in self._bmcs:
            raise GridnapError("it has no BMC address")
        return self._bmcs[node]

    def _run_sleep_command(self, node: str) -> None:
        with contextlib.closing(self._shell(node, keep=True)) as shell:
            began_s = time.monotonic()
            shell.run(["true"], LOGIN_WAIT_S)  # so that a slow login does not use up the short wait below
            wait_s = SLEEP_COMMAND_WAIT_S + 2 * (time.monotonic() - began_s)  # nor a slow login shell
            with contextlib.suppress(NoAnswerError):  # the command freezes or ends the host that runs it
                result = shell.run_line(self._groups[node].sleep_command, wait_s)
                _require_success("sleep_command", result)

    def _shell(self, host: str, *, keep: bool = False) -> Shell:
        if self._ssh is None:
            raise GridnapError("the settings have no [ssh] table")
        return open_shell(self._ssh, host, keep=keep)

    def _site_command(self, node: str, argv: tuple[str, ...] | None) -> Result:
        words = [word.replace("{name}", node) for word in argv or ()]
        return self._local.run(words, self._groups[node].commands.timeout_s)


def _require_success(setting: str, result: Result) -> None:
    if result.status != 0:
        raise GridnapError(f"{setting} gave {result.complaint}")


def _is_real_id(guid: bytes | None) -> bool:
    """Boards that have no id report all zeros or all ones."""
    return len(set(guid or b"")) > 1
