"""Prices and carbon: flat, by the time of day, and from series in the spellings that people have."""

import bz2
import datetime
import gzip
import itertools
import lzma
import os
import random
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from controller.daemon.checks.site import check_rates
from controller.errors import UsageError
from controller.settings.energy import EnergySettings
from controller.settings.loading import load_settings
from controller.tariffs import sheet
from controller.tariffs.loading import load_rates
from tests.replay.sites import write_settings

HOUR_S = 3600
ZONE = "Europe/Brussels"


def utc(text):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()


def rates(**energy):
    return load_rates(EnergySettings.model_validate({"timezone": ZONE, **energy}))


def hourly(rate, start, count, step_s=HOUR_S):
    """The figure of each hour, which must be the same throughout it."""
    starts_s = (utc(start) + n * step_s for n in range(count))
    figures = [{step.per_kwh for step in rate.steps(start_s, start_s + step_s)} for start_s in starts_s]
    return [figure and round(figure, 9) for (figure,) in figures]


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("price", 0.25, 0.25),
        ("price", 0, 0),
        ("price", "250 EUR/MWh", 0.25),
        ("price", "25 ct/kWh", 0.25),
        ("price", "0,25 € per kWh", 0.25),
        ("price", "€0.25/kWh", 0.25),
        ("carbon", 160, 160),
        ("carbon", "0.16 kgCO₂e/kWh", 160),
        ("carbon", "160 gCO2eq/kWh", 160),
        ("carbon", "1000 lbs/MWh", 453.59237),
    ],
)
def test_a_flat_figure(kind, given, expected):
    assert getattr(rates(**{kind: given}), kind).steps(5, 9) == [(5, 9, pytest.approx(expected))]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('price = "250 GBP/MWh"', "set energy.currency"),
        ('price = "250 g/kWh"', "not a unit of price"),
        ('price = "250 EUR/Wh"', "not a unit of price"),
        ('price = "1,234 EUR/MWh"', "two ways"),
        ('price = "prices.csv"', "energy.price: 'prices.csv' is not a figure"),
        ("price = true", "not a figure"),
        ("price = nan", "not a figure"),
        ("carbon = -3", "below zero"),
        ("price = { hours = { rate = 1 } }", "add base"),
        ('price = { base = 1, file = "a" }', "fallback"),
        ("price = { base = 1, fallback = 1 }", "only for a series"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, words):
    with pytest.raises(UsageError, match=words):
        load_settings(write_settings(tmp_path, more=f"[energy]\n{line}"))


@pytest.mark.parametrize("zone", [ZONE, "America/Santiago", "Australia/Lord_Howe"])
def test_a_tariff_follows_the_wall_clock_all_year(zone):
    hours = [
        {"days": "sat", "from": "22:00", "to": "02:30", "rate": 1},
        {"days": "mon-fri", "from": "07:00", "to": "22:00", "rate": 2},
        {"days": "sun", "from": "23:30", "to": "08:00", "rate": 3},
    ]

    def expected(epoch_s):
        wall = datetime.datetime.fromtimestamp(epoch_s, ZoneInfo(zone))
        day, hour = wall.weekday(), wall.hour + wall.minute / 60
        if (day == 5 and hour >= 22) or (day == 6 and hour < 2.5):
            return 1
        if day < 5 and 7 <= hour < 22:
            return 2
        return 3 if (day == 6 and hour >= 23.5) or (day == 0 and hour < 8) else 9

    start_s, end_s = utc("2024-01-01") + 0.5, utc("2025-01-01") + 7.25
    steps = rates(timezone=zone, price={"base": 9, "hours": hours}).price.steps(start_s, end_s)
    assert (steps[0].start_s, steps[-1].end_s) == (start_s, end_s)
    assert all(a.end_s == b.start_s and a.per_kwh != b.per_kwh for a, b in itertools.pairwise(steps))
    for step in steps:
        within_s = [*range(int(step.start_s), int(step.end_s), 1800), step.end_s - 0.1]
        assert {expected(time_s) for time_s in within_s} == {step.per_kwh}


CLEAN = "time,EUR/MWh\n2024-01-31 13:00,82.5\n2024-01-31 14:00,-1204.25\n"
SPELLINGS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bom crlf": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    "german": "Zeit;Preis (ct/kWh)\n31.01.2024 13:00;8,25\n;\n31.01.2024 14:00;\N{MINUS SIGN}120,425\nSumme;1\n",
    "thousands": "Zeit;€/MWh\n31.01.24 13:00;82,5\n31.01.24 14:00;-1.204,25\n",
    "titles": "Prices in EUR/MWh\nExported,2024-05-01\n\n" + CLEAN.replace("EUR/MWh", "value"),
    "unit row": CLEAN.replace("time,EUR/MWh", "time,price\n,EUR/MWh"),
    "no header": "31jan2024 14:00:00,-1.20425\n31jan2024 13:00:00,.0825\n31jan2024 12:00:00,\n",
    "american": 'time,price_eur_per_mwh\n"1/31/2024 1:00 PM",82.5\n"1/31/2024 2:00 PM","-1,204.25"\n',
    "offsets": "time,EUR/MWh\n2024-01-31T12:00:00Z,82.5\n2024-01-31T08:00:00.000-05:00,-1204.25\n",
    "utc heading": "Time (UTC),load,price EUR/MWh\n2024-01-31 12:00,7,82.5\n2024-01-31 13:00,7,-1204.25\n",
    "epoch": "time,EUR/MWh\n1706702400,82.5\n1706706000000,-1204.25\n",
    "ranges": '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency"\n'
    '"31.01.2024 13:00 - 31.01.2024 14:00","82.50","EUR"\n"31.01.2024 14:00 - 31.01.2024 15:00","-1204.25","EUR"\n'
    '"31.01.2024 15:00 - 31.01.2024 16:00","-","EUR"\n',
    "from and to": "EUR/MWh,valid_from,valid_to\n82.5,2024-01-31 13:00,2024-01-31 14:00\n"
    "-1204.25,2024-01-31 14:00,2024-01-31 15:00\n",
    "date and time": "date;time;EUR/MWh\n2024-01-31;13:00;82,5\n2024-01-31;14:00;-1204,25\n",
    "date and range": "date,hours,EUR/MWh\n2024-01-31,13 - 14,82.5\n2024-01-31,14 - 15,-1204.25\n",
    "hours from 0": "date,hour,EUR/MWh\n2024-01-31,0,\n2024-01-31,12,\n2024-01-31,13,82.5\n2024-01-31,14,-1204.25\n",
    "hours from 1": "date,hour,EUR/MWh\n2024-01-31,14,82.5\n2024-01-31,15,-1204.25\n2024-01-31,24,\n",
    "joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same(series, name):
    loaded = series(SPELLINGS[name])
    assert loaded.problems == ()
    assert hourly(loaded.price, "2024-01-31 11:00", 4) == [None, 0.0825, -1.20425, None]


@pytest.mark.parametrize(
    ("content", "line", "words", "mend", "figure"),
    [
        ("t,p\n01/02/2024 01:00,.2\n01/02/2024 02:00,.3", 2, "'01/02/2024' may be", {"date_order": "dmy"}, 0.2),
        ("t;€/MWh\n2024-02-01 01:00;1,234\n2024-02-01 02:00;7", 2, "'1,234'", {"decimal": ","}, 0.001234),
        ("t,p\n2024-02-01 01:00,31\n2024-02-01 02:00,31", 1, "about 31", {"unit": "ct/kWh"}, 0.31),
        ("t,BE,NL\n2024-02-01 01:00,.1,.2\n2024-02-01 02:00,.1,.2", 1, '"BE" or "NL"', {"column": "nl"}, 0.2),
        ("t,p\n2024-02-01 00:00,.2\n2024-02-01 01:00,.2\n2024-03-31 02:00,.2", 4, "skip", {"timezone": "UTC"}, 0.2),
    ],
)
def test_what_is_ambiguous_is_named_with_its_line_and_the_setting_mends_it(series, content, line, words, mend, figure):
    refused = series(content)
    assert refused.price is None
    for part in f"series.csv, line {line}: ", words, f"set {next(iter(mend))} = ", "[energy.price]":
        assert part in refused.problems[0]
    assert hourly(series(content, **mend).price, "2024-02-01", 1) == [figure]


FAULTS = {
    "contradicts unit": (CLEAN, {"unit": "EUR/kWh"}),
    "is not in GBP": (CLEAN, {"currency": "GBP"}),
    "not in a unit of carbon": (CLEAN.replace("-1204", "1"), {"kind": "carbon"}),
    "contradicts timezone": (CLEAN.replace("time", "UTC"), {"timezone": ZONE}),
    "no unit is given": (CLEAN.replace("EUR/MWh", "price"), {"currency": "HUF"}),
    "line 2: it has 3 cells": (CLEAN.replace("82.5", "82,5"), {}),
    "line 2: 'x' is not a number": (CLEAN.replace("82.5", "x"), {}),
    "line 2: '1e999' is too large": (CLEAN.replace("82.5", "1e999"), {}),
    "line 2: '2024-01-31 31:00' is not a time": (CLEAN.replace("13:", "31:"), {}),
    "line 2: '2024-02-31' is not a date": (CLEAN.replace("01-31", "02-31"), {}),
    "another figure on line 2": (CLEAN.replace("14:", "13:"), {}),
    "count from 0 or from 1": ("date,hour,p\n2024-01-31,1,.1\n2024-01-31,2,.1", {}),
    "spreadsheet's number": ("t,p\n45322.5,.1\n45322.75,.1", {}),
    "one row": ("2024-01-31,0.2", {}),
    "cut off": (SPELLINGS["gzip"][:-9], {}),
    "not text": (b"PK\3\4\0\0\0", {}),
    "or damaged": (b"BZh" + CLEAN.encode(), {}),
    "series.csv: line 1 is not text in UTF-8; save the file as UTF-8": (CLEAN.encode("utf-16"), {}),
    "line 4 is not text in UTF-8": ((CLEAN + "# in €").encode("cp1252"), {}),
    "line 2: not valid CSV": (CLEAN.replace("82.5", '"82.5'), {}),
    "it is empty": ("", {}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_file_is_refused_with_its_cause(series, words):
    content, more = FAULTS[words]
    loaded = series(content, **more)
    assert (loaded.price, loaded.carbon) == (None, None)
    assert words in loaded.problems[0]


def test_limits_hold(series, monkeypatch, tmp_path):
    monkeypatch.setattr(sheet, "MAX_ROWS", 2)
    assert "over 2 rows" in series(CLEAN).problems[0]
    monkeypatch.setattr(sheet, "MAX_BYTES", 10)
    assert "limit of 10 bytes" in series(gzip.compress(CLEAN.encode())).problems[0]
    os.mkfifo(tmp_path / "pipe")
    assert "not a plain file" in rates(price={"file": tmp_path / "pipe"}).problems[0]


def test_damage_never_raises(series):
    chance, texts = random.Random(6), [text for text in SPELLINGS.values() if isinstance(text, str)]
    accepted = 0
    for _ in range(1500):
        text = list(chance.choice(texts))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.choice([0, 1, 1, 9])] = chance.choice(["", *'0129,;.:-/"#e\n '])
        loaded = series("".join(text))
        assert bool(loaded.price) != bool(loaded.problems)
        assert "cannot be read" not in "".join(loaded.problems)
        accepted += bool(loaded.price)
    assert 100 < accepted < 1400


def rows(day, hours, first=1):
    return "".join(f"{day} {hour:02}:00,{figure}\n" for figure, hour in enumerate(hours, first))


@pytest.mark.parametrize(
    ("body", "start", "expected"),
    [
        (rows("2024-03-31", [0, 1, 3, 4]), "2024-03-30 23:00", [1, 2, 3, 4, None]),
        ("2024-03-31 01:00,1\n2024-03-31 02:00,\n2024-03-31 03:00,2\n", "2024-03-31 00:00", [1, 2, None]),
        (rows("2024-10-27", [1, 2, 2, 3]), "2024-10-26 23:00", [1, 2, 3, 4, None]),
        (rows("2024-10-27", [3, 2, 2, 1]), "2024-10-26 23:00", [4, 3, 2, 1, None]),
        (rows("2024-10-27", [0, 1, 2, 3]), "2024-10-26 22:00", [1, 2, 3, None, 4]),
        (rows("2024-01-31", [1, 2, 3, 6, 9, 10]), "2024-01-31", [1, 2, 3, None, None, 4, None, None, 5, 6, None]),
    ],
    ids=["spring", "spring blank", "autumn", "autumn backwards", "autumn once", "holes"],
)
def test_clock_changes_and_holes(series, body, start, expected):
    assert hourly(series("time,EUR/kWh\n" + body).price, start, len(expected)) == expected


@pytest.mark.parametrize(
    ("day", "start", "count"), [("2024-03-31", "2024-03-30 23:00", 23), ("2024-10-27", "2024-10-26 22:00", 25)]
)
def test_counted_hours_on_a_day_of_23_or_25(series, day, start, count):
    body = "".join(f"{day},{hour},{hour}\n" for hour in range(1, count + 1))
    price = series(f"date,hour,EUR/kWh\n{body}2024-12-01,24,\n").price
    assert hourly(price, start, count + 1) == [*range(1, count + 1), None]


@pytest.mark.parametrize(
    ("dates", "end"),
    [
        (["2026-01-01", "2026-02-01", "2026-03-01"], "2026-04-01"),
        (["2026-01-01", "2026-02-01"], "2026-03-01"),
        (["2025-08-01", "2025-09-01", "2025-11-01", "2025-12-01"], "2026-01-01"),
        (["2026-01-01", "2026-04-01", "2026-07-01"], "2026-10-01"),
        (["2026-03-09", "2026-03-16", "2026-03-23"], "2026-03-30"),
        (["2025-01-01", "2025-04-15", "2025-11-03", "2026-06-20"], None),
        (["2024-01-01", "2024-04-01", "2025-02-01"], None),
    ],
)
def test_rows_far_apart_hold_until_the_next(series, dates, end):
    price = series("from,EUR/kWh\n" + "".join(f"{date},0.{n}\n" for n, date in enumerate(dates, 1))).price
    edges_s = [
        datetime.datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(ZONE)).timestamp()
        for date in (*dates, end or "2040-01-01")
    ]
    expected = [(*ends_s, n / 10) for n, ends_s in enumerate(itertools.pairwise(edges_s), 1)]
    assert price.steps(edges_s[0], edges_s[-1]) == expected
    assert bool(price.gap_at(edges_s[-1])) == bool(end)


def test_the_step_may_change(series):
    quarters = "".join(f"2024-01-31 {7 + n // 4}:{n % 4 * 15:02},{7 + n}\n" for n in range(6))
    price = series("time,EUR/kWh\n" + rows("2024-01-31", range(1, 7)) + quarters).price
    assert hourly(price, "2024-01-31 05:00", 11, step_s=900) == [6, 6, 6, 6, 7, 8, 9, 10, 11, 12, None]


def test_the_fallback_fills_gaps_and_stands_in_for_a_bad_file(series):
    assert hourly(series(CLEAN, fallback=0.3).price, "2024-01-31 11:00", 4) == [0.3, 0.0825, -1.20425, 0.3]
    bad = series("", fallback=0.3)
    assert (hourly(bad.price, "2024-01-31", 1), len(bad.problems), "cannot" in bad.price.method) == ([0.3], 1, True)


def test_a_file_is_read_once_until_it_changes(series, tmp_path):
    assert series(CLEAN).price is rates(price={"file": tmp_path / "series.csv"}).price
    assert hourly(series(CLEAN.replace("82.5", "90")).price, "2024-01-31 12:00", 1) == [0.09]


def test_check_tells_of_a_missing_file_and_of_one_that_has_run_out(tmp_path):
    more = f'[energy]\ntimezone = "{ZONE}"\nprice.file = "p.csv"'
    settings = load_settings(write_settings(tmp_path, more=more))
    (missing,) = check_rates(settings, 0)
    assert missing.is_fault and "No such file" in missing.problem
    (tmp_path / "p.csv").write_text(CLEAN)
    assert list(check_rates(settings, utc("2024-01-31 13:59"))) == []
    (old,) = check_rates(settings, utc("2024-01-31 14:00"))
    assert not old.is_fault and "price is unknown" in old.problem


@pytest.fixture
def real():
    if not os.environ.get("GRIDNAP_ENERGY"):
        pytest.skip("others' series are not part of gridnap; GRIDNAP_ENERGY names a folder that has them")
    return Path(os.environ["GRIDNAP_ENERGY"])


def figures_in(path):
    cells = (line.partition(",")[2] for line in gzip.decompress(path.read_bytes()).decode().splitlines()[1:])
    return [float(cell) for cell in cells if cell]


def test_the_belgian_prices_fill_each_hour_in_the_order_of_the_file(real):
    path = real / "price-be-dayahead.csv.gz"
    figures = figures_in(path)
    price = rates(price={"file": path}).price
    expected = [None, *(round(figure, 9) for figure in figures), None]
    assert hourly(price, "2021-12-31 22:00", len(expected)) == expected


def test_the_british_carbon_is_in_utc_and_changes_its_step(real):
    path = real / "carbon-gb-2020.csv.gz"
    assert 'timezone = "UTC"' in rates(timezone="Europe/London", carbon={"file": path}).problems[0]
    steps = rates(carbon={"file": path, "timezone": "UTC"}).carbon.steps(utc("2019-12-20"), utc("2021-01-10"))
    assert [step.per_kwh for step in steps] == figures_in(path)
    assert {step.end_s - step.start_s for step in steps} == {900, 1800}
