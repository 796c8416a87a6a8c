"""Runs Grid Engine's client programs, here or on the master."""

import os
import shutil
import socket
from pathlib import Path

from controller.errors import GridnapError
from controller.runner.local import LocalRunner, Result, Runner
from controller.runner.remote import open_shell
from controller.settings.schema import ClusterSettings, SshSettings

_DEBIAN_WRAPPER = Path("/usr/share/gridengine/gridengine-wrapper")
_DEBIAN_PROGRAMS = Path("/usr/lib/gridengine")


class Commands:
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self._timeout_s = cluster.engine_timeout_s
        # Output is parsed, so it must not be translated or wrapped.
        forced = {**cluster.environment, "LC_ALL": "C", "SGE_SINGLE_LINE": "1"}
        self._is_local = not (cluster.master and ssh)
        self._environment = {**os.environ, **forced} if self._is_local else forced
        self._runner: Runner
        if cluster.master and ssh:
            self._runner = open_shell(ssh, cluster.master, forced, keep=True)
        else:
            self._runner = LocalRunner(forced)
        # Looked up once: getservbyname gives wrong ports when threads call it together.
        self.execd_port = self._environment.get("SGE_EXECD_PORT") or _registered_execd_port()

    def run(self, program: str, *arguments: str, timeout_s: float | None = None) -> Result:
        return self._runner.run([self.locate(program), *arguments], timeout_s or self._timeout_s)

    def output(self, program: str, *arguments: str) -> bytes:
        result = self.run(program, *arguments)
        if result.status != 0:
            raise GridnapError(f"{program} {' '.join(arguments[:2])} failed with {result.complaint}")
        return result.stdout

    def qconf(self, *arguments: str) -> str:
        """What a `qconf -s...` shows. An empty list is an error to qconf, but not to us."""
        result = self.run("qconf", *arguments)
        if result.status == 0:
            return result.text
        if result.all_text.strip().lower().startswith("no "):
            return ""
        raise GridnapError(f"qconf {arguments[0]} failed with {result.complaint}")

    def shell(self, script: str, *arguments: str) -> Result:
        """`script` is our own constant text; all else goes in as an argument."""
        return self._runner.run(["/bin/sh", "-c", script, "sh", *arguments], self._timeout_s)

    def locate(self, program: str) -> str:
        if not self._is_local:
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
