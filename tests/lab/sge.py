"""A real Grid Engine cluster: one qmaster and some execds, each on a lab host with its own sshd."""

import re
from pathlib import Path
from typing import ClassVar, NamedTuple

from tests.lab.site import Lab
from tests.support import wait_for

PROGRAMS = Path("/usr/lib/gridengine")
STOCK_ADJUSTMENTS = "np_load_avg=0.50"
_SHARE = Path("/usr/share/gridengine")
_PE = {"slots": 999, "control_slaves": "FALSE", "job_is_first_task": "TRUE", "urgency_slots": "min"}
_PE |= dict.fromkeys(["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args", "qsort_args"], "NONE")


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


class SgeLab(Lab):
    engine = "sge"
    programs = (PROGRAMS / "sge_qmaster", PROGRAMS / "sge_execd")
    changing_program = PROGRAMS / "qconf"
    boot_script = f'[ "$name" = master ] || {PROGRAMS}/sge_execd'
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
            (folder / "root" / part).symlink_to(f"/var/lib/gridengine/{part}")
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
            reporting_params="accounting=true reporting=false flush_time=00:00:01",
            execd_spool_dir=folder / "spool/execd",
            mailer="/bin/true",
            load_report_time="00:00:02",
            max_unheard="00:00:10",
        )
        (folder / "global").write_text(configuration)

    def start_master(self):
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
        return self.folder / "root/default/common/accounting"

    def accounting(self, count):
        """Once it has so many records."""

        def rows():
            lines = self.accounting_file.read_text().splitlines() if self.accounting_file.exists() else []
            return [line.split(":") for line in lines if line[0] != "#"]

        wait_for(lambda: len(rows()) >= count)
        return [Accounted(row[5], row[1], *map(int, row[8:13])) for row in rows()]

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
