"""What a pilot adds to each command: the real agent and listener on loopback, against a bare loop of sh."""

import os
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from controller.dispatch.pilots.listener import PilotListener
from controller.dispatch.pilots.protocol import Assignment
from controller.settings.values import Address

COMMANDS = 1000
SCRIPT = """echo '{"has_started": true, "ending": "exit", "exit_status": 0}'"""


class TimingDesk:
    def __init__(self):
        self.times_s = []

    def pull(self, pilot, finished):
        self.times_s.append(time.perf_counter())
        return Assignment(f"r{len(self.times_s)}", SCRIPT, must_leave=len(self.times_s) > COMMANDS)

    def may_go_on(self, pilot, run):
        return True


def show(name, times_s):
    gaps_ms = [1000 * (later - earlier) for earlier, later in pairwise(times_s)]
    print(f"{name}: median {statistics.median(gaps_ms):.2f} ms, mean {statistics.mean(gaps_ms):.2f} ms a command")


def main():
    desk = TimingDesk()
    with (
        tempfile.TemporaryDirectory() as folder,
        PilotListener(Address("127.0.0.1", 0), Path(folder), desk) as listener,
    ):
        body, files = listener.pilot_job("p1", listener.address, 30)
        for name, text in files.items():
            Path(folder, name).write_text(text)
        subprocess.run(["/bin/sh", "-c", body], env={"PATH": os.defpath, "GRIDNAP_RUN": folder}, check=True)
    show("pilot", desk.times_s)
    times_s = []
    for _ in range(COMMANDS + 1):
        subprocess.run(["/bin/sh", "-c", SCRIPT], stdout=subprocess.PIPE, check=True)
        times_s.append(time.perf_counter())
    show("sh alone", times_s)


if __name__ == "__main__":
    main()
