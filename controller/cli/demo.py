"""The real daemon on a simulated cluster. Nothing leaves this process but the status page."""

import logging
import os
import signal
import tempfile
import time
from pathlib import Path

from controller.cli.demo_site import SETTINGS, SLOTS_PER_NODE, metered, parse_history, remember_boots, write_history
from controller.cli.logs import start_logging
from controller.clock import Clock
from controller.daemon.api import DaemonApi
from controller.daemon.control import serving_control
from controller.daemon.executor import ClusterDrivers
from controller.daemon.row_log import minute_log
from controller.daemon.runtime import Daemon
from controller.model.callers import identify
from controller.replay.cluster import SimulatedCluster
from controller.replay.gauges import SimulatedGauges
from controller.replay.workload import synthetic_jobs
from controller.settings.loading import load_settings
from controller.settings.values import Address
from controller.state.lock import own_state_dir
from controller.webstatus.server import start_web

# It has no settings of yours to reload, so a SIGHUP means that its terminal has closed.
_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def run_demo(port: int, speed: float, seed: int, history: str) -> None:
    history_s = parse_history(history)
    start_logging(line_format="[simulated] %(message)s")
    minute_log.setLevel(logging.WARNING)  # a line a second would bury the rest
    for number in _ENDINGS:
        signal.signal(number, signal.default_int_handler)  # so that the folder is removed
    with tempfile.TemporaryDirectory(prefix="gridnap-demo-") as folder, own_state_dir(Path(folder)):
        path = Path(folder) / "gridnap.toml"
        path.write_text(SETTINGS)
        settings = load_settings(path)
        if history_s:
            write_history(settings, seed, history_s, time.time())
        own, clock = settings.clusters[0], Clock(speed)
        jobs = synthetic_jobs(seed, clock.now(), SLOTS_PER_NODE)
        cluster = SimulatedCluster(dict.fromkeys(own.groups, SLOTS_PER_NODE), jobs, clock.now)
        gauges = SimulatedGauges(own, metered(own), cluster.mode_of, clock.now)
        daemon = Daemon(settings, {own.name: ClusterDrivers(cluster, cluster)}, clock, simulated=True, gauges=gauges)
        if history_s:
            with daemon.state() as state:
                remember_boots(state)
        print(f"A simulated cluster of {len(cluster.nodes)} nodes with synthetic jobs, at {speed:g} times real speed.")
        print(f"Status page:  {start_web(DaemonApi(daemon), Address('127.0.0.1', port))}")
        print(f"Commands:     gridnap status --config {path}   (also why, report, hold, ...)")
        admin = identify(None, os.geteuid())
        print(f"Admin token:  {daemon.tokens.create(admin, 'demo', 'admin', None)[0]}")
        for number in _ENDINGS:
            signal.signal(number, lambda *_: daemon.stop())
        with serving_control(daemon):
            print("Stop it with Ctrl-C.", flush=True)
            daemon.run()
