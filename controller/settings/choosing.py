"""Checks a name that a person gives against the settings. Imports nothing heavy."""

from typing import TYPE_CHECKING

from controller.errors import UsageError
from controller.text import printable

if TYPE_CHECKING:
    from controller.settings.schema import Settings


def known_cluster(settings: "Settings", name: str) -> str:
    """Empty stands for all."""
    known = [cluster.name for cluster in settings.clusters]
    if name and name not in known:
        raise UsageError(f"there is no cluster {printable(name[:64])}; the settings have {', '.join(known)}")
    return name
