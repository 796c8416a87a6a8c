"""Chooses, for each node and method, the driver that its settings name."""

import contextlib
import functools
import time

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import CYCLE_OUTLETS, HARD_OFF, Login, Power
from controller.power import node_program, wol
from controller.power.bmc import Bmc, NodeIds, mismatch, open_bmc, protocol_of
from controller.power.node_program import RefusedError, Survey, ask
from controller.power.outlets import NodeOutlets
from controller.power.pdu import Pdu
from controller.power.processes import Processes, Sample
from controller.runner.local import MAX_BRIEF_OUTPUT_BYTES, LocalRunner, Result
from controller.runner.remote import SshShell
from controller.settings.schema import ClusterSettings, Settings, SshSettings
from controller.settings.wiring import shared_outlets

SLEEP_COMMAND_WAIT_S = 5.0
BMC_METHODS = ("ipmi", "redfish")


class RealHardware:
    def __init__(
        self, cluster: ClusterSettings, ssh: SshSettings | None, settings: Settings, *, dry_run: bool = False
    ) -> None:
        """With `dry_run`, `veto` changes nothing on a node."""
        self._dry_run = dry_run
        self._groups = cluster.groups
        self._restart_command = cluster.repair.restart_command
        self._ssh = ssh
        self._last_samples: dict[str, Sample] = {}
        self._local = LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES)
        self._bmcs = {
            (node, protocol): open_bmc(address, group.bmc, protocol)
            for node, group in cluster.groups.items()
            if group.bmc and (address := group.bmc_of(node))
            for protocol in {protocol_of(address), *group.sleep, *group.wake}.intersection(BMC_METHODS)
        }
        pdus = {pdu.name: Pdu(pdu) for pdu in settings.pdus}
        shared = {node: finding.problem for finding in shared_outlets(settings) for node in finding.nodes}
        self._outlets = {
            node: NodeOutlets(node, group, pdus, settings.node_index, shared.get(node, ""), ssh, own_power)
            for node, group in cluster.groups.items()
            if group.outlets_of(node)
            for own_power in [functools.partial(self._power_before_cut, node) if self._has_own_reading(node) else None]
        }
        relay_hosts = {group.wol_from for group in cluster.nodes if group.wol_from}
        self._relays = {host: wol.WolRelay(host, self._shell(host, keep=True)) for host in relay_hosts}

    def switch_off(self, node: str, method: str) -> None:
        group = self._groups[node]
        self._note_running(node)
        if method in BMC_METHODS:
            self.bmc(node, method).soft_off()
        elif method == HARD_OFF:
            self.bmc(node).hard_off()
        elif method == "pdu":
            raise GridnapError("outlets are cut only after a shutdown")
        elif method == "ssh":
            self._run_sleep_command(node)
        else:
            with contextlib.suppress(NoAnswerError):  # it may yet have worked; the probes will tell
                _require_success("commands.sleep", self._site_command(node, group.commands.sleep))

    def switch_on(self, node: str, method: str) -> None:
        group = self._groups[node]
        if method in BMC_METHODS:
            self.bmc(node, method).power_on()
        elif method in ("pdu", CYCLE_OUTLETS):
            self.outlets(node).start(may_cut=method == CYCLE_OUTLETS)
        elif method == "wol":
            send = self._relays[group.wol_from].send_magic_packet if group.wol_from else wol.send_magic_packet
            send(node, group.mac_of(node) or "", group.broadcast)
        else:
            _require_success("commands.wake", self._site_command(node, group.commands.wake))

    def cut_outlets(self, node: str, silent_s: float) -> bool:
        if not self._groups[node].cuts_outlets(node):
            raise GridnapError('its outlets are not to be cut, as "pdu" is not among its sleep methods')
        return self.outlets(node).cut(silent_s)

    def power(self, node: str) -> Power:
        group = self._groups[node]
        # A cut node's BMC is dead, so there the outlets go first; elsewhere a silent PDU must cost nothing.
        is_cut_by_us = group.cuts_outlets(node)
        if is_cut_by_us and self._outlets_are_off(node, must_tell=not self._has_own_reading(node)):
            return Power.OFF
        try:
            power = self.own_power(node)
        except GridnapError:
            if not is_cut_by_us and self._outlets_are_off(node):
                return Power.OFF
            raise
        return Power.OFF if power is Power.UNKNOWN and not is_cut_by_us and self._outlets_are_off(node) else power

    def own_power(self, node: str) -> Power:
        """By commands.status or the BMC, whatever its outlets say."""
        status_command = self._groups[node].commands.status
        if not status_command:
            return self.bmc(node).power() if self._groups[node].bmc_of(node) else Power.UNKNOWN
        result = self._site_command(node, status_command)
        if result.status not in (0, 1):
            raise GridnapError(f"commands.status gave {result.complaint}")
        return Power.ON if result.status == 0 else Power.OFF

    def veto(self, node: str) -> str:
        self._note_running(node)
        if not self._ssh:
            return self._veto_from_outside(node)
        with self.login(node) as shell:
            survey = node_program.survey(shell, self._groups[node].inhibit_file)
            veto = "; ".join(filter(None, [survey.veto, self._outside_work(node, survey.processes)]))
            veto = veto or self._doubt_about_bmc(node, survey.ids) or self._veto_from_outside(node)
            return veto or ("" if self._dry_run else self._arm_wol(node, shell, survey))

    def health(self, node: str) -> str:
        group = self._groups[node]
        self._note_running(node)
        if group.health_command:
            result = ask(self._shell(node), "run", group.health_command, timeout_s=group.commands.timeout_s)
            if result.status != 0:
                return f"health_command gave {result.complaint}"
        if group.commands.health and (result := self._site_command(node, group.commands.health)).status != 0:
            return f"commands.health gave {result.complaint}"
        return ""

    def try_login(self, node: str) -> tuple[Login, str]:
        return node_program.try_login(self._shell(node)) if self._ssh else (Login.UNTRIED, "")

    def restart_daemon(self, node: str) -> None:
        line, timeout_s = self._restart_command or "", self._groups[node].commands.timeout_s
        _require_success("restart_command", ask(self._shell(node), "run", line, timeout_s=timeout_s))

    def run_hook(self, node: str, *, is_before_sleep: bool) -> None:
        key = "before_sleep" if is_before_sleep else "after_wake"
        _require_success(f"commands.{key}", self._site_command(node, getattr(self._groups[node].commands, key)))

    def login(self, node: str) -> contextlib.closing[SshShell]:
        """One for several commands."""
        return contextlib.closing(self._shell(node, keep=True))

    def lines_run_on(self, node: str) -> dict[str, str]:
        """The shell lines of the settings that are run there, by their keys."""
        group = self._groups[node]
        lines = {
            "sleep_command": group.sleep_command if "ssh" in group.sleep else None,
            "health_command": group.health_command,
            "restart_command": self._restart_command,
        }
        return {key: line for key, line in lines.items() if line}

    def relay_problem(self, host: str) -> str:
        return self._relays[host].problem()

    def bmc(self, node: str, protocol: str = "") -> Bmc:
        """By default, by the protocol of its address."""
        address = self._groups[node].bmc_of(node)
        if not address:
            raise GridnapError("it has no BMC address")
        return self._bmcs[node, protocol or protocol_of(address)]

    def outlets(self, node: str) -> NodeOutlets:
        if node not in self._outlets:
            raise GridnapError("it has no outlet")
        return self._outlets[node]

    def guid_to_compare(self, node: str, ids: NodeIds) -> bytes | None:
        """Its BMC's, unless the check is off or the node has told nothing of itself."""
        group = self._groups[node]
        is_checked = group.bmc and group.bmc.check_identity and group.bmc_of(node) and any(ids)
        return self.bmc(node).system_guid() if is_checked else None

    def _outside_work(self, node: str, processes: Processes) -> str:
        programs = processes.busy_programs(self._last_samples.get(node), self._groups[node].ignore_processes)
        self._last_samples[node] = processes.users_only()
        return f"it is busy with processes outside the engine: {', '.join(sorted(programs))}" if programs else ""

    def _veto_from_outside(self, node: str) -> str:
        group = self._groups[node]
        if "pdu" in group.wake_methods_of(node) and (doubt := self.outlets(node).doubt(is_running=True)):
            return doubt
        if group.commands.veto and (result := self._site_command(node, group.commands.veto)).status != 0:
            return f"commands.veto gave {result.complaint}"
        return ""

    def _doubt_about_bmc(self, node: str, ids: NodeIds) -> str:
        try:
            return mismatch(self.guid_to_compare(node, ids), ids)
        except GridnapError:
            if {*BMC_METHODS, "pdu"}.intersection(self._groups[node].sleep):
                raise  # it could switch off another machine
            return ""

    def _arm_wol(self, node: str, shell: SshShell, survey: Survey) -> str:
        group = self._groups[node]
        methods = group.wake_methods_of(node)
        if "wol" not in methods:
            return ""
        try:
            problem = wol.arm(shell, survey.cards_with(group.mac_of(node)))
        except RefusedError:
            raise
        except GridnapError:
            return ""  # no card has said that it is off
        return problem if methods == ("wol",) else ""

    def _note_running(self, node: str) -> None:
        if node in self._outlets:
            self._outlets[node].note_running()

    def _outlets_are_off(self, node: str, *, must_tell: bool = False) -> bool:
        try:
            return node in self._outlets and self._outlets[node].are_off()
        except GridnapError:
            if must_tell:
                raise
            return False

    def _has_own_reading(self, node: str) -> bool:
        return bool(self._groups[node].commands.status or self._groups[node].bmc_of(node))

    def _power_before_cut(self, node: str) -> Power:
        power = self.own_power(node)
        is_suspended = power is Power.OFF and self._groups[node].has_bmc_reading(node) and self.bmc(node).is_suspended()
        return Power.ON if is_suspended else power

    def _run_sleep_command(self, node: str) -> None:
        with self.login(node) as shell:
            began_s = time.monotonic()
            ask(shell, "hello")  # so that a slow login does not use up the short wait below
            wait_s = SLEEP_COMMAND_WAIT_S + 2 * (time.monotonic() - began_s)  # nor a slow login shell
            with contextlib.suppress(NoAnswerError):  # the command freezes or ends the host that runs it
                result = ask(shell, "run", self._groups[node].sleep_command, timeout_s=wait_s)
                _require_success("sleep_command", result)

    def _shell(self, host: str, *, keep: bool = False) -> SshShell:
        if self._ssh is None:
            raise GridnapError("the settings have no [ssh] table")
        return SshShell(self._ssh, host, keep=keep, max_output_bytes=MAX_BRIEF_OUTPUT_BYTES)

    def _site_command(self, node: str, argv: tuple[str, ...] | None) -> Result:
        words = [word.replace("{name}", node) for word in argv or ()]
        return self._local.run(words, self._groups[node].commands.timeout_s)


def _require_success(setting: str, result: Result) -> None:
    if result.status != 0:
        raise GridnapError(f"{setting} gave {result.complaint}")
