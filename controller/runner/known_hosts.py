"""Checks a host's key for paramiko, whose own check knows no wildcards or markers, and one key of each type."""

import fnmatch
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from controller.runner.connection import SSH_PORT, NotStartedError


class KnownHost(paramiko.MissingHostKeyPolicy):
    """For a client that has loaded no keys, and so leaves every key to its policy."""

    def __init__(self, file: Path | None, host: str, port: int) -> None:
        self._file = file
        self._keys: dict[str, list[paramiko.PKey]] = {"": [], "@revoked": [], "@cert-authority": []}  # by marker
        name = host if port == SSH_PORT else f"[{host}]:{port}"
        for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file else ():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0][0] in "@#" else ""
            if marker not in self._keys or len(fields) < 3 or not _names_host(fields[0], name.lower()):
                continue
            try:
                entry = HostKeyEntry.from_line(f"host {fields[1]} {fields[2]}")
            except (InvalidHostKey, paramiko.SSHException, ValueError):
                continue
            if entry and entry.key:
                self._keys[marker].append(entry.key)
        self._trusted = [key for key in self._keys[""] if key not in self._keys["@revoked"]]

    def transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """One that asks the host first for a type of key that we know."""
        transport = paramiko.Transport(*arguments, **options)
        known, security = {key.get_name() for key in self._trusted}, transport.get_security_options()
        known |= {"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known else set()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in known)
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key in self._trusted:
            return
        if key in self._keys["@revoked"]:
            raise NotStartedError(f"its host key is revoked in {self._file}")
        problem = f"its host key {'differs from the one' if self._trusted else 'is not'} in {self._file}"
        mend = '; the @cert-authority line there needs client = "system"' if self._keys["@cert-authority"] else ""
        raise NotStartedError(problem + mend)


def _names_host(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):
            return False
    hits = [pattern for pattern in patterns.lower().split(",") if _matches(pattern.lstrip("!"), name)]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _matches(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))
