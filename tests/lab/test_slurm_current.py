"""What a site with a current Slurm has: GPUs, heterogeneous jobs, dynamic nodes, NodeSets, reboots and slurmdbd."""

import json
import re

import pytest

from tests.lab.slurm import needs_current_release
from tests.lab.test_slurm_wakes import install_prolog, with_health_check
from tests.support import wait_for

pytestmark = needs_current_release

GPUS = {
    "settings": {
        "GresTypes": "gpu",
        "NodeName": "node1 CPUs=2\nNodeName=node2 CPUs=2 Gres=gpu:small:1\nNodeName=node3 CPUs=2 Gres=gpu:large:2",
    },
    "files": {
        "slurm/gres.conf": "NodeName=node2 Name=gpu Type=small File=/dev/null\n"
        "NodeName=node3 Name=gpu Type=large File=/dev/zero,/dev/full\n"
    },
}
DYNAMIC = {
    "settings": {"MaxNodeCount": 8, "NodeName": "node1 CPUs=2"},
    "files": {"node2/slurmd-flags": "-Z", "node3/slurmd-flags": "-Z"},
}


@pytest.fixture
def engine():
    return "slurm"


def wait_until_all_rest(lab, daemon):
    daemon.wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=lab.node_states)


def woken_for(lab, daemon, options):
    wait_until_all_rest(lab, daemon)
    position, job = len(lab.room.log), lab.sbatch(options)
    wait_for(lambda: job in lab.ends(), 150, what=daemon.status)
    return lab.woken_since(position)


def findings(daemon, status=0):
    return " ".join(own["problem"] for own in json.loads(daemon.cli("check", "--json", status=status))["findings"])


@pytest.mark.parametrize("lab", [GPUS], indirect=True)
def test_a_job_for_gpus_wakes_the_node_that_has_them(lab, daemon):
    daemon.configure().skip_proofs().start()
    assert woken_for(lab, daemon, "--gres=gpu:small:1") == ["node2"]
    assert woken_for(lab, daemon, "--gpus=2 -N 1") == ["node3"]
    assert (lab.failures(), daemon.warnings()) == ([], "")


def test_a_heterogeneous_job_wakes_the_nodes_of_all_its_parts_and_keeps_them(lab, daemon):
    daemon.configure().skip_proofs().start()
    wait_until_all_rest(lab, daemon)
    may_end = lab.folder / "home/may-end"
    job = lab.sbatch("-w node1 -t 5 : -w node3 -t 5", f'sh -c "until [ -e {may_end} ]; do sleep 0.3; done"')
    wait_for(lambda: lab.ran_on(job), 150, what=daemon.status)
    daemon.wait_for_readings(5)
    assert daemon.states() == {"node1": "busy", "node2": "asleep", "node3": "busy"}
    assert "runs on node1" in daemon.cli("why", job)
    may_end.touch()
    daemon.wait_until_asleep()
    assert (lab.ends(), lab.woken_since(0), lab.failures()) == ([job], ["node1", "node3"], [])


@pytest.mark.parametrize("fault", ["no boot", "sick"])
def test_a_heterogeneous_job_leaves_the_failed_node_of_its_second_part(lab, daemon, fault):
    daemon.configure(with_health_check(lab, daemon, extra='boot_timeout = "15s"')).skip_proofs()
    lab.configure(PrologSlurmctld=install_prolog(lab, daemon))
    daemon.start()
    wait_until_all_rest(lab, daemon)
    if fault == "sick":
        (lab.folder / "sick-node2").touch()
    else:
        lab.room.broken.add("node2")
    job = lab.sbatch("-w node1 --exclusive -t 5 : --exclusive -t 5", f"srun --het-group=1 {lab.folder}/home/job true")
    wait_for(lambda: job in lab.ends(), 240, what=daemon.status)
    assert (sorted(node for _, node in lab.runs()), daemon.states()["node2"]) == (["node1", "node3"], "quarantined")


@pytest.mark.parametrize("lab", [DYNAMIC], indirect=True)
def test_dynamic_nodes_sleep_wake_leave_and_join(lab, daemon):
    daemon.configure().skip_proofs().start()
    assert woken_for(lab, daemon, "-w node2") == ["node2"]
    wait_until_all_rest(lab, daemon)

    lab.run("scontrol delete NodeName=node3")
    wait_for(lambda: "node3" in daemon.warnings(), what=daemon.status)
    job = lab.sbatch("-N 2")
    wait_for(lambda: job in lab.ends(), 150, what=daemon.status)
    assert lab.room.count("on", "node3") == 0

    lab.room.switch("on", "node3")
    wait_for(lambda: lab.room.count("off", "node3") == 2, what=daemon.nodes)
    assert woken_for(lab, daemon, "-w node3") == ["node3"]
    assert lab.failures() == []


@pytest.mark.parametrize("lab", [{"node_count": 6}], indirect=True)
def test_node_sets_states_and_partitions_that_slurm_conf_excludes_stay_awake(lab, daemon):
    (lab.folder / "slurm/sets-lab.conf").write_text('nodeset=fast \\\n  Feature="ssd"  # and Nodes=node5\n')
    lab.configure(
        NodeName="node[1,3-6] CPUs=2\nNodeName=node2 CPUs=2 Features=big,ssd",
        NodeSet="login Nodes=node1\nInclude sets-%c.conf",
        PartitionName="main Nodes=ALL Default=YES\nPartitionName=always Nodes=node4 SuspendTime=INFINITE",
        SuspendExcNodes="login,node[5-6]:1,fast",
        SuspendExcStates="down,drain,reserved",
    )
    lab.run("scontrol create ReservationName=long Start=now Duration=9-0 Users=alice Nodes=node3")
    daemon.configure().skip_proofs().start().wait_until_asleep("node5", "node6")
    daemon.wait_for_readings()
    causes = [re.findall(r"Suspend\w+", daemon.reason(f"node{number}")) for number in range(1, 5)]
    assert causes == [["SuspendExcNodes"], ["SuspendExcNodes"], ["SuspendExcStates"], ["SuspendTime"]]
    assert {entry.node for entry in lab.room.log} == {"node5", "node6"}


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_job_that_asks_for_a_reboot_gets_one_and_a_node_outside_the_settings_is_named(lab, daemon):
    lab.configure(ResumeProgram=daemon.install_nudge(), RebootProgram="/bin/true")
    daemon.configure(daemon.by_command("node1"), idle='"1h"').skip_proofs()
    assert "gridnap leaves node2 alone" in findings(daemon)
    daemon.start()
    jobs = [lab.run(f"sbatch --parsable -o /dev/null --reboot -w {n} --wrap true").strip() for n in lab.nodes]
    wait_for(lambda: "node2: Slurm waits for its boot" in daemon.warnings(), what=daemon.status)
    wait_for(lambda: [line.split()[0] for line in lab.unfinished()] == jobs[1:], 150, what=daemon.status)
    assert [(entry.node, entry.verb) for entry in lab.room.log] == [("node1", verb) for verb in ("off", "on", "ready")]
    assert lab.failures() == []


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_with_requeue_on_resume_failure_any_batch_job_leaves_a_node_that_does_not_boot(lab, daemon):
    daemon.configure(daemon.by_command(extra='boot_timeout = "10s"')).skip_proofs()
    assert "is lost if its node fails to boot" in findings(daemon)
    lab.configure(SchedulerParameters="sched_interval=2,batch_sched_delay=0,requeue_on_resume_failure")
    assert "is lost" not in findings(daemon)
    daemon.start()
    wait_until_all_rest(lab, daemon)
    lab.room.broken.add("node1")
    job = lab.sbatch("--no-requeue")
    wait_for(lambda: job in lab.ends(), 200, what=daemon.status)
    assert (lab.ran_on(job), daemon.states()["node1"]) == (["node2"], "quarantined")


@pytest.mark.parametrize("lab", [{"accounting": True}], indirect=True)
def test_a_job_over_its_accounts_limit_wakes_nothing_and_the_log_is_replayed(lab, daemon):
    lab.run("sacctmgr -i modify user alice set MaxJobs=1")
    daemon.configure().skip_proofs().start()
    wait_until_all_rest(lab, daemon)
    may_end = lab.folder / "home/may-end"
    first = lab.sbatch("-t 5 --exclusive", f'sh -c "until [ -e {may_end} ]; do sleep 0.3; done"')
    second = lab.sbatch("-t 5 -N 2 --exclusive", "sleep 2")
    wait_for(lambda: lab.ran_on(first) and "AssocMaxJobsLimit" in daemon.verdict(second), 150, what=daemon.status)
    daemon.wait_for_readings(5)
    assert lab.woken_since(0) == lab.ran_on(first)
    may_end.touch()
    wait_for(lambda: lab.ends() == [first, second], 150, what=daemon.status)

    columns = "JobID,User,Submit,Eligible,Start,End,Elapsed,NCPUS,NNodes,Timelimit,State"
    export = f"env SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S now-365days -E now -o {columns}"
    wait_for(lambda: lab.run(export).count("COMPLETED") == 2, what=lambda: lab.run(export))
    (lab.folder / "jobs.txt").write_text(lab.run(export))
    said = daemon.cli(
        "replay", lab.folder / "jobs.txt", "--nodes=3", "--cores-per-node=2", "--policy=timeout", "--json"
    )
    replayed = json.JSONDecoder().raw_decode(said)[0]  # its progress follows
    shown = lab.run("sacct -a -X -n -P -o CPUTimeRAW").split()
    core_s = replayed["load"] * replayed["cores"] * replayed["days"] * 86400
    assert (replayed["jobs"], replayed["skipped"], core_s) == (2, [], pytest.approx(sum(map(int, shown))))


@pytest.mark.parametrize("lab", [{"node_count": 1, "accounting": True}], indirect=True)
@pytest.mark.parametrize("flags", ["", "Flags=DenyOnLimit"])
def test_a_command_whose_timeout_meets_the_limit_of_its_qos_runs_and_a_longer_one_is_refused(lab, daemon, flags):
    lab.run(f"sacctmgr -i modify qos normal set MaxWall=60 {flags}")
    [alice] = daemon.configure(idle='"1h"').add_settings("[[pool]]").users("alice")
    daemon.skip_proofs().start()
    limit = "run = 'squeue -h -j $SLURM_JOB_ID -o %l'"
    typed = alice.submit(f"[exact]\n{limit}\ntimeout = '1h'")
    typed.end()
    assert [alice.log(own).split()[-1] for own in daemon.commands(typed.graph).values()] == ["1:00:00"]
    longer = alice.submit(f"[longer]\n{limit}\ntimeout = '3h'")
    longer.end(status=2 if flags else 1)
    assert ("QOSMaxWallDurationPerJobLimit" if flags else "timeout of 3h is more than the engine") in longer.said()
