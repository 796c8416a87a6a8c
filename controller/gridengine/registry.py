"""The one place that chooses an adapter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controller.gridengine.protocol import Engine
from controller.gridengine.sge.engine import GridEngine
from controller.gridengine.sge.inspection import inspect_files
from controller.model.snapshot import EngineNode
from controller.settings.schema import ClusterSettings, SshSettings


def open_engine(cluster: ClusterSettings, ssh: SshSettings | None) -> Engine:
    return GridEngine(cluster, ssh)


def inspect_saved_output(paths: Sequence[Path]) -> dict[str, list[dict[str, Any]]]:
    return inspect_files(paths)


class Discovery(NamedTuple):
    engine: str
    nodes: Mapping[str, EngineNode]
    environment: dict[str, str]  # what the daemon will need of it to reach this engine again


def discover(
    engine: str | None, master: str | None, environment: Mapping[str, str], ssh: SshSettings | None
) -> Discovery:
    """Asks the named engine for its nodes, or else the one that answers."""
    cluster = ClusterSettings.model_construct(engine="sge", master=master, environment=dict(environment), nodes=())
    return Discovery("sge", open_engine(cluster, ssh).read().nodes, dict(environment))
