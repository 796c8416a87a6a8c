"""What the types and the table of moves rule out."""

import ast
import typing
from pathlib import Path

import pytest

import controller
from controller.allocator.node import advance
from controller.allocator.node.moves import MOVES
from controller.allocator.node.states import (
    AnyState,
    Asleep,
    Drained,
    EnteringStandby,
    PowerCycling,
    PoweringOff,
    VerifiedEmpty,
    VerifyingEmpty,
)
from controller.model.actions import CutOutlets, SwitchOff
from controller.model.snapshot import EngineNode, Standby
from tests.simulation import Simulation

SOURCE = Path(controller.__file__).parent
OPEN, NONE = frozenset({"all.q"}), frozenset()


def reachable(start):
    found, fresh = set(), {start}
    while fresh := {to for kind in fresh for to in MOVES[kind]} - found:
        found |= fresh
    return found


def test_every_state_has_a_handler_and_can_be_reached_from_every_other():
    states = set(typing.get_args(AnyState))
    assert states == MOVES.keys() == advance._HANDLERS.keys()
    assert all(reachable(kind) == states for kind in states)


def test_a_move_that_the_table_lacks_raises():
    assert [start for start, ends in MOVES.items() if PoweringOff in ends] == [VerifyingEmpty, EnteringStandby]
    assert [start for start, ends in MOVES.items() if PowerCycling in ends] == [Drained]
    cluster = Simulation("n1").cluster
    with pytest.raises(RuntimeError, match="no move from Up to PoweringOff"):
        cluster.move(cluster.nodes["n1"], PoweringOff(proof=VerifiedEmpty(0.0)))


@pytest.mark.parametrize("kind", [kind for kind in MOVES if kind not in (PoweringOff, PowerCycling)])
@pytest.mark.parametrize(("action", "argument"), [(SwitchOff, "ipmi"), (CutOutlets, 60.0)])
def test_power_is_cut_from_no_state_that_lacks_the_proof(kind, action, argument):
    cluster = Simulation("n1").cluster
    node = cluster.nodes["n1"]
    node.state = kind()
    with pytest.raises(RuntimeError, match="no proof"):
        cluster.do(node, action, argument)
    node.state = Asleep(proof=VerifiedEmpty(0.0))
    cluster.do(node, action, argument)
    assert [type(own) for own in cluster.actions] == [action]


@pytest.mark.parametrize(
    ("open_queues", "has_jobs", "standby", "is_proof"),
    [
        (NONE, False, Standby.NO, True),
        (OPEN, False, Standby.PARKED, True),
        (NONE, True, Standby.NO, False),
        (OPEN, False, Standby.NO, False),
        (OPEN, False, Standby.PENDING, False),
        (OPEN, True, Standby.CALLED, False),
    ],
)
def test_only_a_node_that_is_empty_and_can_start_no_job_gives_the_proof(open_queues, has_jobs, standby, is_proof):
    view = EngineNode("n1", open_queues, OPEN - open_queues, True, has_jobs, 2, 0, standby=standby)
    assert bool(Simulation("n1").run(1).cluster.verify_empty(view)) is is_proof


def files_where(matches):
    files = [*(SOURCE / "allocator").rglob("*.py"), SOURCE / "cycle.py"]
    return {file.name for file in files if any(map(matches, ast.walk(ast.parse(file.read_text()))))}


def test_one_place_makes_the_proof_and_one_says_what_a_pause_and_a_dry_run_stop():
    def reads(name):
        return lambda own: isinstance(own, ast.Attribute) and own.attr == name and isinstance(own.ctx, ast.Load)

    assert files_where(lambda own: isinstance(own, ast.Call) and getattr(own.func, "id", "") == "VerifiedEmpty") == {
        "cluster.py"
    }
    assert files_where(reads("pause")) == {"modes.py", "orders.py"}  # which sets it
    assert files_where(reads("dry_run")) == {"cluster.py", "cycle.py"}  # which hand it to modes.py
