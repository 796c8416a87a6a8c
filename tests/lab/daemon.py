"""The real gridnap, run on a lab's master as an admin would run it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from controller import cycle
from controller.daemon import client
from controller.daemon.journal import Journal
from controller.settings.loading import load_settings
from controller.state.store import StateStore
from tests.lab import bmc
from tests.lab.hosts import children_of
from tests.support import GRIDNAP, wait_for

QUICK = {"idle": '"2s"', "min_on": '"0s"', "proofs_at_once": 4, "spare": 0}


class LabDaemon:
    def __init__(self, lab):
        self.lab = lab
        self.settings = lab.folder / "gridnap.toml"
        self.state_dir = lab.folder / "state"
        self.log = lab.folder / "gridnap.log"
        self.log.touch()
        self.environment = lab.environment | {"GRIDNAP_CONFIG": str(self.settings)}
        self.process = None

    def by_command(self, names="", extra="", status=True):
        script = self.lab.room.script
        return f"""
            names = "{names or ",".join(self.lab.nodes)}"
            sleep = ["command"]
            wake = ["command"]
            commands.sleep = ["{script}", "off", "{{name}}"]
            commands.wake = ["{script}", "on", "{{name}}"]
            {f'commands.status = ["{script}", "is-on", "{{name}}"]' if status else ""}
            {extra}"""

    def by_ssh_and_wol(self, names="", extra="", wake='["wol"]'):
        macs = ", ".join(f'{name} = "{host.mac}"' for name, host in self.lab.nodes.items())
        # The node freezes while this command runs, as it would under a real suspend.
        return f"""
            names = "{names or ",".join(self.lab.nodes)}"
            sleep = ["ssh"]
            sleep_command = "{self.lab.room.script} freeze $(hostname -s) ssh; sleep 20"
            wake = {wake}
            mac = {{ {macs} }}
            {extra or f'broadcast = "{self.lab.broadcast}"'}"""

    def by_ipmi(self, names, protocol="2.0", extra=""):
        return f'names = "{names}"\nsleep = ["ipmi"]\nwake = ["ipmi"]\n{self.bmc(protocol)}\n{extra}'

    def bmc(self, protocol="2.0"):
        login = f'user = "{bmc.USER}", password_file = "bmc_password"'
        return f'bmc = {{ address = "{{name}}-bmc", {login}, protocol = "{protocol}" }}'

    def configure(self, *groups, top="", ssh=True, **cluster):
        lines = [f'state_dir = "{self.state_dir}"', top]
        lines += ['[ssh]\nkey_file = "id"\nknown_hosts = "known_hosts"'] if ssh else []
        keys = {"engine": f'"{self.lab.engine}"', "poll": f'"{self.lab.poll}"'} | QUICK | cluster
        lines += ["[[cluster]]", *(f"{key} = {value}" for key, value in keys.items() if value is not None)]
        lines += [f"[[cluster.nodes]]\n{group}" for group in groups or [self.by_command()]]
        self.settings.write_text("\n".join(lines))
        return self

    def skip_proofs(self, boot_s=1.0, has_seen_bmcs=False, but=()):
        """As if each node had slept and woken before, which saves a story two transitions."""
        self.state_dir.mkdir()
        settings = load_settings(self.settings)
        state = cycle.start(settings, {}, dict.fromkeys(own.name for own in settings.clusters), "master", time.time())
        for node in (node for run in state.values() for node in run.cluster.nodes.values()):
            if node.name in but:
                continue
            node.history.wake_tested_with, node.history.boot_s, node.state.since = (
                node.wake_config_hash,
                boot_s,
                time.time(),
            )
            node.history.bmc_seen_with = node.wake_config_hash if has_seen_bmcs else ""
        Journal(StateStore(self.state_dir), "lab").write(state, [])
        return self

    def install_nudge(self):
        return self.install("gridnap-nudge")

    def install(self, program):
        """Returns a copy of one of our programs that any user can run, wherever Python and this checkout are."""
        places = {"python": sys.base_prefix, "source": Path(__file__).parents[2]}
        places |= {"packages": sysconfig.get_path("purelib"), "scripts": sysconfig.get_path("scripts")}
        for name, path in places.items():
            self.lab.run(["mount", "--mkdir", "--bind", path, f"/run/{name}"])
        python = Path("/run/python", Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve()))
        bmc.write_script(
            self.lab.folder / program,
            f"""export PYTHONPATH=/run/source:/run/packages PYTHONHOME=/run/python GRIDNAP_CONFIG={self.settings}
            LD_LIBRARY_PATH=/run/python/lib exec {python} -B /run/scripts/{program} "$@" """,
        )
        return self.lab.folder / program

    def users(self, *names):
        program = self.install("gridnap")
        return [LabUser(self, name, program) for name in names]

    def add_settings(self, text):
        with self.settings.open("a") as settings:
            settings.write(f"\n{text}\n")
        return self

    def start(self, *flags):
        with self.log.open("a") as log:
            self.process = self.lab.launch([*GRIDNAP, "run", *flags], env=self.environment, stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or self.nodes())
        return self

    def stop(self, number=signal.SIGTERM):
        os.kill(children_of(self.process.pid)[0], number)
        return self.process.wait(60)

    def cli(self, *arguments, status=0):
        command = [*self.lab.master.enter(), *GRIDNAP, *arguments]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def status(self):
        return client.call(self.state_dir, "status")

    def nodes(self):
        with contextlib.suppress(client.GridnapError):
            return {node["name"]: node for node in self.status()["nodes"]}
        return {}

    def states(self):
        return {name: node["state"] for name, node in self.nodes().items()}

    def warnings(self):
        return "\n".join(self.status()["warnings"])

    def reason(self, node):
        return self.nodes()[node]["reason"]

    def verdict(self, job):
        return next((listed["reason"] for listed in self.status()["jobs"] if listed["id"] == job), "")

    def work(self, subject, state=""):
        return client.call(self.state_dir, "graph", subject=str(subject), state=state)

    def commands(self, graph):
        """By name."""
        whole = self.work(graph)
        tasks = [self.work(node["id"]) for node in whole["nodes"] if node["type"] == "task"] or [whole]
        return {command["name"]: command for task in tasks for command in task["commands"]}

    def report(self):
        return client.call(self.state_dir, "report", since_s=None, until_s=None)

    def is_asleep(self, *names):
        """Past the proof, which wakes a node again."""
        nodes = self.nodes()
        return nodes and all(nodes[n]["state"] == "asleep" and nodes[n]["proven"] for n in names or nodes)

    def wait_until_asleep(self, *names):
        wait_for(lambda: self.is_asleep(*names), 180, what=self.nodes)

    def wait_for_readings(self, count=3):
        """For showing that something does not happen, though the daemon has had every chance."""
        seen = set()

        def has_read_enough():
            status = self.status()
            if (age_s := status["clusters"][0]["reading_age_s"]) is not None:
                seen.add(round(status["epoch_s"] - age_s, 2))
            return len(seen) > count

        wait_for(has_read_enough)


class LabUser:
    """Types `gridnap` on the master, and is known to the daemon only by the socket."""

    def __init__(self, daemon, name, program):
        self.daemon, self.name = daemon, name
        self._words = ["setpriv", "--reuid", name, "--regid", name, "--clear-groups", program]

    def begin(self, *arguments, text=""):
        return Typed(self.daemon, [*self._words, *map(str, arguments)], text)

    def cli(self, *arguments, text="", status=0):
        return self.begin(*arguments, text=text).end(status)

    def submit(self, text):
        return self.begin("submit", "-", "--wait", text=text)

    def log(self, command):
        return self.cli("jobs", "log", command["id"])


class Typed:
    """A command that a user has begun."""

    def __init__(self, daemon, words, text):
        self._daemon, self._words = daemon, words
        descriptor, name = tempfile.mkstemp(prefix="said-", dir=daemon.lab.folder)
        self._output = Path(name)
        with os.fdopen(descriptor, "a") as output:
            self._process = daemon.lab.launch(words, stdin=subprocess.PIPE, stdout=output, stderr=output)
        with self._process.stdin as typing:
            typing.write(text.encode())

    def said(self):
        return self._output.read_text()

    @property
    def graph(self):
        """The id of what it has submitted."""
        return int(wait_for(lambda: re.search(r"`gridnap jobs (\d+)` shows", self.said()), what=self.said)[1])

    def end(self, status=0):
        wait_for(lambda: self._process.poll() is not None, 300, lambda: self.said() + self._daemon.cli("jobs"))
        print(f"{self._words[2]}$ gridnap", *self._words[7:], f"\n{self.said()}")
        assert self._process.returncode == status, self.said()
        return self.said()
