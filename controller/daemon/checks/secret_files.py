"""The secrets that everyone on this host can read."""

import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from controller.model.findings import Finding
from controller.settings.file import key_at, read_toml
from controller.settings.schema import Settings
from controller.settings.values import SECRET_VARIABLE, Table

SECRET_FILE_KEY = re.compile(r"(password|community|key|urls)_file$")
_DEFAULT_SSH_KEYS = "id_rsa", "id_ecdsa", "id_ed25519"
_SECRETS_IN_STATE_DIR = "state.sqlite", "pilots.secret", "pilots.pem"
_WRITTEN_SECRET = re.compile(
    r"://[^/@\s:]*:[^@\s]+@|(?:[?&]|--)(?:pass|passwd|password|token)=[^\s$]|\bipmitool\b.* -P ?[^\s$\"]"
)


def exposed_secret_files(settings: Settings) -> Iterator[Finding]:
    files = {path: f"the {key}" for key, path in named_files(settings) if SECRET_FILE_KEY.search(key)}
    if any((ssh := settings.ssh_of(cluster)) and not ssh.key_file for cluster in settings.clusters):
        files |= {Path("~/.ssh", name).expanduser(): "the SSH key" for name in _DEFAULT_SSH_KEYS}
    files |= {settings.state_dir / name: "the daemon's private file" for name in _SECRETS_IN_STATE_DIR}
    for path, what in files.items():
        yield from _exposure(path, f"{what} {path}", f"chmod o-r {shlex.quote(str(path))}")


def exposed_settings(path: Path) -> Iterator[Finding]:
    if path.is_file() and (keys := list(_keys_with_secrets(read_toml(path), []))):
        mend = f"move it to a file of its own, such as database_password_file or urls_file; or chmod o-r {path}"
        yield from _exposure(path, f"{path}, which has a secret in {', '.join(keys)}", mend)


def _exposure(path: Path, subject: str, mend: str) -> Iterator[Finding]:
    try:
        real = path.resolve()
        mode = real.stat().st_mode
        closed = [folder for folder in real.parents if not folder.stat().st_mode & stat.S_IXOTH]
    except (OSError, RuntimeError):
        return  # told by whatever needs the file
    if stat.S_ISREG(mode) and mode & stat.S_IROTH:
        if closed:
            yield Finding(f"everyone could read {subject}, but for the mode of {closed[0]}", mend, is_fault=False)
        else:
            yield Finding(f"everyone can read {subject}", f"{mend}; if others have logins here, change the secret")


def named_files(table: Table) -> Iterator[tuple[str, Path]]:
    """Every path in these settings, with its key."""
    for key, value in table:
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, Table):
                yield from named_files(item)
            elif isinstance(item, Path):
                yield key, item


def _keys_with_secrets(value: object, place: list[int | str]) -> Iterator[str]:
    words = value if isinstance(value, list) else [value]
    if words and all(isinstance(word, str) for word in words):
        is_variable = place[-2:-1] == ["environment"] and SECRET_VARIABLE.search(str(place[-1]))
        is_alert_secret = place == ["alerts", "urls"] and any(map(_has_secret, map(str, words)))
        if is_variable or is_alert_secret or _WRITTEN_SECRET.search(" ".join(map(str, words))):
            yield key_at(place)
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _keys_with_secrets(inner, [*place, key])


def _has_secret(alert_url: str) -> bool:
    """Apprise knows which part of each service's URL is its token."""
    import apprise

    service: Any = apprise.Apprise.instantiate(alert_url)
    return service is not None and service.url(privacy=True) != service.url(privacy=False)
