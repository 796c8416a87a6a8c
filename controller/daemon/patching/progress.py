"""What a patch is to do and how far each node has come, in a folder of `state_dir`."""

import contextlib
import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from controller.errors import ForbiddenError, GridnapError

FORMAT = 1
Step = Literal["waiting", "closing", "running", "rebooting", "reopening", "done", "failed", "skipped"]
UNDER_WAY = "running", "rebooting", "reopening"
_REBOOTS = re.compile(r"\b(reboot|kexec|shutdown +-r)(?![\w./-])")


class NodeProgress(BaseModel):
    step: Step = "waiting"
    note: str = ""
    boot: str = ""  # in which its line last began; from then on it may be half patched
    engine_boot_epoch_s: float | None = None  # of that boot, by the engine
    line_id: str = ""  # of a line that may have begun, and whose end has not been seen
    has_run: bool = False  # with success
    reboot_id: str = ""


class _Versioned(BaseModel):
    format: int


class Patch(BaseModel):
    """It is stored. A new field needs a default, and any other change a new FORMAT."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(3))
    begun_epoch_s: float = Field(default_factory=time.time)
    line: str
    at_once: int = 3
    max_failures: int = 1
    timeout_s: float = 3600.0
    reboots: bool = True
    reboot_command: str = ""  # empty: by the account on the node
    line_reboots: bool = False
    is_cancelled: bool = False
    nodes: dict[str, NodeProgress]

    @property
    def label(self) -> str:
        """The reason of its maintenances, which tells them from an admin's."""
        return f"gridnap patch {self.id}"

    @property
    def line_may_reboot(self) -> bool:
        return self.line_reboots or bool(_REBOOTS.search(self.line))

    @property
    def is_over(self) -> bool:
        return self.is_cancelled or len(self.at("done", "skipped")) == len(self.nodes)

    def at(self, *steps: str) -> list[str]:
        return [name for name, node in self.nodes.items() if node.step in steps]


class PatchFolder:
    """Private, since a line or its output may hold a secret."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "patch"
        if any(path.exists() and not os.access(path, os.W_OK) for path in (state_dir, self._path)):
            raise ForbiddenError(f"permission denied: `gridnap patch` must write in {self._path}; run it as root")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel drops the lock with the process."""
        with self._explained():
            self._path.mkdir(mode=0o700, exist_ok=True)
            lock = (self._path / "lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise GridnapError("another `gridnap patch` is running; `gridnap patch` alone shows it") from None
            yield

    def is_locked(self) -> bool:
        try:
            with self.locked():
                return False
        except GridnapError:
            return True

    def load(self) -> Patch | None:
        path = self._path / "progress.json"
        with self._explained():
            if not path.exists():
                return None
            stored = path.read_bytes()
        try:
            if _Versioned.model_validate_json(stored).format > FORMAT:
                raise GridnapError(f"{path} is from a later gridnap; finish that patch with it, and remove the file")
            return Patch.model_validate_json(stored)
        except ValidationError:
            mend = "remove it, and see `gridnap maintenance` for the nodes that are still closed"
            raise GridnapError(f"{path} is damaged; {mend}") from None

    def save(self, patch: Patch) -> None:
        """At each step of each node, so the many that wait or are done must take few bytes."""
        head = patch.model_dump_json(exclude={"nodes"}).removesuffix("}")
        nodes = patch.model_dump_json(include={"nodes"}, exclude_defaults=True).removeprefix("{")
        with self._explained():
            with (new := self._path / "progress.new").open("w", encoding="utf-8") as file:
                file.write(f"{head},{nodes}")
                file.flush()
                os.fsync(file.fileno())
            new.replace(self._path / "progress.json")
            folder = os.open(self._path, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)

    def output_file(self, node: str) -> Path:
        return self._path / f"{node}.log"

    def keep_output(self, node: str, output: bytes) -> None:
        with self._explained():
            self.output_file(node).write_bytes(output)

    def drop_outputs(self) -> None:
        with self._explained():
            for path in self._path.glob("*.log"):
                path.unlink()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GridnapError(f"cannot keep the patch's progress in {self._path}: {error.strerror}") from None
