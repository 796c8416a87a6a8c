"""What the demo's cluster makes the real loop do, on a clock that the test moves."""

import tomllib

import pytest

from controller.daemon.demo import site
from controller.daemon.demo.faults import EVERY_S, Faults
from controller.model.history import Event
from controller.replay.demo_cluster import DemoCluster
from controller.replay.site import USUAL_BOOT_S
from controller.replay.workload import synthetic_jobs
from controller.settings.schema import Settings
from tests.simulation import Simulation
from tests.support import IS_THOROUGH

MINUTE_S = 3600  # a real one, at the default speed


class DemoSimulation(Simulation):
    def __init__(self, seed):
        super().__init__()
        self.settings = Settings.model_validate(tomllib.loads(site.SETTINGS.replace('"simulated"', '"main"')))
        slots = dict.fromkeys(self.settings.clusters[0].groups, site.SLOTS_PER_NODE)
        jobs = synthetic_jobs(seed, self.now, site.SLOTS_PER_NODE, site.QUIET_S)
        self.world = DemoCluster(slots, jobs, lambda: self.now)
        self.world.submit("a sample", "alice", nodes=1, cores=1, run_s=10**6, limit_s=None)
        self._start({})
        for node in self.cluster.nodes.values():
            node.history.boot_s = USUAL_BOOT_S
        self.faults = Faults(self.world, self.cluster)

    def tick(self, orders=()):
        decisions = super().tick(orders)
        self.faults.after_cycle()
        self.now += 2  # the demo's own cycles are seconds apart too
        return decisions

    def lasting(self, seconds):
        end = self.now + seconds
        self.until(lambda: self.now >= end, int(seconds))
        return self

    def logged(self, action):
        return [(row.node, row.reason) for row in self.rows if isinstance(row, Event) and row.action == action]


@pytest.mark.parametrize("seed", range(10) if IS_THOROUGH else [7, 1])
def test_packing_a_failed_wake_and_a_repair_come_within_a_minute(seed):
    sim = DemoSimulation(seed).lasting(MINUTE_S)
    assert sim.logged("pack")
    [(unwoken, why)] = sim.logged("quarantine")
    assert "its power was still off" in why
    [broken] = [node for node, what in sim.logged("repair") if what.startswith("clearing its error")]
    ended = {(unwoken, "its wake has worked, so its quarantine is over"), (broken, "it works again")}
    assert set(sim.logged("repaired")) == ended
    assert not (sim.world.in_error or sim.world.stuck_off)


@pytest.mark.timeout(1200)
def test_the_faults_come_again_and_never_need_a_person():
    rounds = 17 if IS_THOROUGH else 1  # over a day, after which a node may fail again
    sim = DemoSimulation(7).lasting(rounds * EVERY_S + 1.5 * MINUTE_S)
    assert len(sim.logged("wake-failed")) > rounds / 2 + 0.5
    assert len([what for _, what in sim.logged("repair") if "clearing" in what]) > rounds / 2 + 0.5
    assert sim.logged("repair-failed") == sim.logged("common-fault") == []


@pytest.mark.parametrize("verb", ["wake", "release"])
def test_a_wake_that_a_person_orders_does_not_fail(verb):
    sim = DemoSimulation(7)
    sim.until(lambda: sim.world.stuck_off)
    node = sim.world.stuck_off
    sim.lasting(40).order(verb, node * (verb == "wake"))  # by now both its signals are lost
    sim.until(lambda: sim.states()[node] in ("idle", "busy"))
    assert node not in dict(sim.logged("wake-failed"))
