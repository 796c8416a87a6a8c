"""Finds a host's keys for paramiko, whose own loader knows no wildcards or markers, and takes quadratic time."""

import fnmatch
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey


def trust_known_keys(client: paramiko.SSHClient, file: Path, host: str, port: int) -> None:
    name = host if port == 22 else f"[{host}]:{port}"
    trusted: list[paramiko.PKey] = []
    revoked: list[paramiko.PKey] = []
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0][0] in "@#" else ""
        if marker not in ("", "@revoked") or len(fields) < 3 or not _names_host(fields[0], name.lower()):
            continue
        try:
            entry = HostKeyEntry.from_line(f"host {fields[1]} {fields[2]}")
        except (InvalidHostKey, paramiko.SSHException, ValueError):
            continue
        if entry and entry.key:
            (revoked if marker else trusted).append(entry.key)
    for key in trusted:
        if key not in revoked:
            client.get_host_keys().add(name, key.get_name(), key)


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
