"""A real Grid Engine cluster: one qmaster and some execds, each on a lab host with its own sshd."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab import bmc
from tests.lab.hosts import Host
from tests.lab.room import Room
from tests.support import require_programs, skip_lab, wait_for

PROGRAMS = Path("/usr/lib/gridengine")
_SHARE = Path("/usr/share/gridengine")
_PE = {"slots": 999, "control_slaves": "FALSE", "job_is_first_task": "TRUE", "urgency_slots": "min"}
_PE |= dict.fromkeys(["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args", "qsort_args"], "NONE")


def with_values(text, **values):
    for key, value in values.items():
        text, count = re.subn(rf"^{key}\s.*", lambda _, line=f"{key} {value}": line, text, flags=re.MULTILINE)
        assert count, f"no setting {key}"
    return text


@contextlib.contextmanager
def sge_lab(node_count=3, domain=""):
    require_programs(PROGRAMS / "sge_qmaster", PROGRAMS / "sge_execd", "/usr/sbin/sshd", "/usr/sbin/nft", bmc.IPMI_SIM)
    if os.geteuid() != 0 or subprocess.run(["unshare", "-n", "-m", "-p", "-f", "true"], check=False).returncode:
        skip_lab("it needs root, and the right to make namespaces")
    with contextlib.ExitStack() as cleanup:
        yield SgeLab(cleanup, node_count, domain)


class SgeLab:
    def __init__(self, cleanup, node_count, domain):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="gridnap-", dir="/var/tmp"))
        cleanup.callback(shutil.rmtree, folder)
        folder.chmod(0o755)
        self.environment = {
            "PATH": f"{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin",
            "SGE_ROOT": str(folder / "root"),
            "SGE_CELL": "default",
            "SGE_SINGLE_LINE": "1",
            "HOME": str(folder / "home"),
        }
        self.master = Host(folder, "master", 0, self.environment, domain)
        self.nodes = {
            f"node{n}": Host(folder, f"node{n}", n, self.environment, domain) for n in range(1, node_count + 1)
        }
        self._launched = []
        cleanup.callback(lambda: [process.wait() for process in self._launched])
        for host in (self.master, *self.nodes.values()):
            cleanup.callback(host.remove)
            host.plug_in(self.master)
        self._write_files(domain)
        self.master.start()
        self._make_cell()
        self.room = Room(folder, self.nodes)
        cleanup.callback(self.room.close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Host.start, self.nodes.values()))
        wait_for(lambda: set(self.queue_states().values()) == {""})

    def _write_files(self, domain):
        folder, hosts = self.folder, [self.master, *self.nodes.values()]
        common = folder / "root/default/common"
        for path in (common, folder / "home", folder / "tmp", folder / "spool/qmaster", folder / "spool/execd"):
            path.mkdir(parents=True)
        (folder / "home").chmod(0o1777)
        for part in ("bin", "lib", "util", "utilbin"):
            (folder / "root" / part).symlink_to(f"/var/lib/gridengine/{part}")
        lines = [f"{host.address} {host.full_name} {host.name}" for host in hosts]
        lines += [f"127.0.1.{number} {name}-bmc" for number, name in enumerate(self.nodes, start=1)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
        for key in ("host_key", "id"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text("node*,master* " + (folder / "host_key.pub").read_text())
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/id.pub\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nPidFile /run/sshd.pid\n"
        )
        (folder / "bmc_password").write_text(bmc.PASSWORD + "\n")
        bootstrap = with_values(
            (_SHARE / "default-bootstrap").read_text(),
            admin_user="none",
            ignore_fqdn="false" if domain else "true",
            spooling_method="classic",
            spooling_lib="libspoolc",
            spooling_params=f"{common};{folder}/spool/qmaster",
            qmaster_spool_dir=folder / "spool/qmaster",
            binary_path=folder / "root/bin",
        )
        (common / "bootstrap").write_text(bootstrap)
        (common / "act_qmaster").write_text(self.master.full_name + "\n")
        configuration = with_values(
            (_SHARE / "default-configuration").read_text(),
            execd_spool_dir=folder / "spool/execd",
            mailer="/bin/true",
            load_report_time="00:00:02",
            max_unheard="00:00:10",
        )
        (folder / "global").write_text(configuration)

    def _make_cell(self):
        folder = self.folder
        self.run(f"spoolinit classic libspoolc '{folder}/root/default/common;{folder}/spool/qmaster' init")
        self.run(f"spooldefaults configuration {folder}/global")
        self.run(f"spooldefaults complexes {_SHARE}/util/resources/centry")
        self.run(f"spooldefaults usersets {_SHARE}/util/resources/usersets")
        self.run("spooldefaults managers root")
        self.start_qmaster()
        self.run("qconf -as master")
        self.set_scheduler(
            schedule_interval="0:0:1", flush_submit_sec=1, flush_finish_sec=1, job_load_adjustments="NONE"
        )
        self.run(f"qconf -ah {','.join(self.nodes)}")
        self.add_host_group("@allhosts", *self.nodes)
        self.add_queue("all.q")

    def start_qmaster(self):
        self.run("sge_qmaster")
        wait_for(lambda: self.run("qconf -sh", check=False))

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
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:  # daemons would hold a pipe open
            status = self.launch([*become, *words], host, stdout=output, stderr=errors).wait(120)
            output.seek(0), errors.seek(0)
            said = output.read().decode(errors="replace")
            assert not (check and status), f"{line}: {said}{errors.read().decode(errors='replace')}"
            return said if status == 0 else ""

    def load(self, flag, text):
        (self.folder / "object").write_text(text + "\n")
        self.run(f"qconf {flag} {self.folder}/object")

    def set_scheduler(self, **values):
        self.load("-Msconf", with_values(self.run("qconf -ssconf"), **values))

    def add_host_group(self, name, *members):
        self.load("-Ahgrp", f"group_name {name}\nhostlist {' '.join(members)}")

    def add_queue(self, name, **values):
        # Every lab node reports the real machine's load, so the stock load threshold is taken away.
        plain = {"hostlist": "@allhosts", "slots": 2, "load_thresholds": "NONE", "pe_list": "NONE"}
        self.load("-Aq", with_values(self.run("qconf -sq"), qname=name, tmpdir=self.folder / "tmp", **plain | values))

    def add_pe(self, name, rule, **values):
        table = {"pe_name": name, "allocation_rule": rule, "accounting_summary": "FALSE", **_PE, **values}
        self.load("-Ap", "\n".join(f"{key} {value}" for key, value in table.items()))
        self.run(f"qconf -aattr queue pe_list {name} all.q")

    def add_complexes(self, *lines):
        names = [line.split()[0] for line in lines]
        kept = [line for line in self.run("qconf -sc").splitlines() if line.split()[0] not in names]
        self.load("-Mc", "\n".join([*kept, *lines]))

    def qsub(self, options="", command="true", user="alice", check=True):
        """Returns the job's id. The job leaves a line in `runs` each time it runs."""
        script = self.folder / "home/job"
        if not script.exists():
            bmc.write_script(script, f'echo "$JOB_ID $(hostname -s)" >>{self.folder}/home/runs-$USER\nexec "$@"')
        line = f"qsub -terse -b y -o /dev/null -j y {options} {script} {command}"
        return self.run(line, user, check=check).strip().partition(".")[0]

    def runs(self, job=None):
        """Job and node of each start, as the jobs themselves wrote them down."""
        lines = [line for path in self.folder.glob("home/runs-*") for line in path.read_text().splitlines()]
        return [tuple(line.split()) for line in lines if job in (None, line.split()[0])]

    def ran_on(self, job):
        return [node for _, node in self.runs(job)]

    def queue_states(self):
        blocks = re.findall(r"<name>(.*?)</name>(.*?)(?:<job_list|</Queue-List>)", self.run("qstat -xml -f"), re.DOTALL)
        return {
            re.sub(r"(@\w+).*", r"\1", name): "".join(re.findall(r"<state>(\w+)</state>", rest))
            for name, rest in blocks
        }

    def job_states(self):
        rows = [line.split() for line in self.run("qstat -u '*'").splitlines()[2:]]
        return {row[0]: row[4] for row in rows}

    def marks(self):
        return re.findall(r"gridnap=(\S+)", self.run("qhost -F"))
