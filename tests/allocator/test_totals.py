"""The totals of nodes, slots and watts add up, whatever state each node is in."""

import collections
import dataclasses
import random

import pytest

from controller import cycle, status
from controller.allocator.node.moves import MOVES
from controller.allocator.node.states import VerifiedEmpty
from controller.cli.status import status_lines
from controller.model.history import NodeState
from controller.model.snapshot import EngineNode
from controller.webstatus.metrics import _capacity_metrics
from tests.campaign.sites import IDLE_WATTS
from tests.campaign.trial import Trial
from tests.reports.test_reports import Account, site
from tests.simulation import COMMANDS, Simulation

GROUP = COMMANDS + "\nwatts = { idle = 100, busy = 300, off = 10 }"


def judge_totals(state, idle_watts):
    run = state["main"]
    whole = status.describe(state, [])
    [cluster], nodes = whole["clusters"], whole["nodes"]
    counted = [cluster[f"machines_{kind}"] for kind in ("on", "asleep", "other")]
    assert sum(counted) == sum(cluster["states"].values()) == len(nodes) and min(counted) >= 0
    slots = {kind: cluster[f"slots_{kind}"] for kind in ("used", "wasted", "asleep", "other")}
    assert sum(slots.values()) == sum(node["slots"] for node in nodes) and min(slots.values()) >= 0
    assert cluster["watts"] == pytest.approx(sum(node["watts"] for node in nodes))
    assert cluster["always_on_watts"] == pytest.approx(cluster["watts"] + cluster["saved_watts"])
    if not cluster["blindness"]:
        unsaved = sum(not node.sleep.is_halted_by_us for node in run.cluster.nodes.values())
        assert cluster["always_on_watts"] >= idle_watts * (len(nodes) - cluster["machines_other"] - unsaved) - 1e-6
        shown = cluster["states"]
        assert shown["asleep"] <= cluster["machines_asleep"] <= shown["asleep"] + shown["held"]
        assert cluster["machines_other"] <= shown["held"] + shown["quarantined"] + shown["unknown"]
    figures = status.node_figures(run, list(run.cluster.nodes))
    assert sum(own["watts"] or 0 for own in figures) == pytest.approx(cluster["watts"])
    scraped = {own.name: sum(sample.value for sample in own.samples) for own in _capacity_metrics([cluster], figures)}
    assert scraped["gridnap_nodes"] == scraped["gridnap_nodes_by_condition"] == len(nodes)
    assert scraped["gridnap_slots"] == sum(slots.values())
    return cluster


def put_into(node, kind, chance):
    """With any mix of what stands beside the state."""

    def maybe(share=0.5):
        return chance.random() < share

    proof = {own.name: VerifiedEmpty(0.0) for own in dataclasses.fields(kind) if own.name == "proof"}
    node.state = kind(since=node.observed.missed_at + chance.choice([-1, 1]), **proof)
    node.sleep.is_halted_by_us = maybe(0.8)
    node.intent.hold, node.history.quarantine = "root" * maybe(0.3), "it failed" * maybe(0.2)
    node.observed.usable_queues, node.observed.is_silent = frozenset(["all.q"] * maybe(0.8)), maybe(0.2)
    slots, used = chance.choice([0, 1, 4, 4]), chance.choice([0, 0, 1, 6])
    seen = EngineNode(node.name, frozenset(), frozenset(), maybe(0.7), bool(used) or maybe(0.1), slots, used)
    node.observed.engine = seen if maybe(0.9) else None


def test_they_add_up_for_every_mix_of_states():
    sim, chance, shown = Simulation("n[1-6]", GROUP).run(2), random.Random(14), collections.Counter()
    for kind in [*MOVES] * 20:
        for node in sim.cluster.nodes.values():
            put_into(node, kind if node.position % 2 else chance.choice([*MOVES]), chance)
        sim.cluster.index.unmetered |= sim.cluster.nodes
        cycle._account(sim.state["main"])
        shown.update(judge_totals(sim.state, 100)["states"])
    assert set(+shown) == set(NodeState)


@pytest.mark.parametrize("seed", range(6))
def test_they_add_up_after_every_step_of_a_storm_of_faults(seed):
    class Judged(Trial):
        def tick(self, elapsed_s):
            super().tick(elapsed_s)
            if self.host.is_awake and self.host.process.state["main"].cluster.reading:
                judge_totals(self.host.process.state, IDLE_WATTS)

    Judged(seed)._storm()


def totals(sim):
    cluster = judge_totals(sim.state, 100)
    keys = "machines_on", "machines_asleep", "machines_other", "slots_asleep", "watts", "always_on_watts"
    return tuple(cluster[key] for key in keys)


@pytest.mark.parametrize("how", ["held", "disabled"])
def test_a_sleeper_that_an_admin_keeps_off_stays_in_every_total(how, tmp_path):
    sim = Simulation(group=GROUP).all_asleep()
    before = totals(sim)
    if how == "held":
        sim.order("hold", "n[1-2]")
    for name in ("n1", "n2"):
        sim.world.nodes[name].disabled = how == "disabled"
    start_s = sim.run(10).now
    assert list(sim.run(3600).states().values()).count("held") == 2
    assert totals(sim) == before == (0, 4, 0, 8, 40, 400)
    account = Account(site(tmp_path))
    account.write(*sim.spans())
    report = account.report(start_s, sim.now, now_s=sim.now)
    found = [report[key] for key in ("used_kwh", "saved_kwh", "always_on_kwh", "recovered_share")]
    assert found == pytest.approx([0.04, 0.36, 0.4, 0.9])
    assert sum(row["saved_kwh"] for row in report["states"]) == pytest.approx(0.36)
    assert report["unconfirmed_saved_kwh"] == pytest.approx(0.18 if how == "held" else 0), "a hold stops the probes"


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_held_sleeper_that_someone_switches_on_is_on_and_saves_nothing(is_stopped):
    sim = Simulation("n1", GROUP).all_asleep()
    sim.order("hold", "n1")
    sim.world.switch_on("n1", "hand")
    if is_stopped:
        sim.restart(down_s=200)
    assert totals(sim.run(120)) == (1, 0, 0, 0, 100, 100)


def test_a_hold_just_after_the_halt_finds_it_asleep_though_the_engine_has_not_missed_it():
    sim = Simulation("n1", GROUP)
    sim.until(lambda: sim.states()["n1"] == "asleep")
    sim.order("hold", "n1")
    assert sim.cluster.nodes["n1"].is_responding
    assert totals(sim.run(1)) == (0, 1, 0, 2, 10, 100)


@pytest.mark.parametrize("is_held", [False, True])
def test_a_sleeper_that_the_engine_no_longer_has_counts_for_nothing_until_it_is_back(is_held):
    sim = Simulation("n[1-2]", GROUP).all_asleep()
    if is_held:
        sim.order("hold", "n2")
    read = sim.world.read
    sim.world.read = lambda: (snapshot := read(), snapshot.nodes.pop("n2"))[0]
    before = sim.run(10).saved_joules()
    assert totals(sim) == (0, 1, 1, 2, 10, 100)
    assert sim.run(100).saved_joules() - before == pytest.approx(100 * 90)
    assert (sim.states()["n2"], cycle.sample(sim.state["main"]).machines_other) == ("held" if is_held else "unknown", 1)
    assert sim.status()["nodes"][1]["condition"] == ("held" if is_held else "unknown")
    assert "0 on, 1 asleep, 1 other;" in "\n".join(status_lines(sim.status() | {"simulated": False}))
    sim.restart()
    assert totals(sim.run(10)) == (0, 1, 1, 2, 10, 100)
    sim.world.read = read
    assert totals(sim.run(10)) == (0, 2, 0, 4, 20, 200)
