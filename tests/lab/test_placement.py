"""Why gridnap closes no running node on Slurm and OAR: both pack as shipped, and Slurm waits for no closed node."""

import json

import pytest

from tests.support import wait_for

PARTITION = "main Nodes=ALL Default=YES MaxTime=INFINITE State=UP"


@pytest.fixture
def engine():
    return "slurm"


def start_serial_job(lab, node=None):
    """Returns its node."""
    job = lab.submit("sleep 600", node)
    return wait_for(lambda: lab.ran_on(job), what=lab.unfinished)[0]


@pytest.mark.parametrize("engine", ["slurm", "oar"])
def test_the_engine_fills_a_running_node_before_an_idle_one_or_a_sleeper(lab, daemon):
    daemon.configure(daemon.by_command("node1")).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    assert [start_serial_job(lab) for _ in range(4)] == ["node2", "node2", "node3", "node3"]
    assert lab.room.count("on") == 0


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"SelectTypeParameters": "CR_CPU,CR_LLN"}, "CR_LLN spreads jobs"),
        ({"PartitionName": f"{PARTITION} LLN=YES"}, "LLN=YES in partition main spreads jobs"),
    ],
)
def test_check_names_the_setting_that_spreads_jobs(lab, daemon, settings, named):
    def advice():
        findings = json.loads(daemon.cli("check", "--json"))["findings"]
        return [finding["problem"] for finding in findings if "LLN" in finding["problem"]]

    daemon.configure()
    assert advice() == []
    lab.configure(**settings)
    (problem,) = advice()
    assert problem.startswith(named)
    assert {start_serial_job(lab) for _ in range(3)} == set(lab.nodes)
    daemon.start().wait_for_readings(0)
    assert daemon.status()["clusters"][0]["placement"] == "spread"
    daemon.stop()

    lab.run("scontrol update PartitionName=main OverSubscribe=EXCLUSIVE")  # whole nodes cannot be packed
    assert advice() == []


def test_slurm_boots_a_sleeper_rather_than_wait_for_a_closed_node(lab, daemon):
    lab.configure(SelectTypeParameters="CR_CPU,CR_LLN")
    for node in ("node2", "node2", "node3"):
        start_serial_job(lab, node)
    daemon.configure(daemon.by_command("node1")).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    lab.disable("node3")

    job = lab.submit("sleep 600")
    assert wait_for(lambda: lab.run(f"squeue -h -j {job} -o %N").strip()) == "node1"
    lab.enable("node3")
    assert wait_for(lambda: lab.ran_on(job)) == ["node1"]


@pytest.mark.parametrize("engine", ["oar"])
@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
@pytest.mark.parametrize("is_mended", [False, True])
def test_check_names_the_order_by_which_oar_calls_a_sleeper_beside_best_effort_work(lab, daemon, is_mended):
    lab.configure(SCHEDULER_PRIORITY_HIERARCHY_ORDER="network_address/resource_id")  # as OAR 2 is shipped
    if is_mended:
        lab.configure(SCHEDULER_RESOURCE_ORDER="state_num ASC, scheduler_priority ASC, resource_id ASC")
    daemon.configure(daemon.by_command("node1")).skip_proofs()
    assert "SCHEDULER_RESOURCE_ORDER" not in daemon.cli("check")
    best_effort = lab.oarsub("""-t besteffort -p "host='node2'" -l core=1""", "sleep 600")
    wait_for(lambda: lab.ran_on(best_effort))
    assert ("SCHEDULER_RESOURCE_ORDER" in daemon.cli("check")) != is_mended

    daemon.start().wait_until_asleep()
    wait_for(lambda: lab.is_resting("node1"))
    assert start_serial_job(lab) == ("node2" if is_mended else "node1")
    assert lab.failures() == []
