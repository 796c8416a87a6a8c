"""Runs Grid Engine's client programs, here or on the master."""

import os
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands, succeeded
from controller.gridengine.sge.job_details import DETAIL_TAGS
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings, SshSettings

COMMON_FOLDER = "${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common"
_DEBIAN_WRAPPER = Path("/usr/share/gridengine/gridengine-wrapper")
_DEBIAN_PROGRAMS = Path("/usr/lib/gridengine")
# `qstat -j` cannot be told to leave out a job's environment, arguments and context, so all fields but those that we
# read are dropped on the way. Each begins a line, and no value can imitate a tag, since its `<` is escaped.
# Both programs are one line with no `!`, for a login shell that is csh.
_DROP_UNREAD_FIELDS = (
    f'end == "" && /^ *<(JB|JAT|SME)_[A-Za-z_]*>/ && match($0, /^ *<({"|".join(DETAIL_TAGS)})>/) == 0'
    ' { from = index($0, "<") + 1; end = "</" substr($0, from, index($0, ">") + 1 - from) };'
    ' { if (end == "") print; else if (index($0, end)) end = "" }'
)
# It exits as the command does, which a plain pipe would hide.
_PIPE_TO_AWK = (
    'program=$1; shift; command -v awk >/dev/null || exec "$@"; '
    'exec 3>&1; status=$({ { "$@"; echo $? >&4; } | awk "$program" >&3; } 4>&1) && exit "$status"'
)


class Commands(EngineCommands):
    forced_variables: ClassVar = {"SGE_SINGLE_LINE": "1"}

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        super().__init__(cluster, ssh)
        self._environment = {**os.environ, **self.variables} if self.is_local else self.variables
        # Looked up once: getservbyname gives wrong ports when threads call it together.
        self.execd_port = self._environment.get("SGE_EXECD_PORT") or _registered_execd_port()

    def words_for(self, program: str) -> Sequence[str]:
        return [self.locate(program)]

    def command_line(self, program: str, arguments: Sequence[str]) -> Sequence[str]:
        words = super().command_line(program, arguments)
        shows_details = program == "qstat" and "-j" in arguments
        return ["/bin/sh", "-c", _PIPE_TO_AWK, "sh", _DROP_UNREAD_FIELDS, *words] if shows_details else words

    def qconf(self, *arguments: str) -> str:
        return shown_by_qconf(self.run("qconf", *arguments), arguments[0])

    def locate(self, program: str) -> str:
        if not self.is_local:
            return program
        root = self._environment.get("SGE_ROOT")
        found = shutil.which(program, path=self._environment.get("PATH"))
        if found and root and Path(found).resolve() == _DEBIAN_WRAPPER and "SGE_CELL" in self._environment:
            return str(_DEBIAN_PROGRAMS / program)  # the wrapper would only set those two, at seven times the cost
        if found:
            return found
        if root and len(builds := {path.resolve() for path in Path(root).glob(f"bin/*/{program}")}) == 1:
            return str(builds.pop())
        raise GridnapError(f"{program} is not on PATH; set PATH and SGE_ROOT in the cluster's `environment`")


def shown_by_qconf(result: Result, flag: str) -> str:
    """An empty list is an error to qconf, but not to us."""
    if result.status != 0 and result.all_text.strip().lower().startswith("no "):
        return ""
    return succeeded(result, f"qconf {flag}").text


def _registered_execd_port() -> str:
    try:
        return str(socket.getservbyname("sge_execd", "tcp"))
    except OSError:
        return "6445"
