"""OAR's saved output, and what follows from it."""

import json
import os
import re
from pathlib import Path

import pytest

from controller.errors import GridnapError
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.config import Configuration, parse_values
from controller.gridengine.oar.matching import StandIns, parse_filter
from controller.gridengine.oar.output import parse_gantt, parse_jobs, parse_resources
from controller.gridengine.oar.state import ClusterState, to_snapshot
from controller.gridengine.registry import open_engine
from controller.model.snapshot import Standby
from controller.settings.schema import ClusterSettings
from tests.gridengine.saved_output import inspected
from tests.lab.bmc import write_script
from tests.support import FIXTURES

OAR = FIXTURES / "oar"
PLANS = {
    "array": {"5": "n1", "6": "n2", "7": "n3", "8": "n1"},
    "dependency": {"9": "n1", "10": "n1 n2"},
    "dependency-running": {"24": "n1 n2"},
    "hierarchy": {"14": "n1 n2 n3"},
    "moldable": {"12": "n1 n2 n3"},
    "properties": {"13": "n3"},
    "reservation": {"15": "n1 n2"},
    "running-waiting": {"21": "n1 n2 n3"},
    "standby-waiting": {"4": "n1 n2"},
}
BUSY = {"besteffort-running": "n1", "dependency-running": "n1", "running-standby": "n2 n3", "running-waiting": "n1 n2"}


def state_of(scenario, change=lambda resource: None):
    document = json.loads((OAR / scenario / "gantt.json").read_text())
    for resource in document["resources"]:
        change(resource)
    resources, gantt = parse_gantt(json.dumps(document).encode())
    epoch_s = int(re.search(r"epoch (\d+)", (OAR / scenario / "commands.txt").read_text())[1])
    return ClusterState(epoch_s, resources, parse_jobs((OAR / scenario / "oarstat-full.json").read_bytes()), gantt)


@pytest.mark.parametrize("scenario", sorted(path.name for path in OAR.iterdir()))
def test_every_scenario_gives_its_plan_and_its_busy_nodes_and_each_file_can_be_inspected(scenario):
    snapshot = to_snapshot(state_of(scenario))
    assert {job.id: " ".join(job.booking.starts_epoch_s) for job in snapshot.jobs if job.booking} == PLANS.get(
        scenario, {}
    )
    assert " ".join(sorted(name for name, node in snapshot.nodes.items() if node.has_jobs)) == BUSY.get(scenario, "")
    for path in (OAR / scenario).glob("*.json"):
        found = inspected([path])
        if path.name == "oarstat-full.json":
            assert [job["id"] for job in found["jobs"]] == [job.id for job in snapshot.jobs]
        else:
            assert sorted(node["name"] for node in found["nodes"]) == ["n1", "n2", "n3"]


@pytest.mark.parametrize(
    ("values", "is_usable", "standby", "words"),
    [
        ({"state": "Absent", "gridnap": "ours%absent"}, True, Standby.PARKED, ""),
        ({"next_state": "Absent", "gridnap": "ours%drain%absent", "drain": "YES"}, True, Standby.PENDING, ""),
        ({"state": "Absent", "gridnap": "ours%absent%upto", "available_upto": 0}, True, Standby.PARKED, ""),
        ({"gridnap": "ours%closed%until9", "available_upto": 1}, True, Standby.NO, ""),
        ({"gridnap": "ours%closed%until9", "available_upto": 1, "drain": "YES"}, False, Standby.NO, "drained"),
        ({"state": "Absent", "gridnap": "ours%closed%absent", "available_upto": 1}, True, Standby.PARKED, ""),
        ({"state": "Absent", "gridnap": "ours%closed%absent", "available_upto": 0}, False, Standby.PARKED, "maint"),
        ({"state": "Absent"}, False, Standby.PARKED, "someone else"),
        ({"state": "Absent", "gridnap": "ours%absent", "drain": "YES"}, False, Standby.PARKED, "drained"),
        ({"state": "Absent", "gridnap": "ours%absent", "available_upto": 0}, False, Standby.PARKED, "maintenance"),
        ({"next_state": "Dead", "gridnap": "ours%absent"}, False, Standby.NO, "Dead"),
        ({"state": "Suspected"}, False, Standby.NO, "Suspected"),
        ({"state": "Dozing"}, True, Standby.NO, "does not know"),
        ({"available_upto": 0}, True, Standby.NO, "would plan no job"),
    ],
)
def test_whose_doing_a_state_is(values, is_usable, standby, words):
    node = to_snapshot(state_of("idle", lambda resource: resource.update(values))).nodes["n1"]
    assert (bool(node.open_queues | node.closed_queues), node.standby) == (is_usable, standby)
    assert words in node.disabled + node.trouble if words else not node.disabled + node.trouble


def test_one_dead_core_does_not_keep_a_node_awake_but_one_drained_core_does():
    changes = {1: {"state": "Dead"}, 3: {"drain": "YES"}, 5: {"network_address": "", "type": "licence"}}
    nodes = to_snapshot(state_of("idle", lambda r: r.update(changes.get(r["resource_id"], {})))).nodes
    assert {name: (node.slots, bool(node.open_queues)) for name, node in nodes.items()} == {
        "n1": (1, True),
        "n2": (2, False),
        "n3": (1, True),
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("((mem>=32) AND desktop_computing = 'NO') AND drain='NO'", True),
        ("mem > 32 or host in ('n1', 'N2')", True),
        ("not (host like 'n_') OR gpu = 'YES'", False),
        ("host NOT IN ('n2') AND mem <> 16", False),
        ("mem IN ('32.0', 64) AND host NOT LIKE 'n[2]' AND host NOT LIKE '*'", True),
        pytest.param("host IN (" + "'x'," * 5000 + "'n2')", True, id="a long list"),
        pytest.param(" OR ".join(["mem = 1"] * 201), None, id="too many tests"),
        ("mem + 1 > 32", None),
        ("host = 'n2'; DROP TABLE jobs", None),
        ("(" * 250 + "mem = 1" + ") OR mem = 2" * 250, None),
    ],
)
def test_filters_are_evaluated_or_declined(text, expected):
    test = parse_filter(text)
    assert (test and test({"mem": 32, "host": "n2", "drain": "NO", "desktop_computing": "NO", "gpu": None})) == expected


def test_a_node_with_one_core_out_does_not_hold_up_a_job_planned_on_its_others():
    state = state_of("hierarchy", lambda r: r.update(state="Alive", drain="YES" if r["resource_id"] == 2 else "NO"))
    assert list(to_snapshot(state).jobs[0].booking.starts_epoch_s) == ["n2", "n3"]


def test_a_stand_in_meets_the_jobs_filters():
    def allowed(scenario, booked, change=lambda resource: None):
        state = state_of(scenario, change)
        return [
            other for other in ("n1", "n2", "n3") if other != booked and StandIns(state, state.jobs[0])(booked, other)
        ]

    assert allowed("array", "n1") == ["n2", "n3"]
    assert allowed("properties", "n3") == []
    assert allowed("properties", "n3", lambda r: r.update(mem=64 if r["host"] == "n1" else r["mem"])) == ["n1"]
    assert allowed("hierarchy", "n1") == ["n2"]


def test_oar_conf_as_admins_write_it():
    text = " OPENSSH_CMD = \"/usr/bin/ssh -p 2022 -e none\" # ours\nENERGY_SAVING_INTERNAL=YES\r\nDB_HOSTNAME='db'"
    config = Configuration(host="head", values=parse_values(text))
    assert (config.node_port, config.servers) == (2022, ["head", "db"])
    assert ["Hulot" in danger.problem for danger in config.dangers()] == [True, False]


def test_stray_bytes_pass_and_cut_or_strange_output_fails():
    saved = (OAR / "array/oarstat-full.json").read_bytes()
    assert len(parse_jobs(saved.replace(b"sleep 600", b"sl\xe9\x1b[0mep"))) == 4
    for broken in (saved[:-40], saved.replace(b'"assigned_resources"', b'"given"'), b"[1]"):
        with pytest.raises(GridnapError):
            parse_jobs(broken)
    with pytest.raises(GridnapError, match="drain"):
        parse_resources((OAR / "idle/oarnodes.json").read_bytes().replace(b'"drain"', b'"sink"'))


def test_oar_3_is_read_through_its_own_shapes(tmp_path):
    """The programs are imitations, written from OAR 3's source."""
    plain = {"next_state": "UnChanged", "drain": "NO", "available_upto": 2147483647, "last_available_upto": 0}
    resources = [{"id": n, "network_address": f"n{n}", "state": "Alive", "gridnap": None, **plain} for n in (1, 2, 3)]
    resources[2] |= {"state": "Absent", "gridnap": "ours%absent"}
    job = {"name": None, "user": "alice", "queue_name": "default", "submission_time": 1, "reservation": "None"}
    jobs = {"7": {"id": 7, "state": "Running", **job}, "8": {"id": 8, "state": "Waiting", **job}}
    for name, document in {"all": resources, "busy": resources[:1], "due": resources[2:], "jobs": jobs}.items():
        (tmp_path / name).write_text(json.dumps(document))
    write_script(tmp_path / "oarstat", f'[ "$1" = -V ] && echo "OAR version : 3.0.0" || cat {tmp_path}/jobs')
    write_script(
        tmp_path / "oarnodes",
        f'cd {tmp_path}; case "$*" in *gantt*) cat due;; *assigned*) cat busy;; *) cat all;; esac',
    )
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "OARCONFFILE": "/dev/null"}
    engine = open_engine(ClusterSettings.model_construct(engine="oar", environment=environment, nodes=()), None)
    snapshot = engine.read()
    assert [node.has_jobs for node in snapshot.nodes.values()] == [True, False, False]
    assert ([r.nodes for r in snapshot.reservations], snapshot.brake) == ([{"n3"}], "")
    found = inspected([tmp_path / "all", tmp_path / "jobs"])
    assert (len(found["nodes"]), [(j["id"], j["state"]) for j in found["jobs"]]) == (
        3,
        [("7", "running"), ("8", "waiting")],
    )

    write_script(tmp_path / "oarnodes", "echo '{}'; echo 'DBD::Pg::st execute failed' >&2")
    with pytest.raises(GridnapError, match="execute failed"):
        engine.read()


@pytest.mark.parametrize(
    ("scenario", "sizes"),
    [
        ("running-waiting", {"20": (3, 600), "21": (6, 600)}),
        ("moldable", {"12": (6, 600)}),  # the alternative that OAR chose
        ("besteffort", {"4": (2, 600)}),  # not in the Gantt
        ("reservation", {"15": (4, 600)}),
    ],
)
@pytest.mark.parametrize("is_full", [True, False])
def test_slots_and_limits(scenario, sizes, is_full):
    state, listing = state_of(scenario), json.loads((OAR / scenario / "oarstat-full.json").read_text())
    if not is_full:  # as the daemon reads it
        for entry in listing.values():
            del entry["walltime"], entry["wanted_resources"]
    state.jobs = parse_jobs(json.dumps(listing).encode())
    assert {job.id: (job.slots, job.limit_s) for job in to_snapshot(state).jobs} == sizes


@pytest.mark.skipif(
    "GRIDNAP_SAMPLES" not in os.environ, reason="GRIDNAP_SAMPLES names no folder of other sites' output"
)
def test_another_sites_output():
    found = inspected([Path(os.environ["GRIDNAP_SAMPLES"], "oar2_oarstat_J.json")])
    assert sorted(job["state"] for job in found["jobs"]) == ["running"] * 4 + ["waiting"]


def test_oar_3_tells_only_in_words_that_a_change_selected_nothing(tmp_path):
    write_script(tmp_path / "oarnodesetting", "echo 'There are no resource(s) for this SQL WHERE clause (x)' >&2")
    cluster = ClusterSettings.model_construct(engine="oar", environment={"PATH": f"{tmp_path}:/bin"}, nodes=())
    assert not Commands(cluster, None).change("x", "--state", "Alive")
