"""How soon is a large graph accepted, and what does it add to a cycle?

Runs the real daemon, web server and state file on a simulated engine. From the project's root:
python -m benchmarks.graphs
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.timing import spread
from tests.support import FIXTURES, wait_for
from tests.webstatus.site import POOL, USERS, ServedSite


def puli_graph(tasks, commands_each, *, is_chain):
    """With every key that Puli's client sends."""
    model = json.loads((FIXTURES / "graphs/frames_then_encode.json").read_text())
    group, task = model["tasks"][:2]
    line = "render --frame %%MI_FRAME%% takes=5"

    def command(frame):
        return {
            "description": f"render_{frame}",
            "type": "command",
            "arguments": {"cmd": line, "start": frame, "end": frame},
        }

    listed = [
        task
        | {"name": f"t{number}", "arguments": {}, "commands": list(map(command, range(commands_each)))}
        | {"dependencies": [[number, [3]]] if is_chain and number else []}
        for number in range(tasks)
    ]
    return json.dumps(model | {"tasks": [group | {"tasks": list(range(1, tasks + 1))}, *listed]}, separators=",:")


def timing(function, times_s):
    def timed():
        began_s = time.monotonic()
        function()
        times_s.append(time.monotonic() - began_s)

    return timed


def measure(name, content, nodes, run_s):
    with tempfile.TemporaryDirectory() as folder:
        site = ServedSite(Path(folder), POOL, 'poll = "10s"\nidle = "1h"', {"main": {"all": f"node[1-{nodes}]"}})
        cycles_s, passes_s, dispatcher = [], [], site.daemon.dispatcher
        site.daemon._cycle, dispatcher.work_once = (
            timing(site.daemon._cycle, cycles_s),
            timing(dispatcher.work_once, passes_s),
        )
        with site.running(), site.client(site.token("user", "user", user=USERS[0])) as user:
            wait_for(lambda: len(cycles_s) > 12)
            print(f"{name}, {len(content) >> 20} MB\n  a cycle before: {spread(cycles_s[2:])}")
            cycles_s.clear()
            began_s = time.monotonic()
            user.post("graphs/", content=content).raise_for_status()
            print(f"  accepted in {time.monotonic() - began_s:.1f} s; a cycle meanwhile: {spread(cycles_s or [0])}")
            cycles_s.clear(), passes_s.clear()
            time.sleep(run_s)
            done = site.get("graphs")["items"][0]["counts"]["done"]
            print(f"  a cycle after: {spread(cycles_s)}\n  a pass of the dispatcher: {spread(passes_s)}; {done} done")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--run-s", type=float, default=20.0)
    options = parser.parse_args()
    shapes = {"100 tasks of 1,000": (100, 1000, False), "100,000 tasks": (100_000, 1, False)}
    for name, (tasks, each, is_chain) in (shapes | {"a chain of 100,000": (100_000, 1, True)}).items():
        measure(name, puli_graph(tasks, each, is_chain=is_chain), options.nodes, options.run_s)


if __name__ == "__main__":
    main()
