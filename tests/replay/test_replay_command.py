"""`gridnap replay`, as an admin types it."""

import contextlib
import csv
import os
import subprocess

import pytest

from controller.daemon.journal import Journal
from controller.state.store import StateStore
from tests.replay.sites import bursts, jobs_of, replayed, run_replay, write_settings, write_swf
from tests.simulation import COMMANDS
from tests.support import FIXTURES, GRIDNAP


@pytest.fixture
def log(tmp_path):
    return write_swf(tmp_path / "jobs.swf", jobs_of((0, 100, 1), (1000, 200, 2), (1001, 0, 1), (1002, 5, 64)))


def test_by_default_it_compares_the_policies_explains_skips_and_writes_a_page(log):
    result = run_replay(log, "--nodes", 2)
    for words in ("always on", "timeout 0s", "timeout 30m", "OpenPBS", "adaptive, budget 20s", "2 jobs"):
        assert words in result.stdout
    assert "Skipped 1: no run time (first on line 3)" in result.stdout
    assert "Skipped 1: larger than the cluster's 2 cores" in result.stdout
    assert ("Replaying" in result.stderr, "gridnap-replay.html" in result.stderr) == (True, True)
    assert "timeout 30m" in (log.parent / "gridnap-replay.html").read_text()


def test_one_policy_gives_its_figures_and_its_events(log):
    found = replayed(log, "--nodes", 2, "--cores-per-node", 1, "--policy", "timeout", "--idle", "10m", "--events", "e")
    assert (found["jobs"], found["mean_boot_delay_s"], found["mean_wait_s"]) == (2, 75, 75)
    assert found["always_on_kwh"] == pytest.approx((500 * 190 + 1900 * 95) / 3.6e6)
    assert found["energy_kwh"] == pytest.approx(257_000 / 3.6e6)
    assert found["idle_waste_share"] == pytest.approx(140_000 / (1900 * 85))
    assert found["cycles_per_node_day"] == pytest.approx(86400 / 1350)
    events = list(csv.DictReader((log.parent / "e").read_text().splitlines()))
    assert (events[0], events[-1]["action"]) == ({"time_s": "600", "action": "sleep", "node": "node2"}, "wake")
    assert sorted(path.name for path in log.parent.iterdir()) == ["e", "jobs.swf"]


def test_groups_come_from_the_flags_or_the_settings(log):
    flags = ["--policy", "always-on", "--cores-per-node", "2,64"]
    by_flags = replayed(log, *flags, "--nodes", "4,1", "--watts", "95/190/10, 300/600/10")
    large = f'[[cluster.nodes]]\nnames = "big"\n{COMMANDS}\nwatts.idle = 300'
    by_settings = replayed(log, *flags, "--config", write_settings(log.parent, more=large))
    assert (by_flags["cores"], by_flags["jobs"], by_flags["site_limits"]) == (72, 3, False)
    assert (by_settings["energy_kwh"], by_settings["site_limits"]) == (by_flags["energy_kwh"], True)
    assert by_flags["energy_kwh"] > 1200 * (4 * 95 + 300) / 3.6e6


def test_the_settings_own_policy_and_limits_are_the_default(log):
    config = write_settings(log.parent, 'idle = "1m"\nspare = 1\nmax_nodes_asleep = 0')
    found = replayed(log, "--config", config)
    assert (found["label"], found["idle_waste_share"]) == ("timeout 1m, 1 spare", pytest.approx(1))
    assert len(found["policies"]) == 8


def test_the_true_count_of_nodes_keeps_the_settings_groups(log):
    large = f'[[cluster.nodes]]\nnames = "big"\n{COMMANDS}\nwatts.idle = 300'
    words = ["--policy", "always-on", "--config", write_settings(log.parent, more=large)]
    assert replayed(log, *words, "--nodes", 5) == replayed(log, *words)
    assert any("watts of the first" in note for note in replayed(log, *words, "--nodes", 6)["notes"])


def test_hours_change_the_sites_own_policy_and_not_the_peers(log):
    config = write_settings(log.parent, 'idle = "1m"\nspare = 0\nhours = [{ idle = "2h" }]')
    boots = {row["label"]: row["cycles_per_node_day"] for row in replayed(log, "--config", config)["policies"]}
    assert (boots["timeout 0s"] > 0, boots["timeout 1m, and your hours"]) == (True, 0)


def test_hours_go_by_the_logs_own_clock(tmp_path):
    nine_o_clock = 9 * 3600
    log = write_swf(tmp_path / "jobs.swf", jobs_of((nine_o_clock, 10, 1), (nine_o_clock + 7200, 10, 1)))
    hours = 'timezone = "America/Los_Angeles"\nhours = [{ from = "08:00", to = "18:00", sleep = false }]'
    assert replayed(log, "--config", write_settings(tmp_path, hours), "--policy", "timeout")["saved_kwh"] == 0


def test_a_flag_without_effect_and_a_job_that_was_spread_are_noted(tmp_path):
    log = tmp_path / "sacct.txt"
    log.write_text("JobID|Submit|Elapsed|NCPUS|NNodes\n1|1790000000|00:10:00|4|4\n")
    notes = " ".join(
        replayed(log, "--nodes", 4, "--cores-per-node", 4, "--policy", "always-on", "--idle", "1m")["notes"]
    )
    assert ("--idle has no effect" in notes, "1 of the jobs ran on more nodes" in notes) == (True, True)


def test_a_closed_pipe_costs_no_file(log):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [*GRIDNAP, "replay", log, "--nodes", "2", "--policy", "timeout", "--events", log.parent / "e"]
    subprocess.run(command, stdout=writing_end, stderr=writing_end, check=False)
    os.close(writing_end)
    assert "wake" in (log.parent / "e").read_text()


@pytest.mark.parametrize("name", ["sge-accounting.txt", "sacct-jobs.txt", "oar-gantt.json", "small.swf"])
def test_every_kind_of_log_is_replayed(tmp_path, name):
    (tmp_path / name).write_bytes((FIXTURES / "logs" / name).read_bytes())
    found = replayed(tmp_path / name, "--nodes", 40, "--cores-per-node", 4, "--policy", "timeout", "--idle", 0)
    assert found["jobs"] > 1
    assert found["energy_kwh"] != found["always_on_kwh"]


def test_priming_puts_what_was_learned_into_the_journal(tmp_path):
    log = write_swf(tmp_path / "jobs.swf", bursts(3, 300))
    words = ["--config", write_settings(tmp_path, names="n[1-8]"), "--prime"]
    assert "give --cores-per-node" in run_replay(log, *words).stderr
    result = run_replay(log, *words, "--cores-per-node", 2)
    assert (result.returncode, "is primed" in result.stderr) == (0, True)
    too_short = run_replay(write_swf(tmp_path / "short.swf", bursts(3, 2)), *words, "--cores-per-node", 2)
    assert (too_short.returncode, "too few jobs" in too_short.stderr) == (1, True)
    with contextlib.closing(StateStore(tmp_path / "state")) as store:
        (pool,) = Journal(store, "").records()["main"].policy.pools
    assert (len(pool.nodes), bool(pool.learned)) == (8, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "does not tell how large the cluster is"),
        (["--nodes", "0"], "--nodes: '0' is not a count"),
        (["--nodes", "2", "--cores-per-node", "1,2"], "2 values for 1 group"),
        (["--nodes", "2", "--idle", "600"], 'write "600s"'),
        (["--nodes", "2", "--watts", "190/95/10"], "off <= idle <= busy"),
        (["--nodes", "2", "--events", "jobs.swf"], "is the job log itself"),
        (["--nodes", "2", "--html", "nowhere/page.html"], "no such folder"),
        (["--nodes", "2", "--events", "a", "--html", "./a"], "is the file of --events"),
        (["--nodes", "2", "--events", "-", "--json"], "taken by --json"),
        (["--config", "gridnap.toml", "--events", "gridnap.toml"], "is the settings file"),
        (["--nodes", "2", "--prime"], "give --config"),
        (["--nodes", "2", "--cluster", "main"], "needs a settings file"),
    ],
)
def test_mistakes_are_named_and_the_log_is_left_alone(log, words, message):
    before = log.read_bytes()
    write_settings(log.parent)
    result = run_replay(log, *words)
    assert (result.returncode, result.stdout, log.read_bytes()) == (2, "", before)
    assert message in result.stderr
