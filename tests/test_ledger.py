"""The ledger, on SQLite and on a real MariaDB."""

import datetime

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from controller.daemon.ledger_writer import LedgerWriter
from controller.errors import GridnapError
from controller.ledger import outbox, tables
from controller.ledger.database import Ledger
from controller.ledger.report import summarise
from controller.model.history import BootDelay, Event, Session, Span
from controller.settings.schema import Settings
from controller.state.store import StateStore
from tests.lab.mariadb import MariaDb
from tests.support import free_port, wait_for

START_S = 1_799_064_000.0
CLUSTER = {"engine": "sge", "nodes": {"names": "n1", "sleep": "ssh", "wake": "wol"}}


@pytest.fixture
def mariadb(tmp_path_factory):
    server = MariaDb(tmp_path_factory.mktemp("m") / "db", free_port())
    yield server
    server.stop()


def open_ledger(tmp_path, server=None):
    database = {"database": server.url, "database_password_file": server.password_file} if server else {}
    return Ledger(Settings.model_validate({"state_dir": tmp_path, "ssh": {}, "cluster": CLUSTER, **database}))


@pytest.fixture(params=["sqlite", "mariadb"])
def ledger(request, tmp_path):
    return open_ledger(tmp_path, request.getfixturevalue("mariadb") if request.param == "mariadb" else None)


def span(number, state, start_h, end_h, watts, saved_watts):
    return Span(
        number, "main", "n1", state, START_S + 3600 * start_h, START_S + 3600 * end_h, watts, saved_watts, False, False
    )


def numbered(rows, run="run", first=1):
    return [(number, outbox.encode(run, row)[1]) for number, row in enumerate(rows, start=first)]


def select(ledger, query):
    with ledger.reading() as connection:
        return [tuple(row) for row in connection.execute(sa.text(query))]


SESSION = Session(START_S, START_S + 60, "0.1.0", "head", 42, 1, False, False)
DAY = [
    span(1, "idle", 0, 1, 100, 0),
    span(2, "asleep", 1, 2, 10, 90),
    span(2, "asleep", 1, 11, 10, 90),
    span(3, "waking", 11, 12, 150, -50),
    BootDelay(START_S + 12 * 3600, "main", "7", "zoë'; --", 1234567.89),
    Event(START_S + 3600, "main", "n1", "asleep", "💤 %s"),
    SESSION,
]


def test_the_migrations_make_the_tables_that_the_code_uses(ledger):
    ledger.migrate()
    with ledger.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "gridnap_version"})
        assert compare_metadata(context, tables.metadata) == []
        connection.execute(sa.text("DELETE FROM gridnap_version"))  # as after a crash between the DDL and its record
    ledger.migrate()
    assert select(ledger, "SELECT * FROM gridnap_version") == [("1",)]


def test_rows_arrive_once_and_coclutos_views_show_them(ledger):
    ledger.write(numbered(DAY[:5]))
    ledger.write(numbered(DAY))
    ledger.write(numbered([SESSION], run="next", first=20))
    first, _ = select(ledger, "SELECT * FROM sessions_desc ORDER BY session_id")
    assert datetime.datetime.fromisoformat(str(first[1])) == datetime.datetime(2027, 1, 4, 12)
    assert first[3:] == ("0.1.0", "head", 42, 1)
    savings = select(ledger, "SELECT session_id, energy_savings_kwh FROM session_to_energy_savings ORDER BY 1")
    assert savings == [(1, pytest.approx(0.85)), (2, 0)]
    assert select(ledger, "SELECT user_name, delay_s FROM boot_delays") == [("zoë'; --", 1234567.89)]
    assert select(ledger, "SELECT reason FROM actions") == [("💤 %s",)]


def test_a_report_counts_spans_in_part_at_the_ends_of_its_period(ledger):
    ledger.write(numbered(DAY))
    whole = summarise(ledger, None, START_S + 13 * 3600)
    assert [whole[key] for key in ("used_kwh", "saved_kwh", "uncovered_node_s")] == pytest.approx([0.35, 0.85, 3600])
    part = summarise(ledger, START_S + 1800, START_S + 3 * 3600)
    assert [part[key] for key in ("used_kwh", "saved_kwh", "sleeps", "jobs")] == pytest.approx([0.07, 0.18, 1, 0])


def test_a_ledger_of_a_later_version_is_left_alone(ledger):
    ledger.migrate()
    with ledger.reading() as connection:
        connection.execute(sa.text("UPDATE gridnap_version SET version_num = '999'"))
    with pytest.raises(GridnapError, match="later gridnap"):
        ledger.migrate()


def test_coclutos_own_tables_are_not_touched(tmp_path, mariadb):
    mariadb.query("CREATE TABLE sessions_desc (session_id INT)")
    with pytest.raises(GridnapError, match="cocluto's table sessions_desc"):
        open_ledger(tmp_path, mariadb).migrate()
    assert len(mariadb.query("SHOW TABLES LIKE '%session%'")) == 1


def test_rows_wait_on_disk_while_the_database_is_away(tmp_path, mariadb):
    store, ledger = StateStore(tmp_path), open_ledger(tmp_path, mariadb)
    writer = LedgerWriter(store, ledger)
    mariadb.stop()
    store.write({}, [outbox.encode("run", row) for row in DAY])
    writer.start()
    wait_for(lambda: writer.error)
    assert len(store.waiting_rows(100)) == len(DAY) - 1, "the longer span replaces the shorter"
    mariadb.start()
    wait_for(lambda: not store.waiting_rows(1))
    writer.finish(60)
    assert summarise(ledger, None, None)["saved_kwh"] == pytest.approx(0.85)
