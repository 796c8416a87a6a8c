"""Slurm's ResumeProgram. Slurm alone gives a job its nodes while they sleep, and ends the job if they never boot."""

from typing import NamedTuple

from controller.gridengine.slurm.config import NUDGE_PATH, NUDGE_PROGRAM
from controller.gridengine.slurm.state import ClusterState, is_our_drain, others_doing, standby_of
from controller.model.snapshot import Snapshot, Standby
from controller.settings.schema import ClusterSettings

NUDGE_LINE = f"ResumeProgram={NUDGE_PATH}"


class ResumeProgram(NamedTuple):
    path: str
    user: str
    host: str  # where it is run, unless a backup controller has taken over
    engine_settings: str  # the path of slurm.conf

    @property
    def is_nudge(self) -> bool:
        return self.path.rpartition("/")[2] == NUDGE_PROGRAM

    @property
    def environment(self) -> dict[str, str]:
        """All that Slurm gives it, so it has no PATH and no HOME."""
        return {"SLURM_CONF": self.engine_settings}


def has_resume_program(cluster: ClusterSettings) -> bool:
    return cluster.engine == "slurm"


def resume_program_of(snapshot: Snapshot | None) -> ResumeProgram | None:
    if snapshot is None or not isinstance(snapshot.detail, ClusterState):
        return None
    config = snapshot.detail.config
    return ResumeProgram(config.resume_program, config.slurm_user, config.primary_controller, config.file)


def undrained_sleepers(snapshot: Snapshot | None) -> set[str]:
    """Those that Slurm gives jobs, or will once it counts them as powered down."""
    if snapshot is None or not isinstance(snapshot.detail, ClusterState):
        return set()
    return {
        name
        for name, node in snapshot.detail.listed.items()
        if (standby := standby_of(node)) is not Standby.NO and not others_doing(node)
        # Slurm clears our drain as it begins the power-down.
        if not node.states & {"DRAIN", "DOWN"} or (standby is Standby.PENDING and is_our_drain(node))
    }
