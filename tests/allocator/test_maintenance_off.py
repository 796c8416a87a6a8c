"""`maintenance --off`, `release` of named nodes, and `wake` on a range."""

import pytest

from controller.model.orders import Order, Verb
from tests.allocator.failing import Site
from tests.allocator.test_no_daemon import Alone, call
from tests.allocator.test_standby import SlurmLike
from tests.campaign.test_findings import asleep, run_for, shown, started, until
from tests.simulation import BOOT_S


def test_jobs_end_first_and_then_nothing_wakes_the_nodes_until_the_time_is_up():
    site = Site("n[1-3]", max_asleep='"10m"', stage_size=1).all_asleep()
    site.submit(run_s=200)
    site.until(lambda: site.world.running)
    site.order("pause")
    site.tick([Order(Verb.MAINTAIN_OFF, "root", ("n1", "n2", "n3"), until_epoch_s=site.now + 1000)])
    assert site.run(30).field("maintenance") == {"n1": "draining", "n2": "off", "n3": "off"}
    site.until(lambda: set(site.field("maintenance").values()) == {"off"})
    site.submit()
    site.restart()
    assert site.order("release").refused.keys() == site.order("maintenance", "n[1-3]").refused.keys() == {*site.off()}
    saved_joules = site.saved_joules()
    assert (site.run(700).signalled(), len(site.off()), site.saved_joules()) == (["n1"], 3, saved_joules)
    assert set(site.field("condition").values()) == {"held"}
    site.until(lambda: not site.closed(), 200 + 3 * BOOT_S)
    assert (site.off(), len(site.world.running)) == ([], 1)


def test_a_login_keeps_a_node_on_a_disable_outlasts_it_and_one_switched_on_by_hand_stays_on():
    site = Site("n[1-3]", idle='"9h"').run(5)
    site.world.vetoes["n1"], site.world.nodes["n2"].disabled = "alice is logged in", True
    site.order("maintenance-off", "n[1-3]")
    assert site.run(90).field("maintenance") == {"n1": "on", "n2": "off", "n3": "off"}
    assert "it stays on, as alice is logged in" in site.reason("n1")
    site.world.vetoes.clear()
    site.world.switch_on("n3", "hand")
    assert site.run(300).field("maintenance") == {"n1": "off", "n2": "off", "n3": "ready"}
    site.order("end-maintenance", "n[1-3]")
    assert (site.run(2 * BOOT_S).off(), site.closed()) == (["n2"], ["n2"])


def test_a_node_that_was_down_already_is_brought_back_too():
    site = Site("n[1-2]", idle='"9h"').run(5)
    site.world.cut_power("n1")
    site.order("maintenance-off", "n1")
    assert site.run(60).field("maintenance")["n1"] == "off"
    site.order("end-maintenance", "n1")
    site.until(lambda: site.states()["n1"] == "idle", 2 * BOOT_S)


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
def test_it_follows_a_plain_maintenance_and_an_enable_in_the_engine_does_not_end_it(engine):
    trial = asleep(engine)
    trial.admin.order(Verb.MAINTAIN, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "ready")
    trial.admin.order(Verb.MAINTAIN_OFF, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "off")
    trial.admin.disable("n1")
    run_for(trial, 30)
    trial.admin.enable("n1")
    run_for(trial, 30)
    trial.master.submit(2, 5)
    run_for(trial, 300)
    assert (trial.room.machines["n1"].level, trial.master.finished) == ("off", 0)
    trial.admin.order(Verb.END_MAINTENANCE, "n1")
    until(trial, lambda: trial.master.finished)


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
@pytest.mark.parametrize(("gap_s", "last"), [(30, "enable"), (0, "end")])
def test_a_node_that_the_admin_has_drained_first_goes_off_and_stays_drained(engine, gap_s, last):
    trial = started(engine)
    run_for(trial, 3)
    trial.admin.disable("n1")
    trial.master.disable("n1", trial.master.queues)
    run_for(trial, gap_s)
    trial.admin.order(Verb.MAINTAIN_OFF, "n1")
    until(trial, lambda: shown(trial)["maintenance"] == "off")
    assert not [line for _, line in trial.fate.story if "roll-back" in line]
    trial.master.submit(2, 5)
    if last == "enable":
        trial.admin.order(Verb.END_MAINTENANCE, "n1")
    run_for(trial, 120)
    assert (trial.room.machines["n1"].level, bool(trial.master.disabled_queues("n1"))) == ("off", True)
    trial.admin.enable("n1")
    if last == "end":
        run_for(trial, 120)
        assert trial.room.machines["n1"].level == "off"
        trial.admin.order(Verb.END_MAINTENANCE, "n1")
    until(trial, lambda: trial.master.finished)


def test_a_call_of_the_engine_wakes_it_neither_with_a_daemon_nor_without(tmp_path):
    sim = SlurmLike("n[1-2]").all_asleep()
    sim.order("maintenance-off", "n1")
    sim.run(30)
    call(sim, "n1")
    assert sim.run(60).signalled() == []
    sim.world.nodes["n1"].closed = False
    sim.world.exclude_from_scheduling = lambda node, is_final: False  # as for a job that cannot be requeued
    call(sim, "n2")
    assert Alone(sim, tmp_path).run(60) == ["n2"]


def test_a_range_skips_held_nodes_and_one_named_alone_is_woken():
    site = Site(idle='"5m"').all_asleep()
    site.order("hold", "n1")
    site.order("maintenance-off", "n2")
    assert site.order("wake", "n[1-3]").refused == {
        "n1": "skipped, as it is held by root; name a node alone to wake it",
        "n2": "skipped, as it is kept off for maintenance; name a node alone to wake it",
    }
    assert site.run(20).signalled() == ["n3"]
    site.order("wake", "n1")
    site.order("wake", "n2")
    assert (site.run(2 * BOOT_S).off(), site.field("maintenance")["n2"]) == (["n4"], "ready")


@pytest.mark.parametrize("ending", ["resume", "unhold"])
def test_released_nodes_alone_wake_and_stay_on_while_the_others_still_sleep(ending):
    site = Site("n[1-3]").all_asleep()
    site.order("hold", "n3")
    reply = site.order("release-nodes", "n1,n3")
    assert (reply.accepted, list(reply.refused), site.run(2 * BOOT_S).signalled()) == (["n1"], ["n3"], ["n1"])
    site.restart()
    site.submit(slots=4, run_s=10)
    assert (site.run(400).off(), site.closed(), site.world.waiting) == (["n2", "n3"], ["n2", "n3"], [])
    site.order(ending, "n1" * (ending == "unhold"))
    assert (len(site.run(120).off()), site.states()["n3"]) == (3, "held")


def test_a_job_that_the_engine_will_not_take_back_gets_its_boot_before_the_node_is_kept_off():
    sim = SlurmLike("n1").all_asleep()
    sim.world.exclude_from_scheduling = lambda node, is_final: False
    call(sim, "n1")
    sim.read_soon()
    sim.order("maintenance-off", "n1")
    assert (sim.run(20).signalled(), sim.status()["nodes"][0]["maintenance"]) == (["n1"], "waking")
    del sim.world.exclude_from_scheduling
    sim.until(lambda: sim.status()["nodes"][0]["maintenance"] == "off")
