"""The ledger, on SQLite and on a real MariaDB. With GRIDNAP_MYSQL_PREFIX, MySQL takes MariaDB's place."""

import contextlib
import dataclasses
import datetime
import json
import math
import random
import shutil
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from controller.daemon.ledger_upkeep import LedgerWriter
from controller.errors import GridnapError
from controller.ledger import gauge_samples, outbox, small_pages, tables
from controller.ledger.database import QUERY_TIMEOUT_S, Ledger
from controller.model.history import BootDelay, Event, GaugeBatch, GaugeSample, Sample, Session, Span
from controller.reports.builder import build_report
from controller.reports.request import Request
from controller.settings.schema import Settings
from controller.state.store import StateStore
from tests import formats
from tests.formats.ledgers import copy_as_revision
from tests.lab.mariadb import MYSQL_PREFIX, ledger_server
from tests.support import free_port, wait_for

START_S = 1_799_064_000.0
CLUSTER = {"engine": "sge", "nodes": {"names": "n1", "sleep": "ssh", "wake": "wol"}}


@pytest.fixture(scope="module")
def mariadb_server(tmp_path_factory):
    server = ledger_server(tmp_path_factory.mktemp("m") / "db", free_port())
    yield server
    server.stop()


@pytest.fixture
def mariadb(mariadb_server):
    for verb in ("DROP", "CREATE"):
        mariadb_server.query(f"{verb} DATABASE gridnap", database=None)
    return mariadb_server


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


def summarise(ledger, since_s, until_s):
    settings = Settings.model_validate({"ssh": {}, "cluster": CLUSTER})
    return build_report(ledger, settings, Request(since_s, until_s), START_S + 7 * 86400)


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


def assert_has_todays_tables(ledger):
    with ledger.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_the_migrations_make_the_tables_that_the_code_uses(ledger):
    ledger.migrate()
    assert_has_todays_tables(ledger)
    with ledger.reading() as connection:
        connection.execute(sa.text("DELETE FROM gridnap_version"))  # as after a crash between the DDL and its record
    ledger.migrate()
    assert select(ledger, "SELECT * FROM gridnap_version") == [(tables.REVISION,)]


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


def assert_has_the_day_once(ledger):
    assert select(ledger, "SELECT number, end_s - start_s FROM node_spans ORDER BY 1") == [
        (1, 3600),
        (2, 36000),
        (3, 3600),
    ]
    assert select(ledger, "SELECT job_id FROM boot_delays") == [("7",)]
    assert select(ledger, "SELECT action FROM actions") == [("asleep",)]
    assert select(ledger, "SELECT pid FROM sessions") == [(42,)]


def send_waiting_rows(store, ledger):
    """One round of the writer. Returns its error."""
    writer = LedgerWriter(store, ledger)
    writer._drain()
    return writer.error


def store_with(folder, rows, run="run"):
    folder.mkdir(exist_ok=True)
    store = StateStore(folder)
    store.write({}, [outbox.encode(run, row) for row in rows])
    return store


@pytest.mark.parametrize("moment", ["INSERT INTO actions", "COMMIT"])
def test_rows_arrive_once_if_the_database_freezes_in_a_write_or_its_commit(tmp_path, mariadb, moment):
    store, ledger = store_with(tmp_path, DAY), open_ledger(tmp_path, mariadb)
    ledger.migrate()

    def freeze(connection, _cursor=None, statement="COMMIT", *_):
        if statement.startswith(moment):
            frozen.enter_context(mariadb.frozen())
            driver = connection.connection.dbapi_connection
            assert driver._read_timeout == QUERY_TIMEOUT_S
            driver._read_timeout = 0.2

    with contextlib.ExitStack() as frozen:
        for event in ("before_cursor_execute", "commit"):
            sa.event.listen(ledger._engine, event, freeze)
            frozen.callback(sa.event.remove, ledger._engine, event, freeze)
        assert "timed out" in send_waiting_rows(store, ledger)
    if moment == "COMMIT":  # it thaws, and obeys, though nobody hears its answer
        wait_for(lambda: mariadb.query("SELECT * FROM actions"))
    assert len(store.waiting_rows(100)) == len(DAY) - 1
    assert (send_waiting_rows(store, ledger), store.waiting_rows(1)) == ("", [])
    assert_has_the_day_once(ledger)


def test_rows_arrive_once_after_a_crash_and_from_a_restored_or_a_new_state_folder(tmp_path, ledger, monkeypatch):
    def crash(_):
        raise GridnapError("killed")

    store_with(tmp_path / "state", DAY[:2]).close()
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    store = store_with(tmp_path / "state", DAY[2:])
    monkeypatch.setattr(store, "forget_rows", crash)
    assert send_waiting_rows(store, ledger) == "killed"
    for folder in ("state", "backup"):
        store = StateStore(tmp_path / folder)
        assert store.waiting_rows(1)
        assert (send_waiting_rows(store, ledger), store.waiting_rows(1)) == ("", [])
        assert_has_the_day_once(ledger)

    # Both give out row numbers that the ledger has had.
    for folder in ("backup", "new"):
        send_waiting_rows(store_with(tmp_path / folder, [Event(START_S, "", "", folder, "")], run=folder), ledger)
    assert select(ledger, "SELECT action FROM actions ORDER BY id") == [("asleep",), ("backup",), ("new",)]


def test_a_ledger_that_was_emptied_gets_its_tables_again(tmp_path, mariadb):
    ledger = open_ledger(tmp_path, mariadb)
    ledger.write(numbered([SESSION], run="before"))
    for verb in ("DROP", "CREATE"):
        mariadb.query(f"{verb} DATABASE gridnap", database=None)
    store = store_with(tmp_path, DAY)
    assert send_waiting_rows(store, ledger)
    assert send_waiting_rows(store, ledger) == ""
    assert_has_the_day_once(ledger)


def test_texts_are_cut_to_their_columns_and_the_same_in_both_databases(ledger):
    rows = [
        Event(START_S, "main", "n\udcff\0", "a" * 40, "💤" * 70_000),
        BootDelay(START_S, "main", "7" * 300, "é" * 300, 1.0),
        dataclasses.replace(SESSION, machine_name="h" * 300),
    ]
    ledger.write(numbered(rows))
    assert select(ledger, "SELECT node, action, reason FROM actions") == [("n?", "a" * 32, "💤" * 16_000)]
    assert select(ledger, "SELECT job_id, user_name FROM boot_delays") == [("7" * 255, "é" * 255)]
    assert select(ledger, "SELECT machine_name FROM sessions") == [("h" * 255,)]


def test_a_row_that_is_refused_for_good_is_told_of_and_holds_up_no_other(ledger, caplog):
    refused = [
        outbox.encode("run", row)[1]
        for row in (
            BootDelay(START_S, "main", "8", "bob", math.inf),
            span(9, "idle", 0, 1, math.nan, 0),
            Sample(START_S, "main", 2**70, 0, 0, 0, 0, 0, 0, 0),
        )
    ] + [json.dumps({"run": "run", "table": "of_a_later_version", "values": {}})]
    good = [text for _, text in numbered(DAY)]
    rows = list(enumerate([refused[0], *good[:3], *refused[1:], '{"run": "cut sh', *good[3:]], start=1))
    for _ in range(2):
        ledger.write(rows)
    entries = select(ledger, "SELECT reason FROM actions WHERE action = 'ledger-error' ORDER BY id")
    assert [reason[reason.index('{"run"') :] for (reason,) in entries] == refused
    assert "is damaged" in caplog.text
    with ledger.between_writes() as connection:
        connection.execute(sa.text("DELETE FROM actions WHERE action = 'ledger-error'"))
    assert_has_the_day_once(ledger)


def test_rows_wait_and_are_not_set_aside_while_a_table_is_at_fault(tmp_path, mariadb):
    store, ledger = store_with(tmp_path, DAY), open_ledger(tmp_path, mariadb)
    ledger.migrate()
    mariadb.query("RENAME TABLE boot_delays TO away")
    assert "boot_delays" in send_waiting_rows(store, ledger)
    mariadb.query("RENAME TABLE away TO boot_delays")
    assert send_waiting_rows(store, ledger) == ""
    assert_has_the_day_once(ledger)


def test_the_servers_own_modes_and_the_urls_character_set_change_nothing(tmp_path, mariadb):
    mariadb.query(f"SET GLOBAL sql_mode = '{'NO_BACKSLASH_ESCAPES' if MYSQL_PREFIX else 'EMPTY_STRING_IS_NULL'},ANSI'")
    try:
        latin = SimpleNamespace(url=mariadb.url + "?charset=latin1", password_file=mariadb.password_file)
        ledger = open_ledger(tmp_path, latin)
        ledger.write(numbered(DAY))
    finally:
        mariadb.query("SET GLOBAL sql_mode = DEFAULT")
    assert_has_the_day_once(ledger)
    assert mariadb.query("SELECT reason FROM actions") == [{"reason": "💤 %s"}]


@pytest.mark.skipif(not MYSQL_PREFIX, reason="GRIDNAP_MYSQL_PREFIX names no MySQL")
@pytest.mark.parametrize("options", [(), ("--tls-version=",)], ids=["tls", "rsa"])
def test_mysqls_default_login_works_when_the_server_has_not_seen_the_password_yet(tmp_path, mariadb, options):
    """The whole password is then sent, within TLS or under the server's RSA key."""
    assert mariadb.query("SELECT plugin FROM mysql.user WHERE user = 'gridnap'") == [
        {"plugin": "caching_sha2_password"}
    ]
    (tmp_path / "wrong").write_text("wrong\n")
    (tmp_path / "wrong").chmod(0o600)
    mariadb.stop()
    mariadb.start(*options)
    try:
        with pytest.raises(GridnapError, match="Access denied for user 'gridnap'"):
            open_ledger(tmp_path, SimpleNamespace(url=mariadb.url, password_file=tmp_path / "wrong")).check_login()
        for _ in ("in full", "from the server's cache"):
            ledger = open_ledger(tmp_path, mariadb)
            ledger.write(numbered(DAY))
        assert_has_the_day_once(ledger)
        [(_, cipher)] = select(ledger, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        assert bool(cipher) == (not options)
    finally:
        mariadb.stop()
        mariadb.start()


def test_past_their_limit_the_oldest_waiting_rows_go(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("controller.state.store.MAX_WAITING_ROWS", 2)
    store, nowhere = store_with(tmp_path, DAY), open_ledger(tmp_path / "missing")
    writer = LedgerWriter(store, nowhere)
    writer.start()
    wait_for(lambda: writer.error)
    writer.finish(90)
    assert [outbox.decode(text).table for _, text in store.waiting_rows(100)] == ["actions", "sessions"]
    assert "4 ledger rows were dropped" in caplog.text


@pytest.mark.parametrize("revision", formats.LEDGER_REVISIONS)
def test_a_ledger_of_each_revision_opens_whole(ledger, request, tmp_path, revision):
    if ledger.name.startswith("sqlite"):
        formats.load_sqlite(f"ledger-{revision}.sqlite.sql", tmp_path / "ledger.sqlite")
    elif MYSQL_PREFIX:  # it takes no dump of MariaDB's that has a generated column
        formats.load_sqlite(f"ledger-{revision}.sqlite.sql", tmp_path / "ledger.sqlite")
        copy_as_revision(open_ledger(tmp_path), ledger, revision)
    else:
        script = (formats.FOLDER / f"ledger-{revision}.mariadb.sql").read_text()
        request.getfixturevalue("mariadb").run_script(script, "gridnap")
    assert select(ledger, "SELECT * FROM gridnap_version") == [(str(revision),)]
    old = sa.MetaData()

    def old_columns():
        with ledger.reading() as connection:
            if not old.tables:
                old.reflect(connection, only=lambda name, _: name != tables.VERSION_TABLE)
            return {name: set(connection.execute(table.select())) for name, table in old.tables.items()}

    stored, report = old_columns(), summarise(ledger, START_S, START_S + 86400)
    assert all(stored.values()), "a table of the fixture is empty"
    assert [report[key] for key in ("used_kwh", "saved_kwh", "sleeps", "jobs")] == pytest.approx([0.35, 0.85, 1, 1])
    ledger.migrate()
    assert old_columns() == stored
    assert summarise(ledger, START_S, START_S + 86400) == report
    assert_has_todays_tables(ledger)
    if ledger.name.startswith("sqlite") and str(revision) != tables.REVISION:
        assert select(ledger, "PRAGMA page_size") == [(small_pages.PAGE_BYTES,)]
    assert select(ledger, "SELECT source, baseline, saved_kwh FROM session_energy ORDER BY 1") == [
        ("configured", "configured", pytest.approx(0.85)),
        ("default", "", 0),
    ]

    # Its run goes on, with a row in the form of the first revision.
    waiting = json.loads(outbox.encode(formats.RUN_KEY, span(4, "asleep", 12, 13, 10, 90))[1])
    del waiting["values"]["source"], waiting["values"]["baseline"]
    ledger.write([(1000, json.dumps(waiting))])
    assert select(ledger, "SELECT * FROM session_to_energy_savings") == [(1, pytest.approx(0.94))]


def test_coclutos_sensor_views_show_only_measurements(ledger):
    samples = (
        GaugeSample("rpm", START_S + 0.7, "main", "n1", "Fan 1", "measured", 5400, ""),
        GaugeSample("rpm", START_S + 0.7, "main", "n1", "FAN 1", "measured", 0, ""),
        GaugeSample("rpm", START_S + 0.7, "main", "n1", "\udcff" * 500, "absurd", None, "💥" * 500),
        GaugeSample("celsius", START_S, "main", "n1", "CPU", "measured", 41.5, ""),
        GaugeSample("celsius", START_S, "", "", "aisle", "measured", 22, ""),
        GaugeSample("celsius", START_S + 30, "", "", "aisle", "gap", None, "no answer"),
    )
    for _ in range(2):
        ledger.write(numbered([GaugeBatch(0, samples)]))
    fans = select(ledger, "SELECT fan_id, rpm, date FROM fan_rpm_logs ORDER BY rpm")
    assert [(fan, rpm, str(date)) for fan, rpm, date in fans] == [
        ("n1_FAN 1", 0, "2027-01-04 12:00:00"),
        ("n1_Fan 1", 5400, "2027-01-04 12:00:00"),
    ]
    temperatures = select(ledger, "SELECT temp_sensor_id, temperature FROM temperature_logs ORDER BY temperature")
    assert temperatures == [("aisle", 22), ("n1_CPU", 41.5)]
    assert select(ledger, "SELECT readings FROM fan_samples") == [(1,)] * 3


def sample_totals(ledger):
    return {
        (unit, *row[:3], index): float(value)
        for unit, table in tables.gauge_tables.items()
        for row in select(
            ledger,
            f"SELECT node, sensor, status, SUM(readings), SUM(readings * {unit}), MIN(min_{unit}), MAX(max_{unit}) "
            f"FROM {table.name} GROUP BY node, sensor, status",
        )
        for index, value in enumerate(row[3:])
        if value is not None
    }


def test_rolling_up_changes_no_total_and_no_report_even_if_it_is_cut_short(ledger, monkeypatch):
    chance = random.Random(5)

    def some_samples(count):
        for _ in range(count):
            status = chance.choice(["measured"] * 4 + ["gap", "absurd"])
            origin = chance.choice(list(tables.gauge_tables)), START_S + chance.uniform(0, 3 * 86400), "main"
            value = chance.uniform(5, 400) if status == "measured" else None
            yield GaugeSample(*origin, chance.choice(["n1", "N1", "n2"]), "s", status, value, "")

    def crash(*_):
        raise OSError("the power fails")

    def roll_up():
        return ledger.roll_up(START_S + 3 * 86400, keep_raw_s=86400, keep_hourly_s=1.5 * 86400)

    monkeypatch.setattr(gauge_samples, "BATCH_ROWS", 97)
    ledger.write(numbered(DAY))
    for round_number in range(2):  # the second comes late, into hours and days that are there
        ledger.write(numbered([GaugeBatch(0, tuple(some_samples(1500)))], first=100 + round_number))
        totals, report = sample_totals(ledger), summarise(ledger, START_S + 1000, START_S + 86400)
        with monkeypatch.context() as broken, pytest.raises(GridnapError, match="the power fails"):
            broken.setattr(gauge_samples, "_merge", crash)
            roll_up()
        batches = sum(1 for _ in iter(roll_up, False))
        assert batches > 1000 / 97
        assert sample_totals(ledger) == pytest.approx(totals, rel=1e-9)
        assert summarise(ledger, START_S + 1000, START_S + 86400) == report
    for table in tables.gauge_tables.values():
        raw, hours, days = select(
            ledger, f"SELECT MIN(time_s), MAX(time_s) FROM {table.name} GROUP BY period_s ORDER BY period_s"
        )
        assert days[1] + 86400 <= hours[0] < hours[1] + 3600 <= START_S + 2 * 86400 <= raw[0]


def test_waiting_samples_are_bounded_and_do_not_push_the_account_out(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING_BATCHES", 3)
    store = StateStore(tmp_path)
    store.write({}, [outbox.encode("run", row) for row in (DAY[0], *(GaugeBatch(n, ()) for n in range(10)))])
    assert [json.loads(text)["values"]["number"] for _, text in store.waiting_rows(100)] == [1, 7, 8, 9]


def test_rows_that_waited_since_before_a_column_was_added_are_written_beside_new_ones(ledger):
    (first, old), new = numbered(
        [BootDelay(1.0, "main", "1", "a", 2.0), BootDelay(2.0, "main", "2", "b", 3.0, "failed")]
    )
    assert ', "failure": ""' in old
    ledger.write([(first, old.replace(', "failure": ""', "")), new])
    assert select(ledger, "select failure from boot_delays order by id") == [("",), ("failed",)]
