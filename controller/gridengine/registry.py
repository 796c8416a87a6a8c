"""The one place that chooses an adapter."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from controller.errors import GridnapError, UsageError
from controller.gridengine.inspection import Findings, Inspector, read_saved
from controller.gridengine.oar.engine import Oar
from controller.gridengine.oar.inspection import OarInspector
from controller.gridengine.oar.submitting import OarSubmitter
from controller.gridengine.protocol import Engine, Submitter
from controller.gridengine.sge.engine import GridEngine
from controller.gridengine.sge.inspection import SgeInspector
from controller.gridengine.sge.submitting import SgeSubmitter
from controller.gridengine.slurm.engine import Slurm
from controller.gridengine.slurm.inspection import SlurmInspector
from controller.gridengine.slurm.submitting import SlurmSubmitter
from controller.gridengine.submitting import SERVICE_PATH
from controller.model.snapshot import EngineNode
from controller.settings.schema import ClusterSettings, SshSettings


class _Adapter(NamedTuple):
    engine: Callable[[ClusterSettings, SshSettings | None], Engine]
    inspector: Callable[[], Inspector]
    submitter: Callable[[ClusterSettings, SshSettings | None, Sequence[str]], Submitter]
    program: str
    variables: tuple[str, ...]  # by which its programs find their cluster


_ADAPTERS = {
    "oar": _Adapter(Oar, OarInspector, OarSubmitter, "oarstat", ("OARCONFFILE",)),
    "slurm": _Adapter(Slurm, SlurmInspector, SlurmSubmitter, "scontrol", ("SLURM_CONF", "SLURM_CONF_SERVER")),
    "sge": _Adapter(
        GridEngine, SgeInspector, SgeSubmitter, "qstat", ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    ),
}


class Discovery(NamedTuple):
    engine: str
    nodes: Mapping[str, EngineNode]
    environment: dict[str, str]  # what the daemon will need to reach this engine again


def open_engine(cluster: ClusterSettings, ssh: SshSettings | None) -> Engine:
    return _ADAPTERS[cluster.engine].engine(cluster, ssh)


def open_submitter(cluster: ClusterSettings, ssh: SshSettings | None) -> Submitter:
    adapter = _ADAPTERS[cluster.engine]
    return adapter.submitter(cluster, ssh, adapter.variables)


def discover(
    engine: str | None, master: str | None, environment: Mapping[str, str], ssh: SshSettings | None
) -> Discovery:
    """Asks the named engine for its nodes, or else the one that answers."""
    if engine is not None and engine not in _ADAPTERS:
        raise UsageError(f"{engine!r} is not an engine that gridnap knows; write {', '.join(sorted(_ADAPTERS))}")

    def ask(name: str) -> Discovery | str:
        cluster = ClusterSettings.model_construct(engine=name, master=master, environment=dict(environment), nodes=())
        try:
            nodes = open_engine(cluster, ssh).read().nodes
        except GridnapError as error:
            return f"{name}: {error}"
        return Discovery(name, nodes, {**({} if master else _inherited(_ADAPTERS[name])), **environment})

    with ThreadPoolExecutor(len(_ADAPTERS)) as pool:
        answers = list(pool.map(ask, [engine] if engine else sorted(_ADAPTERS)))
    found = [answer for answer in answers if isinstance(answer, Discovery)]
    if len(found) > 1:
        raise UsageError(f"{' and '.join(one.engine for one in found)} each answer here; choose one with --engine")
    if not found:
        raise GridnapError("\n".join(["no engine answers", *map(str, answers)]))
    return found[0]


def _inherited(adapter: _Adapter) -> dict[str, str]:
    """What the admin's shell has and a service would lack."""
    variables = {name: os.environ[name] for name in adapter.variables if name in os.environ}
    if (program := shutil.which(adapter.program)) and not shutil.which(adapter.program, path=SERVICE_PATH):
        variables["PATH"] = f"{Path(program).parent}:{SERVICE_PATH}"
    return variables


def _fail(error: GridnapError) -> None:
    raise error


def inspect_saved_output(paths: Sequence[Path], on_error: Callable[[GridnapError], None] = _fail) -> Findings:
    inspectors = [adapter.inspector() for adapter in _ADAPTERS.values()]
    for path in paths:
        try:
            content = read_saved(path)
            if not any(inspector.add(content, path.name) for inspector in inspectors):
                raise GridnapError(
                    "not output that gridnap reads; the manual's page on each engine lists what it does"
                    if content.strip()
                    else "the file is empty; the command that wrote it probably failed"
                )
        except OSError as error:
            on_error(UsageError(f"{path}: {error.strerror}"))
        except GridnapError as error:
            on_error(GridnapError(f"{path}: {error}"))
    found = [inspector.findings() for inspector in inspectors]
    kinds = ("nodes", "jobs", "reservations", "configuration", "unreadable")
    return {kind: [item for findings in found for item in findings.get(kind, ())] for kind in kinds}
