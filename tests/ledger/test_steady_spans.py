"""A checkpoint writes few rows, and yet every reader sees the whole account."""

import random
import shutil

import pytest

from controller.cycle import CHECKPOINT_INTERVAL_S
from controller.ledger import history, sum_cache, sums
from controller.ledger.meter import LEAST_REPEATS_A_CHECKPOINT, Meter
from controller.model.history import Draw, NodeState
from tests.ledger import test_ledger
from tests.ledger.test_ledger import (
    DAY,
    START_S,
    numbered,
    open_ledger,
    select,
    send_waiting_rows,
    store_with,
    summarise,
)

ledger, mariadb, mariadb_server = test_ledger.ledger, test_ledger.mariadb, test_ledger.mariadb_server
NODES = [f"n{number}" for number in range(1, 41)]
ASLEEP = Draw(NodeState.ASLEEP, 10, 90, source="configured", baseline="configured")
SAVED = "SELECT SUM(saved_kwh) FROM node_spans"


class Run:
    def __init__(self, ledger, key="run", now_s=START_S, nodes=NODES):
        self.ledger, self.key, self.now_s = ledger, key, now_s
        self.meter, self._numbers = Meter("main", longest_gap_s=7200), 1
        self.go_on(0, dict.fromkeys(nodes, ASLEEP))

    def go_on(self, seconds, draws=None):
        self.now_s += seconds
        return self.write([*self.meter.record(self.now_s, (draws or {}).items()), *self.meter.checkpoint()])

    def write(self, rows):
        self.ledger.write(numbered(rows, self.key, self._numbers))
        self._numbers += len(rows)
        return rows

    @property
    def saved_kwh(self):
        return pytest.approx(self.meter.saved_joules / 3.6e6)


def test_reports_views_and_charts_reach_the_last_checkpoint(ledger):
    run, chance = Run(ledger), random.Random(1)
    for _ in range(6):
        draws = ASLEEP, Draw(NodeState.IDLE, 100), Draw(NodeState.BUSY, chance.uniform(100, 200))
        run.go_on(600, {node: chance.choice(draws) for node in chance.sample(NODES[:6], 4)})
    assert select(ledger, SAVED) != [(run.saved_kwh,)], "no row is behind, so this shows nothing"
    report, used_kwh = summarise(ledger, None, run.now_s), pytest.approx(run.meter.used_joules / 3.6e6)
    assert (report["saved_kwh"], report["used_kwh"], report["uncovered_node_s"]) == (run.saved_kwh, used_kwh, 0)
    assert select(ledger, "SELECT energy_savings_kwh FROM session_to_energy_savings") == [(run.saved_kwh,)]
    assert select(ledger, "SELECT SUM(used_kwh), SUM(saved_kwh) FROM session_energy") == [(used_kwh, run.saved_kwh)]
    assert select(ledger, "SELECT DISTINCT MAX(end_s) FROM current_spans GROUP BY node") == [(run.now_s,)]
    [stay] = history.node_history(ledger, history.Grid.over(START_S, run.now_s), NODES[20])["timeline"]
    assert (stay["start_s"], stay["end_s"]) == (START_S, run.now_s)
    run.write(run.meter.open_spans())
    assert (select(ledger, SAVED), select(ledger, "SELECT * FROM steady_spans")) == ([(run.saved_kwh,)], [])


def test_the_next_run_completes_the_rows_of_one_that_crashed_and_books_nothing_between(ledger):
    crashed = Run(ledger)
    crashed.go_on(3600)
    Run(ledger, "next", crashed.now_s + 3600).go_on(3600)
    assert select(ledger, f"{SAVED} WHERE session_id = 1") == [(crashed.saved_kwh,)]
    assert summarise(ledger, None, None)["saved_kwh"] == pytest.approx(2 * 40 * 0.09)


def test_each_cluster_keeps_its_own_checkpoint_and_a_node_that_leaves_after_a_crash_its_last(tmp_path):
    crashed, other = Run(open_ledger(tmp_path)), Meter("other", longest_gap_s=7200)
    for seconds in 0, 1800:
        crashed.write([*other.record(START_S + seconds, dict.fromkeys(NODES, ASLEEP).items()), *other.checkpoint()])
    crashed.go_on(3600)
    following = Run(crashed.ledger, "next", START_S + 7200, NODES[:1])
    following.go_on(3600)
    saved_kwh = pytest.approx(0.09 * (40 + 40 / 2 + 1))
    assert (select(crashed.ledger, SAVED), summarise(crashed.ledger, None, None)["saved_kwh"]) == (
        [(saved_kwh,)],
        saved_kwh,
    )
    with crashed.ledger.reading() as connection:
        known = sums.survey(connection).nodes
    ends_s = [known[key].end_s - START_S for key in (("main", "n1"), ("main", "n40"), ("other", "n40"))]
    assert ends_s == [10800, 3600, 1800]


def test_no_row_of_a_large_cluster_is_an_hour_behind():
    meter, written_s = Meter("main", longest_gap_s=7200), {}
    meter.record(START_S, ((f"n{number}", ASLEEP) for number in range(1000)))
    for count in range(150):
        meter.record(now_s := START_S + count * CHECKPOINT_INTERVAL_S, ())
        written_s |= {span.node: span.end_s for span in meter.checkpoint()[:-1]}
        assert now_s + CHECKPOINT_INTERVAL_S - min(written_s.values()) < 3600


def test_rows_take_turns_so_that_a_ledger_that_has_lost_them_is_whole_again(tmp_path):
    run = Run(open_ledger(tmp_path))
    (tmp_path / "ledger.sqlite").unlink()
    run.ledger.migrate()
    assert {len(run.go_on(60)) for _ in range(7)} == {LEAST_REPEATS_A_CHECKPOINT + 1}
    assert summarise(run.ledger, None, None)["saved_kwh"] == run.saved_kwh


def test_a_row_that_catches_up_leaves_the_sums_of_past_hours(tmp_path):
    run = Run(open_ledger(tmp_path))
    for _ in range(2):
        run.go_on(5000)
    kept = list(sum_cache.keep_sums(run.ledger, run.ledger._settings))
    run.go_on(60, {NODES[-1]: Draw(NodeState.IDLE, 100)})
    assert len(select(run.ledger, "SELECT start_s FROM report_sums")) == len(kept) > 0
    assert summarise(run.ledger, None, None)["saved_kwh"] == run.saved_kwh


def test_the_log_of_a_sqlite_ledger_goes_with_its_file_and_at_a_stop(tmp_path):
    def files():
        return sorted(path.name for path in tmp_path.glob("ledger.sqlite*"))

    ledger = open_ledger(tmp_path)
    ledger.write(numbered(DAY[:1]))
    shutil.copy(tmp_path / "ledger.sqlite", tmp_path / "copy")
    for run in "second", "third":
        assert not send_waiting_rows(store_with(tmp_path / run, DAY, run), ledger)
    assert "ledger.sqlite-wal" in files()
    (tmp_path / "ledger.sqlite").rename(tmp_path / "moved")
    (tmp_path / "copy").rename(tmp_path / "ledger.sqlite")
    assert not send_waiting_rows(store_with(tmp_path / "fourth", DAY, "fourth"), ledger)
    ledger.close()
    assert (files(), select(ledger, "PRAGMA journal_mode")) == (["ledger.sqlite"], [("delete",)])
    assert select(ledger, "SELECT run_key FROM sessions ORDER BY id") == [("run",), ("fourth",)]
    (tmp_path / "moved").rename(tmp_path / "ledger.sqlite")
    assert select(ledger, "SELECT run_key FROM sessions ORDER BY id") == [("run",), ("second",), ("third",)]
