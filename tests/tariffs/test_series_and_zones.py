"""Files with several series, and files that name their time zone."""

import re
import tomllib

import pytest

from controller.errors import UsageError
from controller.settings.loading import load_settings
from tests.replay.sites import write_settings
from tests.tariffs.test_tariffs import HOUR_S, hourly, rates, utc

HOURS = [f"2024-01-31 {hour}:00" for hour in (13, 14, 15)]


def rows_offered(problem):
    return tomllib.loads(re.search(r"rows = \{.*?\}", problem)[0])["rows"]


@pytest.mark.parametrize("is_stacked", [False, True])
@pytest.mark.parametrize(
    ("heading", "labels"),
    [("Area", ["DK1", "DK2"]), ("Auction", ["1", "2"]), ("Zone", ["BZN|A", "BZN|B", "BZN|C"]), ("Kind", ["", "late"])],
)
def test_the_column_that_tells_series_apart_is_named_and_each_can_be_chosen(series, heading, labels, is_stacked):
    rows = [(hour, n, label) for hour in range(3) for n, label in enumerate(labels)]
    rows.sort(key=lambda row: row[is_stacked])
    content = f"time,Currency,load,{heading},price EUR/kWh\n" + "".join(
        f"{HOURS[hour]},EUR,{100 + 7 * hour + n},{label},{n + 1}.{hour}\n" for hour, n, label in rows
    )
    [problem] = series(content).problems
    assert f'told apart by the column "{heading}"' in problem and "timezone" not in problem
    assert all(f'"{label}"' in problem for label in labels) and rows_offered(problem) == {heading: labels[0]}
    for n, label in enumerate(labels, start=1):
        for key in (heading.upper(), "4"):
            price = series(content, rows={key: label.lower()}).price
            assert hourly(price, "2024-01-31 12:00", 4) == [n, n + 0.1, n + 0.2, None]


def test_series_by_area_and_auction_over_a_clock_change(series):
    content = "time;Area;Auction;g/kWh\n" + "".join(
        f"2024-10-27 {hour:02}:00;{area};{auction};{100 * n + 10 * auction + step}\n"
        for step, hour in enumerate([1, 2, 2, 3])
        for n, area in enumerate("AB", start=1)
        for auction in (1, 2)
    )
    assert rows_offered(series(content, "carbon").problems[0]) == {"Area": "A", "Auction": "1"}
    assert rows_offered(series(content, "carbon", rows={"Area": "B"}).problems[0]) == {"Area": "B", "Auction": "1"}
    carbon = series(content, "carbon", rows={"Area": "B", "Auction": 2}).carbon
    assert hourly(carbon, "2024-10-26 23:00", 4) == [220, 221, 222, 223]


def test_a_wrong_zone_does_not_pass_for_several_series(series):
    rows = (f"2024-10-27 {hour:02}:00,{'YN'[n > 2]},{n}\n" for n, hour in enumerate([0, 1, 2, *range(2, 24)]))
    assert "set timezone" in series("time,summer,EUR/kWh\n" + "".join(rows), timezone="UTC").problems[0]


def test_a_choice_that_fits_nothing_tells_what_there_is(series, tmp_path):
    content = f"time,Area,EUR/kWh\n{HOURS[0]},A,1\n{HOURS[0]},B,2\n"
    assert '"A", "B"' in series(content, rows={"Area": "C"}).problems[0]
    assert '"time", "Area"' in series(content, rows={"Region": "A"}).problems[0]
    for line, words in {
        '{ file = "a", rows = "A" }': "a heading and",
        "{ base = 1, rows = { a = 1 } }": "only for",
    }.items():
        with pytest.raises(UsageError, match=words):
            load_settings(write_settings(tmp_path, more=f"[energy]\nprice = {line}"))


def offsets_h(price):
    """From UTC, at which `two_seasons` was read."""
    starts_s = {step.per_kwh: step.start_s for step in price.steps(utc("2024-01-01"), utc("2025-01-01"))}
    return (utc("2024-01-15 10:00") - starts_s[1]) / HOUR_S, (utc("2024-07-15 10:00") - starts_s[3]) / HOUR_S


def two_seasons(heading, cell=""):
    times = "01-15 10", "01-15 11", "07-15 10", "07-15 11"
    return f"{heading};EUR/kWh\n" + "".join(f"2024-{time}:00{cell};{n}\n" for n, time in enumerate(times, start=1))


HEADINGS = {
    (0, 0): "HourUTC|UTCTime|datetime_utc|timeutc|TIMESTAMPUTC|Time (GMT)|Time (Z)|Greenwich Mean Time|utcdatetime",
    (1, 2): "Delivery Start (CET)|MTU (CET/CEST)|cet_cest_timestamp|Zeit (MEZ)|Datum MESZ|HourDK|Time CE(S)T|TimeCET"
    "|CET (UTC+1) / CEST (UTC+2)|Date/Time (Europe/Berlin)|time_europe_oslo|Central European Time|Paris time",
    (2, 3): "Time (EET)|Aika EET/EEST|time [europe/helsinki]",
    (0, 1): "Time (GMT/BST)|UK time|WET/WEST|Start (London)|Time (BST)",
    (1, 1): "Time (UTC+1)|Date GMT+01:00|time (+0100)|StartUTC+1|Time (Etc/GMT-1)",
    (-5, -5): "Time (UTC-05:00)|Time (UTC \N{MINUS SIGN} 5)",
    (5.5, 5.5): "Time (UTC+5:30)|GMT+5.5|Asia/Kolkata",
    (-5, -4): "datetime_beginning_ept|Time (ET)|Eastern Time|EST/EDT|America/New_York|New York time",
    (11, 10): "Time (AEST/AEDT)",
    (9, 9): "Time (JST)",
    (-3, -3): "time|Date et heure|Outcome date|Dutch date|Local time|Period Start Time|date (YYYY-MM-DD)|Date/Time",
}


def in_sao_paulo(tmp_path, content, **more):
    (tmp_path / "series.csv").write_text(content)
    return rates(timezone="America/Sao_Paulo", price={"file": tmp_path / "series.csv", **more})


@pytest.mark.parametrize(
    ("heading", "expected"), [(one, own) for own, all_ in HEADINGS.items() for one in all_.split("|")]
)
def test_a_zone_in_the_heading(tmp_path, heading, expected):
    assert offsets_h(in_sao_paulo(tmp_path, two_seasons(heading)).price) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("All times are in UTC\n" + two_seasons("time"), (0, 0)),
        ("# timezone: Europe/Athens\n" + two_seasons("time"), (2, 3)),
        ("Prices (CET/CEST)\n" + two_seasons("time"), (1, 2)),
        (two_seasons("time") + "Times in Eastern Time\n", (-5, -4)),
        (two_seasons("HourDK").replace("kWh\n", "kWh\n;€\n"), (1, 2)),
        (two_seasons("time;Time Zone", ";UTC"), (0, 0)),
        (two_seasons("date;hour (UTC)").replace("-15 ", "-15;"), (0, 0)),
        ("Exported 2024-08-01 09:30:00 UTC\n" + two_seasons("time"), (-3, -3)),
        ("Last update (UTC): 2024-07-02 08:00\n" + two_seasons("Time (local)"), (-3, -3)),
        ("Created 2024-07-02 08:00 UTC and updated 09:00 UTC\n" + two_seasons("time"), (-3, -3)),
        ("The auction closes daily at 12.00 CET\n" + two_seasons("time"), (-3, -3)),
        ("London Hydro. All times are local time\n" + two_seasons("time"), (-3, -3)),
        ("Prices for Berlin and DK WEST\n" + two_seasons("time"), (-3, -3)),
        (two_seasons("Time (EST)", "+02:00"), (2, 2)),
    ],
)
def test_a_zone_elsewhere_in_the_file(tmp_path, content, expected):
    assert offsets_h(in_sao_paulo(tmp_path, content).price) == expected


@pytest.mark.parametrize(
    ("heading", "setting", "expected"),
    [
        ("Time (EST)", "America/New_York", (-5, -4)),
        ("Time (EST)", "Etc/GMT+5", (-5, -5)),
        ("Time (CST)", "Asia/Shanghai", (8, 8)),
        ("Australian Eastern Standard Time", "Etc/GMT-10", (10, 10)),
        ("Time (WAT)", "Area/City", None),
        ("Time (Europe/Berln)", "Area/City", None),
        ("Time (UTC+1/UTC+2)", "Area/City", None),
    ],
)
def test_a_name_that_does_not_settle_the_zone_asks_for_the_setting(tmp_path, heading, setting, expected):
    [problem] = in_sao_paulo(tmp_path, two_seasons(heading)).problems
    assert heading in problem and f'"{setting}"' in problem
    mended = in_sao_paulo(tmp_path, two_seasons(heading), timezone=setting if expected else "Africa/Lagos")
    assert offsets_h(mended.price) == (expected or (1, 1))


def test_the_rows_may_settle_what_a_name_means(series):
    winter = series("Time (EST),EUR/kWh\n2024-01-31 13:00,1\n2024-01-31 14:00,2\n")
    assert hourly(winter.price, "2024-01-31 18:00", 2) == [1, 2]
    no_summer_time = series("Time (CET),EUR/kWh\n2024-03-31 02:00,1\n2024-03-31 03:00,2\n")
    assert hourly(no_summer_time.price, "2024-03-31 01:00", 2) == [1, 2]


def test_an_end_in_another_zone_is_not_taken_for_the_end(series):
    content = "End (UTC),Start (CET),End (CET),EUR/kWh\n2024-01-31 13:00,2024-01-31 13:00,2024-01-31 14:00,1\n"
    assert hourly(series(content).price, "2024-01-31 12:00", 2) == [1, None]
