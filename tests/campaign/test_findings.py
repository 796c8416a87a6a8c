"""Faults of the product that the campaign has found, each in a story of its own. The referee watches these too."""

import pytest

from controller.errors import GridnapError
from controller.model.orders import Verb
from tests.campaign import slurm
from tests.campaign.sites import Site
from tests.campaign.trial import Trial


def run_for(trial, seconds):
    for _ in range(seconds // 2):
        trial.tick(2.0)


def until(trial, condition, within_s=600):
    for _ in range(within_s):
        trial.tick(1.0)
        if condition():
            return
    raise AssertionError("\n".join(f"{at:.0f} {line}" for at, line in trial.fate.story))


def shown(trial, name="n1"):
    return trial.host.process.nodes[name]


def started(engine, **traits):
    trial = Trial(0, Site(engine, **{"size": 2} | traits))
    trial.tick(1.0)
    return trial


def asleep(engine, **traits):
    trial = started(engine, **traits)
    nodes = trial.site.controlled
    until(trial, lambda: all(shown(trial, n)["proven"] and shown(trial, n)["state"] == "asleep" for n in nodes))
    run_for(trial, 10)
    return trial


def in_standby_with_a_login(**traits):
    """On Slurm, which will use n1 again only after a boot."""
    trial = asleep("slurm", **traits)
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: trial.master.entries["n1"].power == "POWER_DOWN")
    trial.room.machines["n1"].login_until = trial.fate.now + 1000
    run_for(trial, 50)
    return trial


def test_a_sleep_order_sends_no_signal_to_a_disabled_node():
    trial = started("oar")
    until(trial, lambda: trial.room.machines["n1"].level == "booting")
    trial.master.disable("n1", trial.master.queues)
    trial.room.break_down(trial.room.machines["n1"], "off")
    trial.admin.order(Verb.SLEEP, "n1")
    run_for(trial, 100)
    assert trial.room.machines["n1"].level == "off"


@pytest.mark.parametrize(
    ("engine", "order", "words"),
    [
        ("sge", (Verb.HOLD, "n1"), "n1 cannot take it while held"),
        ("oar", (Verb.HOLD, "n1"), "n1 cannot take it while held"),
        ("slurm", (Verb.MAINTAIN, "n1"), "n1 cannot take it while in maintenance"),
        ("slurm", (Verb.PAUSE_ALL,), "wakes are paused by root"),
    ],
)
def test_why_names_the_order_that_keeps_a_job_waiting(engine, order, words):
    trial = asleep(engine)
    trial.admin.order(*order)
    run_for(trial, 20)
    trial.master.submit(2, 5)
    run_for(trial, 20)
    assert words in trial.host.process.status["jobs"][0]["reason"]


def test_a_node_that_hangs_in_slurms_standby_is_told_of():
    trial = in_standby_with_a_login(wiring="bmc")
    trial.room.break_down(trial.room.machines["n1"], "hung")
    run_for(trial, 300)
    assert [incident.node for incident in trial.host.process.alerts()] == ["n1"]


def test_sleeps_stop_for_a_wide_job_that_the_engine_has_not_planned():
    trial = started("oar", size=12)
    until(trial, lambda: not trial.master.takes_jobs("n1"))
    trial.admin.order(Verb.SLEEP, "n3")
    trial.master.submit(12, 5)
    for name in "n4", "n5", "n6":  # so that their sleeps would begin one after another
        run_for(trial, 6)
        trial.admin.order(Verb.WAKE, name)
    until(trial, lambda: trial.master.finished, within_s=120)


def test_a_wake_test_in_oar_costs_a_job_no_second_boot():
    trial = started("oar", size=3)
    trial.admin.order(Verb.HOLD, "n1")
    until(trial, lambda: shown(trial, "n2")["proven"] and shown(trial, "n2")["state"] == "asleep")
    trial.admin.order(Verb.UNHOLD, "n1")
    until(trial, lambda: trial.room.machines["n1"].level == "booting")
    trial.master.submit(3, 5)
    until(trial, lambda: trial.room.machines["n2"].level == "booting", within_s=22)


def test_a_halt_that_a_full_disk_put_off_follows_when_it_has_room():
    trial = started("slurm")
    until(trial, lambda: trial.master.entries["n1"].power == "POWER_DOWN")
    trial.host.disk.full_until = trial.fate.now + 100
    until(trial, lambda: shown(trial)["proven"], within_s=250)
    assert not trial.host.process.alerts()


def test_a_job_does_not_wait_out_a_login_on_a_node_in_slurms_standby():
    trial = asleep("slurm", size=3, boot_timeout_s=100)
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: trial.master.entries["n1"].power == "POWER_DOWN")
    trial.room.machines["n1"].login_until = trial.fate.now + 1000
    trial.host.kill(away_s=50)
    run_for(trial, 40)
    trial.master.submit(2, 5)
    until(trial, lambda: "n1" in trial.master.jobs[0].nodes, within_s=5)
    until(trial, lambda: trial.master.finished, within_s=220)


def test_why_tells_what_keeps_a_node_closed_after_its_failed_wake():
    trial = asleep("slurm", wiring="bmc")
    machine = trial.room.machines["n1"]
    machine.bmc_says, machine.bmc_until = "nothing", trial.fate.now + 1000
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: shown(trial)["state"] == "quarantined")
    trial.admin.disable("n1")
    run_for(trial, 10)
    trial.admin.order(Verb.UNHOLD, "n1")
    run_for(trial, 10)
    assert "someone else has drained it" in shown(trial)["reason"]


def test_a_job_does_not_prolong_the_wait_for_a_node_that_never_went_off():
    trial = asleep("slurm")
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: trial.master.entries["n1"].power == "POWER_DOWN")
    trial.host.kill(away_s=50)
    trial.host.disk.journal = {}
    trial.referee.note_lost_state()
    run_for(trial, 60)
    until(trial, lambda: "it runs" in shown(trial)["reason"])
    run_for(trial, 200)
    trial.master.submit(2, 5)
    until(trial, lambda: trial.master.finished, within_s=200)


def test_a_node_whose_job_was_requeued_for_the_heat_stays_off():
    trial = asleep("slurm", has_sensor=True)
    trial.host.kill(away_s=10)
    trial.master.submit(2, 5)
    trial.room.hot_until = trial.fate.now + 200
    run_for(trial, 100)
    assert trial.room.machines["n1"].level == "off"
    until(trial, lambda: trial.master.finished, within_s=200)


@pytest.mark.parametrize("takes_s", range(16, 21))  # so that it ends at each point between two readings
def test_no_signal_follows_a_disable_that_was_read_during_a_slow_one(takes_s):
    trial = asleep("sge", wiring="wol and force")
    trial.master.submit(2, 5)
    trial.fate.after = lambda *_: trial.fate.now + takes_s
    trial.fate.rates = {"lost wake packet": 1.0, "slow action": 1.0}
    until(trial, lambda: any(line.endswith("switch-on: by wol") for _, line in trial.fate.story[-3:]))
    trial.master.disable("n1", trial.master.queues)
    run_for(trial, 2)
    del trial.fate.rates["slow action"]
    until(trial, lambda: shown(trial)["state"] == "held")
    assert trial.room.machines["n1"].lost_signals == 1


def test_one_lost_probe_does_not_show_a_node_as_down_for_long():
    trial = started("sge", repairs="quarantines")
    trial.fate.rates = {"lost probe": 1.0}
    until(trial, lambda: trial.fate.struck["lost probe"])
    trial.fate.rates = {}
    until(trial, lambda: not trial.room.machines["n1"].runs, within_s=60)


def test_a_late_signal_whose_answer_is_lost_gets_a_whole_boot_timeout():
    trial = asleep("oar", wiring="bmc", boot_timeout_s=100)
    trial.fate.after = lambda *_: trial.fate.now + 85
    trial.fate.rates = {"slow action": 1.0, "switch errs but works": 1.0}
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: trial.fate.struck["slow action"])
    del trial.fate.after, trial.fate.rates["slow action"]
    until(trial, lambda: shown(trial)["state"] == "idle", within_s=140)


def test_a_job_that_a_limit_has_no_room_for_is_requeued_only_once():
    trial = asleep("slurm", size=4, limit="circuit", most_busy=2, slots=2)
    for name in "n1", "n2":
        trial.admin.order(Verb.HOLD, name)
        trial.admin.order(Verb.WAKE, name)
    run_for(trial, 150)
    trial.master.disable("n1", trial.master.queues)
    trial.master.submit(3, 5)
    run_for(trial, 60)
    assert sum("is requeued" in line for _, line in trial.fate.story) == 1


@pytest.mark.parametrize("lead_s", range(5))  # so that the first begins at each point between two readings
def test_a_sleeper_is_kept_off_in_a_second_spell_of_heat(lead_s):
    trial = asleep("slurm", has_sensor=True)
    for _ in range(lead_s):
        trial.tick(1.0)
    trial.room.hot_until = trial.fate.now + 100
    until(trial, lambda: trial.master.closed_queues("n1"))
    trial.room.hot_until = 0.0
    until(trial, lambda: not trial.master.closed_queues("n1"))
    trial.master.submit(2, 5)
    trial.room.hot_until = trial.fate.now + 100
    run_for(trial, 60)
    assert trial.room.machines["n1"].level == "off"


def test_a_hold_just_after_an_opening_keeps_no_job_waiting():
    trial = asleep("oar", size=3)
    trial.admin.order(Verb.WAKE, "n1")
    trial.admin.cut_in = lambda name: trial.master.is_marked(name) or trial.admin.hold(name)
    until(trial, lambda: shown(trial)["state"] == "held")
    trial.master.submit(3, 5)
    until(trial, lambda: trial.master.finished, within_s=70)


def test_a_node_that_slurm_sets_down_as_it_opens_is_not_shown_as_idle():
    trial = asleep("slurm")
    entry = trial.master.entries["n1"]

    def set_down(name):
        if not trial.master.is_marked(name):
            entry.is_down, entry.reason = True, "Not responding"

    trial.admin.cut_in = set_down
    trial.admin.order(Verb.WAKE, "n1")
    for _ in range(20):
        trial.tick(5.0)  # each with a reading
    assert "Slurm has set it down" in shown(trial)["reason"]


def test_a_signal_after_a_disable_gets_a_whole_boot_timeout():
    trial = asleep("sge", wiring="wol and force", boot_timeout_s=100)
    trial.fate.rates = {"lost wake packet": 1.0}
    trial.master.submit(2, 5)
    until(trial, lambda: trial.fate.struck["lost wake packet"])
    trial.fate.rates = {}
    trial.master.disable("n1", trial.master.queues)
    run_for(trial, 52)
    trial.master.enable("n1")
    trial.room.boot = lambda machine: trial.room.set(machine, "booting", trial.fate.now + 70)
    trial.referee.waits.advance = lambda _: None  # such a boot is longer than the referee's
    until(trial, lambda: trial.master.finished, within_s=130)
    assert not trial.host.process.alerts()


def test_a_held_node_that_an_admin_has_booted_and_opened_counts_for_jobs():
    trial = asleep("sge", size=3)
    trial.admin.order(Verb.HOLD, "n1")
    run_for(trial, 4)
    trial.admin.press_button("n1")
    until(trial, lambda: trial.room.machines["n1"].serves)
    trial.admin.undo_ours("n1")
    trial.master.submit(3, 5)
    until(trial, lambda: trial.master.finished, within_s=90)


def test_one_lost_probe_does_not_pass_for_a_boot():
    trial = asleep("slurm")
    trial.admin.order(Verb.WAKE, "n1")
    trial.fate.rates = {"ignored halt": 1.0}
    until(trial, lambda: trial.fate.struck["ignored halt"])
    trial.fate.rates = {}
    until(trial, lambda: "seen no boot" in shown(trial)["reason"])
    trial.fate.rates = {"lost probe": 1.0}
    until(trial, lambda: trial.fate.struck["lost probe"])
    trial.fate.rates = {}
    until(trial, lambda: shown(trial)["state"] == "quarantined", within_s=60)  # and not after 5 minutes


def test_why_never_says_about_to_sleep_of_a_node_that_is_kept_on():
    trial = started("sge")
    trial.fate.rates = {"ignored halt": 1.0}
    until(trial, lambda: "still on" in shown(trial)["reason"] and shown(trial)["state"] == "idle")
    trial.fate.rates = {}
    trial.admin.order(Verb.SLEEP, "n1")
    until(trial, lambda: shown(trial)["state"] == "draining")
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: not trial.room.machines["n1"].runs, within_s=60)


def test_force_is_not_used_on_a_login_where_only_the_engine_daemon_has_gone():
    trial = asleep("sge", wiring="wol and force")
    machine = trial.room.machines["n1"]
    trial.admin.order(Verb.WAKE, "n1")
    trial.fate.rates = {"ignored halt": 1.0}
    until(trial, lambda: trial.fate.struck["ignored halt"])
    trial.fate.rates = {}
    trial.room.break_down(machine, "running")
    machine.login_until = trial.fate.now + 1000
    run_for(trial, 200)
    assert machine.runs


def test_a_maintenance_that_begins_during_a_wake_on_oar_closes_the_node():
    trial = asleep("oar", size=3)
    trial.master.submit(2, 5)
    until(trial, lambda: trial.room.machines["n1"].level == "booting")
    trial.admin.order(Verb.MAINTAIN, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "ready" and trial.master.finished, within_s=120)


def test_a_node_that_an_admin_has_opened_in_its_maintenance_counts_for_jobs():
    trial = asleep("oar", size=3)
    trial.admin.order(Verb.MAINTAIN, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "ready")
    trial.admin.undo_ours("n1")
    trial.master.submit(3, 5)
    until(trial, lambda: trial.master.finished, within_s=90)


def test_a_full_disk_keeps_no_job_waiting_for_a_node_in_slurms_standby():
    trial = started("slurm", size=3)
    trial.admin.order(Verb.HOLD, "n2")
    until(trial, lambda: trial.master.entries["n1"].power == "POWER_DOWN")
    trial.host.disk.full_until = trial.fate.now + 1000
    trial.master.disable("n2", trial.master.queues)
    trial.host.kill(away_s=50)
    trial.master.submit(2, 5)
    until(trial, lambda: "n1" in trial.master.jobs[0].nodes, within_s=50)
    trial.master.enable("n2")
    until(trial, lambda: trial.master.finished, within_s=70)


def test_a_sleeper_that_an_admin_resumes_against_a_limit_boots_for_its_job():
    trial = asleep("slurm", has_sensor=True)
    trial.room.hot_until = trial.fate.now + 2000
    until(trial, lambda: trial.master.closed_queues("n1"))
    run_for(trial, 20)
    trial.master.enable("n1")
    trial.master.submit(2, 5)
    until(trial, lambda: trial.master.finished, within_s=90)


def test_a_node_that_cannot_be_reopened_keeps_no_other_from_sleeping(monkeypatch):
    trial = asleep("slurm", size=3)
    trial.admin.order(Verb.MAINTAIN, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "ready")
    undrain = slurm.Adapter.undrain

    def refuse_n1(adapter, node, *arguments, **options):
        if node == "n1":
            raise GridnapError("refused")
        undrain(adapter, node, *arguments, **options)

    monkeypatch.setattr(slurm.Adapter, "undrain", refuse_n1)
    trial.referee.idling.advance = lambda _: None  # it would ask for n1's sleep too
    trial.master.submit(99, 5)
    trial.admin.order(Verb.END_MAINTENANCE, "n1")
    trial.admin.order(Verb.WAKE, "n2")
    until(trial, lambda: shown(trial, "n2")["state"] == "idle")
    until(trial, lambda: not trial.room.machines["n2"].runs, within_s=150)


def test_oar_is_not_offered_a_dead_node_that_is_tried_again():
    trial = asleep("oar", size=3, boot_timeout_s=100)
    trial.fate.rates = {"failed boot": 1.0}
    trial.admin.order(Verb.WAKE, "n1")
    until(trial, lambda: shown(trial)["state"] == "quarantined")
    trial.fate.rates = {}
    trial.master.submit(99, 5)
    trial.admin.order(Verb.WAKE, "n1")
    run_for(trial, 40)
    assert (shown(trial)["state"], bool(trial.master.closed_queues("n1"))) == ("waking", True)


def test_a_restart_does_not_forget_that_a_node_has_booted(monkeypatch):
    trial = asleep("slurm")
    trial.referee.waits.advance = lambda _: None  # here it is Slurm that keeps the job waiting
    trial.master.submit(2, 5)
    until(trial, lambda: trial.room.machines["n1"].level == "booting")
    monkeypatch.setattr(trial.master, "_follow", lambda *_: None)
    until(trial, lambda: trial.room.machines["n1"].serves)
    run_for(trial, 10)
    booted_at = trial.room.machines["n1"].since
    trial.room.machines["n1"].stuck_at = trial.fate.now
    trial.host.kill(away_s=295)
    run_for(trial, 340)
    assert (trial.room.machines["n1"].level, trial.room.machines["n1"].since) == ("running", booted_at)
