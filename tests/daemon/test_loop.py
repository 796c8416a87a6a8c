"""The loop's own guards, whatever a step decides."""

import pytest

from controller import cycle
from controller.allocator.node import observe
from controller.daemon.loop import StepError
from controller.errors import GridnapError
from controller.model.actions import Drain, Outcome, Probe, SwitchOff, SwitchOn
from controller.settings.schema import Settings
from tests.simulation import Simulation

ACTIONS = [
    Drain("main", "n1", frozenset({"all.q"}), for_sleep=True),
    SwitchOff("main", "n1", "command"),
    SwitchOn("main", "n2", "command"),
    Probe("main", "n3"),
]


def outcomes_of_actions(sim, monkeypatch):
    outcomes, waiting = [], [ACTIONS]

    def step(_, inputs, __):
        outcomes.extend(inputs.outcomes)
        return cycle.Decisions(actions=waiting.pop() if waiting else [])

    monkeypatch.setattr(cycle, "step", step)
    sim.run(3)
    return {type(outcome.action): outcome.error for outcome in outcomes}


def test_a_dry_run_refuses_all_but_probes(monkeypatch):
    sim = Simulation(top="dry_run = true")
    refused = dict.fromkeys([Drain, SwitchOff, SwitchOn], "this is a dry run")
    assert outcomes_of_actions(sim, monkeypatch) == refused | {Probe: ""}
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == ([], False)


def test_what_the_journal_could_not_hold_is_refused_but_wakes_go_on(monkeypatch):
    def write(*_):
        raise GridnapError("the disk is full")

    sim = Simulation()
    sim.disk.write = write
    refused = dict.fromkeys([Drain, SwitchOff], "the journal cannot be written: the disk is full")
    assert outcomes_of_actions(sim, monkeypatch) == refused | {SwitchOn: "", Probe: ""}
    assert sim.world.switchings == [("on", "n2", "command")]


def test_a_bug_in_a_step_is_named(monkeypatch):
    monkeypatch.setattr(cycle, "step", lambda *_: 1 / 0)
    with pytest.raises(StepError, match="ZeroDivisionError"):
        Simulation().tick()


def test_a_step_that_raises_loses_no_outcome_of_any_cluster(monkeypatch):
    group = {"sleep": "command", "wake": "command", "commands": {"sleep": ["x"], "wake": ["x"]}}
    clusters = [{"name": name, "engine": "sge", "nodes": {"names": f"{name}1", **group}} for name in "ab"]
    state = cycle.start(Settings.model_validate({"cluster": clusters}), {}, dict.fromkeys("ab"), "head", 1.0)
    node = state["b"].cluster.nodes["b1"]
    node.in_flight = SwitchOn("b", "b1", "command")
    monkeypatch.setattr(observe, "take_reading", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cycle.step(state, cycle.Inputs(outcomes=[Outcome(node.in_flight, 2.0)]), 2.0)
    assert (node.in_flight, node.state.result.finished_at) == (None, 2.0)
