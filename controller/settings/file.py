"""Finds and reads the TOML file. Client commands need no more than this, so it imports nothing heavy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controller.errors import UsageError
from controller.text import NotUtf8Error, decode, parse_toml, printable, read_saved, with_plain_line_ends

DEFAULT_PATH = Path("/etc/gridnap/gridnap.toml")
DEFAULT_STATE_DIR = Path("/var/lib/gridnap")
MAX_SETTINGS_BYTES = 16 << 20
MAX_SECRET_BYTES = 1 << 20
MAX_DEPTH = 32
HOW_TO_LIST = "`gridnap init --update` adds them, or name them in the cluster's leave_out"


def locate(given: Path | None) -> Path:
    return given or Path(os.environ.get("GRIDNAP_CONFIG") or DEFAULT_PATH)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        document = parse_toml(decode(read_saved(path, MAX_SETTINGS_BYTES)))
        _refuse_unusable(document, [])
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        hint = " `gridnap init` writes them; --config or GRIDNAP_CONFIG names another file."
        raise UsageError(f"{path}: cannot read the settings: {error.strerror}.{hint * is_missing}") from None
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: its lists and tables are nested more than {MAX_DEPTH} deep") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return document


def _refuse_unusable(value: object, place: list[int | str]) -> None:
    """What TOML can say, and neither the system nor a message can take."""
    if len(place) > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_unusable(key, place)
            _refuse_unusable(inner, [*place, key])
    elif isinstance(value, str) and "\0" in value:
        raise UsageError(f"{key_at(place) or 'a key'}: it has a NUL character; remove that")
    elif isinstance(value, int) and value.bit_length() > 63:
        raise UsageError(f"{key_at(place)}: the number is too large for 64 bits")


def key_at(place: Sequence[int | str]) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{printable(part[:100])}" for part in place)
    return "".join(parts).lstrip(".")


def beside(settings_path: Path, path: Path | str) -> Path:
    """A relative path starts at the settings file, so that it means the same from any folder."""
    return settings_path.absolute().parent / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)


def find_state_dir(given: Path | None) -> Path:
    path = locate(given)
    if path == DEFAULT_PATH and not os.access(path, os.R_OK):
        return DEFAULT_STATE_DIR
    state_dir = read_toml(path).get("state_dir", str(DEFAULT_STATE_DIR))
    if not isinstance(state_dir, str):
        raise UsageError(f'{path}: state_dir: write a path in quotes, such as "{DEFAULT_STATE_DIR}"')
    return beside(path, state_dir)


def read_secret(path: Path) -> str:
    """Not from a pipe, since the daemon reads it again and again."""
    try:
        secret = decode(read_saved(path, MAX_SECRET_BYTES, may_be_pipe=False))
    except OSError as error:
        raise UsageError(f"cannot read the password file {path}: {error.strerror}") from None
    except NotUtf8Error as error:
        raise UsageError(f"the password file {path}: {error}") from None
    # Spaces within its line may be part of a password.
    return "\n".join(filter(str.strip, with_plain_line_ends(secret).split("\n")))
