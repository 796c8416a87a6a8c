"""What the rest of the program may ask of an engine. Every call but `matcher` has a deadline and may raise."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot


class Closing(NamedTuple):
    not_ours: frozenset[str]  # gates that were closed already
    error: str = ""


class Engine(Protocol):
    def read(self) -> Snapshot: ...

    def matcher(self, snapshot: Snapshot, memos: Mapping[str, Mapping[str, str]]) -> Matcher:
        """No I/O. `memos` holds each sleeper's `EngineNode.memo` from before its sleep."""

    def close(self, node: str, gates: frozenset[str], all_ours: frozenset[str]) -> Closing: ...

    def open(self, node: str, gates: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None: ...

    def answers(self, node: str) -> bool:
        """Whether the engine's daemon on the node is alive right now, whatever the master believes."""

    def check(self, snapshot: Snapshot) -> list[Finding]:
        """Missing rights and unhelpful engine settings. Changes nothing."""
