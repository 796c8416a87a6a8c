"""A reload. The settings file is checked beside the cycles, and only a good one winds the daemon down.

The program then starts anew within its process, so the PID and the state lock stay, and no thread does.
"""

import contextlib
import datetime
import json
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from pydantic import TypeAdapter, ValidationError

from controller.daemon.runtime import Daemon
from controller.daemon.supervisor import ROLL_BACK_WITHIN_S, Signals, Systemd
from controller.errors import ForbiddenError, GridnapError, UsageError
from controller.model.api import Document
from controller.model.callers import Caller, require_admin
from controller.runner.local import LocalRunner, memory_file
from controller.settings.file import locate, read_toml
from controller.settings.loading import load_settings
from controller.settings.schema import Settings

CHECK_TIMEOUT_S = 120.0
ORPHANS_GRACE_S = 60.0
HANDOVER_VARIABLE = "GRIDNAP_HANDOVER"
# The imports prove that `gridnap run` could start. -P keeps the working folder off the path.
_CHECK_PROGRAM = (
    "import controller.cli.main, controller.cli.run, controller.daemon.service, controller.webstatus.server\n"
    "from controller.daemon.reload_check import main; main()"
)

log = logging.getLogger(__name__)


class SettingsSource(NamedTuple):
    """The settings as they were read, in a form that another process or version can take up."""

    path: Path
    document: dict[str, Any]
    forces_dry_run: bool

    @classmethod
    def read(cls, given: Path | None, *, forces_dry_run: bool) -> Self:
        return cls(locate(given), read_toml(locate(given)), forces_dry_run)

    def settings(self) -> Settings:
        document = self.document | ({"dry_run": True} if self.forces_dry_run else {})
        try:
            return Settings.model_validate(document, context={"path": self.path})
        except ValidationError:
            load_settings(self.path)  # which words the faults
            raise UsageError(f"{self.path}: the file or gridnap has changed since it was read; restart") from None


class Handover(NamedTuple):
    """One version may write it and the next read it, so add only fields with defaults."""

    new: SettingsSource
    old: SettingsSource
    lock_fd: int
    control_socket_fd: int
    read_at: float = 0.0  # of the new settings, by the monotonic clock


class Question(NamedTuple):
    """For `reload_check`, which may be of the next version too."""

    running: SettingsSource
    busy_pools: list[str]
    forces_dry_run: bool | None = None  # else as it runs
    is_trial: bool = False  # no reload follows
    document: Document | None = None  # to be tried in the file's place


def to_json(value: object) -> bytes:
    """TOML has times of day, which JSON lacks. The settings go by their minutes."""
    return json.dumps(value, default=lambda v: f"{v:%H:%M}" if isinstance(v, datetime.time) else str(v)).encode()


class Reloader(threading.Thread):
    """Times are of the monotonic clock, which all processes of a host share. An outcome serves all who asked before."""

    def __init__(self, daemon: Daemon, running: SettingsSource, signals: Signals, systemd: Systemd) -> None:
        super().__init__(name="reload", daemon=True)
        self.accepted: SettingsSource | None = None
        self.read_at = 0.0  # of the file that is being tried, or is accepted
        self.warnings: list[str] = []
        self._outcome = 0.0, ""  # when the file was last read, and why it was refused
        self._go_live_asked_at = -math.inf
        self._gridnap, self._running, self._signals, self._systemd = daemon, running, signals, systemd

    def settle(self, read_at: float, reasons: str) -> None:
        """Without reasons, the daemon runs with what was read then."""
        if reasons:
            refusal = f"the old settings stay, since a reload was refused: {'; '.join(reasons.splitlines())}"
            self.warnings = [refusal]
            log.error("%s", refusal)
            self._systemd.ready_at_next_cycle(refusal)
        self._outcome = read_at, reasons

    def answer(self, caller: Caller, request: Document) -> Document:
        """For the control socket. Without a `step`, it only tells how things stand."""
        require_admin(caller, self._gridnap.settings.admin_group)
        asked_at, objections = time.monotonic(), ""
        if (step := request.get("step")) == "try":
            objections = self._try(caller, request.get("document"))
        elif step in ("begin", "go-live"):
            if self._signals.wants_stop:
                raise GridnapError("the daemon is stopping; it reads the settings when it is started again")
            self._go_live_asked_at = asked_at if step == "go-live" else self._go_live_asked_at
            self._gridnap.note(step.replace("begin", "reload"), f"asked for by {caller.logged}")
            self._signals.hangups.put(None)
        read_at, refusal = self._outcome
        return {
            "asked_at": asked_at,
            "read_at": read_at,
            "refused": refusal.splitlines(),
            "objections": objections.splitlines(),
            "path": str(self._running.path.absolute()),
            "pid": os.getpid(),
            "dry_run": self._gridnap.settings.dry_run,
            "has_dry_run_flag": self._running.forces_dry_run,
            "nodes": [name for cluster in self._gridnap.settings.clusters for name in cluster.groups],
        }

    def _try(self, caller: Caller, document: Document | None) -> str:
        """Why a reload would be refused, of the daemon's own file or of one with this content."""
        if document is not None and caller.uid not in (0, os.geteuid()):  # settings name programs that are run
            raise ForbiddenError(f"only root and the daemon's user may try another file than {self._running.path}")
        try:
            if self._gridnap.journal_error or (document or read_toml(self._running.path)) != self._running.document:
                self._checked(self._running.forces_dry_run, is_trial=True, document=document)
        except GridnapError as error:
            return str(error)
        return ""

    def run(self) -> None:
        while not self.accepted:
            for _ in range(max(self._signals.hangups.qsize(), 1)):  # one reading serves all that have come
                self._signals.hangups.get()
            if self._signals.wants_stop:
                return
            goes_live, self.read_at = self._go_live_asked_at > self.read_at, time.monotonic()
            log.info("reloading %s", self._running.path)
            self._systemd.reloading()
            try:
                self.accepted = self._checked(self._running.forces_dry_run and not goes_live)
            except GridnapError as error:
                self.settle(self.read_at, str(error))
            except Exception as error:
                log.exception("a bug stopped this reload")
                self.settle(self.read_at, repr(error))
        self._gridnap.stop(ROLL_BACK_WITHIN_S, "stopping" if self._signals.wants_stop else "reloading")

    def _checked(
        self, forces_dry_run: bool, *, is_trial: bool = False, document: Document | None = None
    ) -> SettingsSource:
        """Returns the file as it is now, or raises GridnapError with what is wrong with it."""
        question = to_json(Question(self._running, self._busy_pools(), forces_dry_run, is_trial, document))
        result = LocalRunner().run([sys.executable, "-P", "-c", _CHECK_PROGRAM], CHECK_TIMEOUT_S, question)
        if result.status:
            last_words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise GridnapError(f"they could not be tried: {last_words or result.complaint}")
        if isinstance(verdict := json.loads(result.stdout), str):
            raise GridnapError(verdict)
        if cause := self._gridnap.journal_error:
            raise GridnapError(f"it would lose the orders and ledger rows that wait in memory, as {cause}")
        return SettingsSource(self._running.path, verdict, forces_dry_run)

    def _busy_pools(self) -> list[str]:
        if self._gridnap.dispatcher is None:
            return []
        with self._gridnap.dispatcher.locked() as work:
            return sorted({pool for graph in work.active for pool in graph.spec.pools})


def hand_over(handover: Handover, environment: Mapping[str, str]) -> NoReturn:
    # A script is run by its own name, which `ps` and `pidof` then still show.
    is_script = sys.orig_argv[1:] == sys.argv and os.access(sys.argv[0], os.X_OK)
    words = sys.argv if is_script else [sys.executable, *sys.orig_argv[1:]]
    if not handover.new.forces_dry_run:  # or `ps` would show a dry run that `go-live` has ended
        words = [word for word in words if word != "--dry-run"]
    with memory_file() as note:
        note.write(to_json(handover))
        note.seek(0)
        for descriptor in note.fileno(), handover.lock_fd, handover.control_socket_fd:
            os.set_inheritable(descriptor, True)
        try:
            os.execve(words[0], words, {**os.environ, **environment, HANDOVER_VARIABLE: str(note.fileno())})
        except OSError as error:
            raise GridnapError(f"cannot reload, since {words[0]} does not start: {error.strerror}") from None


def take_over() -> Handover | None:
    """None at a first start. Call it before any command is run."""
    if not (number := os.environ.pop(HANDOVER_VARIABLE, "")):
        return None
    with os.fdopen(int(number), "rb") as note:
        handover = TypeAdapter(Handover).validate_python(json.load(note))
    for descriptor in handover.lock_fd, handover.control_socket_fd:
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_reap, args=[_children()], name="orphans", daemon=True).start()
    return handover


def _children() -> list[int]:
    children = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(file.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(file.parent.name))
    return children


def _reap(orphans: list[int]) -> None:
    """The commands that were under way have lost the threads that would end them and wait for them."""
    time.sleep(ORPHANS_GRACE_S)
    for pid in orphans:
        with contextlib.suppress(OSError):
            is_running = os.waitpid(pid, os.WNOHANG)[0] == 0
            if is_running and os.getsid(pid) == pid:  # as our commands are, and a `| logger` of the shell is not
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
