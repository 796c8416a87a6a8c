"""A daemon that lasts for one `release`, where none is running."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from controller import names
from controller.cli.drivers import real_drivers
from controller.cli.logs import start_logging
from controller.cli.stopping import leave_sleepers_of
from controller.clock import Clock
from controller.daemon.control import control_socket, serving_control
from controller.daemon.leadership import ClaimedError, DaemonId, claiming_clusters, open_lease
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError
from controller.model.orders import Order, Verb
from controller.power.redfish_http import log_out_of_all
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import own_state_dir

log = logging.getLogger(__name__)


@contextlib.contextmanager
def paused_daemon(settings: Settings) -> Iterator[Daemon]:
    """It heeds claims, and stakes none."""
    start_logging(logging.INFO, "%(message)s")
    try:
        with own_state_dir(settings.state_dir), claiming_clusters(settings):
            daemon = Daemon(settings, real_drivers(settings), Clock())
            daemon.queue_order(Order(Verb.PAUSE, "gridnap release"))
            cycles = threading.Thread(target=daemon.run, name="cycles")
            with contextlib.ExitStack() as ending:
                ending.callback(log_out_of_all)
                ending.callback(leave_sleepers_of, daemon)  # those that have not woken in time
                ending.enter_context(serving_control(daemon, ending.enter_context(control_socket(settings.state_dir))))
                cycles.start()
                ending.callback(cycles.join)
                ending.callback(daemon.stop)
                yield daemon
    except ClaimedError as error:
        raise GridnapError(
            f"{error.fact}, so it would put them back to sleep; run `gridnap release` there, with its settings"
        ) from None


def unnamed_sleepers(daemon: Daemon) -> dict[str, str]:
    """Sleepers that the settings do not name, by the journal and by their marks."""
    with daemon.state() as state:
        snapshots = {name: run.cluster.snapshot for name, run in state.items()}
    stranded: dict[str, str] = {}
    for cluster in daemon.settings.clusters:
        listed = snapshot.nodes if (snapshot := snapshots[cluster.name]) else {}
        marked = [n for n, seen in listed.items() if seen.mark is not None and not daemon.settings.node_index.find(n)]
        reason = "it carries gridnap's mark, but the settings do not name it; add it, and release again"
        stranded |= dict.fromkeys(_unclaimed(daemon.settings, cluster, marked) if marked else (), reason)
    return stranded | dict.fromkeys(daemon.strays, "put to sleep by gridnap, but no longer in the settings")


def _unclaimed(settings: Settings, cluster: ClusterSettings, nodes: list[str]) -> list[str]:
    with contextlib.suppress(GridnapError):
        for word, hosts in open_lease(settings, cluster).claims().items():
            holder, theirs = DaemonId.parse(word), set(filter(names.HostIndex(hosts).find, nodes))
            if holder and theirs and holder.is_alive() is not False:
                log.warning("%s: left asleep, since %s has claimed them", names.fold(theirs), holder)
                nodes = [node for node in nodes if node not in theirs]
    return nodes
