"""What differs between engines in a sleep and a wake. A snapshot tells which protocol its engine needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from controller.allocator.cluster import Cluster
    from controller.allocator.node.node import Node
    from controller.allocator.node.states import Booting, PreparingWake, VerifiedEmpty
    from controller.model.snapshot import EngineNode


class SleepProtocol(ABC):
    """Unless it says otherwise, a method that returns True has begun an action or a move, and the handler stops."""

    has_standby: ClassVar[bool]  # the engine plans jobs on sleepers itself, and tells us which to wake

    # In every state

    @abstractmethod
    def read_mark(self, cluster: Cluster, node: Node, seen: EngineNode, *, is_first_sight: bool) -> None:
        """Learns which closed queues are ours, from a reading that began after our last change."""

    @abstractmethod
    def keep_up(self, cluster: Cluster, node: Node) -> None:
        """What the engine needs of us even while the node is held."""

    def awaits_boot(self, node: Node) -> bool:
        """Whether the engine will use the node again only after it has been off."""
        return False

    # On the way down, and asleep

    @abstractmethod
    def go_down(self, cluster: Cluster, node: Node, proof: VerifiedEmpty | None) -> None:
        """Takes a closed node on from `VerifyingEmpty`. Without the proof, it waits for a reading."""

    @abstractmethod
    def keep_jobs_off(self, cluster: Cluster, node: Node) -> bool:
        """Of a node that is off or booting."""

    def offer_sleeper(self, cluster: Cluster, node: Node, view: EngineNode) -> bool:
        """Lets the engine plan jobs on it."""
        return False

    def heed_running_sleeper(self, cluster: Cluster, node: Node) -> bool:
        return False

    @abstractmethod
    def has_work_on_sleeper(self, cluster: Cluster, node: Node, seen: EngineNode) -> bool:
        """Whether any method above might act."""

    # On the way up

    def wanted_awake(self, cluster: Cluster) -> Iterable[tuple[Node, str]]:
        """The nodes that the engine itself expects up, and why."""
        return ()

    def guard_wake(self, cluster: Cluster, node: Node) -> None:  # noqa: B027
        """As a wake begins."""

    def holds_signal(self, cluster: Cluster, node: Node, state: PreparingWake) -> bool:
        """Whether the engine has yet to be told of the boot."""
        return False

    def heed_missed_boot(self, cluster: Cluster, node: Node, state: Booting) -> bool:
        return False

    @abstractmethod
    def has_seen_boot(self, cluster: Cluster, node: Node, waited_s: float) -> bool:
        """Whether the engine is ready for a node that has answered us for so long."""
