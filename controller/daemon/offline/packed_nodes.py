"""Reopens the running nodes that packing had closed, once there is no daemon to open them for a job."""

import contextlib
import logging
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from controller import names
from controller.allocator.node.states import is_closed_for_packing
from controller.allocator.records import Records
from controller.daemon.offline.sleepers import nodes_of_other_daemons, readable_records
from controller.errors import GridnapError
from controller.gridengine.protocol import Engine
from controller.gridengine.registry import open_engine
from controller.model.snapshot import EngineNode
from controller.settings.loading import load_settings
from controller.settings.schema import Settings
from controller.state.lock import InUseError, own_state_dir

RESTART_GRACE_S = 10  # a daemon that is started again at once must find the state folder free
OPENINGS_AT_ONCE = 8
# Its input ends only with the daemon's process. A waiting shell costs next to no memory.
# It tries for about 20 minutes, since the master may be away or the settings half edited.
_AFTER_END_OF_INPUT = f'read -r _; for s in {RESTART_GRACE_S} 20 60 120 300 600; do sleep $s; "$@" && exit; done'

log = logging.getLogger(__name__)


def reopen_packed_nodes(settings: Settings, records: Mapping[str, Records]) -> bool:
    """The caller owns the state folder. True unless a node is left closed."""
    is_done = True
    for cluster in () if settings.dry_run else settings.clusters:
        if not (closed := _closed_in(records.get(cluster.name)) & cluster.groups.keys()):
            continue
        by_problem = defaultdict(list)
        try:
            engine = open_engine(cluster, settings.ssh_of(cluster))
            listed = engine.read().nodes
            closed -= nodes_of_other_daemons(settings, cluster).keys()
            marked = [listed[name] for name in closed & listed.keys() if listed[name].mark is not None]
            with ThreadPoolExecutor(OPENINGS_AT_ONCE) as pool:
                for seen, problem in zip(marked, pool.map(partial(_reopen, engine), marked), strict=True):
                    by_problem[problem].append(seen.name)
        except GridnapError as error:
            by_problem[str(error)] += closed
        if opened := by_problem.pop("", None):
            log.info("%s: opened to new jobs again, since nothing packs jobs now", names.fold(opened))
        for problem, nodes in by_problem.items():
            log.error("%s may stay closed to new jobs until `gridnap run`: %s", names.fold(nodes), problem)
            is_done = False
    return is_done


def _closed_in(records: Records | None) -> set[str]:
    nodes = records.nodes.items() if records else ()
    return {name for name, node in nodes if is_closed_for_packing(node.state) and not node.intent.maintenance}


def _reopen(engine: Engine, seen: EngineNode) -> str:
    """Returns why it could not. A silent one stays closed, since the journal may be older than its sleep."""
    try:
        if not engine.answers(seen.name):
            return "it does not answer"
        engine.undrain(seen.name, seen.mark or frozenset(), keep_mark=False, job_waits=False)
    except GridnapError as error:
        return str(error)
    return ""


@contextlib.contextmanager
def reopening_if_killed(settings: Settings, config: Path) -> Iterator[None]:
    """By a process that outlives the daemon. Under systemd, ExecStopPost ends it and does the same sooner."""
    if settings.dry_run or not any(own.packing and own.engine_spreads_jobs for own in settings.clusters):
        yield
        return
    reopen = [sys.executable, "-P", "-m", __name__, str(config)]
    command = ["/bin/sh", "-c", _AFTER_END_OF_INPUT, "gridnap-reopen", *reopen]
    quiet = subprocess.DEVNULL
    shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    yield  # after an exception it stays, and reopens once this process has ended
    with shell:
        shell.kill()


def _after_killed_daemon(config: Path) -> bool:
    """True if there is nothing more to do."""
    settings = load_settings(config)
    if any(map(_closed_in, readable_records(settings).values())):
        with contextlib.suppress(InUseError), own_state_dir(settings.state_dir):
            return reopen_packed_nodes(settings, readable_records(settings))
    return True


if __name__ == "__main__":
    sys.exit(0 if _after_killed_daemon(Path(sys.argv[1])) else 1)
