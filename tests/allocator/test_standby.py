"""The allocator under engines that have a standby state and plan for themselves, with faults that a lab is slow at."""

import dataclasses
import itertools
import math

import pytest

from controller.allocator.node.states import EnteringStandby, VerifyingEmpty
from controller.model.demand import Demand
from controller.model.jobs import Booking
from controller.model.snapshot import Standby
from controller.replay.cluster import SimulatedCluster
from tests.simulation import BOOT_S, COMMANDS, FaultyCluster, Simulation


class PlanningCluster(FaultyCluster):
    """It books each waiting job on the first parked node that it may use, whoever parked that."""

    needs_boot = False

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.standby = dict.fromkeys(self.nodes, Standby.NO)
        self.others, self.shelved, self.called_at = set(), set(), {}
        self.is_stuck = self.suspends = self.ignores_calls = False
        self.due_in_s = 0

    def _is_heard(self, node, now):
        name = next(name for name, own in self.nodes.items() if own is node)
        if self.standby[name] is Standby.CALLED and self.called_at[name] < node.up_at <= now and not self.suspends:
            self.standby[name] = Standby.NO
        return self.standby[name] is Standby.NO

    def _start(self, job, now):
        return now >= job.submitted_epoch_s + self.due_in_s and super()._start(job, now)

    def read(self):
        plain = super().read()
        free = [name for name, node in self.nodes.items() if not node.closed and not node.jobs]
        parked = [name for name in free if self.standby[name] is not Standby.NO]
        places = [name for name in free if name not in parked] if self.due_in_s else []
        jobs = [
            dataclasses.replace(job, booking=Booking({place: job.submitted_epoch_s + self.due_in_s}) if place else None)
            for job in plain.jobs
            for place in [not job.started_tasks and next(iter(places + parked), None)]
        ]
        nodes = {
            name: dataclasses.replace(
                node,
                standby=self.standby[name],
                is_settled=not (self.is_stuck and node.closed_queues),
                **({"open_queues": frozenset(), "disabled": "an admin parked it"} if name in self.others else {}),
            )
            for name, node in plain.nodes.items()
        }
        return dataclasses.replace(plain, nodes=nodes, jobs=tuple(jobs), has_standby=True, needs_boot=self.needs_boot)

    def matcher(self, snapshot, cached_load_values):
        return lambda job: Demand((), lambda: "not planned", can_stand_in=lambda booked, other: other != "n2")

    def enter_standby(self, node, *, beside_admins=False):
        assert self.nodes[node].closed and not self.nodes[node].jobs
        self.standby[node] = Standby.PARKED

    def request_power_up(self, node):
        if not self.ignores_calls:
            self.standby[node], self.called_at[node] = Standby.CALLED, self._now()

    def exclude_from_scheduling(self, node, *, is_final):
        self.shelved.add(node)
        self.nodes[node].closed = True
        return True

    def undrain(self, node, queues, *, keep_mark, job_waits):
        super().undrain(node, queues, keep_mark=keep_mark, job_waits=job_waits)
        if not (keep_mark or self.needs_boot):
            assert self.answers(node), f"{node} left standby before it was up"
            self.standby[node] = Standby.NO

    def switch_off(self, node, method):
        assert self.standby[node] is not Standby.NO, f"{node} lost power outside standby"
        was_closed, self.nodes[node].closed = self.nodes[node].closed, True
        super().switch_off(node, method)
        self.nodes[node].closed = was_closed


class BootingCluster(PlanningCluster):
    needs_boot = True


class OarLike(Simulation):
    world_kind = PlanningCluster


class SlurmLike(Simulation):
    world_kind = BootingCluster


both = pytest.mark.parametrize("kind", [OarLike, SlurmLike])


@both
def test_a_planned_start_is_met_and_its_boot_delays_nothing(kind):
    sim = kind().all_asleep()
    sim.world.due_in_s = 1000
    job = sim.submit()
    assert sim.run(700).signalled() == []
    sim.run(299)
    assert (sim.signalled(), sim.states()["n1"], sim.reason("n1")) == (["n1"], "idle", f"kept for job {job}")
    assert sim.run(30).delays() == [(job, 0.0)]


@both
def test_a_restart_at_any_moment_of_a_sleep_and_a_wake_strands_nothing(kind):
    for moment in [*range(58, 84), *range(200, 215), *range(298, 312)]:
        sim = kind("n1")
        sim.run(min(moment, 200))
        job = sim.submit() if moment >= 200 else None
        sim.run(max(moment - 200, 0)).restart(actions_happened=moment % 2 == 0, down_s=20)
        job = job or sim.submit()
        sim.until(lambda sim=sim: sim.world.running, 600)
        assert not sim.events("wake-failed"), moment


@both
def test_one_lost_probe_does_not_make_a_running_node_a_sleeper(kind):
    sim = kind("n1", COMMANDS.replace(', status = ["x"]', ""))
    answers, losses = sim.world.answers, [False]
    sim.world.answers = lambda node: losses.pop() if losses and sim.state_of(node) is EnteringStandby else answers(node)
    sim.until(lambda: sim.states()["n1"] == "asleep")
    sim.run(30)  # its shutdown
    assert (losses, sim.off()) == ([], ["n1"])


@pytest.mark.parametrize("after_s", range(1, 9))
def test_a_node_that_goes_off_before_our_halt_is_woken_when_the_engine_calls_for_it(after_s):
    sim = SlurmLike("n1", COMMANDS.replace(', status = ["x"]', ""))
    sim.takes_s["Probe"] = 2
    sim.until(lambda: sim.state_of("n1") is EnteringStandby)
    SimulatedCluster.switch_off(sim.world, "n1", "hand")
    sim.run(after_s).submit()
    sim.world.request_power_up("n1")
    sim.until(lambda: sim.world.running, 3 * BOOT_S)


@both
def test_nodes_get_to_sleep_where_a_reading_outlasts_the_vetoes(kind):
    sim = kind("n1")
    sim.takes_s["Reading"] = 40
    sim.until(sim.off, 900)


def test_a_stand_in_that_starts_nothing_is_not_followed_by_the_whole_room():
    sim = OarLike()
    sim.world.others, sim.world.standby["n1"], sim.world.nodes["n1"].up_at = {"n1"}, Standby.PARKED, math.inf
    sim.until(lambda: len(sim.off()) == 4)
    job = sim.run(20).submit()
    sim.world.declines.add(job)
    sim.run(10)
    assert sim.verdict(job) == "the engine plans it on n1, but an admin parked it; it waits for n3 to wake"
    sim.until(lambda: sim.events("back-off"))
    assert "wakes nothing for another" in sim.run(60).verdict(job)
    assert sim.signalled() == ["n3"]


def test_a_server_that_applies_no_change_gets_its_node_back_and_a_rest():
    sim = OarLike("n1")
    sim.world.is_stuck = True
    sim.until(lambda: sim.events("roll-back"))
    assert "is its server running?" in sim.events("roll-back")[0].reason
    sim.run(10)
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == ([], False)


def test_a_late_node_is_shelved_once_so_that_an_admin_can_undo_it():
    sim = OarLike("n[1-2]").all_asleep()
    sim.world.ignores.add(("n1", "on"))
    sim.submit()
    sim.until(lambda: sim.world.running)
    assert (sim.world.shelved, sim.run(30).states()) == ({"n1"}, {"n1": "quarantined", "n2": "busy"})
    sim.world.nodes["n1"].closed = False
    assert not sim.run(600).world.nodes["n1"].closed


@both
def test_a_login_just_after_the_close_still_stops_the_halt(kind):
    sim = kind("n1")
    sim.until(lambda: sim.state_of("n1") is VerifyingEmpty)
    sim.world.vetoes["n1"] = "bob is logged in"
    assert "bob is logged in" in sim.run(200).reason("n1")
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == ([], kind is SlurmLike)
    sim.world.vetoes.clear()
    sim.all_asleep()


def test_no_signal_goes_out_before_the_engine_has_called_the_node_unless_an_admin_insists():
    sim = SlurmLike("n1").all_asleep()
    sim.world.ignores_calls = True
    sim.submit()
    assert sim.run(600).signalled() == []
    assert sim.order("wake", "n1").accepted == ["n1"]
    assert sim.run(5).signalled() == ["n1"]


def test_a_node_that_has_booted_is_never_halted_for_being_slow_to_report_it():
    sim = SlurmLike("n[1-2]").all_asleep()
    sim.world.suspends = True
    sim.submit()
    assert "it answers, but the engine has seen no boot" in sim.run(BOOT_S + 200).reason("n1")
    sim.world.suspends = False
    sim.until(lambda: sim.world.running, 20)
    assert sim.world.switchings == [("on", "n1", "command")] * len(sim.world.switchings)


@pytest.mark.parametrize("loses_probes", [False, True])
def test_a_node_whose_boot_the_engine_never_sees_is_set_aside(loses_probes):
    sim = SlurmLike("n1").all_asleep()
    sim.world.suspends = True
    sim.submit()
    sim.run(BOOT_S + 10)
    answers, arrivals = sim.world.answers, itertools.cycle([True] * 15 + [not loses_probes])
    sim.world.answers = lambda node: next(arrivals) and answers(node)
    assert "the engine still waits for it to boot" in sim.run(20 * BOOT_S).reason("n1")
    assert (sim.states(), sim.world.shelved) == ({"n1": "quarantined"}, {"n1"})


@both
def test_a_node_that_someone_drains_and_switches_off_in_mid_sleep_stays_off(kind):
    sim = kind("n1")
    sim.until(lambda: sim.state_of("n1") is EnteringStandby)
    sim.tick()
    sim.world.others.add("n1")
    sim.world.nodes["n1"].up_at = math.inf
    assert sim.run(900).signalled() == []


@both
def test_a_held_sleeper_draws_no_job_until_unhold(kind):
    sim = kind("n1").all_asleep()
    sim.order("hold", "n1")
    job = sim.run(10).submit()
    assert (sim.run(300).verdict(job), sim.world.switchings) == ("not planned; n1 cannot take it while held", [])
    sim.order("unhold", "n1")
    sim.until(lambda: sim.world.running, 2 * BOOT_S)


def test_a_halt_that_fails_reopens_the_node_or_where_only_a_boot_can_keeps_jobs_off_it():
    for kind, state in ((OarLike, "idle"), (SlurmLike, "quarantined")):
        sim = kind("n1")
        sim.world.ignores.add(("n1", "off"))
        sim.until(lambda sim=sim: sim.events("halt-failed"))
        assert sim.run(120).states() == {"n1": state}
        assert len(sim.world.switchings) == 1


@both
def test_a_sleeper_that_the_engine_takes_for_awake_is_woken_before_a_job_fails_on_it(kind):
    sim = kind("n[1-2]").all_asleep()
    sim.world.standby["n2"] = Standby.NO
    assert sim.run(10).signalled() == ["n2"]
