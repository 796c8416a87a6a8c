"""A real Grid Engine cluster: one qmaster and some execds, each on a lab host with its own sshd.

It is Debian's Son of Grid Engine, or the Open Cluster Scheduler that `build/ocs.sh` has put in GRIDNAP_SGE_PREFIX.
"""

import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import ClassVar, NamedTuple

import pytest

from tests.lab.site import Lab
from tests.support import wait_for

_PREFIX = os.environ.get("GRIDNAP_SGE_PREFIX")
_ARCH = "lx-arm64" if platform.machine() == "aarch64" else "lx-amd64"
IS_OCS = bool(_PREFIX)
_ROOT = Path(_PREFIX or "/var/lib/gridengine").absolute()
_SHARE = _ROOT if IS_OCS else Path("/usr/share/gridengine")
PROGRAMS = _ROOT / "bin" / _ARCH if IS_OCS else Path("/usr/lib/gridengine")
_TOOLS = _ROOT / "utilbin" / _ARCH if IS_OCS else PROGRAMS
STOCK_ADJUSTMENTS = "np_load_avg=0.50"
only_on_ocs = pytest.mark.skipif(not IS_OCS, reason="GRIDNAP_SGE_PREFIX names no Open Cluster Scheduler")
# The answers that its installer would have asked for.
_OCS_ANSWERS = {"ECHO": "echo", "ADMINUSER": "default", "CFG_DEFAULT_DOMAIN": "none", "PRODUCT_MODE": "none"}
_OCS_ANSWERS |= {"XTERM": "/usr/bin/xterm", "CFG_MAIL_ADDR": "none", "CFG_GID_RANGE": "65400-65500"}
_OCS_ANSWERS |= {f"{name}_{part}": "builtin" for name in ("QLOGIN", "RLOGIN", "RSH") for part in ("COMMAND", "DAEMON")}
_PE = {"slots": 999, "control_slaves": "FALSE", "job_is_first_task": "TRUE", "urgency_slots": "min"}
_PE |= dict.fromkeys(["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args"], "NONE")
_OCS_PE = dict.fromkeys(["ign_sreq_on_mhost", "master_forks_slaves", "daemon_forks_slaves"], "FALSE")
_PE |= _OCS_PE if IS_OCS else {"qsort_args": "NONE"}


class Accounted(NamedTuple):
    job: str
    host: str
    submitted_s: int
    started_s: int
    ended_s: int
    failed: int
    exit_status: int


def with_values(text, **values):
    for key, value in values.items():
        text, count = re.subn(rf"^{key}\s.*", lambda _, line=f"{key} {value}": line, text, flags=re.MULTILINE)
        assert count, f"no setting {key}"
    return text


def _stock_file(name, installers_function):
    if not IS_OCS:
        return (_SHARE / name).read_text()
    script = f". {_ROOT}/util/install_modules/inst_qmaster.sh; {installers_function}"
    return subprocess.run(
        ["/bin/sh", "-c", script], env=_OCS_ANSWERS, capture_output=True, text=True, check=True
    ).stdout


def _accounted(line):
    if not line.startswith("{"):
        row = line.split(":")
        return Accounted(row[5], row[1], *map(int, row[8:13]))
    record = json.loads(line)
    times_s = (record[f"{event}_time"] // 10**6 for event in ("submission", "start", "end"))
    return Accounted(str(record["job_number"]), record["hostname"], *times_s, record["failed"], record["exit_status"])


class SgeLab(Lab):
    engine = "sge"
    programs = (PROGRAMS / "sge_qmaster", PROGRAMS / "sge_execd")
    changing_program = PROGRAMS / "qconf"
    boot_script = f"""[ ! -e "$lab/$name/processors" ] || export HWLOC_SYNTHETIC="$(cat "$lab/$name/processors")"
        [ "$name" = master ] || {PROGRAMS}/sge_execd || :  # it fails if qmaster hangs, but goes on trying"""
    node_daemon = "sge_execd"
    restart_line = f"SGE_ROOT={{lab}}/root SGE_CELL=default {PROGRAMS}/sge_execd"
    job_id_variable = "JOB_ID"
    variables: ClassVar = {
        "PATH": f"{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin",
        "SGE_ROOT": "{lab}/root",
        "SGE_CELL": "default",
        "SGE_SINGLE_LINE": "1",
    }

    def write_files(self):
        folder, domain = self.folder, self.domain
        common = folder / "root/default/common"
        for path in (common, folder / "tmp", folder / "spool/qmaster", folder / "spool/execd"):
            path.mkdir(parents=True)
        for part in ("bin", "lib", "util", "utilbin"):
            (folder / "root" / part).symlink_to(_ROOT / part)
        bootstrap = with_values(
            _stock_file("default-bootstrap", "PrintBootstrap"),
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
            _stock_file("default-configuration", "PrintConf"),
            reporting_params="accounting=true reporting=false flush_time=00:00:01",
            execd_spool_dir=folder / "spool/execd",
            mailer="/bin/true",
            load_report_time="00:00:02",
            max_unheard="00:00:10",
        )
        (folder / "global").write_text(configuration)

    def start_master(self):
        folder = self.folder
        self.run(f"{_TOOLS}/spoolinit classic libspoolc '{folder}/root/default/common;{folder}/spool/qmaster' init")
        self.run(f"{_TOOLS}/spooldefaults configuration {folder}/global")
        self.run(f"{_TOOLS}/spooldefaults complexes {_SHARE}/util/resources/centry")
        self.run(f"{_TOOLS}/spooldefaults usersets {_SHARE}/util/resources/usersets")
        self.run(f"{_TOOLS}/spooldefaults managers root")
        self.start_qmaster()
        self.run("qconf -as master")
        self.set_scheduler(
            schedule_interval="0:0:1", flush_submit_sec=1, flush_finish_sec=1, job_load_adjustments="NONE"
        )
        self.run(f"qconf -ah {','.join(self.nodes)}")
        self.add_host_group("@allhosts", *self.nodes)
        self.add_queue("all.q")
        if IS_OCS:  # it would limit each host to the real machine's processors
            self.run(f"qconf -mattr exechost complex_values slots=99 {' '.join(self.nodes)}")

    def start_qmaster(self):
        self.run("sge_qmaster")
        wait_for(lambda: self.run("qconf -sh", check=False))

    def is_ready(self):
        return set(self.queue_states().values()) == {""}

    def load(self, flag, text):
        (self.folder / "object").write_text(text + "\n")
        self.run(f"qconf {flag} {self.folder}/object")

    def set_scheduler(self, **values):
        self.load("-Msconf", with_values(self.run("qconf -ssconf"), **values))

    def use_stock_timers(self):
        stock = with_values(self.run("qconf -sconf"), load_report_time="00:00:40", max_unheard="00:05:00")
        (self.folder / "global").write_text(stock)
        self.run(f"qconf -Mconf {self.folder}/global")
        self.set_scheduler(schedule_interval="0:0:15", flush_submit_sec=0, flush_finish_sec=0)

    def use_stock_scheduler(self):
        """Every host reports the same load here, so it is the load adjustment that spreads jobs."""
        self.set_scheduler(
            schedule_interval="0:0:15", flush_submit_sec=0, flush_finish_sec=0, job_load_adjustments=STOCK_ADJUSTMENTS
        )

    def set_processors(self, node, description):
        """In hwloc's words, such as `pack:2 core:4 pu:2`. It holds from the node's next boot."""
        (self.nodes[node].folder / "processors").write_text(description)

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
        """Returns the job's id."""
        line = f"qsub -terse -b y -o /dev/null -j y {options} {self.folder}/home/job {command}"
        return self.run(line, user, check=check).strip().partition(".")[0]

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
        """The nodes that gridnap has closed."""
        return [node for node in self.nodes if "gridnap" in self.run(f"qconf -se {node}").partition("load_values")[0]]

    def submit(self, command="true", node=None, node_count=0):
        if node_count and "whole" not in self.run("qconf -spl", check=False):
            self.add_pe("whole", 2)
        return self.qsub(f"-l h={node}" if node else f"-pe whole {2 * node_count}" if node_count else "", command)

    def unfinished(self):
        return self.job_states()

    @property
    def accounting_file(self):
        return self.folder / "root/default/common" / ("accounting.jsonl" if IS_OCS else "accounting")

    def accounting(self, count):
        """Once it has so many records."""

        def rows():
            lines = self.accounting_file.read_text().splitlines() if self.accounting_file.exists() else []
            return [line for line in lines if line[0] != "#"]

        wait_for(lambda: len(rows()) >= count)
        return list(map(_accounted, rows()))

    def failures(self):
        return [record for record in self.accounting(len(self.runs())) if record.failed or record.exit_status]

    def disable(self, node):
        self.run(f"qmod -d all.q@{node}")

    def enable(self, node):
        self.run(f"qmod -e all.q@{node}")

    def is_disabled(self, node):
        return "d" in self.queue_states()[f"all.q@{node}"]

    def is_resting(self, node):
        return self.queue_states()[f"all.q@{node}"] == "au" and node in self.marks()

    def traces(self):
        marks = self.marks()
        return [node for node in self.nodes if self.is_disabled(node) or node in marks]
