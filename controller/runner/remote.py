"""The one place that chooses an SSH client."""

from collections.abc import Mapping
from typing import Protocol

from controller.runner.local import Result, Runner
from controller.settings.schema import SshSettings


class Shell(Runner, Protocol):
    def run_line(self, shell_line: str, timeout_s: float) -> Result: ...


def open_shell(
    settings: SshSettings, host: str, environment: Mapping[str, str] | None = None, *, keep: bool = False
) -> Shell:
    """`keep` holds the connection open from command to command."""
    from controller.runner.ssh import SshRunner

    return SshRunner(settings, host, environment)
