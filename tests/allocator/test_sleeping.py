"""When nodes go to sleep, and what stops them."""

import datetime

import pytest

from controller.allocator.node.states import CheckingVetoes, Draining, PoweringOff, Up, VerifyingEmpty
from controller.allocator.policy import targets
from controller.model.actions import HARD_OFF, MAX_SWITCH_OFFS_AT_ONCE, Power
from tests.simulation import BOOT_S, COMMANDS, Simulation

BMC = 'bmc = { address = "{name}-bmc", user = "u", password_file = "p" }'


def test_a_node_sleeps_after_the_idle_time_and_not_before():
    sim = Simulation().run(60)
    assert sim.world.switchings == []
    assert sim.reason("n1") == "idle for 59s; it may sleep after 1m"
    assert sim.run(20).off() == ["n1", "n2", "n3", "n4"]


def test_spares_stay_and_are_replaced_and_the_cheapest_is_the_one_kept():
    sim = Simulation(
        "n[1-3]", f'{COMMANDS}\n[[cluster.nodes]]\nnames = "n4"\n{COMMANDS}\nwatts.idle = 40', spare=1
    ).run(200)
    assert sim.off() == ["n1", "n2", "n3"]
    assert sim.reason("n4") == "kept as a spare"
    sim.submit(run_s=1000)
    assert sorted(sim.run(200).states().values()) == ["asleep", "asleep", "busy", "idle"]


def test_a_woken_node_stays_on_for_min_on():
    sim = Simulation("n1", min_on='"10m"').all_asleep()
    sim.submit(run_s=10)
    sim.until(lambda: sim.events("opened"))
    assert "min_on" in sim.run(200).reason("n1")
    assert 400 <= sim.until(sim.off) <= 430


@pytest.mark.parametrize(
    ("setting", "asleep", "reason"),
    [
        ({"max_nodes_asleep": 3}, 3, "max_nodes_asleep is reached"),
        ({"sleeps_per_minute": 1}, 1, "sleeps_per_minute is used up"),
    ],
)
def test_cluster_limits_on_sleep(setting, asleep, reason):
    sim = Simulation(**setting).run(110)
    assert (len(sim.off()), sim.reason("n4")) == (asleep, reason)


def test_the_cycles_of_a_day_are_limited():
    sim = Simulation("n1", max_cycles_per_day=1).all_asleep()
    sim.submit(run_s=10)
    assert "max_cycles_per_day" in sim.run(600).reason("n1")
    sim.restart(down_s=86400)
    sim.until(sim.off, 100)


@pytest.mark.parametrize(
    ("local_time", "spare"),
    [
        ("2027-01-04 07:59", 0),
        ("2027-01-04 08:00", 3),
        ("2027-07-05 18:59", 3),
        ("2027-07-05 19:00", 0),
        ("2027-01-09 12:00", 0),
        ("2027-01-09 01:00", 1),
        ("2027-01-08 01:00", 0),
    ],
)
def test_windows_are_in_local_time_across_summer_time_and_midnight(local_time, spare):
    day = '{days = "mon-fri", from = "8:00", to = "19:00", spare = 3}'
    hours = f'[{day}, {{days = "Fri", from = "22:00", to = "02:00", spare = 1}}]'
    settings = Simulation(hours=hours, timezone='"Europe/Paris"').cluster.settings
    moment = datetime.datetime.fromisoformat(local_time).replace(tzinfo=settings.timezone)
    assert targets.target(settings, moment.timestamp()).spare == spare


def test_a_window_has_its_spares_up_when_it_begins_and_can_forbid_sleep():
    sim = Simulation(hours='[{from = "12:20", to = "13:00", spare = 2, sleep = false}]').run(15 * 60)
    assert len(sim.off()) == 4
    assert list(sim.run(5 * 60).states().values()).count("idle") == 2
    sim.order("wake", "n[1-4]")
    assert sim.run(600).reason("n4") == "nothing sleeps during these hours"


def test_a_veto_keeps_a_node_open_and_is_logged_once():
    sim = Simulation("n1")
    sim.world.vetoes["n1"] = "bob is logged in"
    assert sim.run(600).reason("n1") == "bob is logged in"
    assert (len(sim.events("veto")), sim.events("close")) == (1, [])
    sim.world.vetoes.clear()
    sim.until(sim.off, 100)


def test_a_veto_by_load_is_opt_in_and_an_unknown_load_vetoes():
    assert Simulation("n1", f"{COMMANDS}\nmax_load = 0.5").run(100).reason("n1") == "its load is unknown"


def test_a_job_that_wins_the_race_with_the_close_is_seen_by_the_second_look():
    sim = Simulation("n1")
    sim.world.before_close = lambda _: (sim.submit(run_s=500), sim.world.read())
    sim.until(lambda: sim.events("opened"))
    assert [event.reason for event in sim.events("roll-back")] == ["it has a job"]
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == ([], False)


def test_no_switch_off_waits_in_a_queue_while_its_second_look_goes_stale():
    sim = Simulation("n[1-50]")
    sim.takes_s["SwitchOff"] = 30
    assert list(sim.run(80).states().values()).count("halting") == MAX_SWITCH_OFFS_AT_ONCE
    sim.world.nodes["n50"].closed = False
    sim.submit(run_s=1000)
    assert len(sim.run(200).off()) == 49


def test_a_node_that_is_still_booting_does_not_free_the_last_spare():
    sim = Simulation("n[1-2]", proven=False, spare=1)
    assert all(
        any(not node.closed and node.up_at < sim.now for node in sim.run(1).world.nodes.values()) for _ in range(900)
    )
    assert len(sim.off()) == 1


def test_an_admin_who_disables_a_node_just_before_we_do_wins():
    sim = Simulation("n1")
    sim.world.before_close = lambda name: setattr(sim.world.nodes[name], "disabled", True)
    assert sim.run(300).states() == {"n1": "held"}
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == ([], False)


@pytest.mark.parametrize("phase", [Up, CheckingVetoes, Draining])
def test_nothing_is_switched_off_once_the_master_is_away(phase):
    sim = Simulation("n1").run(10)
    sim.until(lambda: sim.state_of("n1") is phase)
    sim.world.is_away = True
    assert sim.run(600).world.switchings == []
    sim.world.is_away = False
    assert not sim.run(40).world.nodes["n1"].closed


def test_a_journal_that_cannot_be_written_stops_sleeping_but_not_waking():
    sim = Simulation("n1").all_asleep()
    sim.sleep_brake = "disk full"
    sim.submit(run_s=10)
    assert sim.run(900).states() == {"n1": "idle"}


def test_the_daemons_own_host_is_never_switched():
    sim = Simulation(own_host="n2.example.org").run(200)
    assert (sim.off(), sim.states()["n2"]) == (["n1", "n3", "n4"], "held")
    assert sim.order("sleep", "n2").refused == {"n2": "it is the daemon's own host"}


def test_a_first_sleep_is_a_proof_a_few_nodes_at_a_time():
    sim = Simulation("n[1-5]", proven=False, idle='"10m"')
    down = [list(map(sim.run(1).world.answers, sim.world.nodes)).count(False) for _ in range(1100)]
    assert max(down) == 2
    assert all(node["proven"] for node in sim.status()["nodes"])
    assert {event.reason for event in sim.events("wake")} == {"to prove that it wakes"}
    assert sim.cluster.nodes["n1"].history.boot_s == pytest.approx(BOOT_S, abs=5)


@pytest.mark.parametrize("at_once", [1, 2])
def test_a_bad_bios_setting_costs_the_first_proofs_and_not_the_room(at_once):
    sim = Simulation("n[1-9]", proven=False, proofs_at_once=at_once)
    sim.world.ignores = {(name, "on") for name in sim.world.nodes}
    assert len(sim.run(3600).off()) == at_once
    assert "did not wake from their proof" in sim.reason("n9")


def test_one_failed_proof_does_not_hold_up_the_others():
    sim = Simulation(proven=False)
    sim.world.ignores = {("n1", "on")}
    assert sim.run(1800).states() == {"n1": "quarantined", "n2": "asleep", "n3": "asleep", "n4": "asleep"}


def test_new_wiring_calls_for_a_new_proof():
    sim = Simulation("n1")
    sim.settings = Simulation("n1", COMMANDS.replace('wake = ["x"]', 'wake = ["y"]')).settings
    sim.restart()
    sim.until(lambda: sim.events("wake"), 200)


def test_a_halt_falls_to_the_next_method():
    sim = Simulation("n1", f'sleep = ["ssh", "ipmi"]\nwake = "ipmi"\nhalt_timeout = "1m"\n{BMC}', top="[ssh]")
    sim.world.ignores = {("n1", "ssh")}
    sim.until(sim.off)
    assert [method for _, _, method in sim.world.switchings] == ["ssh", "ipmi"]


@pytest.mark.parametrize(("allowed", "seen_before"), [(True, True), (True, False), (False, True)])
def test_hard_off_needs_the_setting_and_a_bmc_seen_to_be_the_nodes(allowed, seen_before):
    sim = Simulation("n1", f'sleep = "ipmi"\nwake = "ipmi"\nhard_off = {str(allowed).lower()}\n{BMC}')
    if seen_before:
        sim.all_asleep().order("wake", "n1")
    sim.world.ignores = {("n1", "off")}
    sim.run(800)
    is_forced = ("off", "n1", HARD_OFF) in sim.world.switchings
    assert is_forced == (allowed and seen_before)
    assert sim.states()["n1"] == ("asleep" if is_forced else "idle")


def test_a_sleeper_stays_closed_until_it_is_healthy_though_someone_opens_it_or_boots_it():
    sim = Simulation("n1", idle='"10m"').all_asleep()
    node = sim.world.nodes["n1"]
    node.closed = False
    assert sim.run(20).world.nodes["n1"].closed
    sim.world.illness["n1"] = "no scratch disk"
    sim.world.switch_on("n1", "hand")
    assert (sim.run(BOOT_S + 60).world.answers("n1"), node.closed) == (True, True)
    sim.world.illness.clear()
    sim.until(lambda: not node.closed, 20)


@pytest.mark.parametrize("phase", [Draining, VerifyingEmpty, PoweringOff])
def test_a_login_at_any_moment_before_the_halt_keeps_the_node_on(phase):
    sim = Simulation("n1")
    sim.until(lambda: sim.state_of("n1") is phase)
    sim.world.vetoes["n1"] = "alice is logged in"
    assert (sim.run(30).states(), sim.reason("n1")) == ({"n1": "idle"}, "alice is logged in")
    assert (sim.world.switchings, sim.world.nodes["n1"].closed, sim.events("halt-failed")) == ([], False, [])
    assert sim.cluster.nodes["n1"].history.halts_at == ()
    sim.world.vetoes.clear()
    sim.until(sim.off, 120)


def test_a_sleep_that_was_not_seen_is_unconfirmed_though_an_earlier_one_was(monkeypatch):
    sim = Simulation("n1").all_asleep()
    assert "unconfirmed" not in sim.reason("n1")
    sim.order("wake", "n1")
    sim.until(lambda: sim.states() == {"n1": "idle"})
    monkeypatch.setattr(sim.world, "power", lambda _: Power.UNKNOWN)
    sim.world.nodes["n1"].closed = True
    sim.world.switch_off("n1", "hand")
    sim.until(lambda: sim.events("adopt"))
    assert "unconfirmed" in sim.run(10).reason("n1")
    assert sim.spans()[-1].unconfirmed


def test_a_node_that_will_not_halt_is_reopened_and_tried_ever_less_often():
    sim = Simulation("n1")
    sim.world.ignores = {("n1", "off")}
    first, second, third = (event.time_s for event in sim.run(3000).events("halt"))
    assert third - second > second - first + 500
    assert sim.saved_joules() < 0


def test_a_dry_run_changes_nothing_and_says_what_it_would_do():
    sim = Simulation(top="dry_run = true").run(600)
    assert (sim.world.switchings, sim.events("close"), len(sim.events("would-sleep"))) == ([], [], 4)
