"""What the rest of the program may ask of an engine. Every call but `matcher` has a deadline and may raise."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from controller.errors import GridnapError
from controller.model.demand import Matcher
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot

# The queues of a node whose engine drains it as a whole
WHOLE_NODE = frozenset({"node"})
NO_QUEUES = frozenset[str]()


class Engine(Protocol):
    """A real engine or a simulated one. A subclass inherits a refusal of each call that it does not offer."""

    def read(self) -> Snapshot: ...

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        """No I/O. The load values are each sleeper's from before its sleep."""

    def drain(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        """Returns the queues that someone else has closed."""

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        """Also ends a standby, unless it is to keep the mark."""

    def answers(self, node: str) -> bool:
        """Whether the engine's daemon on the node is alive right now, whatever the master believes.

        Raises NotYetError if it is alive but still starting, so that a job sent to it could be lost on the way.
        """

    def restore(self, node: str, queues: frozenset[str]) -> None:
        """Ends these queues' error state, or the engine's own suspicion of the node. Never what a person has set."""

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        """Missing rights and unhelpful engine settings. Changes nothing. `boots_s` has the measured boot times."""

    def take_hint(self, nodes: Collection[str], user: str, *, is_admin: bool) -> None:
        """No I/O. The nodes that the engine's own wake hook has named, in case the next reading does not tell."""
        return

    def unmark_unlisted(self, node: str) -> None:
        """For a node that no snapshot lists. Most engines have dropped its marks with it."""
        return

    # For snapshots that say `has_standby`

    def drain_beside_admins(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        """Like `drain`, for a node that an admin has drained. An engine with only one drain leaves it theirs."""
        return self.drain(node, queues)

    def enter_standby(self, node: str, *, beside_admins: bool = False) -> None:
        raise GridnapError("this engine has no standby")

    def request_power_up(self, node: str) -> None:
        """Unless the snapshots say `needs_boot`, the engine need not know of a boot until it is over."""
        return

    def retire(self, node: str) -> str:
        """Takes our marks off a node that is off, and leaves it out of the engine's plans. Returns how, in words."""
        raise GridnapError("this engine has no standby")

    def keep_disable(self, node: str) -> None:
        raise GridnapError("this engine has no standby")

    def exclude_from_scheduling(self, node: str, *, is_final: bool) -> bool:
        """False if it left the node as it was."""
        raise GridnapError("this engine has no standby")

    # For snapshots that have `loans`

    def lend(self, node: str, group: str) -> bool:
        """False if the node was in the group already."""
        raise GridnapError("this engine lends no nodes")

    def recall(self, node: str, group: str) -> None:
        raise GridnapError("this engine lends no nodes")

    # For an engine that closes a node by a switch of our own, which is also the mark

    def restore_switch(self) -> bool:
        """For a snapshot that says `needs_switch_restored`. False if nothing was amiss."""
        raise GridnapError("this engine has no switch of gridnap's")

    def undo_old_disables(self, node: str, queues: frozenset[str]) -> None:
        """Removes the node's `old_mark`, and enables these queues."""
        raise GridnapError("this engine has no switch of gridnap's")

    def retry_reservations(self) -> None:
        """For demands that have `max_reservations`."""
        raise GridnapError("this engine reserves no nodes for waiting jobs")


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
