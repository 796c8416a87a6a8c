"""What `gridnap-nudge` must know of the journal to wake nodes by itself, in a file for the engine's user alone."""

import logging
import os
import pwd
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from controller.allocator.node.node import NodeRecord
from controller.allocator.node.states import OutOfService
from controller.allocator.records import ClusterRecord, Records, node_from_version_1
from controller.cycle import State
from controller.daemon.client import WAKE_LIST_NAME
from controller.errors import GridnapError
from controller.gridengine.resume_program import resume_program_of

_Node = Annotated[NodeRecord, BeforeValidator(node_from_version_1)]
_FORMAT = TypeAdapter(dict[str, tuple[ClusterRecord, dict[str, _Node]]])

log = logging.getLogger(__name__)


class WakeList:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / WAKE_LIST_NAME
        self._written: object = None
        self._has_warned = False

    def keep_up(self, state: State) -> None:
        programs = (resume_program_of(run.cluster.snapshot) for run in state.values())
        if user := next((program.user for program in programs if program and program.is_nudge), ""):
            try:
                self.write(records_of(state), user)
                self._has_warned = False
            except GridnapError as error:
                if not self._has_warned:
                    log.warning("%s", error)
                self._has_warned = True

    def write(self, records: Mapping[str, Records], user: str) -> None:
        listed = {
            name: (
                {"pause": own.cluster.pause, "tripped": own.cluster.tripped},
                {n: _needed(node) for n, node in own.nodes.items()},
            )
            for name, own in records.items()
        }
        if (user, listed) == self._written:
            return
        draft = self._path.with_suffix(".new")
        try:
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                os.fchown(file.fileno(), pwd.getpwnam(user).pw_uid, -1)
                file.write(TypeAdapter(object).dump_json(listed))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except (OSError, KeyError) as error:
            cause = error.strerror if isinstance(error, OSError) else "this host has no such user"
            raise GridnapError(f"cannot write {self._path} for {user}: {cause}") from None
        self._written = user, listed

    def read(self) -> dict[str, Records]:
        try:
            listed = _FORMAT.validate_json(self._path.read_bytes())
        except OSError as error:
            raise GridnapError(f"cannot read {self._path}: {error.strerror}") from None
        except (ValidationError, TypeError, AttributeError):
            raise GridnapError(f"{self._path} is damaged, or too new; the daemon writes it anew") from None
        return {name: Records(*own) for name, own in listed.items()}


def records_of(state: State) -> dict[str, Records]:
    return {
        name: Records(run.cluster.record, {node.name: node.record for node in run.cluster.nodes.values()})
        for name, run in state.items()
    }


def _needed(record: NodeRecord) -> dict[str, object]:
    """Only so much, so that the file seldom changes. It is flat, as the journal's records were in version 1."""
    state, maintenance, history = record.state, record.intent.maintenance, record.history
    return {
        "phase": state.label,
        "hold": record.intent.hold,
        "quarantine": history.quarantine,
        "shelved": record.ours.is_excluded,
        "maintenance": maintenance.by if maintenance else "",
        "is_off": bool(maintenance and maintenance.is_off),
        "has_been_off": bool(maintenance and maintenance.has_been_off),
        "is_uncut": isinstance(state, OutOfService) and state.sleep.outlets_are_on,
        "boot_s": history.boot_s,
        "watts": history.watts,
    }
