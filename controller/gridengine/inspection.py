"""Saved output for `inspect`, and what that asks of each adapter."""

import json
from pathlib import Path
from typing import Any, Protocol

from controller.errors import GridnapError
from controller.gridengine.unreadable import Skipped

MAX_FILE_BYTES = 1 << 30

Item = dict[str, Any]  # with a line of text under "summary"
Findings = dict[str, list[Item]]  # nodes, jobs, reservations, configuration and unreadable


class Inspector(Protocol):
    def add(self, content: bytes, file_name: str) -> bool:
        """False if the file is not this engine's."""

    def findings(self) -> Findings: ...


def unreadable_items(skipped: Skipped) -> list[Item]:
    return [{"record": record.what, "summary": str(record)} for record in skipped.records]


def read_saved(path: Path) -> bytes:
    """As the engine printed it, whatever encoding and line ends an editor or a terminal has given it since."""
    with path.open("rb") as file:
        # A pipe has no size to ask for.
        if path.stat().st_size > MAX_FILE_BYTES or len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise GridnapError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    text = content.decode(json.detect_encoding(content), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").encode()
