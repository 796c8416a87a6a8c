"""Tells a node that Slurm alone has set down from one whose admin's reason it may have overwritten."""

import dataclasses
from collections.abc import Iterable

from controller.gridengine.slurm.reasons import OVERWRITING_REASONS, WITH_REASON, as_meant
from controller.gridengine.slurm.records import ListedNode
from controller.gridengine.slurm.state import others_doing

SLOW_READING_S = 30.0


class Doubts:
    """Kept only in memory: whatever an earlier daemon saw, an admin may have closed the node since."""

    def __init__(self, poll_s: float) -> None:
        self._longest_gap_s = 2 * poll_s + SLOW_READING_S
        self._unclosed: dict[str, tuple[float, str]] = {}  # by no admin when last listed: that time, and the reason

    def judge(self, shown: ListedNode, now_s: float) -> ListedNode:
        if "DOWN" not in shown.states or as_meant(shown).reason not in OVERWRITING_REASONS:
            return shown
        seen = self._unclosed.get(shown.name)
        is_watched = seen and (now_s - seen[0] <= self._longest_gap_s or seen[1] == shown.reason)
        return shown if is_watched else dataclasses.replace(shown, is_in_doubt=True)

    def follow(self, listing: Iterable[ListedNode], now_s: float) -> list[ListedNode]:
        """Judges a whole reading, and remembers it."""
        nodes = [self.judge(shown, now_s) for shown in listing]
        for node in nodes:
            if node.states & WITH_REASON and others_doing(as_meant(node)):
                self._unclosed.pop(node.name, None)
            else:
                self._unclosed[node.name] = now_s, node.reason if "DOWN" in node.states else ""
        return nodes
