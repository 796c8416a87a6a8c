"""The files that a replay writes."""

import csv
import io
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from controller.errors import GridnapError, UsageError


def check_targets(targets: Mapping[str, Path | None], sources: Mapping[str, Path | None], *, as_json: bool) -> None:
    """Before the long part. The keys are flags, and names for people."""
    taken = {path.resolve(): name for name, path in sources.items() if path}
    for flag, path in targets.items():
        if path is None:
            continue
        if _is_standard_output(path):
            if as_json:
                raise UsageError(f"{flag}: standard output is taken by --json; name a file")
        elif name := taken.get(path.resolve()):
            raise UsageError(f"{flag}: {path} is {name}")
        elif cause := _why_unwritable(path):
            raise UsageError(f"{flag}: cannot write {path}: {cause}")
        taken[path.resolve()] = f"the file of {flag}"


def _why_unwritable(path: Path) -> str:
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return "no such folder"
    is_allowed = os.access(path, os.W_OK) if path.exists() else os.access(path.parent, os.W_OK | os.X_OK)
    return "" if is_allowed else "permission denied"


def _is_standard_output(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdout")


def as_csv(switchings: Sequence[tuple[float, str, str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("time_s", "action", "node"))
    writer.writerows((f"{time_s:.3f}".rstrip("0").rstrip("."), verb, node) for time_s, verb, node in switchings)
    return text.getvalue()


def write(path: Path, text: str) -> None:
    try:
        if _is_standard_output(path):
            sys.stdout.write(text)
        else:
            path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise GridnapError(f"cannot write {path}: {error.strerror}") from None
