"""Which daemon has which of an engine's nodes, whether or not our settings name them."""

import contextlib

from controller.daemon.leadership import DaemonId, open_lease
from controller.errors import GridnapError
from controller.settings.schema import ClusterSettings, Settings


def claimed_nodes(settings: Settings, cluster: ClusterSettings) -> dict[str, DaemonId]:
    """By the name in the claim. A holder on another host counts, since only a challenge would tell of its end."""
    with contextlib.suppress(GridnapError):
        claims = {DaemonId.parse(word): nodes for word, nodes in open_lease(settings, cluster).claims().items()}
        return {node: own for own, nodes in claims.items() if own and own.is_alive() is not False for node in nodes}
    return {}
