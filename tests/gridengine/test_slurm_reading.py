"""Slurm's saved output, and what follows from it."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from controller.errors import GridnapError
from controller.gridengine.slurm import output
from controller.gridengine.slurm.config import Configuration, check_resume_timeout
from controller.gridengine.slurm.inspection import parse_document
from controller.gridengine.slurm.node import SLEEP_REASON
from controller.gridengine.slurm.state import ClusterState, to_snapshot
from controller.model.jobs import JobState
from controller.model.snapshot import Standby
from tests.gridengine.saved_output import inspected
from tests.support import FIXTURES

SLURM = FIXTURES / "slurm"
JOBS = {
    "busy-power-down": {"5": "running", "6": "running"},
    "drained-pending": {"2": "waiting", "3": "held", "4": "waiting"},
    "powering-up": {"7": "waiting"},
    "resume-failed": {"8": "waiting"},
    "running-pending": {"2": "running", "3": "waiting", "4": "waiting"},
}


def node_with(state, rest="", rows=(), config=None):
    shown = f"NodeName=n1 CPUAlloc=0 CPUTot=2 OS=Linux 6.1 #1 SMP State={state} Partitions=main {rest}"
    return to_snapshot(ClusterState(output.parse_nodes(shown), rows, config=config or Configuration())).nodes["n1"]


def rows(*changes):
    plain = dict.fromkeys(output.JOB_FIELDS, "") | {"ArrayJobID": "1", "State": "PENDING", "UserName": "alice"}
    return output.parse_jobs("\n".join("|ab|".join([*(plain | change).values(), ""]) for change in changes), "|ab|")


@pytest.mark.parametrize("scenario", sorted(path.name for path in SLURM.iterdir()))
def test_text_and_json_agree_in_every_scenario(scenario):
    def read(name, kind, *fields):
        return sorted([item[f] for f in fields] for item in inspected([SLURM / scenario / name])[kind])

    nodes = [
        read(name, "nodes", "name", "engine_states", "has_jobs") for name in ("nodes.txt", "sinfo.txt", "sinfo.json")
    ]
    assert len(nodes[0]) == 3
    assert nodes[0] == nodes[1] == nodes[2]
    for name in ("squeue.txt", "squeue.json"):
        assert dict(read(name, "jobs", "id", "state")) == JOBS.get(scenario, {})


@pytest.mark.parametrize(
    ("state", "rest", "queues", "standby", "has_jobs"),
    [
        ("IDLE+PLANNED", "", "open", Standby.NO, False),
        ("IDLE+COMPLETING", "", "open", Standby.NO, True),
        ("IDLE+DRAIN", f"Reason={SLEEP_REASON} [root@1]", "ours", Standby.NO, False),
        ("IDLE+DRAIN", "Reason=ask gridnap: State=IDLE [root@1] Comment=gridnap", "none", Standby.NO, False),
        ("IDLE+DRAIN+POWER_DOWN", f"Reason={SLEEP_REASON} [root@1]", "ours", Standby.PENDING, False),
        ("IDLE+DRAIN", "Reason=gridnap: wakes badly [root@1] Comment=gridnap", "none", Standby.NO, False),
        ("DOWN+POWERED_DOWN", f"Reason={SLEEP_REASON}, and me [root@1]", "none", Standby.PARKED, False),
        ("IDLE+DRAIN", "Reason=gridnap: not to be woken; see gridnap why [root@1]", "ours", Standby.NO, False),
        ("IDLE+POWERING_DOWN", "", "ours", Standby.PARKED, False),
        ("MIXED+POWERED_DOWN", "", "open", Standby.PARKED, False),
        ("ALLOCATED+NOT_RESPONDING+POWERING_UP", "", "open", Standby.CALLED, False),
        ("DOWN+POWERED_DOWN", "Reason=ResumeTimeout reached [slurm@1]", "ours", Standby.PARKED, False),
        ("DOWN+POWERED_DOWN", "Reason=bad DIMM [root@1]", "none", Standby.PARKED, False),
        ("DOWN+DRAIN", "Reason=Not responding [slurm@1]", "none", Standby.NO, False),
        ("IDLE+MAINTENANCE+RESERVED", "", "none", Standby.NO, False),
        ("IDLE+EXTERNAL", "", "none", Standby.NO, False),
        ("IDLE", "AllocMem=10", "open", Standby.NO, True),
        ("IDLE+REBOOT_REQUESTED", "", "none", Standby.NO, False),
    ],
)
def test_whose_doing_a_state_is(state, rest, queues, standby, has_jobs):
    node = node_with(state, rest)
    found = "open" if node.open_queues else "ours" if node.closed_queues else "none"
    assert (found, node.standby, node.has_jobs, node.trouble) == (queues, standby, has_jobs, "")


def test_a_drain_whose_reason_is_lost_stays_and_is_blamed_on_nobody():
    node = node_with("DOWN+DRAIN", "Reason=Node unexpectedly rebooted [slurm@1] Comment=gridnap")
    assert (node.closed_queues, node.dropped, "Slurm has lost the reason" in node.disabled) == (
        frozenset(),
        False,
        True,
    )


def test_an_unknown_state_means_hands_off_and_a_warning():
    node = node_with("IDLE+POWERING_UP+HIBERNATING")
    assert "'HIBERNATING', which gridnap does not know" in node.trouble
    assert (node.open_queues | node.closed_queues, node.standby) == (frozenset(), Standby.NO)
    strange = rows({"State": "MIGRATING", "NodeList": "n1"})
    assert node_with("IDLE", rows=strange).has_jobs
    assert "MIGRATING" in to_snapshot(ClusterState([], strange)).warnings[0]


def test_a_suspended_job_keeps_a_node_that_shows_idle():
    assert node_with("IDLE", rows=rows({"State": "SUSPENDED", "NodeList": "n[1-2]"})).has_jobs


def test_masters_are_protected_by_either_name():
    config = Configuration({"SlurmctldHost[0]": "head(192.0.2.1)", "SlurmctldHost[1]": "spare.example.org"})
    assert node_with("IDLE", "NodeHostName=spare", config=config).protected
    assert not node_with("IDLE", "NodeHostName=n1", config=config).protected


def test_an_array_is_one_job_booked_node_by_node():
    listed = rows(
        {"ArrayTaskID": "1", "State": "RUNNING", "NodeList": "n1", "Name": "a|b\n2|RUNNING"},
        {"ArrayTaskID": "2", "State": "CONFIGURING", "NodeList": "n2"},
        {"ArrayTaskID": "3-9:2,20%4", "SchedNodes": "n[2-3]", "StartTime": "900"},
    )
    [job] = to_snapshot(ClusterState([], listed, epoch_s=100)).jobs
    assert (job.count(JobState.RUNNING), job.count(JobState.WAITING), job.started_tasks) == (1, 6, 1)
    assert (job.booking.starts_epoch_s, job.booking.is_granted) == ({"n2": 100, "n3": 900}, True)


def test_slots_and_limits():
    def sizes(listed):
        return {job.id: (job.slots, job.limit_s) for job in to_snapshot(ClusterState([], listed)).jobs}

    saved = SLURM / "running-pending"
    _, listed = parse_document(json.loads((saved / "squeue.json").read_text()))
    assert sizes(listed) == {"2": (6, 300), "3": (2, 300), "4": (1, None)}
    assert sizes(output.parse_saved_jobs((saved / "squeue.txt").read_text())) == {
        "2": (6, None),
        "3": (2, None),
        "4": (1, None),
    }
    shown = [("3", "2-00:00:00"), ("4", "UNLIMITED"), ("1.50K", "10:00"), ("", "NOT_SET")]
    listed = rows(
        *({"ArrayJobID": str(n), "NumCPUs": cpus, "TimeLimit": limit} for n, (cpus, limit) in enumerate(shown))
    )
    assert list(sizes(listed).values()) == [(3, 172800), (4, None), (1536, 600), (1, None)]
    for infinite, limit_s in ((False, 300), (True, None)):
        wrapped = {"set": True, "infinite": infinite, "number": 5}
        job = {"job_id": 1, "job_state": ["PENDING"], "cpus": wrapped | {"infinite": False}, "time_limit": wrapped}
        assert sizes(parse_document({"jobs": [job]})[1]) == {"1": (5, limit_s)}


def test_one_jobs_odd_fields_cost_only_its_plan():
    odd = {"ArrayTaskID": "1-9:0," + "9" * 5000, "SchedNodes": "n[1-99999999999]", "StartTime": "900"}
    snapshot = to_snapshot(ClusterState([], rows(odd, {"ArrayJobID": "2", "State": "EXPEDITING"})))
    assert ([(job.id, job.booking) for job in snapshot.jobs], snapshot.warnings) == ([("1", None), ("2", None)], ())


def test_a_reservation_saved_with_the_usual_time_format_is_shown(tmp_path):
    shown = "ReservationName=course StartTime=2026-03-01T08:00:00 EndTime=2026-03-01T09:00:00\n   Nodes=n[1-2]"
    (tmp_path / "saved").write_text(shown)
    [found] = inspected([tmp_path / "saved"])["reservations"]
    assert found["summary"] == "reservation course: from 2026-03-01 08:00:00 n[1-2]"


def test_cut_output_fails():
    with pytest.raises(GridnapError, match="cut short"):
        output.parse_jobs("1|ab|N/A|ab|RUNN", "|ab|")
    with pytest.raises(GridnapError, match="State"):
        output.parse_nodes("NodeName=n1 CPUAlloc=0 CPUTot=2")


@pytest.mark.parametrize(
    ("limit_s", "boot_s", "is_fault"),
    [(60, 120, True), (150, 120, False), (600, 120, None), (5, None, True), (60, None, False)],
)
def test_resume_timeout_against_the_boot_time(limit_s, boot_s, is_fault):
    finding = check_resume_timeout(limit_s, boot_s, poll_s=10)
    assert (finding and finding.is_fault) == is_fault


def test_the_json_of_later_releases(tmp_path):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0}

    alike = {
        "node": {"state": ["IDLE", "DRAIN"]},
        "nodes": {"nodes": ["a1", "a2"]},
        "cpus": {"total": 8, "allocated": 0},
    }
    plain = {"array_job_id": number(0), "nodes": "", "start_time": number(None)}
    jobs = [
        {**plain, "job_id": 1, "job_state": ["CANCELLED"]},
        {**plain, "job_id": 2, "job_state": ["CANCELLED", "COMPLETING"], "nodes": "a1"},
        {**plain, "job_id": 3, "job_state": ["RUNNING", "CONFIGURING"], "nodes": "a2"},
        {**plain, "job_id": 5, "array_job_id": number(4), "job_state": ["PENDING"], "scheduled_nodes": "a[1-2]"}
        | {"start_time": number(900)},
    ]
    (tmp_path / "saved").write_text(json.dumps({"sinfo": [alike], "jobs": jobs}))
    found = inspected([tmp_path / "saved"])
    assert [(node["name"], node["slots"], node["has_jobs"]) for node in found["nodes"]] == [
        ("a1", 4, True),
        ("a2", 4, False),
    ]
    assert [(job["id"], job["state"], job["planned_nodes"]) for job in found["jobs"]] == [
        ("2", "ending", []),
        ("3", "waiting", ["a2"]),
        ("4", "waiting", ["a1", "a2"]),
    ]


@pytest.mark.skipif(
    "GRIDNAP_SAMPLES" not in os.environ, reason="GRIDNAP_SAMPLES names no folder of other sites' output"
)
@pytest.mark.parametrize(
    ("pattern", "busy", "jobs"),
    [("slurm2108_*", 2, {"running": 1, "held": 1}), ("slurm2511_*", 2, {"running": 4, "waiting": 1})],
)
def test_other_sites_output(pattern, busy, jobs):
    paths = sorted(Path(os.environ["GRIDNAP_SAMPLES"]).glob(pattern))
    [nodes] = [found for path in paths if (found := inspected([path])["nodes"])]
    assert sum(node["has_jobs"] for node in nodes) == busy
    assert not any("does not know" in node["summary"] for node in nodes)
    assert Counter(job["state"] for job in inspected(paths)["jobs"]) == jobs


@pytest.mark.parametrize(("partitions", "can_never_start"), [("short", True), ("short,long", False)])
def test_one_partitions_time_limit_does_not_end_a_job_that_waits_for_another_too(partitions, can_never_start):
    waiting = rows({"Partition": partitions, "Reason": "PartitionTimeLimit"})
    (job,) = to_snapshot(ClusterState([], waiting, config=Configuration())).jobs
    assert job.exceeds_time_limit is can_never_start
