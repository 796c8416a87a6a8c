"""The fast loop decides as the daemon's whole cycle does, by the same code, at a cost that goes with the jobs."""

import datetime
import sys
import zoneinfo

import pytest

from controller.allocator.policy import open_room, sleep_rules, targets
from controller.replay.full_loop import FullLoop
from controller.replay.job_columns import JobColumns
from controller.replay.player import play
from controller.replay.site import Policy, changed, ideal_cluster
from controller.settings.schema import Hours
from tests.replay.cases import PLACEMENTS, SETTINGS, errors_of_fast_loop, fast_and_full, site_of
from tests.replay.sites import bursts, jobs_of, site, with_limits
from tests.support import IS_THOROUGH

TIMEOUT = Policy("timeout", 600.0)
CASES = [
    (settings, placement)
    for row, settings in enumerate(SETTINGS)
    for column, placement in enumerate(PLACEMENTS)
    if IS_THOROUGH or column == row % 3 or ("packing" in placement and settings != "adaptive, groups")
]


@pytest.mark.parametrize(("settings", "placement"), CASES)
def test_it_is_within_3_percent_of_the_full_loop(settings, placement):
    jobs = bursts(3, 100 if "adaptive" in settings and not IS_THOROUGH else 250, slots_per_node=4)
    errors, full = errors_of_fast_loop(settings, placement, 24, 4, jobs)
    assert full["cycles"] > 15 and full["boot delay"] > 1
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=0.03)


def test_both_loops_hand_over_the_same_learning():
    fast, full = fast_and_full("adaptive", "packed", 8, 4, bursts(3, 40))
    assert fast.learned is not None and fast.learned == full.learned


@pytest.mark.parametrize("options", [{}, {"loop": FullLoop}])
def test_both_loops_go_by_the_daemons_rules(monkeypatch, options):
    own, jobs = site(2, 4, spreads_jobs=True), jobs_of((0, 500, 1), (100, 50, 1), (2000, 50, 8))
    assert play(own, jobs, TIMEOUT, **options).boots == 2
    monkeypatch.setattr(sleep_rules, "least_idle_s", lambda target, advice: 1e6)
    monkeypatch.setattr(open_room, "first_with_room", lambda offers, room: {})
    result = play(own, jobs, TIMEOUT, **options)
    assert (result.boots, result.joules) == (0, pytest.approx(2 * 2050 * 95 + 950 * 95 / 4))
    closed = play(site_of("stock", "spread and packing", 2, 4), jobs_of((0, 500, 1), (103, 50, 1)), TIMEOUT, **options)
    assert closed.mean_reopening_delay_s == 3.5


@pytest.mark.parametrize("options", [{}, {"loop": FullLoop}])
def test_the_master_never_sleeps(options):
    own = with_limits(site(3, 4, spreads_jobs=True), master="node2")
    result = play(own, jobs_of((0, 10, 1), (9000, 10, 1)), TIMEOUT, keeps_switchings=True, **options)
    assert {node for _, _, node in result.switchings} == {"node1", "node3"}


def calls_of(*arguments):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        play(*arguments)
    finally:
        sys.setprofile(before)
    return count


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_job_costs_hardly_more_calls_on_ten_times_the_nodes(placement):
    def calls_for_more_jobs(scale):
        jobs = [job._replace(slots=job.slots * scale if job.slots > 2 else 1) for job in bursts(3, 200, 4)]
        every, first = (calls_of(site_of("none", placement, 24 * scale, 4), own, TIMEOUT) for own in (jobs, jobs[:1]))
        return every - first

    assert calls_for_more_jobs(20) < 1.5 * calls_for_more_jobs(2)


@pytest.mark.parametrize("limit", [{"max_nodes_asleep": 2}, {"sleeps_per_minute": 1}])
def test_the_nodes_that_a_limit_keeps_open_add_nothing_to_a_jobs_calls(limit):
    def calls_for_more_jobs(nodes):
        on_each_node, later = [(0, 9000, 1, 9000)] * nodes, [(100 + 3 * at, 2, 1) for at in range(100)]
        every, first = (
            calls_of(with_limits(site(nodes, 4, spreads_jobs=True), **limit), jobs_of(*rows), TIMEOUT)
            for rows in (on_each_node + later, on_each_node)
        )
        return every - first

    assert calls_for_more_jobs(200) < 1.5 * calls_for_more_jobs(20)


def test_a_quiet_time_costs_no_more_calls_for_being_long():
    sites = {gap_s: site_of("stock", "spread and packing", 8, 4) for gap_s in (2e4, 3e7)}
    hours, year = (calls_of(own, jobs_of((0, 10, 1), (gap_s, 10, 9)), TIMEOUT) for gap_s, own in sites.items())
    assert year <= hours


def test_the_target_stays_as_it_is_until_it_is_said_to_change():
    windows = (
        {"from": "02:20", "to": "07:45", "spare": 3},
        {"days": "sun", "from": "22:00", "to": "01:10", "idle": "1h"},
    )
    zone = zoneinfo.ZoneInfo("Australia/Adelaide")
    settings = changed(
        ideal_cluster(), policy="timeout", timezone=zone, hours=tuple(map(Hours.model_validate, windows))
    )
    at = datetime.datetime(2024, 10, 5, 20, 0, 7, tzinfo=zone).timestamp()  # the clocks change that night
    end_at, seen = at + 40 * 3600, set()
    while at < end_at:
        until = targets.changes_at(settings, at, lead_s=217.5)
        (target,) = {targets.target(settings, at + share * (until - at), 217.5) for share in (0, 0.5, 0.999)}
        at = until
        seen.add(target)
    assert len(seen) == 3


def test_jobs_in_columns_are_the_same_jobs():
    jobs = [*bursts(1, 5), *jobs_of((9000, 10.5, 3))]
    assert [job[1:] for job in JobColumns(jobs)] == [job[1:] for job in jobs]
