"""Reports against brute force and raw SQL, on SQLite and on a real MariaDB."""

import dataclasses
import datetime
import itertools
import json
import math
import random
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from alembic import command, config

from controller.daemon import ledger_upkeep
from controller.errors import UsageError
from controller.ledger import outbox, sum_cache, sums
from controller.ledger.database import Ledger
from controller.model.history import BootDelay, Event, Span
from controller.reports import builder, formats
from controller.reports.builder import FORMER_NODES, build_report
from controller.reports.request import GROUPINGS, Request, parse_request
from controller.settings.schema import Settings
from controller.tariffs.rates import Rates, Step
from tests.ledger.test_ledger import mariadb, mariadb_server, numbered, select  # noqa: F401
from tests.support import wait_for

BERLIN = ZoneInfo("Europe/Berlin")
HOUR_S, DAY_S = 3600, 86400
START_S = datetime.datetime(2025, 3, 28, tzinfo=BERLIN).timestamp()  # the 30th has 23 hours, and then the month ends
NOW_S = START_S + 6 * DAY_S
ADDITIVE = (*sums.FIGURES, "always_on_kwh", "uncovered_node_s", "facility_saved_money")


def site(folder, server=None, **energy):
    def group(names, **more):
        return {"names": names, "sleep": "ssh", "wake": "wol", **more}

    database = {"database": server.url, "database_password_file": server.password_file} if server else {}
    clusters = [
        {"name": "main", "engine": "sge", "nodes": [group("n[1-2]", group="small"), group("n10")]},
        {"name": "other", "engine": "sge", "nodes": group("m1")},
    ]
    energy = {"timezone": "Europe/Berlin", "pue": 1.5} | energy
    return Settings.model_validate({"state_dir": folder, "ssh": {}, "cluster": clusters, "energy": energy, **database})


@pytest.fixture(params=["sqlite", "mariadb"])
def settings(request, tmp_path):
    return site(tmp_path, request.getfixturevalue("mariadb") if request.param == "mariadb" else None)


class Account:
    """A ledger, and what has been written to it."""

    def __init__(self, settings):
        self.settings, self.ledger = settings, Ledger(settings)
        self.spans, self.events, self._written = {}, [], 0

    def write(self, *rows):
        self.ledger.write(numbered(rows, first=self._written + 1))
        self._written += len(rows)
        self.spans |= {row.number: row for row in rows if isinstance(row, Span)}
        self.events += [row for row in rows if not isinstance(row, Span)]

    def report(self, *asked, now_s=NOW_S, **named):
        return build_report(self.ledger, self.settings, Request(*asked, **named), now_s)

    def keep_sums(self):
        return list(sum_cache.keep_sums(self.ledger, self.settings))


def stay(number, node, start_h, end_h, state="asleep", watts=10.0, saved_watts=90.0, cluster="main"):
    ends_s = START_S + start_h * HOUR_S, START_S + end_h * HOUR_S
    return Span(number, cluster, node, state, *ends_s, watts, saved_watts, False, False, "configured", "configured")


class Series:
    method = "a made-up series"

    def __init__(self, chance, step_s, lowest, highest):
        self.step_s = step_s
        places = range(int(START_S // step_s) - 200, int(NOW_S // step_s) + 200)
        self.values = {place: chance.uniform(lowest, highest) for place in places if chance.random() > 0.1}

    def steps(self, start_s, end_s):
        return [
            Step(max(n * self.step_s, start_s), min((n + 1) * self.step_s, end_s), self.values.get(n))
            for n in range(int(start_s // self.step_s), math.ceil(end_s / self.step_s))
        ]


def use_rates(monkeypatch, chance):
    rates = Rates(Series(chance, 900, -0.1, 0.4), Series(chance, 1800, 20, 500), "EUR")
    for module in (builder, sum_cache):
        monkeypatch.setattr(module, "load_rates", lambda _: rates)
    return rates


def made_up_rows(chance):
    numbers = itertools.count()
    lives = {"n1": (0, 140), "n2": (0, 140), "n10": (30, 140), "gone": (0, 70), "m1": (0, 140)}
    for node, (first_h, last_h) in lives.items():
        hour = first_h
        cluster = "other" if node == "m1" else "main"
        while hour < last_h:
            end_h = min(hour + chance.choice([0.3, 2, 2, 7, 50]) * chance.uniform(0.1, 1.1), last_h)
            state = chance.choice(["busy", "idle", "asleep", "asleep", "waking", "unknown"])
            watts = chance.uniform(5, 200)
            saved_watts = 100 - watts if state in ("asleep", "waking") else 0
            span = stay(next(numbers), node, hour, end_h, state, watts, saved_watts, cluster)
            yield dataclasses.replace(span, source=chance.choice(["measured", "learned"]))
            yield Event(span.start_s, cluster, node, state, "")
            delay_s = chance.choice([0, 0, chance.uniform(1, 300)])
            yield BootDelay(span.start_s, cluster, f"{chance.random()}", chance.choice(["ann", "Ann", "zoë"]), delay_s)
            hour = end_h + chance.choice([0, 0, 0, 1.5])


def brute_force(account, rates, start_s, end_s, wanted):
    found = dict.fromkeys(sums.FIGURES, 0.0)
    for span in filter(wanted, account.spans.values()):
        ends_s = max(span.start_s, start_s), min(span.end_s, end_s)
        if (seconds := ends_s[1] - ends_s[0]) <= 0:
            continue
        found["watched_node_s"] += seconds * (span.state != "unknown")
        found["measured_kwh"] += seconds * span.watts / 3.6e6 * (span.source == "measured")
        found["idle_kwh"] += seconds * span.watts / 3.6e6 * (span.state not in ("busy", "unknown"))
        for side, watts in ("used", span.watts), ("saved", span.saved_watts):
            found[f"{side}_kwh"] += seconds * watts / 3.6e6
            for rate, unit, gap, scale in (
                (rates.price, "money", "unpriced", 1),
                (rates.carbon, "co2_kg", "no_carbon", 1e-3),
            ):
                for step in rate.steps(*ends_s):
                    kwh = (step.end_s - step.start_s) * watts / 3.6e6
                    if step.per_kwh is None:
                        found[f"{gap}_{side}_kwh"] += kwh
                    else:
                        found[f"{side}_{unit}"] += kwh * step.per_kwh * scale
    for unit in ("money", "co2_kg"):
        if (found["used_kwh"] or found["saved_kwh"]) and not (found[f"used_{unit}"] or found[f"saved_{unit}"]):
            found[f"used_{unit}"] = found[f"saved_{unit}"] = None
    events = [event for event in account.events if start_s <= event.time_s < end_s and wanted(event)]
    found["sleeps"] = sum(isinstance(event, Event) and event.action == "asleep" for event in events)
    if delays_s := sorted(event.delay_s for event in events if isinstance(event, BootDelay)):
        found |= {"jobs": len(delays_s), "mean_boot_delay_s": sum(delays_s) / len(delays_s)}
        found["p95_boot_delay_s"] = next(d for n, d in enumerate(delays_s, 1) if n * 100 >= 95 * len(delays_s))
        found["longest_boot_delay_s"] = delays_s[-1]
    return pytest.approx(found, rel=1e-9, abs=1e-6)


def agrees(document, expected):
    return {key: document[key] for key in expected.expected} == expected


def check_every_grouping(account, rates, chance):
    for by in GROUPINGS:
        start_s = START_S + chance.choice([-HOUR_S, DAY_S, chance.uniform(0, 2 * DAY_S)])
        end_s = chance.choice([NOW_S, NOW_S - chance.uniform(0, 3 * DAY_S)])
        cluster = chance.choice([None, None, "main"])
        whole = account.report(start_s, end_s, by, cluster)

        def wanted(row, cluster=cluster):
            return cluster in (None, row.cluster)

        assert agrees(whole, brute_force(account, rates, start_s, end_s, wanted))
        for key in ADDITIVE:
            assert sum(row[key] or 0 for row in whole["rows"]) == pytest.approx(whole[key], abs=1e-4), (by, key)
        for row in whole["rows"]:
            if by == "day":
                midnight = datetime.datetime.fromisoformat(row["label"]).replace(tzinfo=BERLIN)
                ends_s = max(midnight.timestamp(), start_s), min((midnight + datetime.timedelta(1)).timestamp(), end_s)
                assert agrees(row, brute_force(account, rates, *ends_s, wanted))
            elif by == "node":
                own = brute_force(account, rates, start_s, end_s, lambda r, n=row["label"]: getattr(r, "node", "") == n)
                assert agrees(row, own)


@pytest.mark.parametrize("seed", [1, 2])
def test_kept_sums_and_raw_rows_both_agree_with_brute_force(settings, seed, monkeypatch):
    chance, account = random.Random(seed), Account(settings)
    monkeypatch.setattr(sums, "CHUNK_ROWS", 11)
    rates, rows = use_rates(monkeypatch, chance), list(made_up_rows(chance))
    late = [rows.pop(chance.randrange(len(rows))) for _ in range(9)]
    account.write(*rows)
    check_every_grouping(account, rates, chance)
    assert len(account.keep_sums()) > 20
    check_every_grouping(account, rates, chance)
    longest = max(account.spans.values(), key=lambda span: span.end_s - span.start_s)
    for row in (*late, dataclasses.replace(longest, watts=77.0)):
        account.keep_sums()
        account.write(row)
        assert agrees(account.report(), brute_force(account, rates, 0, math.inf, bool))
    account.keep_sums()
    rates = use_rates(monkeypatch, chance)
    check_every_grouping(account, rates, chance)
    whole = account.report()
    assert [(whole["used_kwh"], whole["saved_kwh"])] == [
        pytest.approx(row) for row in select(account.ledger, "SELECT SUM(used_kwh), SUM(saved_kwh) FROM node_spans")
    ]
    jobs = [event for event in account.events if isinstance(event, BootDelay)]
    worst = {user: max(job.delay_s for job in jobs if job.user_name == user) for user in ("ann", "Ann", "zoë")}
    assert {user["user"]: user["longest_boot_delay_s"] for user in whole["users"]} == pytest.approx(worst)


def test_a_growing_span_outdates_only_its_new_part_and_kept_sums_are_used(settings):
    account = Account(settings)
    account.write(stay(1, "n1", 0, 50), stay(2, "n2", 0, 100))
    account.keep_sums()
    assert account.keep_sums() == []
    account.write(stay(1, "n1", 0, 60))
    assert account.keep_sums() == [(START_S + 48 * HOUR_S, START_S + 71 * HOUR_S)]
    with account.ledger.reading() as connection:
        connection.execute(sa.text("UPDATE node_spans SET watts = 0"))
    assert account.report(None, START_S + 99 * HOUR_S)["used_kwh"] == pytest.approx(1.59)


def test_a_row_that_arrives_while_its_day_is_summed_is_not_lost(settings, monkeypatch):
    account, read = Account(settings), sums.RawReader.sum
    account.write(stay(1, "n1", 0, 24.5))

    def overtaken(*arguments):
        summed = read(*arguments)
        account.write(stay(2, "n2", 1, 11))
        return summed

    with monkeypatch.context() as patch:
        patch.setattr(sums.RawReader, "sum", overtaken)
        assert len(account.keep_sums()) == 1
    assert account.report()["used_kwh"] == pytest.approx(0.345)


def test_sums_of_another_time_zone_do_no_harm(tmp_path):
    account = Account(site(tmp_path, price=0.25, carbon=200))
    account.write(stay(1, "n1", 0, 100))
    account.keep_sums()
    account.settings = site(tmp_path, timezone="Asia/Kolkata", price=0.25, carbon=200)
    for _ in range(2):
        report = account.report(by="day")
        assert [row["used_kwh"] for row in report["rows"][:5]] == pytest.approx([0.195, 0.24, 0.24, 0.24, 0.085])
        assert (report["saved_money"], report["facility_saved_co2_kg"]) == pytest.approx((2.25, 2.7))
        account.keep_sums()


def test_nodes_are_missed_only_while_they_belong_to_the_site(tmp_path):
    account = Account(site(tmp_path))
    rows = stay(1, "n1", 0, 10), stay(2, "n1", 14, 48), stay(3, "gone", 0, 10), stay(4, "n2", 24, 48)
    account.write(*rows, *(Event(span.start_s, "main", span.node, "asleep", "") for span in rows))
    now_s = START_S + 48 * HOUR_S
    report = account.report(by="group", now_s=now_s)
    assert [(row["label"], row["nodes"], row["uncovered_node_s"], row["sleeps"]) for row in report["rows"]] == [
        ("small", 2, 4 * HOUR_S, 3),
        (FORMER_NODES, 1, 0, 1),
    ]
    assert report["cycles_per_node_day"] == pytest.approx(4 / (78 / 24))
    assert (report["used_money"], report["rows"][0]["jobs"], report["recovered_share"]) == (
        None,
        None,
        pytest.approx(0.9),
    )
    outage = account.report(START_S + 11 * HOUR_S, START_S + 13 * HOUR_S, now_s=now_s)
    assert (outage["nodes"], outage["uncovered_node_s"]) == (1, 2 * HOUR_S)
    before_and_after = account.report(START_S - HOUR_S, NOW_S, now_s=now_s)
    assert before_and_after["uncovered_node_s"] == 6 * HOUR_S
    assert "not over yet" in before_and_after["caveats"][0]


def test_a_ledger_of_revision_2_reports_the_same_before_and_after_its_migration(settings):
    account = Account(settings)
    with account.ledger.between_writes() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", "controller.ledger:migrations")
        command.upgrade(alembic, "2")
        connection.execute(
            sa.text("INSERT INTO sessions VALUES (1, 'old', 7, '2025-01-01', '2025-01-01', '', '', 1, 1, 0, 0)")
        )
        spans = sa.Table("node_spans", sa.MetaData(), autoload_with=connection)
        for span in stay(1, "n1", 0, 100), stay(2, "gone", 30, 31):
            values = json.loads(outbox.encode("old", span)[1])["values"]
            connection.execute(spans.insert(), values | {"session_id": 1, "used_kwh": 0, "saved_kwh": 0})
    before = account.report(by="day")
    assert [row["used_kwh"] for row in before["rows"][:5]] == pytest.approx([0.24, 0.25, 0.23, 0.24, 0.05])
    account.ledger.migrate()
    assert account.report(by="day") == before
    assert select(account.ledger, "SELECT node, last_s - first_s FROM known_nodes ORDER BY 1") == [
        ("gone", HOUR_S),
        ("n1", 100 * HOUR_S),
    ]


def test_the_daemon_keeps_the_sums_in_the_background(tmp_path, monkeypatch):
    account = Account(site(tmp_path))
    account.write(stay(1, "n1", 0, 48.5))
    monkeypatch.setattr(ledger_upkeep, "FIRST_SUMS_AFTER_S", 0)
    background = ledger_upkeep.Rollups(account.ledger, account.settings, account.settings.meters)
    background.start()
    try:
        wait_for(lambda: select(account.ledger, "SELECT COUNT(*) FROM report_sums WHERE LENGTH(by_node)") == [(2,)])
    finally:
        background.stop()


@pytest.mark.parametrize(
    "text", ["2025-03", " 2025-03-01 ", "20250301", "2025-03-01 00:00", "2025-02-28t23:00z", "1740783600"]
)
def test_a_time_may_be_spelled_in_several_ways(tmp_path, text):
    assert parse_request(site(tmp_path), text, "", " Day", "main") == Request(1740783600, None, "day", "main")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"since": "01/02/2025"}, "since: '01/02/2025' is not a time"),
        ({"since": "2025"}, "is not a time"),
        ({"until": "nan"}, "until: .* is not a time"),
        ({"until": "1740783600000"}, "between the years 1970 and 2100"),
        ({"since": "2025-04", "until": "2025-03"}, "is after until"),
        ({"by": "week"}, "not one of day, month"),
        ({"cluster": "nope"}, "the settings have main, other"),
    ],
)
def test_a_bad_request_names_its_cause(tmp_path, asked, message):
    with pytest.raises(UsageError, match=message):
        parse_request(site(tmp_path), **asked)


def test_money_and_co2_that_no_figure_covers_are_unknown_and_partial_ones_are_marked(tmp_path):
    (path := tmp_path / "rates.csv").write_text("time,figure\n2025-03-27,0.5\n2025-03-28,0.5\n")
    rates = {"price": {"file": path, "unit": "EUR/kWh"}, "carbon": {"file": path, "unit": "kg/kWh"}}
    account = Account(site(tmp_path, **rates))
    account.write(stay(1, "n1", 0, 48))
    partial, unknown = account.report(START_S, START_S + 2 * DAY_S, "day"), account.report(START_S + DAY_S)
    for key in ("saved_money", "saved_co2_kg"):
        assert [row[key] for row in partial["rows"]] == [pytest.approx(1.08), None]
        assert (partial[key], unknown[key], unknown[f"facility_{key}"]) == (pytest.approx(1.08), None, None)
    for form in ("text", "html"):
        assert all(mark in formats.render(partial, form) for mark in ("1.08*", "1.080*", "A * marks"))
        assert "so the money is unknown" in formats.render(unknown, form)
    assert ["Money,", "EUR", *["unknown"] * 3] in map(str.split, formats.render(unknown, "text").splitlines())


def test_every_format_names_the_jobs_that_failed_in_its_period_and_cluster(settings):
    account = Account(settings)
    account.write(
        stay(1, "n1", 0, 50),
        BootDelay(START_S + 60, "main", "6", "bob", 30.0),
        BootDelay(START_S + HOUR_S, "main", "7", "<zoë>", 600.0, "failed"),
        BootDelay(START_S + HOUR_S, "other", "8", "bob", 60.0, "expired"),
        *(BootDelay(START_S + DAY_S + n, "main", f"9{n}", "bob", 1.0, "requeued") for n in range(101)),
    )
    account.keep_sums()
    report = account.report(START_S, START_S + DAY_S, cluster="main")
    assert [(job["id"], job["failure"]) for job in report["failed_jobs"]] == [("7", "failed")]
    assert (report["failed_job_count"], report["longest_boot_delay_s"]) == (1, 600)
    for form, user in ("text", "<zoë>"), ("csv", "<zoë>"), ("html", "&lt;zoë&gt;"):
        said = f"2025-03-28 01:00, job 7 of {user}: it was ended, as a node did not boot in time. It waited 10m"
        assert said in formats.render(report, form)
    whole = account.report()
    assert (whole["failed_job_count"], len(whole["failed_jobs"]), whole["failed_jobs"][-1]["id"]) == (103, 100, "9100")
    assert any("103 jobs failed" in caveat and "the last 100" in caveat for caveat in whole["caveats"])


def test_an_array_that_waited_several_times_is_one_job_with_its_longest_wait(settings):
    account = Account(settings)
    waves = (BootDelay(START_S + 60 * n, "main", "6", "bob", delay_s) for n, delay_s in enumerate((5, 140, 7), 1))
    account.write(stay(1, "n1", 0, 50), *waves, BootDelay(START_S + 90, "main", "7", "bob", 0.0))
    report = account.report()
    assert [report[key] for key in ("jobs", "delayed_jobs", "mean_boot_delay_s")] == [2, 1, 70]
