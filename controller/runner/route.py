"""Which hosts lie on the way to a host, and how to log in to each."""

import re
from dataclasses import dataclass
from pathlib import Path

from controller.errors import GridnapError
from controller.settings.schema import SshSettings

SSH_PORT = 22


@dataclass(frozen=True, slots=True)
class Hop:
    """None leaves the choice to the client."""

    host: str
    port: int | None
    user: str | None
    key_file: Path | None
    known_hosts: Path | None

    def __str__(self) -> str:
        return self.host if self.port in (None, SSH_PORT) else f"{self.host}:{self.port}"


def route_to(settings: SshSettings, host: str) -> tuple[Hop, ...]:
    """The jump hosts in order, and last the host itself."""
    # Our defaults would override the ssh_config of the system's ssh.
    given = settings.model_fields_set if settings.client == "system" else SshSettings.model_fields.keys()
    user = settings.user if "user" in given else None
    port = settings.port if "port" in given else None
    known_hosts = settings.known_hosts if "known_hosts" in given else None
    hops = []
    for jump in settings.jump:
        # Another port of one address is often forwarded to another machine.
        if jump.host.lower() == host.lower() and jump.port in (None, settings.port):
            break
        hops.append(Hop(jump.host, jump.port, jump.user or user, settings.key_file, known_hosts))
    hops.append(Hop(host, port, user, settings.key_file, known_hosts))
    for hop in hops:
        # ssh would take a leading dash for an option, and it pastes the name into the shell line of a proxy.
        if not re.fullmatch(r"[\w:][\w.:-]*", hop.host):
            raise GridnapError(f"{hop.host!r} is not a host name")
    return tuple(hops)
