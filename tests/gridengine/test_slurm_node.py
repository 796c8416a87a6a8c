"""What is put back when Slurm loses a reason, and what is left alone."""

import types

import pytest

from controller.gridengine.slurm.lease import SlurmLease
from controller.gridengine.slurm.node import Doubts, ListedNode
from controller.gridengine.slurm.output import state_set

COPY = "gridnap keeps the reason: "
OURS = "gridnap: closed to jobs; see gridnap why"
PUT_BACK = "fan; put back by gridnap"


@pytest.mark.parametrize(
    ("states", "reason", "comment", "expected"),
    [
        ("IDLE+DRAIN+POWERED_DOWN", "fan", "gridnap", [f"Comment={COPY}fan"]),
        ("IDLE+DRAIN+POWERED_DOWN", OURS, "gridnap", []),
        ("DOWN", "Node unexpectedly rebooted", f"{COPY}fan", [f"Reason={PUT_BACK}", "Comment=gridnap"]),
        ("IDLE+DRAIN+POWERING_UP", "fan", "gridnap", [f"Comment={COPY}fan"]),
        ("IDLE+DRAIN+POWERING_UP", "fan", "rack 4", [f"Comment=rack 4 {COPY}fan"]),
        ("IDLE+DRAIN+POWERING_UP", "", f"{COPY}fan", ["Reason=fan"]),
        ("IDLE+DRAIN+POWERING_UP", "", f"{COPY}{OURS}", [f"Reason={OURS}", "Comment=gridnap"]),
        ("IDLE+DRAIN+POWER_UP+POWERED_DOWN", "fan", f"{COPY}{OURS}", [f"Comment={COPY}fan"]),
        ("IDLE+POWERING_UP", "", f"{COPY}fan", ["Comment=gridnap"]),  # an admin has resumed it
        ("IDLE+DRAIN", "fan", f"rack 4 {COPY}fan", ["Comment=rack 4"]),
        ("DOWN", "ResumeTimeout reached", f"{COPY}fan", ["State=DRAIN", f"Reason={PUT_BACK}", "Comment=gridnap"]),
        (
            "DOWN",
            "ResumeTimeout reached",
            f"{COPY}{PUT_BACK}",
            ["State=DRAIN", f"Reason={PUT_BACK}", "Comment=gridnap"],
        ),
        ("DOWN", "ResumeTimeout reached", f"{COPY}{OURS}", ["Comment=gridnap"]),
        ("DOWN", "ResumeTimeout reached", "gridnap", []),
        ("IDLE+DRAIN+POWERED_DOWN", "gridnap: bad", "gridnap", [f"Comment={COPY}gridnap: bad"]),
    ],
)
def test_corrections(states, reason, comment, expected):
    assert ListedNode("n1", state_set(*states.split("+")), 2, 0, reason, comment).corrections() == expected


def test_a_claim_stays_where_its_removal_would_erase_the_only_trace_of_a_drain():
    shown = "".join(
        f"NodeName={name} CPUAlloc=0 CPUTot=2 State=IDLE+POWERING_DOWN Reason={reason} Comment=gridnap"
        ' Extra={"gridnap":"dead"}\n'
        for name, reason in (("n1", "fan"), ("n2", OURS))
    )
    updates = []
    commands = types.SimpleNamespace(show=lambda _: shown, update=lambda *words: updates.append(words))
    SlurmLease(commands).withdraw("dead")
    assert updates == [("n2", "Extra=")]


@pytest.mark.parametrize("reason", ["Node unexpectedly rebooted", "ResumeTimeout reached"])
@pytest.mark.parametrize(
    ("earlier", "gap_s", "is_resumed"),
    [
        ([], 0, False),
        ([("IDLE+POWERED_DOWN", "")], 10, True),
        ([("IDLE+POWERED_DOWN", "")], 100, False),
        ([("IDLE+DRAIN+POWERING_UP", OURS)], 10, True),
        ([("IDLE+POWERED_DOWN", ""), ("DOWN+POWERED_DOWN", "bad DIMM")], 10, False),
        ([("IDLE+POWERED_DOWN", ""), ("IDLE+DRAIN+POWERING_UP", "bad DIMM")], 10, False),
        ([("IDLE+POWERED_DOWN", ""), ("DOWN", None)], 1000, True),
        ([("DOWN", None)], 10, False),
    ],
)
def test_only_a_node_that_was_seen_to_go_down_by_itself_is_resumed(reason, earlier, gap_s, is_resumed):
    doubts = Doubts(poll_s=10)
    for states, said in earlier:
        doubts.follow([ListedNode("n1", state_set(*states.split("+")), 2, 0, reason if said is None else said)], 0)
    [node] = doubts.follow([ListedNode("n1", state_set("DOWN"), 2, 0, reason, "gridnap")], gap_s)
    assert (node.is_dropped(), "NodeName=n1 State=RESUME" in node.why_disabled()) == (is_resumed, not is_resumed)


def test_not_responding_replaces_no_reason_and_so_leaves_no_doubt():
    assert Doubts(poll_s=10).judge(ListedNode("n1", state_set("DOWN"), 2, 0, "Not responding"), 0).is_dropped()
