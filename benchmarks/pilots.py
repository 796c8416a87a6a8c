"""Tiny commands in pilots, against the same as separate jobs, on a real engine. Needs root and `make lab-deps`.

From the project's root: python -m benchmarks.pilots
"""

import argparse

from tests.lab.conftest import LABS
from tests.lab.daemon import LabDaemon
from tests.support import wait_for

# With a backlog, the engine has the next job at hand whenever a slot is free.
SETTINGS = """
    dispatch.pilot_listen = "0.0.0.0"
    pool = [{ name = "default" }, { name = "backlog", slots = 100 }]"""
WAYS = {"in pilots": ["--pilot"], "as separate jobs, with a backlog": ["--pool", "backlog"], "as separate jobs": []}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=LABS, default="sge")
    parser.add_argument("--commands", type=int, default=500)
    parser.add_argument("--ways", type=int, default=len(WAYS), help="how many of them to try")
    options = parser.parse_args()
    with LABS[options.engine].started() as lab:
        daemon = LabDaemon(lab).configure(top=SETTINGS, idle='"1h"')
        [alice] = daemon.users("alice")
        daemon.start().wait_for_readings(1)
        for way, flags in list(WAYS.items())[: options.ways]:
            id_ = alice.begin("submit", "-", *flags, text=f'run = "true"\nframes = "1-{options.commands}"').graph
            wait_for(lambda id_=id_: daemon.work(id_, "error")["graph"]["outcome"], 3600, every_s=1)
            graph = daemon.work(id_)["graph"]
            taken_s = graph["ended_epoch_s"] - graph["submitted_epoch_s"]
            print(f"{way}: {graph['counts']['done']} done in {taken_s:.1f} s", flush=True)


if __name__ == "__main__":
    main()
