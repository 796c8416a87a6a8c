"""Which daemon has which of an engine's nodes, whether or not our settings name them."""

import contextlib
from collections.abc import Collection

from controller.daemon.leadership import DaemonId, open_lease
from controller.errors import GridnapError
from controller.gridengine.protocol import EngineLease
from controller.settings.schema import ClusterSettings, Settings


def live_claims(lease: EngineLease) -> dict[DaemonId, Collection[str]]:
    """A holder on another host counts, since only a challenge would tell of its end."""
    claims = {DaemonId.parse(word): nodes for word, nodes in lease.claims().items()}
    return {holder: nodes for holder, nodes in claims.items() if holder and holder.is_alive() is not False}


def claimed_nodes(settings: Settings, cluster: ClusterSettings) -> dict[str, DaemonId]:
    """By the name in the claim."""
    with contextlib.suppress(GridnapError):
        return {node: holder for holder, nodes in live_claims(open_lease(settings, cluster)).items() for node in nodes}
    return {}
