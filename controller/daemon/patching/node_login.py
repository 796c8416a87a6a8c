"""What a patch asks of one node, over SSH."""

import contextlib
import re
from typing import NamedTuple

from controller.daemon.patching.progress import Patch
from controller.errors import GridnapError
from controller.power import node_program
from controller.power.node_program import RefusedError, ask
from controller.power.processes import Sample
from controller.runner.local import MAX_BRIEF_OUTPUT_BYTES, LocalRunner
from controller.runner.remote import SshShell
from controller.settings.schema import Settings

_LOOK = re.compile(rb"(\S+) (\d+) (stays|goes-down) (absent|running|cut-off|\d+)\n(.*)", re.DOTALL)
_ENDED_BY_SHUTDOWN = "cut-off", "129", "137", "143"


class Look(NamedTuple):
    boot: str
    is_root: bool
    is_going_down: bool
    state: str  # of the line that was asked about: absent, running, cut-off, or its exit status
    output: bytes

    @property
    def was_killed(self) -> bool:
        return self.state in _ENDED_BY_SHUTDOWN


class NodeLogin:
    def __init__(self, settings: Settings, name: str) -> None:
        cluster = next(cluster for cluster in settings.clusters if name in cluster.groups)
        if (ssh := settings.ssh_of(cluster)) is None:
            raise GridnapError("the settings have no [ssh] table")
        self.name, self.group = name, cluster.groups[name]
        self._shell = SshShell(ssh, name, max_output_bytes=MAX_BRIEF_OUTPUT_BYTES)
        self._last_sample: Sample | None = None

    def look(self, line_id: str = "") -> Look:
        try:
            result = ask(self._shell, "patch_look", line_id or "0")
        except RefusedError as error:
            if "not one of its verbs" in str(error):
                raise RefusedError("its gridnap-node is too old to patch; install the new one") from None
            raise
        if result.status != 0 or not (found := _LOOK.fullmatch(result.stdout)):
            raise GridnapError(f"its answer cannot be read: {result.complaint}")
        return Look(found[1].decode(), found[2] == b"0", found[3] == b"goes-down", found[4].decode(), found[5])

    def check(self, patch: Patch) -> None:
        """Raises RefusedError if a forced command or sudo would turn a line away. Runs none."""
        look = self.look()
        lines = {"--run": patch.line} | ({"the reboot": reboot_line(patch, look)} if patch.reboots else {})
        for purpose, line in lines.items():
            try:
                ask(self._shell, "allows", line)
            except RefusedError as error:
                cause = str(error).rpartition("gridnap-node refuses: ")[2]
                raise RefusedError(f"it may not run `{line}` for {purpose}: {cause}") from None

    def start(self, line_id: str, line: str, boot: str) -> None:
        """Does nothing if that id has been started, or if the node has booted since."""
        if (result := ask(self._shell, "patch_start", line_id, line, boot)).status != 0:
            raise RefusedError(f"the line could not be started: {result.complaint}")

    def clean(self, line_id: str) -> None:
        with contextlib.suppress(GridnapError):  # it leaves only a small folder in /var/tmp
            ask(self._shell, "patch_clean", line_id)

    def someones_work(self) -> str:
        """What would keep it from sleeping, but for the state of its BMC and its network card."""
        group = self.group
        survey = node_program.survey(self._shell, group.inhibit_file)
        programs = survey.processes.busy_programs(self._last_sample, group.ignore_processes)
        self._last_sample = survey.processes.users_only()
        if survey.veto or programs:
            return survey.veto or f"it is busy with processes outside the engine: {', '.join(sorted(programs))}"
        if not group.commands.veto:
            return ""
        words = [word.replace("{name}", self.name) for word in group.commands.veto]
        result = LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES).run(words, group.commands.timeout_s)
        return f"commands.veto gave {result.complaint}" if result.status != 0 else ""


def reboot_line(patch: Patch, look: Look) -> str:
    return patch.reboot_command or ("systemctl reboot" if look.is_root else "sudo -n systemctl reboot")
