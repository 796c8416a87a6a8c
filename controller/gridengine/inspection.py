"""What `inspect` asks of each adapter."""

from typing import Any, Protocol

Item = dict[str, Any]  # with a line of text under "summary"
Findings = dict[str, list[Item]]  # nodes, jobs, reservations and configuration


class Inspector(Protocol):
    def add(self, content: bytes, file_name: str) -> bool:
        """False if the file is not this engine's."""

    def findings(self) -> Findings: ...
