"""Runs OAR's client programs."""

from collections.abc import Sequence

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings, SshSettings

_NOTHING_SELECTED = 12
_NOTHING_SELECTED_IN_OAR_3 = b"There are no resource(s) for this SQL"  # with status 0
_WITH_SBIN = 'PATH=$PATH:/usr/sbin:/usr/local/sbin; exec "$@"'


class Commands(EngineCommands):
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        super().__init__(cluster, ssh, {"TZ": "UTC0"})  # the Gantt's range is given in local time

    def words_for(self, program: str) -> Sequence[str]:
        return ["/bin/sh", "-c", _WITH_SBIN, "sh", program]

    def output(self, program: str, *arguments: str) -> bytes:
        """Empty if an `--sql` selects nothing."""
        result = self._checked(program, *arguments)
        if result and program == "oarnodes" and not result.stdout.strip():
            raise GridnapError("oarnodes printed nothing, not even an empty list")
        return result.stdout if result else b""

    def change(self, condition: str, *changes: str) -> bool:
        """Changes only the resources that still meet the condition, which is our own text. False if none does."""
        result = self._checked("oarnodesetting", "--sql", condition, "--no-wait", *changes)
        return result is not None and _NOTHING_SELECTED_IN_OAR_3 not in result.stdout + result.stderr

    def _checked(self, program: str, *arguments: str) -> Result | None:
        result = self.run(program, *arguments)
        # After a database error OAR carries on, and exits as if it had found nothing.
        if result.status not in (0, _NOTHING_SELECTED) or b"DBD::" in result.stderr:
            raise GridnapError(f"{program} failed with {result.complaint}")
        return None if result.status else result
