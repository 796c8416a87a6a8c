"""What `gridnap-nudge` must know of the journal to wake nodes by itself, in a file for the engine's user alone."""

import logging
import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from controller.allocator.records import ClusterRecord, NodeRecord
from controller.cycle import Records, State
from controller.daemon.client import WAKE_LIST_NAME
from controller.errors import GridnapError
from controller.gridengine.resume_program import resume_program_of

_FORMAT = TypeAdapter(dict[str, tuple[ClusterRecord, dict[str, NodeRecord]]])
_OF_CLUSTERS = "pause", "tripped"
_OF_NODES = "phase", "hold", "quarantine", "shelved", "maintenance", "is_uncut", "boot_s", "watts"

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
            name: (_part(own.cluster, _OF_CLUSTERS), {n: _part(node, _OF_NODES) for n, node in own.nodes.items()})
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
        except ValidationError:
            raise GridnapError(f"{self._path} is damaged, or too new; the daemon writes it anew") from None
        return {name: Records(*own) for name, own in listed.items()}


def records_of(state: State) -> dict[str, Records]:
    return {
        name: Records(run.cluster.record, {node.name: node.record for node in run.cluster.nodes.values()})
        for name, run in state.items()
    }


def _part(record: object, fields: tuple[str, ...]) -> dict[str, object]:
    return {field: value for field in fields if (value := getattr(record, field))}
