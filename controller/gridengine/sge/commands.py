"""Runs Grid Engine's client programs, here or on the master."""

import os
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands, succeeded
from controller.settings.schema import ClusterSettings, SshSettings

_DEBIAN_WRAPPER = Path("/usr/share/gridengine/gridengine-wrapper")
_DEBIAN_PROGRAMS = Path("/usr/lib/gridengine")


class Commands(EngineCommands):
    forced_variables: ClassVar = {"SGE_SINGLE_LINE": "1"}

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        super().__init__(cluster, ssh)
        self._environment = {**os.environ, **self.variables} if self.is_local else self.variables
        # Looked up once: getservbyname gives wrong ports when threads call it together.
        self.execd_port = self._environment.get("SGE_EXECD_PORT") or _registered_execd_port()

    def words_for(self, program: str) -> Sequence[str]:
        return [self.locate(program)]

    def qconf(self, *arguments: str) -> str:
        """What a `qconf -s...` shows. An empty list is an error to qconf, but not to us."""
        result = self.run("qconf", *arguments)
        if result.status != 0 and result.all_text.strip().lower().startswith("no "):
            return ""
        return succeeded(result, f"qconf {arguments[0]}").text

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


def _registered_execd_port() -> str:
    try:
        return str(socket.getservbyname("sge_execd", "tcp"))
    except OSError:
        return "6445"
