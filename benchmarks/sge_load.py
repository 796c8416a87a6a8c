"""What the daemon costs qmaster, and its own memory, while many `qsub -V` jobs wait. Needs root and `make lab-deps`."""

import argparse
import re
import time
from pathlib import Path

from tests.lab import bmc
from tests.lab.daemon import LabDaemon
from tests.lab.hosts import children_of
from tests.lab.sge import PROGRAMS, SgeLab
from tests.lab.sge_berkeley import BerkeleyLab
from tests.support import wait_for

VARIABLE_BYTES = 200
SUBMISSION_EVERY_S = 5
SUBMISSIONS_AT_ONCE = 100  # within the time that the lab allows a command
_SUBMIT = """
for number in $(seq "$2"); do export "VARIABLE_$number=$3"; done
for number in $(seq "$1"); do qsub -V -b y -o /dev/null -l "licence=1,h_rt=$((600 + number % 10))" true || exit; done
"""


def submit(lab, count, environment_kb):
    value = ("/opt/software/1.2.3/bin:" * VARIABLE_BYTES)[:VARIABLE_BYTES]
    for done in range(0, count, SUBMISSIONS_AT_ONCE):
        sizes = min(count - done, SUBMISSIONS_AT_ONCE), environment_kb * 1000 // VARIABLE_BYTES
        lab.run(["sh", "-c", _SUBMIT, "sh", *map(str, sizes), value], "alice")


def fill(lab, count, environment_kb):
    """The jobs wait for a licence, so the nodes sleep, and a change to any one job could call for a wake."""
    lab.use_stock_timers()
    lab.add_complexes("licence licence INT <= YES YES 0 0")
    lab.run("qconf -mattr exechost complex_values licence=0 global")
    submit(lab, count, environment_kb)


def counting_daemon(lab):
    """It polls as by default, and each of its qconf calls leaves a line in a file."""
    daemon, folder = LabDaemon(lab), lab.folder / "counting"
    folder.mkdir(exist_ok=True)
    bmc.write_script(folder / "qconf", f'echo "$1" >>{lab.folder}/qconf-calls; exec {PROGRAMS}/qconf "$@"')
    daemon.environment["PATH"] = f"{folder}:{daemon.environment['PATH']}"
    return daemon.configure(poll=None).skip_proofs()


def each_minute(lab, run_s, meanwhile):
    """qmaster's CPU seconds, and the qconf calls."""
    [qmaster], calls = lab.master.pids("sge_qmaster"), lab.folder / "qconf-calls"
    calls.write_text("")
    cpu_clock = ~qmaster << 3 | 2  # as clock_getcpuclockid(3) makes it; /proc counts only whole ticks
    cpu_s, began_s = time.clock_gettime(cpu_clock), time.monotonic()
    for done_s in range(0, run_s, SUBMISSION_EVERY_S):
        meanwhile()
        time.sleep(max(began_s + min(done_s + SUBMISSION_EVERY_S, run_s) - time.monotonic(), 0))
    return (time.clock_gettime(cpu_clock) - cpu_s) * 60 / run_s, len(calls.read_text().split()) * 60 / run_s


def memory_mb(daemon):
    """What it holds, and its peak."""
    status = Path(f"/proc/{children_of(daemon.process.pid)[0]}/status").read_text()
    return [int(re.search(rf"{key}:\s*(\d+)", status)[1]) / 1024 for key in ("VmRSS", "VmHWM")]


def wake_after_qalter_s(lab):
    signals, altered_s = len(lab.room.signals), time.time()
    lab.run("qalter -l h_rt=600 1")
    wait_for(lambda: len(lab.room.signals) > signals)
    return lab.room.signals[signals].epoch_s - altered_s


def measure(lab, cases, settle_s, run_s):
    """qmaster alone is measured with the nodes asleep too, since its scheduler then has less to do."""
    daemon = counting_daemon(lab).start()
    daemon.wait_until_asleep()
    time.sleep(settle_s)
    watched = {case: (*each_minute(lab, run_s, work), *memory_mb(daemon)) for case, work in cases.items()}
    daemon.stop()
    print(f"{'for each minute':22}{'alone, s':>10}{'added, s':>10}{'qconf':>8}{'held MB':>9}{'peak MB':>9}")
    for case, (cpu_s, calls, held_mb, peak_mb) in watched.items():
        alone_s = each_minute(lab, run_s, cases[case])[0]
        print(f"{case:22}{alone_s:10.3f}{cpu_s - alone_s:10.3f}{calls:8.0f}{held_mb:9.0f}{peak_mb:9.0f}", flush=True)
    daemon.start().wait_for_readings(4)
    print(f"from a qalter just after a poll to the wake signal: {wake_after_qalter_s(lab):.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--environment-kb", type=int, default=20, help="of each job")
    parser.add_argument("--settle-s", type=int, default=45, help="between the last sleep and the first measurement")
    parser.add_argument("--run-s", type=int, default=60, help="of each measurement")
    parser.add_argument("--berkeley", action="store_true", help="spool in Berkeley DB, as Debian does")
    parser.add_argument("--busy", action="store_true", help="also measure while jobs keep coming")
    parser.add_argument("--no-scheduler", action="store_true", help="stop it, where its CPU time drowns the rest")
    options = parser.parse_args()
    with (BerkeleyLab if options.berkeley else SgeLab).started() as lab:
        fill(lab, options.jobs, options.environment_kb)
        cases = {"no job changes": lambda: None}
        if options.busy:
            cases[f"a new job every {SUBMISSION_EVERY_S} s"] = lambda: submit(lab, 1, options.environment_kb)
        if options.no_scheduler:
            lab.run("qconf -kt scheduler")
        measure(lab, cases, options.settle_s, options.run_s)


if __name__ == "__main__":
    main()
