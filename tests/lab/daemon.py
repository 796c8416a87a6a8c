"""The real gridnap, run on a lab's master as an admin would run it."""

import contextlib
import os
import signal
import subprocess

from controller.daemon import client
from tests.lab import bmc
from tests.lab.hosts import children_of
from tests.support import GRIDNAP, wait_for

QUICK = {"idle": '"2s"', "min_on": '"0s"', "proofs_at_once": 4}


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
        lines += ["[[cluster]]", *(f"{key} = {value}" for key, value in keys.items())]
        lines += [f"[[cluster.nodes]]\n{group}" for group in groups or [self.by_command()]]
        self.settings.write_text("\n".join(lines))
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

    def reason(self, node):
        return self.nodes()[node]["reason"]

    def verdict(self, job):
        return next((listed["reason"] for listed in self.status()["jobs"] if listed["id"] == job), "")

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
            seen.add(round(status["epoch_s"] - (status["clusters"][0]["reading_age_s"] or 0), 2))
            return len(seen) > count

        wait_for(has_read_enough)
