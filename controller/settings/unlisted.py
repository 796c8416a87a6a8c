"""The nodes that an engine has and the settings lack."""

import socket
from collections.abc import Mapping

from controller.model.snapshot import EngineNode
from controller.names import is_host_name, same_host
from controller.settings.schema import ClusterSettings, Settings, SshSettings


def why_never_switched(node: str, seen: EngineNode | None, master: str | None, ssh: SshSettings | None) -> str:
    if seen and seen.protected:
        return seen.protected
    if same_host(node, socket.gethostname()):
        return "it is the daemon's own host"
    if master and same_host(node, master):
        return "it runs the engine's commands"
    if ssh and any(same_host(node, hop.host) for hop in ssh.jump):
        return "it is a jump host"
    return "" if is_host_name(node) else "that is not a host name"


def unlisted_nodes(settings: Settings, cluster: ClusterSettings, listed: Mapping[str, EngineNode]) -> list[str]:
    """Less those that are left out on purpose, that must stay on, or that take no jobs."""
    ssh = settings.ssh_of(cluster)
    return [
        name
        for name, seen in listed.items()
        if name not in cluster.groups
        and seen.slots
        and not (settings.node_index.find(name) or cluster.left_out.find(name))
        and not why_never_switched(name, seen, cluster.master, ssh)
    ]
