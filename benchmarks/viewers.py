"""How quick is the overview on a large cluster, and do viewers make the daemon late?

Runs the real daemon and web server on a simulated engine, first unwatched and then with viewers in another process,
who ask for what the page asks for. From the project's root: python -m benchmarks.viewers
"""

import argparse
import collections
import itertools
import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import httpx

from benchmarks.timing import CYCLE_S, spread
from tests.support import wait_for
from tests.webstatus.site import SLOTS, ServedSite

POLL_S = 2.0
VIEWS = [("savings", "series?range=day"), ("map",), ("jobs",), ("events",), ("nodes/node1", "nodes/node1/history")]


def watch(url, viewers, run_s):
    taken_s, failures, end_s = collections.defaultdict(list), [], time.monotonic() + run_s
    http = httpx.Client(base_url=f"{url}api/v1/", trust_env=False, timeout=90, limits=httpx.Limits())

    def view(number):
        time.sleep(POLL_S * number / viewers)
        while time.monotonic() < end_s:
            for path in ("overview", *VIEWS[number % len(VIEWS)]):
                began_s = time.monotonic()
                failures.extend([path] if http.get(path).is_error else [])
                taken_s[path].append(time.monotonic() - began_s)
            time.sleep(POLL_S)

    threads = [threading.Thread(target=view, args=[number]) for number in range(viewers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return dict(taken_s), failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--viewers", type=int, default=50)
    parser.add_argument("--run-s", type=float, default=40.0)
    options, cycles = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as elsewhere:
        groups = {"main": {"all": f"node[1-{options.nodes}]"}}
        site = ServedSite(Path(folder), "energy.price = 0.25", 'poll = "10s"\nidle = "1h"', groups)
        cycle = site.daemon._cycle

        def noted():
            began_s = time.monotonic()
            cycle()
            cycles.append((began_s, time.monotonic()))

        site.daemon._cycle = noted
        site.submit(0, slots=SLOTS * options.nodes // 2)
        for number in range(1, 101):
            site.submit(number, slots=SLOTS * options.nodes)
        with site.running():
            wait_for(lambda: site.get("report")["nodes"] == options.nodes)
            for viewers in (0, 1, options.viewers):
                cycles.clear()
                taken_s, failures = elsewhere.apply(watch, (site.url, viewers, options.run_s))
                time.sleep(0 if viewers else options.run_s)
                # After a long cycle, the loop rests for as long again.
                late_s = [max(b[0] - a[1] - CYCLE_S - (a[1] - a[0]), 0) for a, b in itertools.pairwise(list(cycles))]
                print(f"{viewers} viewers: {len(cycles)} cycles, {len(failures)} failed requests")
                print(f"  a cycle began late by {spread(late_s)}\n  and took {spread(b - a for a, b in cycles)}")
                for path, own_s in taken_s.items():
                    print(f"  {path}: {spread(own_s)}, of {len(own_s)}")


if __name__ == "__main__":
    main()
