"""Starts the helper as a user: from our own copy of its source where we are root, and through sudo elsewhere."""

import json
import re
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from controller.dispatch.asuser import program
from controller.dispatch.asuser.replies import printable, result_of
from controller.errors import GridnapError, NoAnswerError
from controller.model.findings import Finding
from controller.runner.local import LocalRunner, Runner
from controller.runner.remote import SshShell
from controller.settings.schema import ClusterSettings, Settings

START_S = 20.0  # for a login, sudo and Python on a busy master
_MODULES = ("spool", "login", "children", "staging", "program")  # each imports only those before it
_USER = re.compile(r"\w[\w.@$\\-]{0,255}")
# These three are single lines with no `!`, for a login whose shell is csh.
_LOAD = (
    "import json, sys, types; request = json.loads(sys.stdin.buffer.read().decode()); "
    "[exec(text, vars(sys.modules.setdefault(name, types.ModuleType(name)))) for name, text in request['sources']]; "
    "sys.exit(sys.modules['controller.dispatch.asuser.program'].serve(request))"
)
_START = (
    'if [ "$(id -u)" = 0 ]; then LC_ALL=C.UTF-8 exec "$1" -I -S -c "$2"; else cd / && exec sudo -n -u "$3" -- "$4"; fi'
)
_SURVEY = (
    'if [ "$(id -u)" = 0 ]; then "$1" -I -S -c "import sys; sys.exit(sys.version_info < (3, 6))" || echo no-python; '
    'else command -v sudo >/dev/null || echo no-sudo; [ -x "$2" ] || echo no-helper; fi; '
    '[ -z "$3" ] || { [ -d "$3" ] && stat -L -c mode-%a -- "$3"; } || echo no-spool'
)

T = TypeVar("T")


class Helper:
    def __init__(self, settings: Settings, cluster: ClusterSettings, variables: Mapping[str, str]) -> None:
        ssh, self._spool = settings.ssh_of(cluster), cluster.dispatch.spool or ""
        self._runner: Runner = LocalRunner()
        self._python, self._place = sys.executable, "this host"
        if cluster.master and ssh:
            self._runner = SshShell(ssh, cluster.master, keep=True)
            self._python, self._place = "python3", cluster.master
        self._program = cluster.dispatch.as_user_program or _beside_gridnap()
        folder = resources.files("controller.dispatch.asuser")
        self._common = {
            "version": program.VERSION,
            "sources": [
                (f"controller.dispatch.asuser.{name}", (folder / f"{name}.py").read_text("utf-8")) for name in _MODULES
            ],
            "min_uid": settings.dispatch.min_uid,
            "spool": self._spool,
            "variables": dict(variables),
            "engine_timeout_s": cluster.engine_timeout_s,
        }

    def call(self, user: str, op: str, kind: TypeAdapter[T], timeout_s: float, **fields: object) -> T:
        if not _USER.fullmatch(user):
            raise GridnapError(f"{user!r} cannot be a user's name")
        deadline_s = timeout_s + START_S
        request = json.dumps({**self._common, "op": op, "user": user, "deadline_s": deadline_s, **fields}).encode()
        if len(request) > program.MAX_REQUEST_BYTES:
            raise GridnapError(f"the request to {op} as {user} is over {program.MAX_REQUEST_BYTES >> 20} MiB")
        words = ["/bin/sh", "-c", _START, "sh", self._python, _LOAD, user, self._program]
        try:
            result = self._runner.run(words, deadline_s, request)
        except NoAnswerError as error:
            raise NoAnswerError(f"{op} as {user}: {str(error).replace('/bin/sh', 'gridnap-as-user')}") from None
        if result.status:
            was_killed = not 0 < result.status < 128
            problem = f"cannot work as {user} on {self._place}: {printable(result.complaint)}"
            raise (NoAnswerError if was_killed else GridnapError)(problem)
        return result_of(result.stdout, kind)

    def survey(self) -> list[Finding]:
        """What can be told without being any user."""
        result = self._runner.run(["/bin/sh", "-c", _SURVEY, "sh", self._python, self._program, self._spool], START_S)
        place, spool = self._place, self._spool
        known = {
            "no-python": Finding(f"{place} has no Python 3.6 or later, to work as users with", "install python3 there"),
            "no-sudo": Finding(f"gridnap is not root on {place}, which has no sudo", "install sudo there"),
            "no-helper": Finding(
                f"gridnap is not root on {place}, and cannot run {self._program}",
                "install gridnap there where users can read it, and name its gridnap-as-user in as_user_program",
            ),
            "no-spool": Finding(f"the spool {spool} is not a folder on {place}", f"mkdir -m 1777 {spool}"),
        }
        findings = [known[word] for word in result.text.split() if word in known]
        if found := re.search(r"^mode-([0-7]+)$", result.text, re.MULTILINE):
            mode, mend = int(found[1], 8), f"chmod 1777 {spool}"
            if mode & 0o022 and not mode & 0o1000:
                findings.append(Finding(f"users can replace one another's folders in the spool {spool}", mend))
            elif not mode & 0o022:
                problem = f"users cannot make their folders in the spool {spool}"
                findings.append(Finding(problem, f"{mend}, or make each user's folder for them", is_fault=False))
        return findings


def _beside_gridnap() -> str:
    started = Path(sys.argv[0]).absolute()
    folder = started.resolve().parent if started.name == "gridnap" else Path(sys.executable).parent
    return str(folder / "gridnap-as-user")
