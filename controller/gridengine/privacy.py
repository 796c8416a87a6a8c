"""What an engine hides, when there is no reading to tell. Only Slurm can hide anything."""

from controller.errors import GridnapError
from controller.gridengine.slurm import privacy as slurm
from controller.model.privacy import UNKNOWN_PRIVACY, Privacy
from controller.settings.schema import ClusterSettings, SshSettings


def assumed_privacy(cluster: ClusterSettings) -> Privacy:
    return UNKNOWN_PRIVACY if cluster.engine == "slurm" else Privacy()


def ask_privacy(cluster: ClusterSettings, ssh: SshSettings | None) -> Privacy:
    try:
        return slurm.ask_privacy(cluster, ssh) if cluster.engine == "slurm" else Privacy()
    except GridnapError:
        return UNKNOWN_PRIVACY
