"""The real daemon on a simulated cluster. Nothing leaves this process but the status page."""

import logging
import tempfile
from pathlib import Path

from controller.cli.running import run_until_signalled, start_logging
from controller.clock import Clock
from controller.daemon.executor import Outside
from controller.daemon.loop import Daemon
from controller.replay.cluster import SimulatedCluster
from controller.replay.workload import synthetic_jobs
from controller.settings.loading import load_settings
from controller.settings.values import Address
from controller.state.lock import own_state_dir
from controller.webstatus.app import start_web

SLOTS_PER_NODE = 8
# The simulated cluster stands in for the engine and the commands; `false` is never run.
_SETTINGS = """
state_dir = "."

[[cluster]]
name = "simulated"
engine = "sge"
delay_budget = "20s"
idle = "5m"
min_on = "2m"
spare = 1
proofs_at_once = 6

[[cluster.nodes]]
names = "sim[01-24]"
sleep = ["command"]
wake = ["command"]
commands = { sleep = ["false"], wake = ["false"], status = ["false"] }
watts = { idle = 95, busy = 190, off = 10 }
"""


def run_demo(port: int, speed: float, seed: int) -> None:
    start_logging(line_format="[simulated] %(message)s")
    logging.getLogger("controller.minute").setLevel(logging.WARNING)  # a line a second would bury the rest
    with tempfile.TemporaryDirectory(prefix="gridnap-demo-") as folder, own_state_dir(Path(folder)):
        path = Path(folder) / "gridnap.toml"
        path.write_text(_SETTINGS)
        settings, clock = load_settings(path), Clock(speed)
        jobs = synthetic_jobs(seed, clock.now(), SLOTS_PER_NODE)
        cluster = SimulatedCluster(dict.fromkeys(settings.clusters[0].groups, SLOTS_PER_NODE), jobs, clock.now)
        daemon = Daemon(settings, {"simulated": Outside(cluster, cluster)}, clock, simulated=True)
        print(f"A simulated cluster of {len(cluster.nodes)} nodes with synthetic jobs, at {speed:g} times real speed.")
        print(f"Status page:  {start_web(daemon, Address('127.0.0.1', port))}")
        print(f"Commands:     gridnap status --config {path}   (also why, report, hold, ...)")
        print("Stop it with Ctrl-C.", flush=True)
        run_until_signalled(daemon)
