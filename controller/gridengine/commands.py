"""Runs an engine's client programs, here or on its master."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, TypeVar

from controller.errors import GridnapError, NoAnswerError, UsageError
from controller.runner.local import LocalRunner, Result, Runner
from controller.runner.remote import SshShell
from controller.settings.schema import ClusterSettings, SshSettings
from controller.settings.values import SECRET_VARIABLE

PORT_TIMEOUT_S = 3
_CONNECT = 'exec 3<>"/dev/tcp/$1/$2"'
_READ_SSH_GREETING = 'read -r greeting <&3 && [ "${greeting:0:4}" = SSH- ]'
_TIMED_OUT = 124

T = TypeVar("T")


class EngineCommands:
    forced_variables: ClassVar[Mapping[str, str]] = {}

    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        self.timeout_s = cluster.engine_timeout_s
        self.is_local = not (cluster.master and ssh)
        if not self.is_local and (secret := next(filter(SECRET_VARIABLE.search, cluster.environment), None)):
            raise UsageError(
                f"environment.{secret} looks like a secret, and over SSH it would stand on a command line; "
                f"have the login on {cluster.master} set it"
            )
        # Output is parsed, so it must not be translated.
        self.variables = {**cluster.environment, "LC_ALL": "C", **self.forced_variables}
        self._runner: Runner = (
            SshShell(ssh, cluster.master, self.variables, keep=True)
            if cluster.master and ssh
            else LocalRunner(self.variables)
        )

    def words_for(self, program: str) -> Sequence[str]:
        return [program]

    def command_line(self, program: str, arguments: Sequence[str]) -> Sequence[str]:
        return [*self.words_for(program), *arguments]

    def locate(self, program: str) -> str:
        if found := shutil.which(program, path=self.variables.get("PATH")):
            return found
        raise GridnapError(f"{program} is not on PATH")

    def run(self, program: str, *arguments: str, timeout_s: float | None = None) -> Result:
        try:
            return self._runner.run(self.command_line(program, arguments), timeout_s or self.timeout_s)
        except NoAnswerError as error:
            raise NoAnswerError(str(error).replace("/bin/sh gave", f"{program} gave")) from None

    def output(self, program: str, *arguments: str) -> bytes:
        return succeeded(self.run(program, *arguments), f"{program} {' '.join(arguments[:2])}").stdout

    def shell(self, script: str, *arguments: str) -> Result:
        """`script` is our own constant text; all else goes in as an argument."""
        return self._runner.run(["/bin/sh", "-c", script, "sh", *arguments], self.timeout_s)

    def port_answers(self, host: str, port: int, *, is_ssh: bool = False) -> bool:
        """Asked from where the engine's commands run, since that host reaches the nodes."""
        script = f"{_CONNECT} && {_READ_SSH_GREETING}" if is_ssh else _CONNECT
        words = ["timeout", str(PORT_TIMEOUT_S), "bash", "-c", script, "bash", host, str(port)]
        result = self._runner.run(words, PORT_TIMEOUT_S + self.timeout_s)
        # A name that does not resolve says nothing about the node.
        if result.status not in (0, 1, _TIMED_OUT) or b"Invalid argument" in result.stderr:
            raise GridnapError(f"cannot try port {port} of {host}: {result.complaint}")
        return result.status == 0


def succeeded(result: Result, command: str) -> Result:
    if result.status != 0:
        raise GridnapError(f"{command} failed with {result.complaint}")
    return result


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Over SSH a whole command is one argument, and Linux takes none beyond 128 KiB."""
    return (items[at : at + size] for at in range(0, len(items), size))
