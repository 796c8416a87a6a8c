"""Finds and reads the TOML file. Client commands need no more than this, so it imports nothing heavy."""

import os
import tomllib
from pathlib import Path
from typing import Any

from controller.errors import UsageError

DEFAULT_PATH = Path("/etc/gridnap/gridnap.toml")
DEFAULT_STATE_DIR = Path("/var/lib/gridnap")


def locate(given: Path | None) -> Path:
    return given or Path(os.environ.get("GRIDNAP_CONFIG") or DEFAULT_PATH)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"{path}: cannot read the settings: {error.strerror}. Name the file with --config or GRIDNAP_CONFIG."
        ) from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path}: not valid TOML: {error}. Text and durations need straight quotes, as in idle = "10m".'
        ) from None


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
