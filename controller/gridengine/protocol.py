"""What the rest of the program may ask of an engine. Every call but `matcher` has a deadline and may raise."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.jobs import Job
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings


class DrainResult(NamedTuple):
    not_ours: frozenset[str]  # gates that someone else has closed
    error: str = ""


class Engine(Protocol):
    def read(self) -> Snapshot: ...

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        """No I/O. `memos` holds each sleeper's `EngineNode.memo` from before its sleep."""

    def drain(self, node: str, queues: frozenset[str]) -> DrainResult: ...

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None: ...

    def answers(self, node: str) -> bool:
        """Whether the engine's daemon on the node is alive right now, whatever the master believes.

        Raises NotYetError if it is alive but still starting, so that a job sent to it could be lost on the way.
        """

    def restore(self, node: str, queues: frozenset[str]) -> None:
        """Ends these gates' error state, or the engine's own suspicion of the node. Never what a person has set."""

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        """Missing rights and unhelpful engine settings. Changes nothing. `boots_s` has the measured boot times."""


@runtime_checkable
class StandbyEngine(Engine, Protocol):
    """An engine whose snapshots say `parks`. Its `open` also ends a standby, unless it is to keep the mark."""

    def enter_standby(self, node: str) -> None: ...

    def request_power_up(self, node: str) -> None: ...

    def keep_disable(self, node: str) -> None: ...

    def exclude_from_scheduling(self, node: str, *, is_final: bool) -> bool:
        """False if it left the node as it was."""

    def take_hint(self, nodes: Collection[str], user: str, *, is_admin: bool) -> None:
        """No I/O. The nodes that the engine's own wake hook has named."""


class LendingEngine(Engine, Protocol):
    """An engine whose snapshots have `loans`."""

    def lend(self, node: str, group: str) -> bool:
        """False if the node was in the group already."""

    def recall(self, node: str, group: str) -> None: ...


class SwitchedEngine(Engine, Protocol):
    """An engine that does not park. It closes a node by a switch of our own, which is also the mark."""

    def restore_switch(self) -> bool:
        """For a snapshot that says `needs_switch_restored`. False if nothing was amiss."""

    def undo_old_disables(self, node: str, queues: frozenset[str]) -> None:
        """Removes the node's `old_mark`, and enables these gates."""


class ReservingEngine(Engine, Protocol):
    """An engine whose demands may have `max_reservations`."""

    def retry_reservations(self) -> None: ...


class Purged(NamedTuple):
    removed: Sequence[str] = ()
    kept: Sequence[str] = ()  # ours, but not safe to remove; each says why
    admins_own: Sequence[str] = ()  # what an admin may have set up for us


class EngineLease(Protocol):
    """What gridnap keeps in an engine beyond one sleep. A holder is one word of letters, digits, dots and dashes."""

    def claims(self) -> Mapping[str, Collection[str]]:
        """The hosts that each holder has claimed, by the engine's names or those of the holder's settings."""

    def acquire(self, holder: str, nodes: Collection[str]) -> None: ...

    def withdraw(self, holder: str) -> None: ...

    def purge(self) -> Purged:
        """Removes what no mark or claim needs any more. May be repeated."""


class RealEngine(Engine, Protocol):
    @property
    def lease(self) -> EngineLease: ...


class Submitter(Protocol):
    """An engine's language for submitted work. Only the three calls on priority do I/O, with the daemon's rights."""

    @property
    def variables(self) -> Mapping[str, str]:
        """What the engine's programs need in an otherwise clean environment. Jobs may inherit it."""

    @property
    def passes_on_limits(self) -> bool:
        """Whether a job inherits the limits, umask and niceness of the process that submits it."""

    def limit_prefix(self, words: Sequence[str]) -> str:
        """How the variables begin that carry a limit, such as NOFILE, into the job of these words. Empty if none do."""

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        """The slots that each node has for the pool, asleep or not. Raises if there is no such queue."""

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        """Why this cannot even be asked of the engine, or nothing."""

    def submit_words(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, tag: str) -> list[str]:
        """All but the last word, which `script_word` gives. Raises the refusal, if there is one."""

    def script_word(self, path: str) -> str:
        """For the absolute path of an sh script, which the nodes must be able to read."""

    def job_id(self, output: str) -> str:
        """From the submit program's standard output. Empty if it names no job."""

    def cancel_words(self, job_ids: Sequence[str]) -> list[str]: ...

    def cancel_error(self, status: int, output: str) -> str:
        """From both outputs of those words. Empty if each job is cancelled, or had gone already."""

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        """For each waiting job that the engine can favour, what `raise_priority` would have to undo."""

    def raise_priority(self, formers: Mapping[str, str]) -> None:
        """May be repeated."""

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        """Leaves alone a job that has gone, or whose priority is no longer the one that we set."""
