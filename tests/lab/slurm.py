"""A real Slurm cluster: slurmctld on the master, and a slurmd of two CPUs on each node."""

import os
import re
import shutil
from typing import ClassVar

import pytest

from tests.lab.mariadb import MariaDb
from tests.lab.site import Lab
from tests.support import wait_for

PREFIX = os.environ.get("GRIDNAP_SLURM_PREFIX", "/usr")  # as tests/lab/build/slurm.sh makes it
IS_CURRENT = PREFIX != "/usr"
needs_current_release = pytest.mark.skipif(not IS_CURRENT, reason="GRIDNAP_SLURM_PREFIX names no current Slurm")
_SETTINGS = {
    **{"ClusterName": "lab", "SlurmctldHost": "master", "SlurmUser": "slurm", "MailProg": "/bin/true"},
    **{"SlurmctldPidFile": "/run/slurmctld/pid", "SlurmdSpoolDir": "/run/slurmd", "MpiDefault": "none"},
    **{"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/none", "SlurmdParameters": "config_overrides"},
    **{"SelectType": "select/cons_tres", "SelectTypeParameters": "CR_CPU"},
    **{"SuspendTime": 31536000, "SuspendProgram": "/bin/true", "ResumeProgram": "/bin/true", "ResumeTimeout": 600},
    # As shipped, a requeued job waits two minutes, and a plan is made every 30 s.
    "AuthInfo": "cred_expire=10",
    "SchedulerParameters": "bf_interval=2,sched_interval=2,batch_sched_delay=0,bf_resolution=1",
    "JobCompType": "jobcomp/filetxt",
}
_ACCOUNTING = {
    **{"AccountingStorageType": "accounting_storage/slurmdbd", "AccountingStorageHost": "master"},
    "AccountingStorageEnforce": "limits,qos",
}


class SlurmLab(Lab):
    engine = "slurm"
    programs = (f"{PREFIX}/sbin/slurmctld", f"{PREFIX}/sbin/slurmd", f"{PREFIX}/bin/sbatch", "/usr/sbin/munged")
    changing_program = f"{PREFIX}/bin/scontrol"
    node_daemon = "slurmd"
    restart_line = f"SLURM_CONF={{lab}}/slurm/slurm.conf {PREFIX}/sbin/slurmd"
    job_id_variable = "SLURM_JOB_ID"
    variables: ClassVar = {
        "SLURM_CONF": "{lab}/slurm/slurm.conf",
        "PATH": f"{PREFIX}/sbin:{PREFIX}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    }
    # The kernel's boot time is the real machine's, so only -b tells Slurm of a boot. That can date the boot a second
    # early, and Slurm ignores one that seems older than its call. So slurmd never starts in the second of the power-on.
    boot_script = """
        second=$EPOCHSECONDS
        mkdir /run/munge /run/slurmd
        install -d -o slurm /run/slurmctld
        munged --force --key-file="$lab/munge.key" --log-file=/run/munge/log --seed-file=/run/munge/seed
        if [ "$name" != master ]; then
            while [ "$EPOCHSECONDS" = "$second" ]; do sleep 0.1; done
            slurmd -b -L "$lab/$name/slurmd.log" $(cat "$lab/$name/slurmd-flags" 2>/dev/null)
        fi
    """

    def __init__(self, cleanup, settings=None, files=None, accounting=False, **shape):
        """`settings` and `files` are those that a slurmd must have from its start."""
        self._first_settings, self._files, self._has_accounting = settings or {}, files or {}, accounting
        self._database = None
        super().__init__(cleanup, **shape)

    def write_files(self):
        folder = self.folder / "slurm"
        folder.mkdir()
        shutil.chown(folder, "slurm")
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        (self.folder / "munge.key").chmod(0o600)
        # Detection would fail, and Debian's release cannot do without a plugin. It loads this one, and never uses it.
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={'disabled' if IS_CURRENT else 'cgroup/v1'}\n")
        self._settings = _SETTINGS | {"StateSaveLocation": folder, "JobCompLoc": folder / "completed"}
        self._settings |= {"SlurmctldLogFile": folder / "log", "NodeName": f"{','.join(self.nodes)} CPUs=2"}
        self._settings |= {"PartitionName": "main Nodes=ALL Default=YES MaxTime=INFINITE State=UP"}
        self._settings |= (_ACCOUNTING if self._has_accounting else {}) | self._first_settings
        self._write_settings()
        if IS_CURRENT:  # as if it had replaced Debian's, since Slurm gives its hooks no PATH
            with (self.folder / "boot").open("a") as boot:
                boot.write(f'\nfor own in {PREFIX}/bin/*; do mount --bind "$own" "/usr/bin/${{own##*/}}"; done\n')
        for name, text in self._files.items():
            (self.folder / name).write_text(text)

    def _write_settings(self):
        lines = [f"{key}={value}\n" for key, value in self._settings.items() if value is not None]
        (self.folder / "slurm/slurm.conf").write_text("".join(lines))

    def configure(self, **values):
        self.run("scontrol shutdown slurmctld")
        wait_for(lambda: not self.master.pids("slurmctld"))
        self._settings |= values
        self._write_settings()
        self.start_master()
        wait_for(lambda: not re.search("UNKNOWN|NOT_RESPONDING", str(self.node_states())))

    def _start_accounting(self):
        self._database = MariaDb(self.folder / "database", 3306, self.launch)
        self._database.query("GRANT ALL ON slurm_acct_db.* TO slurm@'127.0.0.1' IDENTIFIED BY 'lab'")
        settings = self.folder / "slurm/slurmdbd.conf"
        settings.write_text(
            f"DbdHost=master\nSlurmUser=slurm\nPidFile=/run/slurmctld/dbd-pid\nLogFile={self.folder}/slurm/dbd-log\n"
            "StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStorageUser=slurm\nStoragePass=lab\n"
        )
        settings.chmod(0o600)
        shutil.chown(settings, "slurm")
        self.run("slurmdbd")
        wait_for(lambda: "UP" in self.run("sacctmgr ping", check=False))
        for entity in ("cluster lab", "account physics", "user alice,bob account=physics"):
            self.run(f"sacctmgr -i add {entity}")

    def let_reasons_be_cleared(self):
        """A current release does that only with accounting."""
        if IS_CURRENT:
            self._has_accounting = True
            (self.folder / "slurm/clustername").unlink()  # slurmdbd gives the cluster another id
            self.configure(**_ACCOUNTING)

    def start_master(self):
        if self._has_accounting and not self._database:
            self._start_accounting()
        self.run("slurmctld")
        wait_for(lambda: "UP" in self.run("scontrol ping", check=False))

    def is_ready(self):
        return {
            node: state.removesuffix("+DYNAMIC_NORM") for node, state in self.node_states().items()
        } == dict.fromkeys(self.nodes, "IDLE")

    def node_states(self):
        return dict(re.findall(r"^NodeName=(\S+).*? State=(\S+)", self.run("scontrol -o show nodes"), re.MULTILINE))

    def sbatch(self, options="", command="true"):
        line = f"sbatch --parsable -o /dev/null {options} --wrap '{self.folder}/home/job {command}'"
        return self.run(line, "alice").strip()

    def submit(self, command="true", node=None, node_count=0):
        options = [f"-w {node}" if node else "", f"-N {node_count} --exclusive" if node_count else ""]
        return self.sbatch(" ".join(["-t 10", *options]), command)

    def unfinished(self):
        return self.run("squeue -h -o '%i %T %R'").splitlines()

    def failures(self):
        return [line for line in (self.folder / "slurm/completed").read_text().splitlines() if "COMPLETED" not in line]

    def disable(self, node):
        self.run(f"scontrol update NodeName={node} State=DRAIN Reason='new disk'")

    def enable(self, node):
        self.run(f"scontrol update NodeName={node} State=RESUME")

    def is_disabled(self, node):
        shown = self.run(f"scontrol -o show node {node}")
        return "DRAIN" in shown and "Reason=new disk" in shown

    def is_resting(self, node):
        return self.node_states()[node].replace("+DYNAMIC_NORM", "") == "IDLE+POWERED_DOWN"

    def traces(self):
        lines = self.run("scontrol -o show nodes").splitlines()
        return [line.split()[0][9:] for line in lines if re.search(r"=gridnap|State=\S*(DRAIN|DOWN|POWER)", line)]
