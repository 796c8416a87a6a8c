"""The demo's simulated past, as it stands in the ledger."""

import contextlib
import itertools
import sqlite3
import time

import pytest

from controller.cli.demo import parse_history
from controller.daemon.demo import site as demo
from controller.errors import UsageError
from controller.settings.loading import load_settings

DAY_S = 86400
END_S = 1_799_064_017.0
START_S = END_S - 9 * DAY_S


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "gridnap.toml"
    path.write_text(demo.SETTINGS)
    demo.write_history(load_settings(path), 7, END_S - START_S, END_S)
    with contextlib.closing(sqlite3.connect(path.parent / "ledger.sqlite")) as database:
        yield lambda query, *values: database.execute(query, values).fetchall()


def test_it_is_marked_simulated_and_each_node_is_covered_until_all_are_up(ask):
    assert ask("select simulated, dry_run, num_controlled_machines from sessions") == [(1, 0, 24)]
    for number in range(1, 25):
        spans = ask("select start_s, end_s, state from node_spans where node = ? order by number", f"sim{number:02}")
        assert (spans[0][0], spans[-1][1:]) == (START_S, (END_S, "idle"))
        assert all(before[1] == after[0] for before, after in itertools.pairwise(spans))


def test_samples_are_evenly_spaced_and_agree_with_the_spans(ask):
    times = [at for (at,) in ask("select time_s from samples order by id")]
    assert {after - at for at, after in itertools.pairwise(times) if at >= END_S - DAY_S} == {60}
    assert {after - at for at, after in itertools.pairwise(times) if after < END_S - DAY_S} == {1800}
    samples = ask("select time_s, machines_asleep, watts, saved_watts, saved_kwh from samples where id % 37 = 0")
    for at, asleep, watts, saved_watts, saved_kwh in samples:
        now = "select sum(state = 'asleep'), sum(watts), sum(saved_watts) from node_spans"
        now += " where start_s <= ?1 and end_s > ?1"
        so_far = "select sum(saved_watts * (min(end_s, ?1) - start_s)) / 3.6e6 from node_spans where start_s < ?1"
        # A measured span holds the mean of its readings.
        assert ask(now, at) == [(asleep, pytest.approx(watts, rel=0.03), pytest.approx(saved_watts, rel=0.03))]
        assert ask(so_far, at) == [(pytest.approx(saved_kwh, abs=0.01),)]


def test_every_view_has_something_to_show(ask):
    assert {"wake", "asleep", "repair", "repaired"} <= {action for (action,) in ask("select action from actions")}
    assert ask("select count(distinct user_name) from boot_delays where delay_s > 0")[0][0] >= 3
    for table in ("watt_samples", "temperature_samples", "fan_samples"):
        assert ask(f"select distinct status from {table} where node = 'sim01'") == [("measured",)]
    by_hour = [0] * 24
    for at, used in ask("select time_s, slots_used from samples where time_s < ?", END_S - DAY_S):
        by_hour[time.localtime(at).tm_hour] += used
    assert sum(by_hour[12:18]) > 2 * sum(by_hour[1:7])


def test_its_boot_delay_is_within_the_budget_of_the_demo(ask):
    assert 'delay_budget = "20s"' in demo.SETTINGS
    assert 0 < ask("select avg(delay_s) from boot_delays")[0][0] < 20


@pytest.mark.parametrize(("text", "message"), [("soon", "--history: "), ("5m", "between 1h"), ("401d", "and 400d")])
def test_a_bad_length_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_history(text)
    assert (parse_history("0"), parse_history("2d")) == (0, 2 * DAY_S)
