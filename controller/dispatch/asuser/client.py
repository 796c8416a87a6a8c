"""Starts the helper as a user: from our own copy of its source where we are root, and through sudo elsewhere.

A user can forge all that is in the spool, so nothing in its replies is taken on trust.
"""

import codecs
import json
import re
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter, ValidationError

from controller.dispatch.asuser import program
from controller.errors import GridnapError, NoAnswerError, UsageError
from controller.model.findings import Finding
from controller.model.launching import COMMAND_NAME, Lease, LogPart, Trace
from controller.runner.local import LocalRunner, Runner
from controller.runner.remote import SshShell
from controller.settings.schema import ClusterSettings, Settings

START_S = 20.0  # for a login, sudo and Python on a busy master
MAX_MESSAGE_CHARACTERS = 600
MAX_PATH_CHARACTERS = 4096
_HOST = re.compile(r"[A-Za-z0-9._-]{1,255}")
_COUNT = re.compile(r"[0-9]{1,12}")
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


class Submission(BaseModel):
    output: str = ""
    error: str = ""


class Answer(BaseModel):
    status: int
    said: str


class Notes(BaseModel):
    claim: Literal["", "script", "fence", "no room"] = ""
    host: str = ""
    frames: str = ""
    end: str = ""
    lease: str = ""
    renewal: str = ""
    revoked: str = ""

    def trace(self) -> Trace:
        if not re.fullmatch(r"[0-9]{1,6}", self.lease.strip()):
            return self._progress()
        return self._progress()._replace(lease=Lease(int(self.lease), self.renewal, bool(self.revoked)))

    def _progress(self) -> Trace:
        if self.claim != "script":
            return Trace(ending="fenced" if self.claim == "fence" else "")
        host = self.host.strip() if _HOST.fullmatch(self.host.strip()) else ""
        try:
            end = _End.model_validate_json(self.end)
        except ValidationError:
            return Trace(True, host, int(self.frames) if _COUNT.fullmatch(self.frames.strip()) else 0)
        if (end.ending == "exit") != (end.exit_status is not None):
            return Trace(True, host, end.frames_done)
        missing = end.missing_command if COMMAND_NAME.fullmatch(end.missing_command) else ""
        return Trace(True, host, end.frames_done, end.ending, end.exit_status, end.seconds, missing)


class _End(BaseModel, strict=True):
    frames_done: int = Field(ge=0, lt=10**12)
    ending: Literal["exit", "timeout", "killed"]
    exit_status: int | None = Field(ge=0, le=255)
    seconds: float = Field(ge=0, le=1e9)
    missing_command: str = ""


class Log(BaseModel):
    content: Base64Bytes
    start: int = Field(ge=0, lt=1 << 63)
    size: int = Field(ge=0, lt=1 << 63)
    path: str = Field(max_length=MAX_PATH_CHARACTERS)

    def part(self, most_bytes: int) -> LogPart:
        content = self.content[:most_bytes]
        # A character cut in two by `most_bytes` is left for the next part, unless it is all that there is.
        is_final = self.start + len(content) >= self.size
        text, used = codecs.utf_8_decode(content, "replace", is_final)
        if not used:
            text, used = content.decode(errors="replace"), len(content)
        return LogPart(text, self.start + used, self.size, printable(self.path, MAX_PATH_CHARACTERS))


class _Reply(BaseModel):
    result: Any = None
    error: str = ""
    is_silence: bool = False


def _result_of(output: bytes, kind: TypeAdapter[T]) -> T:
    """Raises the helper's own error, if it gave one."""
    try:
        # The last line, since a login's start-up files may print others.
        reply = _Reply.model_validate_json(output.rstrip().rpartition(b"\n")[2])
        if reply.error:
            raise (NoAnswerError if reply.is_silence else GridnapError)(printable(reply.error))
        return kind.validate_python(reply.result)
    except ValidationError:
        said = printable(output[:200].decode(errors="replace"))
        raise GridnapError(f"gridnap-as-user gave a reply that gridnap cannot read: {said}") from None


def printable(text: str, most_characters: int = MAX_MESSAGE_CHARACTERS) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:most_characters]).strip()


def require_usable_name(user: str) -> None:
    if not _USER.fullmatch(user):
        rule = "only names of letters, digits and . @ $ \\ - _ that begin with a letter, a digit or _"
        raise UsageError(f"{user!r} cannot be a user's name here, since gridnap runs work under {rule}")


class AsUserClient:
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
        require_usable_name(user)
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
        return _result_of(result.stdout, kind)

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
