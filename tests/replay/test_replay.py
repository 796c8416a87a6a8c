"""The replay's model: figures worked out on paper, and those of a separate replay."""

import collections
import csv
import dataclasses

import pytest

from controller.replay import full_loop
from controller.replay.comparison import ALWAYS_ON, compare, fitting_jobs
from controller.replay.logs.reading import read_log
from controller.replay.player import play
from controller.replay.site import Policy
from tests.replay.sites import bursts, jobs_of, site, with_limits
from tests.support import IS_THOROUGH, traces_folder

AT_ONCE, TEN_MINUTES = Policy("timeout", 0.0), Policy("timeout", 600.0)
REFERENCE_RUNS = [("kth.swf.gz", 600), ("kth.swf.gz", 3600), ("hpc2n.swf.gz", 1800)]


def times_of(verb, result):
    return [time_s for time_s, own, _ in result.switchings if own == verb]


def test_a_timeout_costs_what_is_worked_out_on_paper():
    result = play(site(2), jobs_of((0, 100, 1), (1000, 200, 2)), TEN_MINUTES, keeps_switchings=True)
    assert result.switchings[:2] == [(600, "sleep", "node2"), (720, "sleep", "node1")]
    assert (times_of("wake", result), result.seconds, result.mean_boot_delay_s) == ([1000, 1000], 1350, 75)
    busy_s, idle_s, off_s = 100 + 2 * 200, 600 + 620, 390 + 270
    assert result.joules == busy_s * 190 + idle_s * 95 + 2 * 10 * 100 + off_s * 10 + 2 * 150 * 125
    assert result.wasted_joules == result.joules - busy_s * 190 - (2 * 1350 - busy_s) * 10


def test_a_job_that_needs_a_halting_node_waits_for_the_halt_and_the_boot():
    result = play(site(1), jobs_of((0, 30, 1), (34, 10, 1)), AT_ONCE, keeps_switchings=True)
    assert (times_of("wake", result), result.mean_boot_delay_s) == ([40], (6 + 150) / 2)


@pytest.mark.parametrize(("limit_s", "waits_s"), [(90, 99), (500, 99 + 198)])
def test_a_job_is_backfilled_only_if_its_limit_keeps_it_out_of_the_first_ones_way(limit_s, waits_s):
    jobs = jobs_of((0, 100, 1), (1, 100, 2), (2, 50, 1, limit_s))
    assert play(site(2), jobs, ALWAYS_ON).mean_wait_s == pytest.approx(waits_s / 3)


def test_small_jobs_share_a_node_unless_nodes_are_whole():
    jobs = jobs_of(*[(0, 1000, 1)] * 4)
    shared, whole = site(4, cores=4), site(4, cores=4, whole_nodes=True)
    assert play(shared, fitting_jobs(jobs, shared), ALWAYS_ON).joules == 1000 * (190 + 3 * 95)
    assert play(whole, fitting_jobs(jobs, whole), ALWAYS_ON).joules == 1000 * 4 * 190


def test_a_job_is_scattered_only_when_no_node_has_room_for_it():
    result = play(site(2, cores=4), jobs_of((0, 100, 3), (0, 100, 3), (1, 10, 2)), ALWAYS_ON)
    assert result.mean_wait_s == 0


def test_a_spare_takes_a_job_at_once_and_is_replaced():
    result = play(site(3), jobs_of((0, 10, 1), (1000, 500, 1)), Policy("timeout", 0.0, spare=1), keeps_switchings=True)
    assert (result.mean_boot_delay_s, 1000 in times_of("wake", result)) == (0, True)


def test_a_sites_poll_proofs_and_rate_limit_apply():
    limited = with_limits(site(6), poll_s=20.0, wakes_per_minute=2)
    result = play(limited, jobs_of((0, 10, 1), (20_001, 10, 6)), TEN_MINUTES, keeps_switchings=True)
    proofs = [time_s for time_s in times_of("wake", result) if time_s < 20_000]
    assert (len(proofs), len(set(proofs))) == (6, 3)
    assert times_of("wake", result)[6:] == [20_020, 20_020, 20_080, 20_080, 20_140, 20_140]


def test_a_sites_cap_on_sleepers_applies():
    result = play(with_limits(site(16), max_nodes_asleep=3), bursts(1, 150), AT_ONCE, keeps_switchings=True)
    asleep = most = 0
    for _, verb, _ in result.switchings:
        asleep += 1 if verb == "sleep" else -1
        most = max(most, asleep)
    assert most == 3


@pytest.mark.parametrize("policy", [Policy("timeout", 120.0, spare=1), Policy("adaptive", None, 20.0)])
@pytest.mark.parametrize("is_ideal", [True, False])
def test_steps_on_what_has_changed_decide_as_steps_on_whole_readings_do(monkeypatch, policy, is_ideal):
    own, jobs = dataclasses.replace(site(12, cores=2), is_ideal=is_ideal), bursts(2, 200)
    brief = play(own, jobs, policy, keeps_switchings=True, loop=full_loop.FullLoop)
    monkeypatch.setattr(full_loop, "Changes", lambda nodes, jobs: None)
    assert play(own, jobs, policy, keeps_switchings=True, loop=full_loop.FullLoop).switchings == brief.switchings
    assert len(collections.Counter(node for _, _, node in brief.switchings)) == 12


@pytest.mark.parametrize(("trace", "idle_s"), REFERENCE_RUNS if IS_THOROUGH else REFERENCE_RUNS[:1])
def test_it_agrees_with_a_separate_replay(trace, idle_s):
    folder, policy = traces_folder(), Policy("timeout", idle_s)
    rows = csv.DictReader((folder / "reference.tsv").read_text().splitlines(), delimiter="\t")
    row = next(row for row in rows if (row["trace"], row["idle_s"]) == (trace, str(idle_s)))
    found = compare(read_log(folder / trace), site(int(row["nodes"])), [policy], policy).document
    assert found["jobs"] == int(row["jobs"])
    assert found["always_on_kwh"] == pytest.approx(float(row["always_on_kwh"]), rel=0.001)
    for figure in ("idle_waste_share", "mean_boot_delay_s", "cycles_per_node_day"):
        assert found[figure] == pytest.approx(float(row[figure]), rel=0.03)
