"""The real daemon on a simulated cluster that has a past."""

import contextlib
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from controller import __version__
from controller.clock import Clock
from controller.daemon.executor import ClusterDrivers
from controller.daemon.runtime import Daemon
from controller.ledger import outbox
from controller.ledger.database import Ledger
from controller.model.history import Session
from controller.replay.cluster import SimulatedCluster
from controller.replay.gauges import SimulatedGauges
from controller.replay.history import make_history
from controller.replay.site import USUAL_BOOT_S, Site, changed
from controller.replay.workload import synthetic_jobs
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import own_state_dir

SLOTS_PER_NODE = 8
UNMETERED_GROUP = "old"
# The simulated cluster stands in for the engine and the commands; `false` is never run.
_METHODS = """sleep = ["command"]
wake = ["command"]
commands = { sleep = ["false"], wake = ["false"], status = ["false"] }"""
SETTINGS = f"""
state_dir = "."

[energy]
currency = "EUR"
carbon = 300
price = {{ base = 0.18, hours = [{{ days = "mon-fri", from = "08:00", to = "20:00", rate = 0.31 }}] }}

[meters]
every = "5m"

[[cluster]]
name = "simulated"
engine = "sge"
delay_budget = "20s"
idle = "5m"
min_on = "2m"
spare = 1
proofs_at_once = 6

[cluster.repair]
clear_errors = true

[[cluster.nodes]]
group = "compute"
names = "sim[01-14]"
{_METHODS}
watts = {{ idle = 95, busy = 190, off = 10 }}

[[cluster.nodes]]
group = "bigmem"
names = "sim[15-18]"
{_METHODS}
watts = {{ idle = 160, busy = 340, off = 14 }}

[[cluster.nodes]]
group = "old"
names = "sim[19-24]"
{_METHODS}
watts = {{ idle = 130, busy = 220, off = 12 }}
"""


@contextlib.contextmanager
def demo_daemon(speed: float, seed: int, history_s: float) -> Iterator[tuple[Daemon, Path]]:
    """Also gives its settings file, in a state folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="gridnap-demo-") as folder, own_state_dir(Path(folder)):
        path = Path(folder) / "gridnap.toml"
        path.write_text(SETTINGS)
        settings = load_settings(path)
        if history_s:
            write_history(settings, seed, history_s, time.time())
        own, clock = settings.clusters[0], Clock(speed)
        jobs = synthetic_jobs(seed, clock.now(), SLOTS_PER_NODE)
        cluster = SimulatedCluster(dict.fromkeys(own.groups, SLOTS_PER_NODE), jobs, clock.now)
        gauges = SimulatedGauges(own, _metered(own), cluster.activity_of, clock.now)
        daemon = Daemon(settings, {own.name: ClusterDrivers(cluster, cluster)}, clock, simulated=True, gauges=gauges)
        if history_s:  # the run that made it would have left the boot times that it measured
            with daemon.state() as state:
                for node in state[own.name].cluster.nodes.values():
                    node.history.boot_s = USUAL_BOOT_S
        yield daemon, path


def _metered(own: ClusterSettings) -> list[str]:
    return [name for name, group in own.groups.items() if group.name != UNMETERED_GROUP]


def write_history(settings: Settings, seed: int, seconds: float, end_s: float) -> None:
    """As an earlier run of the daemon, with a timeout: the adaptive policy would take minutes to play weeks."""
    # A timeout knows no budget; these spares keep its mean boot delay within the demo's.
    own, start_s = changed(settings.clusters[0], policy="timeout", idle_s=3600.0, spare=7), end_s - seconds
    site = Site(own, dict.fromkeys(own.groups, SLOTS_PER_NODE), dict.fromkeys(own.groups, USUAL_BOOT_S))
    rows = make_history(site, _metered(own), seed, start_s, end_s)
    origin = __version__, socket.gethostname(), os.getpid()
    rows.append(Session(start_s, end_s, *origin, len(own.groups), dry_run=False, simulated=True))
    run_key = uuid.uuid4().hex
    Ledger(settings).write([(number, outbox.encode(run_key, row)[1]) for number, row in enumerate(rows, 1)])
