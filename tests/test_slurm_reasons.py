"""What is put back when Slurm loses a reason, and what is left alone."""

import types

import pytest

from controller.gridengine.slurm.footprint import SlurmFootprint
from controller.gridengine.slurm.reasons import corrections
from controller.gridengine.slurm.records import ListedNode, state_set

COPY = "gridnap keeps the reason: "
PUT_BACK = "fan; put back by gridnap"


@pytest.mark.parametrize(
    ("states", "reason", "comment", "expected"),
    [
        ("IDLE+DRAIN+POWERED_DOWN", "fan", "gridnap", [f"Comment={COPY}fan"]),
        ("IDLE+DRAIN+POWERED_DOWN", "gridnap: x", "gridnap", []),
        ("DOWN", "Node unexpectedly rebooted", f"{COPY}fan", [f"Reason={PUT_BACK}", "Comment=gridnap"]),
        ("IDLE+DRAIN+POWERING_UP", "fan", "gridnap", [f"Comment={COPY}fan"]),
        ("IDLE+DRAIN+POWERING_UP", "fan", "rack 4", [f"Comment=rack 4 {COPY}fan"]),
        ("IDLE+DRAIN+POWERING_UP", "", f"{COPY}fan", ["Reason=fan"]),
        ("IDLE+DRAIN+POWERING_UP", "", f"{COPY}gridnap: x", ["Reason=gridnap: x", "Comment=gridnap"]),
        ("IDLE+DRAIN+POWER_UP+POWERED_DOWN", "fan", f"{COPY}gridnap: x", [f"Comment={COPY}fan"]),
        ("IDLE+POWERING_UP", "", f"{COPY}fan", ["Comment=gridnap"]),  # an admin has resumed it
        ("IDLE+DRAIN", "fan", f"rack 4 {COPY}fan", ["Comment=rack 4"]),
        ("DOWN", "ResumeTimeout reached", f"{COPY}fan", ["State=DRAIN", f"Reason={PUT_BACK}", "Comment=gridnap"]),
        (
            "DOWN",
            "ResumeTimeout reached",
            f"{COPY}{PUT_BACK}",
            ["State=DRAIN", f"Reason={PUT_BACK}", "Comment=gridnap"],
        ),
        ("DOWN", "ResumeTimeout reached", f"{COPY}gridnap: x", ["Comment=gridnap"]),
        ("DOWN", "ResumeTimeout reached", "gridnap", []),
    ],
)
def test_corrections(states, reason, comment, expected):
    assert corrections(ListedNode("n1", state_set(*states.split("+")), 2, 0, reason, comment)) == expected


def test_a_claim_stays_where_its_removal_would_erase_the_only_trace_of_a_drain():
    shown = "".join(
        f"NodeName={name} CPUAlloc=0 CPUTot=2 State=IDLE+POWERING_DOWN Reason={reason} Comment=gridnap"
        ' Extra={"gridnap":"dead"}\n'
        for name, reason in (("n1", "fan"), ("n2", "gridnap: x"))
    )
    updates = []
    commands = types.SimpleNamespace(show=lambda _: shown, update=lambda *words: updates.append(words))
    SlurmFootprint(commands).withdraw("dead")
    assert updates == [("n2", "Extra=")]
