"""A private PostgreSQL server in a lab's master, on the usual port. Its own users log in by password."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support import require_programs, wait_for

_AS_POSTGRES = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--clear-groups"]


class PostgreSql:
    def __init__(self, folder, launch):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/lib/postgresql"))
        require_programs(programs / "postgres")
        folder.mkdir()
        shutil.chown(folder, "postgres")
        data = folder / "data"
        logins = ["--auth-local=trust", "--auth-host=scram-sha-256"]
        initdb = [programs / "initdb", "--no-sync", "--locale=C.UTF-8", *logins, data]
        subprocess.run([*_AS_POSTGRES, *initdb], cwd=folder, check=True, capture_output=True)
        self._client = [programs / "psql", "-XAtq", "-vON_ERROR_STOP=1", f"--host={folder}", "--username=postgres"]
        # It is killed with its host, and must leave no shared memory behind.
        server = [programs / "postgres", "-D", data, "-k", folder, "-F", "--dynamic_shared_memory_type=mmap"]
        with (folder / "log").open("w") as log:
            launch(["unshare", "--ipc", *_AS_POSTGRES, *server], stdout=log, stderr=log)
        wait_for(
            lambda: not subprocess.run([programs / "pg_isready", "-q", f"--host={folder}"], check=False).returncode
        )

    def query(self, statement, database):
        if not statement.startswith("SELECT"):
            return self.run_script(statement, database)
        return json.loads(self.run_script(f"SELECT json_agg(found) FROM ({statement}) found", database).strip() or "[]")

    def run_script(self, script, database):
        return subprocess.run(
            [*self._client, database], input=script, text=True, check=True, stdout=subprocess.PIPE
        ).stdout
