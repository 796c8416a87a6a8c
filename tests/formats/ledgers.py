"""Makes a ledger of any revision: its own migrations make the tables, and today's code the rows."""

import re
import subprocess

import sqlalchemy as sa
from alembic import command, config

from controller.ledger import sum_cache, tables
from controller.ledger.database import Ledger
from controller.ledger.sums import Curve, Curves, Interval
from controller.settings.schema import Settings
from tests.formats import START_S, dump_sqlite, rows
from tests.lab.mariadb import MariaDb
from tests.support import free_port

_CLUSTER = {"engine": "sge", "nodes": {"names": "n1", "sleep": "ssh", "wake": "wol"}}


def _ledger(folder, **keys):
    return Ledger(Settings.model_validate({"state_dir": folder, "ssh": {}, "cluster": _CLUSTER, **keys}))


def _fill(folder, revision, **keys):
    today, hours = _ledger(folder), Interval(START_S, START_S + 6 * 3600)
    today.write([(number, text) for number, (_, text) in enumerate(rows.encoded(), start=1)])
    sum_cache.keep(today, hours, Curves(*[Curve.of(None, *hours)] * 2))
    copy_as_revision(today, _ledger(folder, **keys), revision)


def copy_as_revision(filled, empty, revision):
    with filled.reading() as source, empty.between_writes() as target:
        alembic = config.Config(attributes={"connection": target})
        alembic.set_main_option("script_location", "controller.ledger:migrations")
        command.upgrade(alembic, str(revision))
        old = sa.MetaData()
        old.reflect(target, only=lambda name, _: name != tables.VERSION_TABLE)
        for table in old.sorted_tables:
            own = tables.metadata.tables[table.name].c
            columns = [column for column in own if column.name in table.c and column.computed is None]
            target.execute(table.insert(), source.execute(sa.select(*columns)).mappings().all())


def sqlite_dump(folder, revision):
    _fill(folder, revision, database=f"sqlite:///{folder}/old.sqlite")
    return dump_sqlite(folder / "old.sqlite")


def mariadb_dump(folder, revision):
    server = MariaDb(folder / "db", free_port())
    try:
        _fill(folder, revision, database=server.url, database_password_file=server.password_file)
        dump = ["mariadb-dump", "--no-defaults", f"--socket={folder}/db/socket", "--user=root", "--compact"]
        text = subprocess.check_output([*dump, "--hex-blob", "--default-character-set=utf8mb4", "gridnap"], text=True)
    finally:
        server.stop()
    # Left out: the client's own switches, and who made the views.
    noise = r"^(/\*M?!999999|(/\*!\d+ )?SET |/\*!50013 DEFINER).*\n"
    return "SET NAMES utf8mb4;\nSET foreign_key_checks = 0, sql_mode = '';\n" + re.sub(
        noise, "", text, flags=re.MULTILINE
    )
