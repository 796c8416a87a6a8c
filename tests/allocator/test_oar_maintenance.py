"""An admin's `oarnodesetting -m on` and `-m off` on a node that gridnap has off, with the real adapter."""

import dataclasses

import pytest

from controller.allocator.node.states import Asleep, Booting, Drained, PoweringOff
from controller.model.orders import Verb
from tests.campaign.oar import FOR_EVER
from tests.campaign.sites import Site
from tests.campaign.trial import Trial


def run_for(trial, seconds):
    for _ in range(seconds):
        trial.tick(1.0)


def phase(trial):
    return type(trial.host.process.state["main"].cluster.nodes["n1"].state)


def until(trial, wanted):
    for _ in range(600):
        run_for(trial, 1)
        if phase(trial) is wanted:
            return
    pytest.fail(f"n1 is {phase(trial)}, and never {wanted}")


def switches(trial):
    return tuple(trial.master.rows["n1"][name] for name in ("state", "available_upto", "last_available_upto"))


@pytest.fixture
def trial():
    trial = Trial(1, Site("oar"))
    run_for(trial, 900)  # for the proofs
    assert phase(trial) is Asleep
    return trial


def bring_to(trial, state):
    if state == "halting":
        trial.admin.order(Verb.WAKE, "n1")
        until(trial, PoweringOff)
    elif state in ("waking", "in our maintenance"):
        trial.admin.order(Verb.WAKE if state == "waking" else Verb.MAINTAIN, "n1")
        until(trial, Booting)
    elif state.startswith("held"):
        trial.admin.order(Verb.HOLD, "n1")
        run_for(trial, 30 if state == "held" else 0)
    elif state == "drained by an earlier release":
        trial.master.rows["n1"] |= {"drain": "YES", "gridnap": "ours%drain%absent"}
    trial.admin.order(Verb.PAUSE)


STATES = "asleep", "halting", "waking", "held", "held just now", "in our maintenance", "drained by an earlier release"


@pytest.mark.parametrize("state", STATES)
def test_m_off_opens_no_node_that_is_down_and_the_job_runs_after_its_boot(trial, state):
    master = trial.master
    bring_to(trial, state)
    master.maintenance_on("n1")
    run_for(trial, 8 if state in ("waking", "in our maintenance") else 600)
    assert (switches(trial), master.machines["n1"].runs) == (("Absent", 0, 1), False)

    master.maintenance_off("n1")
    master.submit(len(master.machines), 5)
    for second in range(900):
        assert master.machines["n1"].runs or not master.takes_jobs("n1")
        if second == 200:
            trial.admin.order(Verb.UNHOLD if state.startswith("held") else Verb.END_MAINTENANCE, "n1")
        run_for(trial, 1)
    assert (master.finished, switches(trial), master.is_marked("n1")) == (1, ("Alive", FOR_EVER, FOR_EVER), False)


def test_m_on_outlasts_a_boot_by_hand_and_then_has_its_own_value_back(trial):
    trial.master.maintenance_on("n1")
    run_for(trial, 30)
    assert switches(trial) == ("Absent", 0, 1)
    trial.admin.press_button("n1")
    run_for(trial, 900)
    assert (switches(trial), trial.master.is_marked("n1")) == (("Absent", 0, FOR_EVER), False)
    assert trial.master.machines["n1"].runs


def test_our_maintenance_sets_no_node_absent_whose_state_is_not_understood(trial, monkeypatch):
    trial.admin.order(Verb.MAINTAIN, "n1")
    until(trial, Drained)
    run_for(trial, 60)
    plain = trial.master.snapshot

    def garbled():
        snapshot = plain()
        node = dataclasses.replace(snapshot.nodes["n1"], trouble="it has an unknown state")
        return dataclasses.replace(snapshot, nodes={**snapshot.nodes, "n1": node})

    trial.master.maintenance_on("n1")
    trial.master.maintenance_off("n1")
    with monkeypatch.context() as patch:
        patch.setattr(trial.master, "snapshot", garbled)
        run_for(trial, 60)
    assert switches(trial)[:2] == ("Alive", 1)
    run_for(trial, 60)
    assert switches(trial)[:2] == ("Absent", 1)
