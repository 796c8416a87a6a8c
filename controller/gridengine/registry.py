"""The one place that chooses an adapter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controller.gridengine.protocol import Engine
from controller.gridengine.sge.engine import GridEngine
from controller.gridengine.sge.inspection import inspect_files
from controller.settings.schema import ClusterSettings, SshSettings


def open_engine(cluster: ClusterSettings, ssh: SshSettings | None) -> Engine:
    return GridEngine(cluster, ssh)


def inspect_saved_output(paths: Sequence[Path]) -> dict[str, list[dict[str, Any]]]:
    return inspect_files(paths)
