"""A real OAR cluster: Almighty and its database on the master, and OAR's sshd on each node of two cores.

It is Debian's OAR 2, or the OAR 3 that build/oar3.sh has put where GRIDNAP_OAR_PREFIX says.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lab.bmc import write_script
from tests.lab.mariadb import MariaDb
from tests.lab.postgresql import PostgreSql
from tests.lab.site import Lab
from tests.support import wait_for

OAR_3_PREFIX = os.environ.get("GRIDNAP_OAR_PREFIX", "")
_USR = Path(OAR_3_PREFIX or "/", "usr").absolute()
_SHARE = _USR / "share/oar"
_ACCEPTED = "message NOT LIKE '%cannot run%'"
_SETTINGS = {
    **{"DB_BASE_PASSWD": "oar", "DB_BASE_PASSWD_RO": "oar"},
    "SERVER_HOSTNAME": "master",
    "SCHEDULER_MIN_TIME_BETWEEN_2_CALLS": 0,
    # Lab nodes share this machine's cgroups, so OAR must leave them alone.
    **dict.fromkeys(["JOB_RESOURCE_MANAGER_PROPERTY_DB_FIELD", "JOB_RESOURCE_MANAGER_FILE", "CPUSET_PATH"]),
}


class _Oar(Lab):
    engine = "oar"
    server_program = ""
    changing_program = "/usr/sbin/oarnodesetting"
    restart_line = "/usr/sbin/sshd -f /etc/oar/sshd_config -o PidFile=/run/oar-sshd.pid -o UsePAM=no"
    poll = "4s"  # a reading takes Perl half a second of CPU
    job_id_variable = "OAR_JOB_ID"
    boot_script = """
        [ -d "$lab/$name/oar" ] || cp -a "$lab/oar-home" "$lab/$name/oar"
        mount --bind "$lab/$name/oar" /var/lib/oar
        mount --bind "$lab/oar" /etc/oar
        [ "$name" = master ] || /usr/sbin/sshd -f /etc/oar/sshd_config -o PidFile=/run/oar-sshd.pid -o UsePAM=no
    """

    def write_files(self):
        etc, home = self.folder / "oar", self.folder / "oar-home"
        etc.mkdir()
        (home / ".ssh").mkdir(parents=True)
        for name in ("common/oar.conf", "node/prologue", "node/epilogue"):
            Path(shutil.copy(_SHARE / f"oar-{name}", etc)).chmod(0o755)
        for name in (".bash_oar", ".bash_profile", ".bashrc", ".batch_job_bashrc", ".ssh/config"):
            shutil.copy(Path("/var/lib/oar", name), home / name)
        with (home / ".ssh/config").open("a") as config:
            config.write("\nKexAlgorithms curve25519-sha256\n")  # the default is costly, and each job logs in often
        self.make_key("oar/oar_ssh_host_rsa_key")
        self.make_key("oar-home/.ssh/id_ed25519")
        key = (home / ".ssh/id_ed25519.pub").read_text()
        (home / ".ssh/authorized_keys").write_text(f'environment="OAR_KEY=1" {key}')
        self.configure(**_SETTINGS, LOG_FILE="/var/lib/oar/log")
        self.add_release_files(etc)
        (etc / "oar.conf").chmod(0o600)
        subprocess.run(["chown", "-R", "oar:oar", home, etc / "oar.conf"], check=True)

    def configure(self, **values):
        """The scheduler reads the file anew for each round."""
        path = self.folder / "oar/oar.conf"
        kept = [line for line in path.read_text().splitlines() if line.partition("=")[0] not in values]
        path.write_text("\n".join([*kept, *(f'{k}="{v}"' for k, v in values.items() if v is not None), ""]))

    def start_master(self):
        script = "ALTER TABLE resources ADD cpu INT, ADD core INT, ADD mem INT, ADD host VARCHAR(255);"
        for number, host in enumerate(self.nodes.values(), start=1):
            for core in (0, 1):
                script += (
                    "INSERT INTO resources (network_address, host, core, cpuset, mem, state, state_num) VALUES "
                    f"('{host.full_name}', '{host.full_name}', {2 * number + core}, {core}, {16 * number}, 'Alive', 1);"
                )
        self.start_database(script)
        self.start_server()

    def start_server(self):
        self.launch([self.server_program], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(self.is_ready)

    def is_ready(self):
        return ":6666" in self.run("ss -tln")

    def kill_node_daemon(self, node):
        self.run(["sh", "-c", "kill $(cat /run/oar-sshd.pid)"], host=self.nodes[node])

    def sql(self, statement):
        return self.database.query(statement, "oar")

    def oarsub(self, options="", command="true"):
        """Returns the job's id; for an array, the first."""
        said = self.run(f"oarsub -O /dev/null -E /dev/null {options} '{self.folder}/home/job {command}'", "alice")
        job = re.search(r"OAR_JOB_ID=(\d+)", said)[1]
        # OAR 3 refuses a reservation with status 0.
        assert "-r" not in options.split() or self.sql(f"SELECT 1 FROM jobs WHERE job_id = {job} AND {_ACCEPTED}"), "KO"
        return job

    def column(self, node, name):
        rows = self.sql(f"SELECT DISTINCT {name} FROM resources WHERE host = '{self.nodes[node].full_name}'")
        return rows[0][name] if len(rows) == 1 else rows

    def submit(self, command="true", node=None, node_count=0):
        place = f"""-p "host='{self.nodes[node].full_name}'" """ if node else ""
        return self.oarsub(f"{place} -l {f'nodes={node_count}' if node_count else 'core=1'},walltime=0:10", command)

    def unfinished(self):
        return self.sql("SELECT job_id, state FROM jobs WHERE state NOT IN ('Terminated', 'Error')")

    def failures(self):
        has_failed = "state = 'Error' OR resubmit_job_id <> 0 OR exit_code <> 0"
        return self.sql(f"SELECT job_id, message FROM jobs WHERE {has_failed}")

    def disable(self, node):
        self.run(f"oarnodesetting -h {self.nodes[node].full_name} -d on")

    def enable(self, node):
        self.run(f"oarnodesetting -h {self.nodes[node].full_name} -d off")

    def is_disabled(self, node):
        return self.column(node, "drain") == "YES"

    def is_resting(self, node):
        columns = [self.column(node, name) for name in ("state", "drain", "available_upto")]
        return columns == ["Absent", "NO", 2147483647]

    def traces(self):
        def is_plain(row):
            state = row["state"], row["drain"], row["available_upto"], row.get("gridnap") or ""
            return state == ("Alive", "NO", 2147483647, "")

        return sorted({row["host"] for row in self.sql("SELECT * FROM resources") if not is_plain(row)})


class _Oar2(_Oar):
    programs = ("/usr/sbin/Almighty", "/usr/bin/oarsub", "/etc/oar/sshd_config")
    server_program = "Almighty"

    def add_release_files(self, etc):
        Path(shutil.copy(_SHARE / "oar-server/scheduler_quotas.conf", etc)).chmod(0o755)
        shutil.copy("/etc/oar/sshd_config", etc)
        self.configure(DB_TYPE="mysql", DB_PORT=3306, SCHEDULER_NODE_MANAGER_WAKE_UP_CMD="/bin/true")

    def start_database(self, resources):
        self.database = MariaDb(self.folder / "oar-db", 3306, self.launch)
        self.database.query("SET GLOBAL sql_mode = '', innodb_flush_log_at_trx_commit = 0")
        self.database.query("CREATE DATABASE oar")
        for user, rights in (("oar", "ALL"), ("oar_ro", "SELECT")):
            self.database.query(f"GRANT {rights} ON oar.* TO {user}@'127.0.0.1' IDENTIFIED BY 'oar'")
        files = ("mysql_structure", "default_data", "mysql_default_admission_rules")
        script = "\n".join(Path(f"/usr/lib/oar/database/{name}.sql").read_text() for name in files)
        # The package's SQL has an unquoted keyword and a doubled backslash.
        script = re.sub(r"(?<!\\)\\\\'", r"\\'", script.replace("\nforce ENUM", "\n`force` ENUM"))
        self.database.run_script(script + resources, "oar")


class _Oar3(_Oar):
    programs = (_USR.with_name("built"),)
    server_program = "almighty"
    # Each host sees OAR 3 where Debian's OAR was, and nothing of that one.
    boot_script = f"""
        for part in bin sbin; do
            mkdir /run/$part /run/$part-work
            [ ! -e /usr/$part/systemctl ] || cp /usr/$part/systemctl /run/$part  # or the real one would show again
            mount -t overlay overlay -o lowerdir=/usr/$part,upperdir=/run/$part,workdir=/run/$part-work /usr/$part
            rm -f /usr/$part/oar* /usr/$part/Almighty
            cp -a "{_USR}/$part/." /usr/$part
        done
        mount --bind "{_USR}/lib/oar" /usr/lib/oar
        {_Oar.boot_script}
    """

    def add_release_files(self, etc):
        shutil.copy(_SHARE / "oar-node/sshd_config", etc)
        shutil.copytree(_SHARE / "admission_rules.d", etc / "admission_rules.d")
        self.configure(HIERARCHY_LABELS="resource_id,network_address,host,cpu,core")
        # It cannot do without these settings. In place of taktuk, which would make cgroups, a script just logs in.
        write_script(
            etc / "taktuk",
            """until [ "$1" = -f ]; do shift; done; hosts=$(cat "$2"); cat >/dev/null
            for host in $hosts; do ssh -p 6667 -o ConnectTimeout=30 "$host" true; echo "STATUS $host $?"; done""",
        )
        manager = {"JOB_RESOURCE_MANAGER_PROPERTY_DB_FIELD": "cpuset", "JOB_RESOURCE_MANAGER_FILE": "/dev/null"}
        self.configure(**manager, CPUSET_PATH="", TAKTUK_CMD="/etc/oar/taktuk")

    def start_database(self, resources):
        self.database = PostgreSql(self.folder / "oar-db", self.launch)
        self.database.run_script("CREATE USER oar PASSWORD 'oar'; CREATE DATABASE oar OWNER oar;", "postgres")
        files = (_USR / f"lib/oar/database/{name}.sql" for name in ("pg_structure", "default_data"))
        self.database.run_script("\n".join(["SET ROLE oar;", *map(Path.read_text, files), resources]), "oar")


OarLab = _Oar3 if OAR_3_PREFIX else _Oar2
ONLY_OAR_2 = pytest.mark.skipif(bool(OAR_3_PREFIX), reason="OAR 3 differs here")
ONLY_OAR_3 = pytest.mark.skipif(not OAR_3_PREFIX, reason="GRIDNAP_OAR_PREFIX names no build of OAR 3")
