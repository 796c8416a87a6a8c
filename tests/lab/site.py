"""What every lab has: a master and some nodes with sshd, a machine room, and users. Each engine adds its daemons."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from tests.lab import bmc
from tests.lab.hosts import NET, Host
from tests.lab.room import Room
from tests.support import require_programs, skip_lab, wait_for


class Lab:
    """For the stories that all engines share, each has `submit`, `unfinished`, `failures`, `disable`, `enable`,
    `is_disabled`, `is_resting` (a sleeper as the engine keeps it for the long run), and `traces` (nodes that are not
    as they began).
    """

    engine = ""
    programs = ()  # that must be installed
    changing_program = ""  # by which gridnap closes and opens nodes
    node_daemon = ""
    restart_line = ""  # which starts that daemon on a node, with {lab}
    poll = "1s"
    boot_script = ""  # run by each host's PID 1, with $lab and $name
    job_id_variable = ""
    variables: ClassVar = {}

    @classmethod
    @contextlib.contextmanager
    def started(cls, **shape):
        require_programs(*cls.programs, "/usr/sbin/sshd", "/usr/sbin/nft", bmc.IPMI_SIM)
        if os.geteuid() != 0 or subprocess.run(["unshare", "-n", "-m", "-p", "-f", "true"], check=False).returncode:
            skip_lab("it needs root, and the right to make namespaces")
        with contextlib.ExitStack() as cleanup:
            yield cls(cleanup, **shape)

    def __init__(self, cleanup, node_count=3, domain="", prefix="node", net=NET, parent="/var/tmp"):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="gridnap-", dir=parent))
        cleanup.callback(shutil.rmtree, folder)
        folder.chmod(0o755)
        self.domain, self.broadcast = domain, f"{net}.255"
        self.environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder / "home")}
        self.environment |= {name: value.format(lab=folder) for name, value in self.variables.items()}
        names = ["master", *(f"{prefix}{number}" for number in range(1, node_count + 1))]
        hosts = [Host(folder, name, number, self.environment, domain, net) for number, name in enumerate(names)]
        self.master, self.nodes = hosts[0], {host.name: host for host in hosts[1:]}
        self._launched = []
        cleanup.callback(lambda: [process.wait() for process in self._launched])
        for host in hosts:
            cleanup.callback(host.remove)
            host.plug_in(self.master)
        self._write_common_files(hosts, prefix)
        self.write_files()
        self.master.start()
        self.start_master()
        self.room = Room(folder, self.nodes)
        cleanup.callback(self.room.close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Host.start, self.nodes.values()))
        wait_for(self.is_ready)

    def _write_common_files(self, hosts, prefix):
        folder = self.folder
        (folder / "home").mkdir()
        (folder / "home").chmod(0o1777)
        lines = [f"{host.address} {host.full_name} {host.name}" for host in hosts]
        lines += [f"127.0.1.{number} {name}-bmc" for number, name in enumerate(self.nodes, start=1)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
        self.make_key("host_key")
        self.make_key("id")
        (folder / "known_hosts").write_text(f"{prefix}*,master* " + (folder / "host_key.pub").read_text())
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/id.pub\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nPidFile /run/sshd.pid\nSubsystem sftp internal-sftp\n"
        )
        (folder / "bmc_password").write_text(bmc.PASSWORD + "\n")
        (folder / "bmc_password").chmod(0o600)
        (folder / "boot").write_text(self.boot_script)
        # A job leaves a line in `runs` each time it starts, and one in `ends` if it was not cut short.
        bmc.write_script(
            folder / "home/job",
            f"""echo "${self.job_id_variable} $(hostname -s)" >>{folder}/home/runs-$USER
            "$@" && echo "${self.job_id_variable}" >>{folder}/home/ends-$USER""",
        )

    def make_key(self, path):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / path], check=True)

    def ssh_flags(self):
        return ["--ssh-key", f"{self.folder}/id", "--ssh-known-hosts", f"{self.folder}/known_hosts"]

    def kill_node_daemon(self, node):
        for pid in self.nodes[node].pids(self.node_daemon):
            os.kill(pid, signal.SIGKILL)

    def start_bmc(self, node, guid=None):
        host, address = self.nodes[node], f"127.0.1.{list(self.nodes).index(node) + 1}"
        switch = f'{self.room.script} "$([ "$1" = on ] && echo on || echo off)" {node} "ipmi-$1"'
        self.launch(
            bmc.prepare_bmc(host.folder / "bmc", address, 623, guid or host.guid, switch), stdout=subprocess.DEVNULL
        )
        wait_for(lambda: f"{address}:623" in self.run("ss -uln"))

    def launch(self, command, host=None, **options):
        """In the background, on the master unless told otherwise. It ends with its host at the latest."""
        options = {"env": self.environment, "stdin": subprocess.DEVNULL, **options}
        self._launched.append(subprocess.Popen([*(host or self.master).enter(), *command], **options))
        return self._launched[-1]

    def run(self, line, user=None, host=None, check=True):
        words = shlex.split(line) if isinstance(line, str) else line
        become = ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"] if user else []
        become += ["env", f"USER={user}", f"PWD={self.folder}/home"] if user else []
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:  # daemons would hold a pipe open
            status = self.launch([*become, *words], host, stdout=output, stderr=errors).wait(120)
            output.seek(0), errors.seek(0)
            said = output.read().decode(errors="replace")
            assert not (check and status), f"{line}: {said}{errors.read().decode(errors='replace')}"
            return said if status == 0 else ""

    def _notes_of_jobs(self, kind):
        return [line.split() for path in self.folder.glob(f"home/{kind}-*") for line in path.read_text().splitlines()]

    def runs(self, job=None):
        """Job and node of each start, as the jobs themselves wrote them down."""
        return [tuple(note) for note in self._notes_of_jobs("runs") if job in (None, note[0])]

    def ends(self):
        return [job for (job,) in self._notes_of_jobs("ends")]

    def engine_logs(self):
        patterns = "*/*log", "*/oar/log", "spool/**/messages"
        return [path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()]

    def ran_on(self, job):
        return [node for _, node in self.runs(job)]

    def woken_since(self, position):
        return sorted(entry.node for entry in self.room.log[position:] if entry.verb == "on")
