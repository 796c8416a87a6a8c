"""A private MariaDB server, or for the ledger the MySQL that GRIDNAP_MYSQL_PREFIX names."""

import contextlib
import getpass
import os
import signal
import subprocess
from pathlib import Path

import pymysql

from tests.lab.hosts import children_of
from tests.support import require_programs, wait_for

PASSWORD = "p@ss/wörd"
MYSQL_PREFIX = os.environ.get("GRIDNAP_MYSQL_PREFIX")


def ledger_server(folder, port, launch=subprocess.Popen):
    return (MySql if MYSQL_PREFIX else MariaDb)(folder, port, launch)


class MariaDb:
    def __init__(self, folder, port, launch=subprocess.Popen):
        folder.mkdir()
        self.url = f"mysql+pymysql://gridnap@127.0.0.1:{port}/gridnap"
        self.password_file = folder / "password"
        self.password_file.write_text(PASSWORD + "\n")
        self.password_file.chmod(0o600)
        self._socket = str(folder / "socket")
        self._launch = launch
        options = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", f"--user={getpass.getuser()}"]
        options += [f"--log-error={folder}/log"]
        listen = [f"--socket={self._socket}", f"--port={port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
        self._command = [*self._install(options), *listen]
        self.start()
        self.query("CREATE DATABASE gridnap", database=None)
        self.query(f"CREATE USER gridnap@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
        self.query("GRANT ALL ON gridnap.* TO gridnap@'127.0.0.1'")

    def _install(self, options):
        """Makes the data folder, and returns the server's command."""
        require_programs("/usr/sbin/mariadbd", "/usr/bin/mariadb-install-db")
        options = [*options, "--innodb-log-file-size=8M"]
        install = ["/usr/bin/mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        return ["/usr/sbin/mariadbd", *options]

    def start(self, *options):
        def answers():
            with contextlib.suppress(pymysql.OperationalError):
                return self.query("SELECT 1", database=None)

        self._process = self._launch([*self._command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(answers)

    def stop(self):
        if self._process.poll() is None:
            self.query("SHUTDOWN", database=None)
            self._process.wait(60)

    @contextlib.contextmanager
    def frozen(self):
        """The kernel still takes connections and data, and nothing answers."""
        pids = [*children_of(self._process.pid), self._process.pid]  # in a lab, the server and its nsenter
        os.kill(pids[0], signal.SIGSTOP)
        try:
            wait_for(lambda: all("(stopped)" in Path(f"/proc/{pid}/status").read_text() for pid in pids))
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    def query(self, statement, database="gridnap"):
        connection = pymysql.connect(unix_socket=self._socket, user="root", database=database, autocommit=True)
        with connection, connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def run_script(self, script, database):
        client = ["mariadb", "--no-defaults", f"--socket={self._socket}", "--user=root", database]
        subprocess.run(client, input=script, text=True, check=True)


class MySql(MariaDb):
    def _install(self, options):
        server = [f"{MYSQL_PREFIX}/bin/mysqld", *options, "--innodb-redo-log-capacity=8M"]
        subprocess.run([*server, "--initialize-insecure"], check=True, capture_output=True)
        return [*server, "--mysqlx=OFF"]  # which would listen on a fixed port of every address
