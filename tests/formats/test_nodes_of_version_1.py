"""Version 1 of the state file had one flat record for a node. Each of its phases opens as the right typed state."""

import contextlib
import json
import sqlite3

import pytest

from controller.allocator.node import states
from controller.allocator.node.node import NodeRecord
from controller.allocator.node.parts import Fault, History, Intent, Loan, Maintenance, OurChanges, Tries
from controller.daemon.journal import Journal
from controller.errors import GridnapError
from controller.state.store import FILE_NAME, FORMAT_VERSION, Key, StateStore
from tests import formats
from tests.simulation import Simulation

# The fixture has a node in each phase, and n0, in which no field has its default.
PHASES = {
    "up": states.Up,
    "vetting": states.CheckingVetoes,
    "closing": states.Draining,
    "checking": states.VerifyingEmpty,
    "parking": states.EnteringStandby,
    "halting": states.PoweringOff,
    "asleep": states.Asleep,
    "guarding": states.PreparingWake,
    "waking": states.Booting,
    "opening": states.Reopening,
    "lost": states.WakeFailed,
    "repairing": states.Repairing,
    "cordoned": states.Drained,
}
PROOF = states.VerifiedEmpty(3.25)
SLEEP = states.Sleep(True, True, True, 11.25, True, True, 12, {"memo key": "memo é"})


@pytest.fixture
def store(tmp_path):
    formats.load_sqlite("state-1.sql", tmp_path / FILE_NAME)
    return StateStore(tmp_path)


def stored(store):
    return {key.name: json.loads(text) for key, text in store.records("node").items()}


def opened(store):
    return Journal(store, "new").records()["main"].nodes


def version_of(folder):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("phase", PHASES)
def test_each_phase_opens_as_its_state(store, phase):
    [name] = [name for name, old in stored(store).items() if old["phase"] == phase and name != "n0"]
    record = opened(store)[name]
    assert (type(record.state), record.state.since) == (PHASES[phase], formats.START_S)
    assert record.ours == OurChanges(frozenset({"all.q"}), old_disables=None)
    assert (record.intent, record.history) == (Intent(), History())


@pytest.mark.parametrize(
    ("phase", "cycling", "kind", "data"),
    [
        ("halting", "", states.PoweringOff, {"proof": PROOF, "methods_tried": 10}),
        ("asleep", "", states.Asleep, {"proof": PROOF, "confirmed_off": True}),
        ("guarding", "", states.PreparingWake, {"confirmed_off": True}),
        ("cordoned", "", states.Drained, {"is_closed": True, "wants_power_on": True}),
        ("cordoned", "close", states.Drained, {"is_closed": True, "wants_power_on": True, "is_hung": True}),
        ("cordoned", "off", states.PowerCycling, {"proof": PROOF}),
    ],
)
def test_every_field_finds_its_place(store, phase, cycling, kind, data):
    old = stored(store)["n0"] | {"phase": phase, "cycling": cycling}
    store.write({Key("node", "main", "n0"): json.dumps(old)}, ())
    maintenance = Maintenance("maintenance é", 6.25, needs_wake=True)
    fault = Fault(7.25, True, True, "repair_note é", needs_person=True, wants_power_on=True)
    learned = "proven_for é", "bmc_seen_for é", 13.25, {"watts key": (14.25, 15)}, True, True, 16.25, (17.25,), 18
    troubles = 19.25, "no_sleep_reason é", "quarantine é", True, fault, {"repairs key": Tries(8, 9.25)}
    assert opened(store)["n0"] == NodeRecord(
        kind(since=3.25, reason="reason é", sleep=SLEEP, **data),
        Intent("sleep", "ordered_by é", "hold é", maintenance, True, "shed é", True, 4.25, unshed_until=5.25),
        History(*learned, *troubles),
        OurChanges(frozenset({"closed é"}), True, Loan("queue é", "group é"), True, True, old_disables=None),
    )


def test_the_file_keeps_its_version_until_a_daemon_writes_and_then_holds_both_shapes(store, tmp_path):
    journal, before = Journal(store, "new"), opened(store)
    assert version_of(tmp_path) == 1
    journal.write(Simulation("n1").state, [])
    assert (version_of(tmp_path), "state" in stored(store)["n1"], "state" in stored(store)["n2"]) == (
        FORMAT_VERSION,
        True,
        False,
    )
    assert opened(store)["n2"] == before["n2"]


@pytest.mark.parametrize("text", ["", "[]", "7", '{"phase": "flying"}', '{"state":{"label":"halting"}}'])
def test_a_record_that_is_damaged_is_named(store, text):
    store.write({Key("node", "main", "n1"): text}, ())
    with pytest.raises(GridnapError, match="node n1 is damaged"):
        opened(store)
