"""What the rest of the program may ask of an engine. Every call but `matcher` has a deadline and may raise."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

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

    def restore(self, node: str, gates: frozenset[str]) -> None:
        """Ends these gates' error state, or the engine's own suspicion of the node. Never what a person has set."""

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        """Missing rights and unhelpful engine settings. Changes nothing. `boots_s` has the measured boot times."""


@runtime_checkable
class ParkingEngine(Engine, Protocol):
    """An engine whose snapshots say `parks`. Its `open` also ends a standby, unless it is to keep the mark."""

    def park(self, node: str) -> None: ...

    def announce(self, node: str) -> None: ...

    def shelve(self, node: str, *, is_final: bool) -> bool:
        """False if it left the node as it was."""

    def take_hint(self, nodes: Collection[str], user: str, *, is_admin: bool) -> None:
        """No I/O. The nodes that the engine's own wake hook has named."""


class LendingEngine(Engine, Protocol):
    """An engine whose snapshots have `loans`."""

    def lend(self, node: str, group: str) -> bool:
        """False if the node was in the group already."""

    def recall(self, node: str, group: str) -> None: ...
