"""The ledger, on SQLite and on a real MariaDB."""

import datetime
import json
import random

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from controller.daemon.ledger_writer import LedgerWriter
from controller.errors import GridnapError
from controller.ledger import gauge_samples, outbox, tables
from controller.ledger.database import Ledger
from controller.model.history import BootDelay, Event, GaugeBatch, GaugeSample, Session, Span
from controller.reports.building import build_report
from controller.reports.request import Request
from controller.settings.schema import Settings
from controller.state.store import StateStore
from tests.lab.mariadb import MariaDb
from tests.support import free_port, wait_for

START_S = 1_799_064_000.0
CLUSTER = {"engine": "sge", "nodes": {"names": "n1", "sleep": "ssh", "wake": "wol"}}


@pytest.fixture(scope="module")
def mariadb_server(tmp_path_factory):
    server = MariaDb(tmp_path_factory.mktemp("m") / "db", free_port())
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


def test_the_migrations_make_the_tables_that_the_code_uses(ledger):
    ledger.migrate()
    with ledger.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "gridnap_version"})
        assert compare_metadata(context, tables.metadata) == []
        connection.execute(sa.text("DELETE FROM gridnap_version"))  # as after a crash between the DDL and its record
    ledger.migrate()
    assert select(ledger, "SELECT * FROM gridnap_version") == [("4",)]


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


def test_a_ledger_of_revision_1_opens_whole(ledger):
    def as_revision_1(row):
        values = json.loads(outbox.encode("old", row)[1])["values"]
        return {key: value for key, value in values.items() if key not in ("source", "baseline")}

    with ledger._transaction() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", "controller.ledger:migrations")
        command.upgrade(alembic, "1")
        old = sa.MetaData()
        old.reflect(connection)
        connection.execute(
            sa.text("INSERT INTO sessions VALUES (1, 'old', 7, :day, :day, '0.1.0', 'head', 42, 1, 0, 0)"),
            {"day": "2027-01-04 12:00:00"},
        )
        connection.execute(sa.text(f"INSERT INTO samples VALUES (1, 1, {START_S}, 'main', 1, 0, 0, 2, 0, 100, 0, 0)"))
        for row, is_default, saved_kwh in ((DAY[0], True, 0), (DAY[2], False, 0.9)):
            more = {"session_id": 1, "default_watts": is_default, "used_kwh": 0.1, "saved_kwh": saved_kwh}
            connection.execute(old.tables["node_spans"].insert(), as_revision_1(row) | more)
    before = summarise(ledger, None, START_S + 86400)
    ledger.migrate()
    assert summarise(ledger, None, START_S + 86400) == before
    assert before["used_kwh_by_source"] == pytest.approx(
        {"measured": 0, "learned": 0, "configured": 0.1, "default": 0.1}
    )
    assert select(ledger, "SELECT watts, measured_watts FROM samples") == [(100, 0)]
    waiting = json.dumps({"run": "old", "table": "node_spans", "values": as_revision_1(DAY[3])})
    ledger.write([(8, waiting)])
    assert select(ledger, "SELECT * FROM session_to_energy_savings") == [(1, pytest.approx(0.85))]
    assert select(ledger, "SELECT source, baseline, saved_kwh FROM session_energy ORDER BY 1") == [
        ("configured", "configured", pytest.approx(0.85)),
        ("default", "", 0),
    ]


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
