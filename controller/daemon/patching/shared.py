"""What the threads of a running patch share: the stored progress, and the daemon's latest status."""

import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from controller.daemon import client
from controller.daemon.patching.progress import Patch, PatchFolder
from controller.model.api import Document

GONE = "it is not in the daemon's settings"


class InterruptError(Exception):
    """The patch is ending, and no further step may begin."""


class TakenError(Exception):
    """An admin has taken the node out of the patch's hands."""


class Shared:
    def __init__(self, state_dir: Path, folder: PatchFolder, patch: Patch, tell: Callable[[str], None]) -> None:
        self.state_dir, self.folder, self.patch, self._tell = state_dir, folder, patch, tell
        self.lock = threading.Condition()
        self.is_interrupted = False
        self.blind_s = 0.0  # how long the daemon has been away, for which no deadline runs
        self._nodes: dict[str, Document] = {}
        self._gone: Collection[str] = ()
        self._asked_at_s = 0.0

    @property
    def has_failed(self) -> bool:
        return len(self.patch.at("failed")) >= self.patch.max_failures

    def say(self, text: str) -> None:
        self._tell(f"{time.strftime('%H:%M:%S')} [{len(self.patch.at('done'))}/{len(self.patch.nodes)}] {text}")

    def store(self, name: str, **changes: Any) -> None:
        """Before the step that it tells of."""
        with self.lock:
            if self.is_interrupted:
                raise InterruptError
            old = self.patch.nodes[name]
            if (new := old.model_copy(update=changes)) == old:
                return
            self.patch.nodes[name] = new
            self.folder.save(self.patch)
            if (new.step, new.note) != (old.step, old.note):
                self.say(f"{name}: {new.step}" + (new.note and f": {new.note}"))

    def publish(self, nodes: dict[str, Document], gone: Collection[str], asked_at_s: float) -> None:
        with self.lock:
            self._nodes, self._gone, self._asked_at_s = nodes, gone, asked_at_s
            self.lock.notify_all()

    def next_status(self, name: str) -> Document | None:
        """From a status that is asked for after this call. None if the daemon or the engine cannot tell."""
        now_s = time.monotonic()
        with self.lock:
            self.lock.wait_for(lambda: self._asked_at_s > now_s or self.is_interrupted)
            if self.is_interrupted:
                raise InterruptError
            if name in self._gone:
                raise TakenError(GONE)
            return self._nodes.get(name)

    def order(self, verb: str, names: list[str], note: str = "") -> Document:
        """By the label, the daemon refuses a node that an admin has taken since our last look."""
        return client.call(self.state_dir, verb, nodes=",".join(names), note=self.patch.label + note)


def is_closed_for(patch: Patch, node: Document) -> bool:
    """An admin's own maintenance replaces our reason."""
    return bool(node["maintenance"]) and f"({patch.label}" in node["reason"]
