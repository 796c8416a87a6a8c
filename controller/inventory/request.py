"""What the admin asked `init` for, tested before any slow work."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from controller.errors import UsageError
from controller.names import expand
from controller.settings.loading import explain
from controller.settings.schema import ClusterSettings, SshSettings
from controller.text import open_saved

_FLAG_OF = {"engine": "--engine", "name": "--name", "master": "--master", "key_file": "--ssh-key"}


@dataclass(frozen=True, slots=True)
class Request:
    engine: str | None
    name: str
    master: str | None
    environment: dict[str, str]
    nodes: str | None
    ssh_keys: dict[str, Any] | None  # those of [ssh] that were given; None for no SSH at all
    state_dir: Path | None
    bmc_user: str | None
    bmc_password_file: Path | None
    inventory: list[Path]
    is_offline: bool

    @property
    def ssh(self) -> SshSettings | None:
        return None if self.ssh_keys is None else SshSettings.model_validate(self.ssh_keys)


def parse_environment(assignments: list[str]) -> dict[str, str]:
    if not all(re.match(r"[A-Za-z_]\w*=", assignment, re.ASCII) for assignment in assignments):
        raise UsageError("--env: write NAME=VALUE, such as SGE_ROOT=/opt/sge")
    return dict(assignment.split("=", 1) for assignment in assignments)


def check_request(request: Request) -> None:
    problems = list(_bad_values(request))
    if request.is_offline and not (request.engine and request.inventory):
        problems.append("--offline asks no engine, so it needs --engine and --inventory")
    if request.master and request.ssh_keys is None:
        problems.append("--master is reached over SSH; drop it, or --no-ssh")
    if bool(request.bmc_user) != bool(request.bmc_password_file):
        problems.append("give --bmc-user and --bmc-password-file together")
    if not request.is_offline:
        keys = request.ssh_keys or {}
        files = {"--ssh-key": keys.get("key_file"), "--ssh-known-hosts": keys.get("known_hosts")}
        for flag, path in (files | {"--bmc-password-file": request.bmc_password_file}).items():
            try:
                if path:
                    open_saved(Path(path)).close()
            except OSError as error:  # without the value, which may be the password itself
                problems.append(f"{flag}: cannot read that file: {error.strerror}")
    try:
        if request.nodes is not None:
            expand(request.nodes)
    except UsageError as error:
        problems.append(f"--nodes: {error}")
    if problems:
        raise UsageError("\n".join(problems))


def _bad_values(request: Request) -> Iterator[str]:
    """By the settings' own rules, but worded for the flags."""
    cluster = {"engine": request.engine, "name": request.name, "master": request.master, "ssh": request.ssh_keys}
    try:
        ClusterSettings.model_validate({key: value for key, value in cluster.items() if value is not None})
    except ValidationError as error:
        for fault in error.errors():
            if fault["type"] != "missing":
                key = str(fault["loc"][-1])
                yield f"{_FLAG_OF.get(key, '--ssh-' + key.replace('_', '-'))}: {explain(fault)}"
