"""Finds and reads the TOML file. Client commands need no more than this, so it imports nothing heavy."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from controller.errors import UsageError

DEFAULT_PATH = Path("/etc/gridnap/gridnap.toml")
DEFAULT_STATE_DIR = Path("/var/lib/gridnap")


def locate(given: Path | None) -> Path:
    return given or Path(os.environ.get("GRIDNAP_CONFIG") or DEFAULT_PATH)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise UsageError(
            f"{path}: cannot read the settings: {error.strerror}. Name the file with --config or GRIDNAP_CONFIG."
        ) from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}. {_likely_mend(text, str(error))}") from None


def _likely_mend(text: str, error: str) -> str:
    """Web pages and word processors swap in quotes and spaces that look right."""
    place = re.search(r"line (\d+), column (\d+)", error)
    culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if not culprit.isascii():
        return f"Type the {unicodedata.name(culprit, 'character').lower()} there again as plain text."
    return 'Each line is a [table] or a key = value, with text and durations in quotes, as in idle = "10m".'


def beside(settings_path: Path, path: Path | str) -> Path:
    """A relative path starts at the settings file, so that it means the same from any folder."""
    return settings_path.absolute().parent / Path(path).expanduser()


def find_state_dir(given: Path | None) -> Path:
    path = locate(given)
    if path == DEFAULT_PATH and not os.access(path, os.R_OK):
        return DEFAULT_STATE_DIR
    state_dir = read_toml(path).get("state_dir", str(DEFAULT_STATE_DIR))
    if not isinstance(state_dir, str):
        raise UsageError(f'{path}: state_dir: write a path in quotes, such as "{DEFAULT_STATE_DIR}"')
    return beside(path, state_dir)


def read_secret(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UsageError(f"cannot read the password file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the password file {path} is not UTF-8") from None
