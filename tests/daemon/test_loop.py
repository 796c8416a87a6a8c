"""The loop's own guards, whatever a step decides."""

import pytest

from controller import cycle
from controller.daemon.loop import StepError
from controller.errors import GridnapError
from controller.model.actions import Drain, Probe, SwitchOff, SwitchOn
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
