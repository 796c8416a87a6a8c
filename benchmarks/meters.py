"""Does polling many BMCs, some of them silent, make the daemon late?

Runs the real daemon and IPMI driver against ipmi_sim on loopback, first without meters and then with them. The engine
is simulated. From the project's root: python -m benchmarks.meters
"""

import argparse
import collections
import contextlib
import itertools
import signal
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.timing import CYCLE_S, spread
from controller.clock import Clock
from controller.daemon.executor import ClusterDrivers
from controller.daemon.runtime import Daemon
from controller.power.gauges import RealGauges
from controller.replay.cluster import SimulatedCluster
from controller.settings.loading import load_settings
from tests.lab import bmc
from tests.lab.metered_bmc import start_metered_bmc

POLL_S = 2.0
SETTINGS = """
state_dir = "."
meters.every = "{every_s}s"
[[cluster]]
engine = "sge"
poll = "{poll_s}s"
idle = "1h"
[[cluster.nodes]]
names = "{names}"
sleep = "command"
wake = "command"
commands = {{ sleep = ["false"], wake = ["false"] }}
bmc = {{ user = "{user}", password_file = "password", timeout = "3s", address = {{ {addresses} }} }}
"""


def noting(function, times_s):
    def noted():
        times_s.append(time.monotonic())
        return function()

    return noted


class NotedGauges(RealGauges):
    def __init__(self, settings):
        super().__init__(settings)
        self.reads = collections.defaultdict(list)  # by node: start, seconds taken, and whether it gave watts

    def read(self, source):
        began_s = time.monotonic()
        told = super().read(source)
        self.reads[source.name].append((began_s, time.monotonic() - began_s, told.watts is not None))
        return told


def run(folder, ports, every_s, run_s, *, with_meters):
    folder.mkdir()
    (folder / "password").write_text(bmc.PASSWORD)
    addresses = ", ".join(f'{name} = "127.0.0.1:{port}"' for name, port in ports.items())
    text = SETTINGS.format(every_s=every_s, poll_s=POLL_S, names=",".join(ports), user=bmc.USER, addresses=addresses)
    (folder / "gridnap.toml").write_text(text)
    settings, clock = load_settings(folder / "gridnap.toml"), Clock()
    world = SimulatedCluster(dict.fromkeys(ports, 8), [], clock.now)
    gauges = NotedGauges(settings) if with_meters else None
    daemon = Daemon(settings, {"main": ClusterDrivers(world, world)}, clock, gauges=gauges)
    cycles_s, readings_s = [], []
    daemon._cycle, world.read = noting(daemon._cycle, cycles_s), noting(world.read, readings_s)
    threading.Timer(run_s, daemon.stop).start()
    cpu_s = time.process_time()
    daemon.run()
    print(f"{'With' if with_meters else 'Without'} meters: {(time.process_time() - cpu_s) / run_s:.0%} of a core")
    for what, times_s, period_s in (("cycles", cycles_s, CYCLE_S), ("engine readings", readings_s, POLL_S)):
        late_s = (max(b - a - period_s, 0) for a, b in itertools.pairwise(times_s))
        print(f"  {len(times_s)} {what}, late by {spread(late_s)}")
    return gauges, cycles_s[0]


def report_readings(gauges, began_s, silent, every_s, rounds):
    def in_time(name):
        return [read for read in gauges.reads[name] if read[0] < began_s + rounds * every_s]

    answering = [source.name for source in gauges.sources if source.name not in silent]
    good = [[taken_s for _, taken_s, has_watts in in_time(name) if has_watts] for name in answering]
    arrived, taken_s = sum(min(len(own), rounds) for own in good), statistics.median(itertools.chain(*good))
    print(f"  {arrived} of {rounds * len(answering)} due readings arrived; the median one took {1000 * taken_s:.0f} ms")
    print(f"  the silent BMCs were tried {sum(len(in_time(name)) for name in silent)} times in {rounds} rounds")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bmcs", type=int, default=200)
    parser.add_argument("--silent", type=int, default=20)
    parser.add_argument("--every-s", type=float, default=15.0)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    ports = {f"n{number:04}": port for number, port in enumerate(free_ports(options.bmcs))}
    silent = {list(ports)[number * options.bmcs // options.silent] for number in range(options.silent)}
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, processes = Path(name), {}
        for node, port in ports.items():
            processes[node] = stack.enter_context(start_metered_bmc(folder / node, port, poll_ms=5000))
            stack.callback(processes[node].kill)
        run_s = options.rounds * options.every_s + 2  # the last reads need time to end
        run(folder / "bare", ports, options.every_s, run_s, with_meters=False)
        for node in silent:
            processes[node].send_signal(signal.SIGSTOP)  # its port stays open, so nothing refuses the packets
        gauges, began_s = run(folder / "metered", ports, options.every_s, run_s, with_meters=True)
        report_readings(gauges, began_s, silent, options.every_s, options.rounds)


if __name__ == "__main__":
    main()
