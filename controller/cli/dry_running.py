"""A dry run wakes nothing, so it must not run while nodes sleep by our doing."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence

from controller import names
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError


@contextlib.contextmanager
def refusing_sleepers(daemon: Daemon) -> Iterator[None]:
    """Raises on entering for those in the journal. For the others it stops the daemon, and raises on leaving."""
    marked: list[str] = []
    if daemon.settings.dry_run:
        _refuse(daemon.owned_nodes())
        threading.Thread(target=_stop_at_marks, args=[daemon, marked], name="marks", daemon=True).start()
    yield
    _refuse(marked)


def _refuse(sleepers: Sequence[str]) -> None:
    if sleepers:
        folded = names.fold(sleepers)
        raise GridnapError(f"a dry run wakes nothing, and we put {folded} to sleep; run `gridnap release` first")


def _stop_at_marks(daemon: Daemon, marked: list[str]) -> None:
    """Sleepers that the journal does not know show in each cluster's first reading, whenever that comes."""
    is_done = False
    while not (is_done or marked):
        time.sleep(0.2)
        with daemon.state() as state:
            nodes = (node for run in state.values() for node in run.cluster.nodes.values())
            marked += [node.name for node in nodes if node.observed.engine and node.observed.engine.mark is not None]
            is_done = all(run.cluster.snapshot for run in state.values())
    if marked:
        daemon.stop()
