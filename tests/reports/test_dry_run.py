"""What a dry run would have saved, from the rows that the real `step` wrote."""

import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from controller import cycle
from controller.ledger import outbox
from controller.ledger.database import Ledger
from controller.model.history import SeenTasks, Session
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import Reading
from controller.replay.logs.records import LoggedJob
from controller.reports import dry_run, dry_run_replay
from controller.settings.schema import Settings
from controller.tariffs.rates import Step
from tests.simulation import COMMANDS, Simulation
from tests.simulation import MONDAY_NOON_UTC as NOON
from tests.support import wait_for

GROUP = COMMANDS + "\nwatts = { idle = 100, busy = 200, off = 10 }"
FOREVER = 0, 2 * NOON
JOBS = [
    LoggedJob(str(number), "alice", NOON + at, run_s, slots)
    for number, (at, run_s, slots) in enumerate([(0, 500, 2), (1200, 600, 4), (1500, 200, 1), (3000, 400, 8)])
]


class DryRun(Simulation):
    def __init__(self, folder, jobs=(), energy="", **options):
        options = {"spare": 0} | options
        super().__init__(group=GROUP, top=f'dry_run = true\nstate_dir = "{folder}"\n{energy}', jobs=jobs, **options)
        self.ledger, self._numbers, self._runs = Ledger(self.settings), itertools.count(1), 0

    def write(self):
        self.rows += self.state["main"].meter.checkpoint()
        rows, self.rows = [*self.rows, Session(NOON, self.now, "0", "head", 1, 4, dry_run=True, simulated=True)], []
        self.ledger.write([(next(self._numbers), outbox.encode(str(self._runs), row)[1]) for row in rows])
        return self

    def crash(self, down_s):
        self.write().restart(down_s=down_s)
        self._runs += 1
        return self

    def replayed(self, start_s=NOON, prices=()):
        return dry_run_replay.replay(self.write().settings, start_s, self.now, prices, ())


def kwh(node_seconds):
    """Saved by sleeping so long."""
    return 90 * node_seconds / 3.6e6


def test_by_default_the_node_that_keeps_a_slot_free_saves_nothing(tmp_path):
    assert DryRun(tmp_path, spare=None).run(2000).replayed()["sleeps"] == 3


def test_it_agrees_with_a_real_run_of_the_same_jobs(tmp_path):
    real = Simulation(group=GROUP, jobs=JOBS).run(5000)
    dry = DryRun(tmp_path, JOBS, energy="[energy]\nprice = 0.5\ncarbon = 200").run(5000).write()
    found = dry_run.would_have_saved(dry.ledger, dry.settings, *FOREVER)
    assert not dry.world.switchings
    assert found["saved_kwh"] == pytest.approx(real.saved_joules() / 3.6e6, rel=0.03)
    assert found["used_kwh"] == pytest.approx(real.state["main"].meter.used_joules / 3.6e6, rel=0.03)
    assert (found["jobs"], found["sleeps"]) == (4, len(real.events("halt")))
    assert found["watched_s"] == pytest.approx(5000, abs=10)
    assert found["mean_boot_delay_s"] == pytest.approx(100, abs=15)  # each of the three later jobs needs a boot
    assert (found["saved_money"], found["saved_co2_kg"]) == pytest.approx(
        (found["saved_kwh"] / 2, found["saved_kwh"] / 5)
    )
    assert dry_run.would_have_saved(dry.ledger, dry.settings, NOON + 6000, NOON + 7000) is None


def test_with_no_job_the_nodes_would_have_slept_throughout_at_each_hours_price(tmp_path):
    dry = DryRun(tmp_path).run(2000)
    found = dry.replayed()
    assert (found["jobs"], found["sleeps"], found["saved_money"], found["saved_co2_kg"]) == (0, 4, None, None)
    assert found["saved_kwh"] == pytest.approx(kwh(4 * 1930), rel=0.01)
    late = dry.replayed(NOON + 1000, [Step(NOON + 1000, NOON + 1500, 1.0), Step(NOON + 1500, dry.now, 0.0)])
    assert (late["sleeps"], late["saved_money"]) == (0, pytest.approx(kwh(4 * 500)))
    assert dry.replayed(prices=[Step(NOON, dry.now, None)])["saved_money"] is None


def test_a_job_that_outlasts_a_crash_and_the_report_counts_once_and_gaps_not_at_all(tmp_path):
    dry = DryRun(tmp_path, [LoggedJob("1", "alice", NOON - 50, 99_999, 2)]).run(1000).crash(down_s=5000).run(500)
    dry.world.is_away = True
    dry.run(300).world.is_away = False
    found = dry.run(500).replayed()
    assert (found["jobs"], found["mean_boot_delay_s"]) == (1, 0)
    assert found["watched_s"] == pytest.approx(2000, abs=20)
    assert found["saved_kwh"] == pytest.approx(kwh(3 * 1930), rel=0.03)


def test_held_and_disabled_nodes_save_nothing(tmp_path):
    dry = DryRun(tmp_path)
    dry.world.nodes["n4"].disabled = True
    dry.run(20).order("hold", "n3")
    dry.run(980).order("unhold", "n3")
    found = dry.run(1000).replayed()
    assert found["saved_kwh"] == pytest.approx(kwh(2 * 1930 + 930), rel=0.02)
    assert (found["jobs"], "main: n4 left out, as never seen in use." in found["method"]) == (0, True)


def test_arrays_requeues_and_nodes_of_others(tmp_path):
    dry = DryRun(tmp_path).run(1)
    empty = dry.world.read()

    def show(count, *nodes, slots=1):
        tasks = Tasks(JobState.RUNNING if nodes else JobState.WAITING, count, nodes)
        snapshot = dataclasses.replace(empty, jobs=[Job("7", "", "bob", "q", (tasks,), 1, slots=slots)])
        dry.now += 5
        rows = cycle.step(dry.state, cycle.Inputs({"main": Reading(dry.now, dry.now, snapshot)}), dry.now).rows
        dry.rows += rows
        return [(row.tasks * (-1 if row.end_s else 1), row.slots) for row in rows if isinstance(row, SeenTasks)]

    assert [show(2, "n1"), show(2, "n1"), show(5, "n1", "n2", "n3")] == [[(2, 1)], [], [(3, 1)]]
    assert [show(2, "n3"), show(2)] == [[(-2, 1), (-1, 1)], [(-2, 1)]]
    assert [show(1, "other"), show(1, "n1", "other", slots=4)] == [[], [(1, 2)]]
    assert dry.replayed()["jobs"] == 1


def test_clusters_add_up(tmp_path):
    first, second = DryRun(tmp_path).run(500).write(), DryRun(tmp_path, names="m[1-4]")
    alone = first.replayed()
    rows = [*second.run(500).rows, *second.state["main"].meter.checkpoint()]
    rows.append(Session(NOON, second.now, "0", "head", 1, 4, dry_run=True, simulated=True))
    texts = (outbox.encode("other", row)[1].replace('"cluster": "main"', '"cluster": "two"') for row in rows)
    first.ledger.write(list(enumerate(texts, 1)))
    clusters = first.settings.clusters[0], second.settings.clusters[0].model_copy(update={"name": "two"})
    both = dry_run_replay.replay(
        Settings.model_construct(state_dir=tmp_path, clusters=clusters), NOON, first.now, (), ()
    )
    assert (both["saved_kwh"], both["watched_s"]) == pytest.approx((2 * alone["saved_kwh"], alone["watched_s"]))


def test_a_replay_that_cannot_finish_says_so_and_an_answer_is_kept(tmp_path, monkeypatch):
    dry = DryRun(tmp_path).run(200).write()
    known = dry_run.would_have_saved(dry.ledger, dry.settings, *FOREVER)
    monkeypatch.setattr(dry_run, "DEADLINE_S", 0.001)
    assert known["saved_kwh"] > 0
    assert dry_run.would_have_saved(dry.ledger, dry.settings, *FOREVER) == known
    late = dry_run.would_have_saved(dry.ledger, dry.settings, NOON + 50, NOON + 150)
    assert (late.keys(), late["saved_kwh"], "takes too long" in late["method"][0]) == (known.keys(), None, True)
    monkeypatch.undo()
    monkeypatch.setattr(dry_run, "PATIENCE_S", 0)
    with ThreadPoolExecutor(1) as daemon:

        def ask():
            return daemon.submit(dry_run.would_have_saved, dry.ledger, dry.settings, NOON + 50, NOON + 150).result()

        assert "still under way" in ask()["method"][0]
        wait_for(lambda: ask()["saved_kwh"] is not None)
    with dry.ledger.reading() as connection:
        connection.execute(sa.text("drop table seen_jobs"))
    assert dry_run.would_have_saved(dry.ledger, dry.settings, *FOREVER) is None


@pytest.mark.parametrize("case", ["brief", "blind", "all held", "another cluster"])
def test_a_dry_run_that_recorded_nothing_leaves_no_section(tmp_path, case):
    dry = DryRun(tmp_path)
    if case == "all held":
        dry.order("hold", "n[1-4]")
    dry.world.is_away = case == "blind"
    settings = dry.run(15 if case == "brief" else 600).write().settings
    if case == "another cluster":
        settings = settings.model_copy(update={"clusters": (settings.clusters[0].model_copy(update={"name": "b"}),)})
    assert dry_run.would_have_saved(dry.ledger, settings, *FOREVER) is None
