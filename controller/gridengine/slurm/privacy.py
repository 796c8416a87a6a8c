"""Slurm's PrivateData."""

from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration, parse_values
from controller.model.privacy import UNKNOWN_PRIVACY, Privacy, Private
from controller.settings.schema import ClusterSettings, SshSettings


def privacy_of(config: Configuration) -> Privacy:
    """Its other words, `accounts` and `cloud`, hide nothing that gridnap shows."""
    words = config.values.get("PrivateData", "").split(",")
    return Privacy(frozenset(kind for kind in Private if kind in words), config.slurm_user)


def ask_privacy(cluster: ClusterSettings, ssh: SshSettings | None) -> Privacy:
    """Any user may read Slurm's configuration."""
    values = parse_values(Commands(cluster, ssh).show("config"))
    return privacy_of(Configuration(values)) if "PrivateData" in values else UNKNOWN_PRIVACY
