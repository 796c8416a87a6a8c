"""Runs Slurm's client programs, whatever defaults the user's environment has for them."""

from collections.abc import Sequence

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands
from controller.settings.schema import ClusterSettings, SshSettings

# SQUEUE_USERS or SQUEUE_STATES would hide jobs, and SLURM_CLUSTERS would send our orders to another cluster.
_WITH_CLEAN_ENVIRONMENT = (
    r"""unset SLURM_CLUSTERS SLURM_JSON SLURM_YAML $(env | sed -n -E 's/^(S(QUEUE|CONTROL)_[A-Z0-9_]*)=.*/\1/p'); """
    'exec "$@"'
)


class Commands(EngineCommands):
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        super().__init__(cluster, ssh, {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"})

    def words_for(self, program: str) -> Sequence[str]:
        return ["/bin/sh", "-c", _WITH_CLEAN_ENVIRONMENT, "sh", program, "--all", "--local"]

    def show(self, *what: str) -> str:
        shown = self.output("scontrol", "--oneliner", "show", *what).decode(errors="replace")
        # Cut within its line, IDLE+DRAIN would be IDLE, and an admin's reason could be one of Slurm's.
        if shown and not shown.endswith("\n"):
            raise GridnapError(f"the output of scontrol show {what[0]} is cut short")
        if what == ("nodes",) and "NodeName=" not in shown:
            raise GridnapError(f"scontrol show nodes lists no node: {shown.strip()[:80] or 'it printed nothing'}")
        return shown

    def update(self, node: str, *settings: str) -> None:
        self.output("scontrol", "update", f"NodeName={node}", *settings)
