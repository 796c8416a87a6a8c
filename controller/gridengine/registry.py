"""Finds the adapter for a cluster, for a live master or for a saved file."""

import codecs
import os
import pkgutil
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from controller.errors import GridnapError, UsageError
from controller.gridengine.adapter import Adapter, Findings
from controller.gridengine.submitter import SERVICE_PATH, Submitter
from controller.model.engines import ENGINES
from controller.model.privacy import Privacy
from controller.model.snapshot import EngineNode
from controller.settings.schema import ClusterSettings, SshSettings
from controller.text import with_plain_line_ends

MAX_FILE_BYTES = 1 << 30


class Discovery(NamedTuple):
    engine: str
    nodes: Mapping[str, EngineNode]
    environment: dict[str, str]  # what the daemon will need to reach this engine again


def adapter_named(engine: str) -> type[Adapter]:
    adapter: type[Adapter] = pkgutil.resolve_name(ENGINES[engine])
    return adapter


def open_engine(cluster: ClusterSettings, ssh: SshSettings | None) -> Adapter:
    return adapter_named(cluster.engine)(cluster, ssh)


def open_submitter(cluster: ClusterSettings, ssh: SshSettings | None) -> Submitter:
    return open_engine(cluster, ssh).submitter()


def assumed_privacy(cluster: ClusterSettings) -> Privacy:
    return adapter_named(cluster.engine).assumed_privacy


def ask_privacy(cluster: ClusterSettings, ssh: SshSettings | None) -> Privacy:
    try:
        return open_engine(cluster, ssh).ask_privacy()
    except GridnapError:
        return assumed_privacy(cluster)


def discover(
    engine: str | None, master: str | None, environment: Mapping[str, str], ssh: SshSettings | None
) -> Discovery:
    """Asks the named engine for its nodes, or else the one that answers."""
    if engine is not None and engine not in ENGINES:
        raise UsageError(f"{engine!r} is not an engine that gridnap knows; write {', '.join(sorted(ENGINES))}")
    adapters = {name: adapter_named(name) for name in ([engine] if engine else sorted(ENGINES))}

    def ask(name: str) -> Discovery | str:
        cluster = ClusterSettings.model_construct(engine=name, master=master, environment=dict(environment), nodes=())
        try:
            nodes = adapters[name](cluster, ssh).read().nodes
        except GridnapError as error:
            return f"{name}: {error}"
        return Discovery(name, nodes, {**({} if master else _inherited(adapters[name])), **environment})

    with ThreadPoolExecutor(len(adapters)) as pool:
        answers = list(pool.map(ask, adapters))
    found = [answer for answer in answers if isinstance(answer, Discovery)]
    if len(found) > 1:
        raise UsageError(f"{' and '.join(one.engine for one in found)} each answer here; choose one with --engine")
    if not found:
        raise GridnapError("\n".join(["no engine answers", *map(str, answers)]))
    return found[0]


def _inherited(adapter: type[Adapter]) -> dict[str, str]:
    """What the admin's shell has and a service would lack."""
    variables = {name: os.environ[name] for name in adapter.cluster_variables if name in os.environ}
    program = shutil.which(adapter.status_program)
    if program and not shutil.which(adapter.status_program, path=SERVICE_PATH):
        variables["PATH"] = f"{Path(program).parent}:{SERVICE_PATH}"
    return variables


def inspect_saved_output(paths: Sequence[Path], on_error: Callable[[GridnapError], None]) -> Findings:
    inspectors = [adapter_named(name).inspector_class() for name in sorted(ENGINES)]
    for path in paths:
        try:
            content = _read_saved(path)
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
    found: Findings = {"nodes": [], "jobs": [], "reservations": [], "configuration": [], "unreadable": []}
    for inspector in inspectors:
        for kind, items in inspector.findings().items():
            found[kind] += items
        found["unreadable"] += [{"record": what, "summary": str(record)} for what, record in inspector.skipped.items()]
    return found


def _read_saved(path: Path) -> bytes:
    """As the engine printed it, whatever line ends an editor or a terminal has given it since."""
    with path.open("rb") as file:
        # A pipe has no size to ask for.
        if path.stat().st_size > MAX_FILE_BYTES or len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise GridnapError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in content[:2]:
        raise GridnapError("it is not text in UTF-8; convert it with a command such as `iconv -f UTF-16 -t UTF-8`")
    # Not strictly, since users' job names come through as they are.
    return with_plain_line_ends(content.decode("utf-8-sig", errors="replace")).encode()
