"""Puts the demo's daemon together."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controller.clock import Clock
from controller.daemon.demo import site
from controller.daemon.demo.faults import Faults
from controller.daemon.demo.samples import GRAPH, Samples
from controller.daemon.executor import ClusterDrivers
from controller.daemon.runtime import Daemon
from controller.model.callers import Caller
from controller.replay.demo_cluster import DemoCluster
from controller.replay.gauges import SimulatedGauges
from controller.replay.launcher import SimulatedLauncher
from controller.replay.site import USUAL_BOOT_S
from controller.replay.workload import synthetic_jobs
from controller.settings.loading import load_settings
from controller.state.lock import own_state_dir


class Demo(NamedTuple):
    daemon: Daemon
    samples: Samples
    settings_file: Path
    graph_file: Path  # for the newcomer to submit


@contextlib.contextmanager
def assembled_demo(newcomer: Caller, speed: float, seed: int, history_s: float) -> Iterator[Demo]:
    """Its files are in a state folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="gridnap-demo-") as folder, own_state_dir(Path(folder)):
        settings_file, graph_file = Path(folder) / "gridnap.toml", Path(folder) / "shot.toml"
        settings_file.write_text(site.SETTINGS)
        graph_file.touch(0o600)
        graph_file.write_text(GRAPH)
        settings = load_settings(settings_file)
        if history_s:
            site.write_history(settings, seed, history_s, time.time())
        own, clock = settings.clusters[0], Clock(speed)
        jobs = synthetic_jobs(seed, clock.now(), site.SLOTS_PER_NODE, site.QUIET_S)
        cluster = DemoCluster(dict.fromkeys(own.groups, site.SLOTS_PER_NODE), jobs, clock.now)
        launcher = SimulatedLauncher(cluster, clock.now)
        daemon = Daemon(
            settings,
            {own.name: ClusterDrivers(cluster, cluster)},
            clock,
            simulated=True,
            gauges=SimulatedGauges(own, site.metered(own), cluster.activity_of, clock.now),
            launchers={own.name: launcher},
        )
        with daemon.state() as state:
            daemon.after_cycle = Faults(cluster, state[own.name].cluster).after_cycle
            if history_s:  # the run that made it would have left the boot times that it measured
                for node in state[own.name].cluster.nodes.values():
                    node.history.boot_s = USUAL_BOOT_S
        samples = Samples(daemon, newcomer)
        launcher.fails = samples.fails
        with samples.renewing():
            yield Demo(daemon, samples, settings_file, graph_file)
