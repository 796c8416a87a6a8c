"""How the replay takes the engine to place jobs, and what packing adds."""

import dataclasses
from pathlib import Path

import pytest

from controller.replay.comparison import ALWAYS_ON, compare
from controller.replay.logs.records import JobLog
from controller.replay.player import play
from controller.replay.site import Policy
from tests.replay.cases import two_groups
from tests.replay.sites import jobs_of, replayed, run_replay, site, write_settings, write_swf

LOGS = Path(__file__).parents[1] / "fixtures/logs"
TIMEOUT = Policy("timeout", 600.0)
TRICKLE = jobs_of(*((100 * number, 250, 1) for number in range(100)))
SIZE = "--nodes", "4", "--cores-per-node", "4", "--policy", "timeout"


def asleep_at_the_end(result):
    return sum({"sleep": 1, "wake": -1}[verb] for _, verb, _ in result.switchings)


def test_a_spread_trickle_keeps_every_node_on_and_packing_saves_what_a_packing_engine_would():
    spread = site(4, 4, spreads_jobs=True)
    sites = spread.without_packing(), spread, site(4, 4)
    unpacked, packed, fullest = (play(own, TRICKLE, TIMEOUT, keeps_switchings=True) for own in sites)
    assert [asleep_at_the_end(result) for result in (unpacked, packed, fullest)] == [0, 3, 3]
    assert (packed.joules, packed.mean_wait_s) == (pytest.approx(fullest.joules), 0)


def test_a_job_that_needs_a_closed_node_waits_for_a_poll_and_for_no_boot():
    spread = dataclasses.replace(site(2, 4, spreads_jobs=True), is_ideal=False)
    result = play(spread, jobs_of((0, 500, 1), (103, 50, 4)), TIMEOUT)
    assert (result.boots, result.mean_boot_delay_s, result.mean_reopening_delay_s) == (0, 3.5, 3.5)
    assert result.reopening_share == 0.5


@pytest.mark.parametrize(("slots", "is_whole", "watts"), [(1, False, 118.75), (4, False, 190), (1, True, 190)])
def test_watts_rise_with_the_share_of_slots_in_use(slots, is_whole, watts):
    assert play(site(1, 4, whole_nodes=is_whole), jobs_of((0, 100, slots)), ALWAYS_ON).joules == 100 * watts


def test_the_output_says_what_it_assumed_and_what_packing_adds(tmp_path):
    log = write_swf(tmp_path / "log.swf", TRICKLE)
    packed = replayed(log, *SIZE, "--placement", "spread")
    unpacked = replayed(log, *SIZE, "--placement", "spread", "--no-packing")
    assert packed["without_packing"] == unpacked["policies"][0]
    assert (unpacked["without_packing"], unpacked["idle_waste_share"]) == (None, pytest.approx(1))
    assert packed["idle_waste_share"] < 0.1
    text = run_replay(log, *SIZE, "--placement", "spread").stdout
    assert f"it adds {packed['saved_kwh'] - unpacked['saved_kwh']:.2f} kWh to the saving" in text
    assert "The engine is taken to spread jobs over the least loaded nodes, as --placement says." in text


def test_the_flag_comes_before_the_settings_and_those_before_the_kind_of_log(tmp_path):
    swf, settings = write_swf(tmp_path / "log.swf", TRICKLE), ("--config", write_settings(tmp_path))
    accounting = next(LOGS.glob("*accounting*"))
    cases = [(swf,), (accounting,), (swf, *settings), (swf, *settings, "--placement", "packed"), (swf, "--whole-nodes")]
    assert [replayed(*case, *SIZE)["placement"] for case in cases] == ["packed", "spread", "spread", "packed", None]
    assert replayed(LOGS / "sacct-jobs.txt", *SIZE, "--placement", "spread")["without_packing"] is None
    write_settings(tmp_path, "packing = false")
    assert replayed(swf, *settings, *SIZE)["without_packing"] is None
    assert replayed(swf, *settings, *SIZE, "--packing")["without_packing"]


def test_empty_nodes_are_waste_even_where_a_policy_finds_nodes_that_draw_less_for_each_core():
    log = JobLog("made", jobs_of((0, 10, 1), (1000, 50_000, 8)))
    sites = (dataclasses.replace(two_groups(4, 4), spreads_jobs=spreads) for spreads in (True, False))
    spread, packed = (compare(log, own, [TIMEOUT], TIMEOUT).document for own in sites)
    assert spread["energy_kwh"] < spread["floor_kwh"]
    assert spread["idle_waste_share"] == pytest.approx(packed["idle_waste_share"], rel=0.1)
    assert spread["idle_waste_share"] > 0.01
