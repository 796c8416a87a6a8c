"""What an idle daemon writes and holds after a burst of work, and how much of the ledger a `kill -9` then loses.

The real daemon runs on each engine's lab, at default settings, with four sleepers; that needs root and `make lab-deps`.
It also runs on simulated clusters. The cases run side by side. From the project's root: python -m benchmarks.idle
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import re
import signal
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from controller.ledger import tables
from controller.model.measurement import Source, Telemetry
from controller.model.orders import Order, Verb
from tests import formats
from tests.lab.conftest import LABS
from tests.lab.daemon import QUICK, LabDaemon
from tests.lab.hosts import children_of
from tests.lab.mariadb import ledger_server
from tests.support import wait_for
from tests.webstatus.site import ServedSite

MOST_KB_A_MINUTE, MOST_THREADS, MOST_LOST_S = 100, 25, 60
CASES = "sge", "sge+mysql", "sge+upgraded", "sge+all", "oar+all", "slurm+all", "4", "4+meters", "1000"
PAGES = "", "metrics", *(f"api/v1/{name}" for name in ("overview", "savings", "events", "map", "series?range=day"))
LAST_BOOKED = "SELECT MAX(end_s) AS end_s FROM node_spans"


def figure(path, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def written(pid):
    """The process's counts include its commands', such as what `qstat` prints."""
    return figure(f"/proc/{pid}/io", "write_bytes"), figure(f"/proc/{pid}/io", "wchar")


def watch_and_kill(pid, options, last_booked_s):
    time.sleep(options.settle_s)
    before, threads, end_s = written(pid), [], time.monotonic() + 60 * options.minutes
    while time.monotonic() < end_s:
        threads.append(figure(f"/proc/{pid}/status", "Threads"))
        time.sleep(0.25)
    kb = [(new - old) / 1000 / options.minutes for old, new in zip(before, written(pid), strict=True)]
    resident_mb = figure(f"/proc/{pid}/status", "VmRSS") / 1024
    # At the worst moment: just before the ledger would be written again.
    seen_s = [last_booked_s()]
    for _ in range(2):
        seen_s.append(wait_for(lambda: (end_s := last_booked_s()) != seen_s[-1] and end_s, every_s=0.5))
    time.sleep(max(2 * seen_s[2] - seen_s[1] - 0.6 - time.time(), 0))
    os.kill(pid, signal.SIGKILL)
    lost_s = max(time.time() - last_booked_s(), seen_s[2] - seen_s[1])  # the kill may have come a moment late
    return *kb, statistics.median(threads), max(threads), resident_mb, lost_s


def last_booked_in(folder):
    with contextlib.closing(sqlite3.connect(f"file:{folder}/ledger.sqlite?mode=ro", uri=True, timeout=60)) as ledger:
        return ledger.execute(LAST_BOOKED).fetchone()[0]


def make_earlier_ledger(path):
    """Without the fixture's rows, whose dates may lie ahead."""
    formats.load_sqlite("ledger-5.sqlite.sql", path)
    with contextlib.closing(sqlite3.connect(path)) as ledger, ledger:
        for name in tables.metadata.tables.keys() - {"steady_spans", "checkpoints"}:
            ledger.execute(f"DELETE FROM {name}")


def in_lab(case, options):
    """With `all`, the engine is reached by SSH, two nodes have BMCs that are metered, and it takes submitted work."""
    engine, _, extra = case.partition("+")
    with LABS[engine].started(node_count=4) as lab:
        daemon, top, groups, cluster = LabDaemon(lab), "", [], dict.fromkeys([*QUICK, "poll"])
        if extra == "mysql":
            database = ledger_server(lab.folder / "db", 3306, lab.launch)
            top = f'database = "{database.url}"\ndatabase_password_file = "{database.password_file}"'
        if extra == "all":
            for node in "node1", "node2":
                lab.start_bmc(node)
            groups = [daemon.by_ipmi("node[1-2]"), daemon.by_command("node[3-4]")]
            top, cluster["master"] = 'pool.name = "default"\npool.cluster = "main"', '"master"'
            cluster |= {f"environment.{name}": f'"{lab.environment[name]}"' for name in ("PATH", *lab.variables)}
            cluster["dispatch.as_user_program"] = f'"{daemon.install("gridnap-as-user")}"'
        users = daemon.users("alice") if extra == "all" else []
        daemon.configure(*groups, top=top, **cluster).skip_proofs(has_seen_bmcs=True)
        if extra == "upgraded":
            make_earlier_ledger(daemon.state_dir / "ledger.sqlite")
        daemon.start().wait_for_readings(1)
        nodes, urls = ",".join(lab.nodes), [f"http://127.0.0.1:8740/{page}" for page in PAGES] * 10
        daemon.cli("sleep", nodes, "--wait")
        jobs = [lab.submit(node=node) for node in lab.nodes]
        for user in users:
            user.submit("[frames]\nrun = 'true'\nframes = '1-4'").end()
        lab.run(["curl", "--silent", "--parallel", "--parallel-immediate", *urls])
        wait_for(lambda: set(jobs) <= set(lab.ends()) and not lab.unfinished(), 300)
        wait_for(
            lambda: not any(re.search(r"busy|for job", f"{n['state']} {n['reason']}") for n in daemon.nodes().values())
        )
        daemon.cli("sleep", nodes, "--wait")

        def last_booked_s():
            return database.query(LAST_BOOKED)[0]["end_s"] if extra == "mysql" else last_booked_in(daemon.state_dir)

        figures = watch_and_kill(children_of(daemon.process.pid)[0], options, last_booked_s)
        assert not any(map(lab.room.is_on, lab.nodes)), "a node did not stay asleep"
        return figures


class StandbyMeters:
    """A BMC on each node, with the few watts of a sleeper and an inlet temperature."""

    def __init__(self, count):
        self.sources = {Source("node", f"node{number}", "main"): str(number) for number in range(1, count + 1)}
        self._chance = random.Random(1)

    def read(self, _):
        time.sleep(0.2)
        return Telemetry(self._chance.randint(7, 9), watts_from="ipmi", celsius={"Inlet": 21.0})


def simulate(folder, count, has_meters, has_slept):
    cluster = f'poll = "10s"\nsleeps_per_minute = {count}'  # or the benchmark would take long to begin
    gauges = StandbyMeters(count) if has_meters else None
    site = ServedSite(folder, cluster=cluster, groups={"main": {"all": f"node[1-{count}]"}}, gauges=gauges)
    with site.running():
        with ThreadPoolExecutor(50) as viewers:
            list(viewers.map(site.http.get, PAGES * 10))
        site.daemon.order(Order(Verb.SLEEP, "root", tuple(site.states())))
        wait_for(lambda: set(site.states().values()) == {"asleep"}, 900)
        has_slept.set()
        threading.Event().wait()


def simulated(case, options):
    count, _, extra = case.partition("+")
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be in memory
        has_slept = spawn.Event()
        process = spawn.Process(
            target=simulate, args=(Path(folder), int(count), extra == "meters", has_slept), daemon=True
        )
        process.start()
        assert has_slept.wait(900), "the nodes did not sleep"
        return watch_and_kill(process.pid, options, lambda: last_booked_in(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        default=CASES,
        help="ENGINE[+mysql|+upgraded|+all] or NODES[+meters]",
    )
    parser.add_argument("--minutes", type=float, default=5, help="for which it is watched")
    parser.add_argument("--settle-s", type=float, default=90, help="between the last sleep and the watch")
    options, is_within = parser.parse_args(), True
    with ThreadPoolExecutor(len(options.cases)) as pool:
        runs = [pool.submit(simulated if case[0].isdecimal() else in_lab, case, options) for case in options.cases]
        heads = "disk kB/min", "wchar kB/min", "threads", "most threads", "MB", "lost s"
        print(f"{'case':12}", *(f"{head:>13}" for head in heads))
        for case, run in zip(options.cases, runs, strict=True):
            if error := run.exception():  # the others still tell theirs
                print(f"{case:12} failed: {error!r}", flush=True)
                is_within = False
                continue
            disk_kb, _, _, threads, _, lost_s = figures = run.result()
            print(f"{case:12}", *(f"{value:13.0f}" for value in figures), flush=True)
            is_within &= 0 < disk_kb < MOST_KB_A_MINUTE and threads < MOST_THREADS and lost_s <= MOST_LOST_S
    sys.exit(0 if is_within else "over a limit")


if __name__ == "__main__":
    main()
